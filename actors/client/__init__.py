"""The actors that run allocations: a node, its allocation runners, and their task runners."""
