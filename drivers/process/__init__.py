"""The drivers whose tasks are processes of the keeper."""
