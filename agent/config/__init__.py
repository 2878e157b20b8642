"""The agent's config: its blocks, its files, and what it says of drivers."""
