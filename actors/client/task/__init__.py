"""The task runner, and what a task is given: its environment, mounts and files."""
