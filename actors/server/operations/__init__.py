"""What a caller asks of a server in several steps. None of it is an actor."""
