"""What a run's forecasts would have earned after costs."""

from typing import Any

from tapecast.errors import InputError
from tapecast.evaluation.backtest.bars import trade_bars
from tapecast.evaluation.backtest.books import trade_books
from tapecast.evaluation.backtest.ledger import Backtest
from tapecast.evaluation.backtest.scope import Scope
from tapecast.evaluation.run import Run, Saved
from tapecast.trading.options import BARS, BOOKS, BacktestOptions, flag_name
from tapecast.trading.rules import RULES, Rules

__all__ = ["RULES", "Backtest", "Rules", "backtest"]


def backtest(run: Saved, rules: str | Rules | None = None, **options: Any) -> Backtest:
    """Trade a run's forecasts, and sum up what is left after costs.

    Args:
        run: A `Run`, or its folder.
        rules: Whose fees and lots: a name such as `a-share`, or a `Rules`. By default the symbols tell.
    """
    run, chosen = Run.of(run), BacktestOptions.of(rules=rules, **options)
    is_book = run.settings["kind"] == "book"
    kind, other = (BOOKS, BARS) if is_book else (BARS, BOOKS)
    for name in BacktestOptions.marked(other):
        if getattr(chosen, name) is not None:
            raise InputError(f"{flag_name(name)} is for {other}, and this run is of {kind}.")
    return (trade_books if is_book else trade_bars)(Scope(run, chosen))


BacktestOptions.document(backtest)
