"""Everything after the forecasts table: scores, the verdict and trading. None of it needs PyTorch."""
