"""The allocation runner: its hooks, its tasks' order, its services and its health."""
