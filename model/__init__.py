"""Records, with their defaults, validation, diffs, status rules and wire form. No I/O."""
