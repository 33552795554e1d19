"""What a run's forecasts would have earned after costs."""

from tapecast.evaluation.backtest.engine import Backtest, backtest
from tapecast.trading.rules import RULES, Rules

__all__ = ["RULES", "Backtest", "Rules", "backtest"]
