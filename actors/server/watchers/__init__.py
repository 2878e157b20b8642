"""The actors that follow the state and the clock, and issue a command when one is due."""
