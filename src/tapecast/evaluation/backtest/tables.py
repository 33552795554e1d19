"""A backtest as tables of text, shared by the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from tapecast.evaluation.backtest.engine import BUY_AND_HOLD
from tapecast.evaluation.leaderboard import Row, number


def backtest_table(summary: Mapping[str, Any]) -> list[Row]:
    """One row per model, then buy-and-hold."""
    held = {"model": BUY_AND_HOLD, "gross": summary["buy_and_hold"], "net": summary["buy_and_hold"]}
    return [
        {
            "Model": result["model"],
            "Gross %": number(result["gross"]["return_percent"], ".2f"),
            "Net %": number(result["net"]["return_percent"], ".2f"),
            "Gross Sharpe": number(result["gross"]["sharpe"], ".2f"),
            "Net Sharpe": number(result["net"]["sharpe"], ".2f"),
            "Drawdown %": number(result["net"]["drawdown_percent"], ".2f"),
            "Turnover %/day": number(result.get("daily_turnover_percent"), ".1f"),
            "Fills": number(result.get("fills"), ","),
            "Cost bp": number(result.get("cost_bp"), ".1f"),
            "Break-even bp": number(result.get("break_even_bp"), ".1f"),
        }
        for result in [*summary["results"], held]
    ]
