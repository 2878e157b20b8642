"""The actors of servers and of clients, and the messages between the two."""
