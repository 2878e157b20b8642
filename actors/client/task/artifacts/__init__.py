"""Fetching a task's artifacts."""
