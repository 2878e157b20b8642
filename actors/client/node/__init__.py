"""The node actor, and the children that serve the whole node."""
