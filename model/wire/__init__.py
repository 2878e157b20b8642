"""Records as Nomad's clients send them, filter them and expect them."""
