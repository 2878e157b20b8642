"""Where it should run: which nodes suit, which have room, and which is best."""
