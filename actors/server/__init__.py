"""The actors that decide what runs where, and the operations through which everything else reaches them."""
