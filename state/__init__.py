"""Tables, their indexes, and the journal behind them."""
