"""Explanations, as pure functions of what the state has recorded."""
