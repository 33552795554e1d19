"""The options of reading. A new field reaches `tapecast.read` and every command that reads."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from tapecast.errors import InputError, option
from tapecast.flags import Options, flag
from tapecast.names import Names

if TYPE_CHECKING:
    from tapecast.market.extras.joins import JoinRules
    from tapecast.market.market import Clock

PerSymbol = str | Sequence[str] | Mapping[str, str] | None
Durations = PerSymbol | datetime.timedelta | Mapping[str, str | datetime.timedelta]

LATE = "late"  # marks an option that can still be applied to a `Market`
LIVE = "live"  # marks one that applies to a stream's rows too
ANY_TABLE = "any table"  # marks one that describes forecasts and holdings too


def _column_names(pairs: list[str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for pair in pairs:
        ours, equals, theirs = (part.strip() for part in pair.partition("="))
        if not (ours and equals and theirs):
            raise InputError(f"--column {pair} is not NAME=THEIRS. Write it like --column close=Settle.")
        if chosen.setdefault(ours, theirs) != theirs:
            raise InputError(f"--column names both {chosen[ours]} and {theirs} for {ours}. Keep one.")
    return chosen


_file = partial(flag, panel="What a file does not say itself")
_own = partial(flag, panel="Your own inputs and universe", marks=[LATE])
_python = partial(flag, None)


@dataclass(frozen=True)
class ReadOptions(Options):
    columns: Mapping[str, str] | None = _file(
        "NAME=THEIRS",
        "Which column holds what, such as close=Settle; FILE.date=filed for one other table.",
        name="--column",
        many=True,
        parse=_column_names,
        marks=[LATE, LIVE, ANY_TABLE],
    )
    symbol: str | None = _file("SYMBOL", "The symbol, if no column holds it.", "from the file's name")
    date: str | datetime.date | None = _file("YYYY-MM-DD", "The date, if rows have only times of day.")
    date_format: str | None = _file(
        "FORMAT", "How dates are spelled, such as %d/%m/%Y.", marks=[LATE, LIVE, ANY_TABLE]
    )
    every: str | None = _file(
        "STEP", "The clock's step for order books: 3s, or 10events.", "from the first rows"
    )
    break_after: str | None = _file("DURATION", "Books: a longer silence is a break.", "2m")
    stamps: PerSymbol = _file(
        "start|end",
        "Where in a bar its time stands; SYMBOL=start for one symbol.",
        "by vendor",
        many=True,
        marks=[LIVE],
    )
    timezone: PerSymbol = _file(
        "ZONE",
        "The zone of the times, such as Asia/Tokyo; SYMBOL=ZONE for one symbol.",
        many=True,
        marks=[LATE, LIVE, ANY_TABLE],
    )
    exchange: str | None = _file(
        "NAME", "Where the symbols trade, such as india or tokyo.", "from the symbols"
    )
    unadjusted: bool = _file(
        "",
        "The prices are raw, so a gap at any usual ratio is a split.",
        default=False,
        type=bool,
        marks=[LIVE],
    )
    features: Names = _own(
        "A,B", "Further columns, of the data or of joined tables, as inputs.", "all joined", many=True
    )
    formula: str | Sequence[str] | None = _own(
        "NAME=EXPR", "Bars: an input, such as 'move=$close/Ref($close, 5)'.", many=True
    )
    formulas: Any = _own("FILE|alpha158", "A file with one formula a line, or Qlib's set.", many=True)
    trades: Any = _own("FILE", "Books: single trades, as time, price, size and side.", many=True, marks=[])
    flows: Names = _own(
        "A,B", "Books: columns of the quotes or trades to sum per step, as inputs.", many=True
    )
    carry: Names = _python(
        "Further columns to keep without making them inputs, such as a sector.", marks=[LATE]
    )
    join: Any = _own(
        "FILE",
        "A table keyed by time, symbol or both, joined as of when it was known.",
        many=True,
        marks=[LATE, LIVE],
    )
    lag: Durations = _own(
        "DURATION",
        "How long after its date a table's row was known; NAME=90d for one table.",
        many=True,
        marks=[LATE, LIVE, ANY_TABLE],
    )
    expire: Durations = _own(
        "DURATION",
        "How long a joined value holds, or never.",
        "three usual gaps",
        many=True,
        marks=[LATE, LIVE],
    )
    universe: Any = _own(
        "FILE", "Who is a member when: symbol, start, end, or Qlib's instruments file.", marks=[LATE, LIVE]
    )
    other_tables: Any = _python(
        "Forecasts or holdings that are read later, which `columns` and `lag` may describe.", marks=[LATE]
    )
    clock: "Clock | None" = _python("A stored model's clock, used instead of inferring one.")
    join_rules: "JoinRules" = _python(
        "A stored model's lags and expiries, used where `lag` and `expire` say nothing.", marks=[LATE]
    )

    def __post_init__(self) -> None:
        _ = self.day  # a wrong date is refused before any file is opened

    @property
    def chosen_columns(self) -> Mapping[str, str]:
        return self.columns or {}

    @property
    def day(self) -> datetime.date | None:
        """`date`, parsed."""
        try:
            return datetime.date.fromisoformat(self.date) if isinstance(self.date, str) else self.date
        except ValueError:
            raise InputError(
                f"{option('--date')} {self.date} is not a date. Write it as YYYY-MM-DD."
            ) from None

    def for_tables(self) -> dict[str, Any]:
        """The keywords that still matter once the prices are read."""
        return {name: value for name, value in self.keywords().items() if name in self.marked(ANY_TABLE)}
