"""What a task is given before it starts, and kept supplied with: its artifacts and its templates."""
