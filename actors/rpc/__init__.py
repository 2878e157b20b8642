"""What servers and nodes say to each other, and what carries it."""
