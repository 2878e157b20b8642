"""The routes that a client answers too. They import nothing of the scheduler."""
