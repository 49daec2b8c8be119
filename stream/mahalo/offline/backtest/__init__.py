"""`mahalo backtest`: what a config would have done on history."""
