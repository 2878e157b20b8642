"""What can be wrong with a job or a volume, and what of it has no effect."""
