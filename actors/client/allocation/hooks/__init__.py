"""The steps that prepare an allocation, and are undone when it has ended."""
