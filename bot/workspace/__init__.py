"""Each thread's files: the sandbox around them and the checkpoints behind them."""
