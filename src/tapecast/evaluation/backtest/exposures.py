"""The columns that `--neutral` and `--groups` take out of the forecasts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from tapecast.errors import InputError
from tapecast.evaluation.backtest.scope import Scope
from tapecast.market.market import Array

GROUPS = "groups"  # in --neutral, stands for the column of --groups
_NO_EXPOSURES = ("timestamp", "symbol", "day", "stretch", "suspect", "in_universe")


class Exposures(NamedTuple):
    """Arrays are `[step, symbol]`. A group's holds a number for each label."""

    names: list[str]
    groups: list[Array]
    sizes: list[Array]

    @classmethod
    def of(
        cls, scope: Scope, neutral: str | Sequence[str] | None, groups: str | None, join: Any
    ) -> "Exposures":
        asked = [neutral] if isinstance(neutral, str) else list(neutral or [])
        asked, groups = asked + [GROUPS] * bool(groups), groups or scope.run.settings["groups"]
        if GROUPS in asked and not groups:
            raise InputError("--neutral groups needs --groups COLUMN, which says what the groups are.")
        if join is not None and not asked:
            raise InputError("--join gives columns to --groups or --neutral, and neither names one.")
        quotes = scope.run.quote_source.lazy()
        schema = quotes.collect_schema()
        known = {name.lower(): name for name in schema if name not in _NO_EXPOSURES}
        found = cls([], [], [])
        for name in dict.fromkeys((groups or name if name == GROUPS else name).lower() for name in asked):
            if name not in known:
                raise InputError(
                    f"The run has no column {name!r}. It has {', '.join(known.values())}. --join adds more."
                )
            column = known[name]
            labels = name == (groups or "").lower() or not schema[column].is_numeric()
            values = pl.col(column).cast(pl.String).rank("dense") if labels else pl.col(column)
            (array,) = scope.panel.arrays(quotes.with_columns(values), column)
            (found.groups if labels else found.sizes).append(array)
            found.names.append(column)
        return found
