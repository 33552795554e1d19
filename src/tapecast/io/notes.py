"""The account of what was read, changed and set aside."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypedDict

from tapecast.errors import InputError, option

MOST_LISTED = 100  # of the rows set aside for one reason; the rest are only counted

# `date` has the time of day too, unless the bars are daily.
Jump = TypedDict("Jump", {"symbol": str, "date": str, "return": float})
Doubt = TypedDict("Doubt", {"symbol": str, "date": str, "return": float, "ratio": float})


class Split(TypedDict):
    symbol: str
    date: str
    ratio: float  # how many shares one has become


class BadRow(TypedDict):
    symbol: str
    date: str
    reason: str
    file: str
    row: int


@dataclass
class Notes:
    """Filled in while reading, and kept in `Market.notes` as plain JSON."""

    files: list[str] = field(default_factory=list)
    rows_read: int = 0
    columns: dict[str, str] = field(default_factory=dict)
    set_aside: dict[str, int] = field(default_factory=dict)
    adjustments: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    bad_rows: list[BadRow] = field(default_factory=list)
    adjusted_days: int = 0  # for splits and dividends
    dividend_factors: dict[str, float] = field(default_factory=dict)  # first bars' turnover over adjusted
    splits: list[Split] = field(default_factory=list)  # that only a gap shows
    doubtful: list[Doubt] = field(default_factory=list)  # gaps that may be splits, left as quoted
    jumps: list[Jump] = field(default_factory=list)  # implausible, but confirmed
    suspects: list[Jump] = field(default_factory=list)  # masked returns
    trades: int = 0  # read beside order books
    trade_wait_ms: int = 0  # the longest that one of them waits for its symbol's next snapshot
    flows: list[str] = field(default_factory=list)  # the columns that are sums over a step
    unused_columns: list[str] = field(default_factory=list)
    joined: dict[str, Mapping[str, object]] = field(default_factory=dict)  # each column's `JoinRule`

    def count(self, reason: str, rows: int) -> None:
        if rows:
            self.set_aside[reason] = self.set_aside.get(reason, 0) + rows

    def list_row(self, symbol: str, date: str, reason: str, file: int, row: int) -> None:
        self.bad_rows.append(BadRow(symbol=symbol, date=date, reason=reason, file=self.files[file], row=row))

    def jump(self, symbol: str, date: str, change: float, *, confirmed: bool, masked: bool) -> None:
        for belongs, jumps in ((confirmed, self.jumps), (masked, self.suspects)):
            if belongs:
                jumps.append({"symbol": symbol, "date": date, "return": change})

    def tell(self, sentence: str) -> None:
        if sentence not in self.adjustments:
            self.adjustments.append(sentence)

    def leave_unused(self, columns: Iterable[str]) -> None:
        self.unused_columns = list(dict.fromkeys([*self.unused_columns, *columns]))

    def reasons(self) -> str:
        return ", ".join(f"{rows:,} {reason}" for reason, rows in self.set_aside.items())

    def nothing_left(self, remedy: str) -> InputError:
        return InputError(f"{self.source()}: every row was set aside ({self.reasons()}). {remedy}")

    def source(self) -> str:
        """The input, named briefly enough for a message."""
        others = len(self.files) - 1
        return f"{self.files[0]} and {others} more" if others else self.files[0]


def split_found(symbol: str, date: str, ratio: float) -> str:
    return f"{symbol} was adjusted for a {_split(ratio)} on {date}, which its gap shows."


def doubtful_gap(symbol: str, date: str, change: float, ratio: float) -> str:
    return (
        f"{symbol} moved by {change:+.1%} into {date}, or by {(1 + change) * ratio - 1:+.1%} if that was a "
        f"{_split(ratio)}. It is left as quoted. If the prices are raw, give adjusted ones or pass "
        f"{option('--unadjusted')}."
    )


def _split(ratio: float) -> str:
    more, fewer = Fraction(float(max(ratio, 1 / ratio))).limit_denominator(10).as_integer_ratio()
    return f"{more}-for-{fewer} split" if ratio > 1 else f"{fewer}-for-{more} split"


def masked_return(symbol: str, date: str) -> str:
    return f"The return of {symbol} into {date} is masked: it spans a long hole or a change of scale."
