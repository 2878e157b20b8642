"""A seeded simulator: the real actors under random work and random faults. See `docs/testing.md`."""
