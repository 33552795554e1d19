"""From forecasts to orders: fees, portfolio rules and an account. Backtests and `predict` share them."""
