"""The drivers that start nothing."""
