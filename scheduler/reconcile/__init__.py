"""What should exist: which allocations to keep, stop, update or add."""
