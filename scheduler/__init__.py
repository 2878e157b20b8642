"""Pure functions from the state to a plan, or to what may be collected. No I/O, no clock, no `await`."""
