"""The options of trading. A new field reaches `backtest` and `predict`, as a keyword and as a flag."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from tapecast.errors import InputError, option
from tapecast.flags import Options, flag
from tapecast.names import Names, name_list

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from tapecast.trading.portfolios import Portfolio
    from tapecast.trading.rules import Rules

BARS, BOOKS = "bars", "order books"  # each marks the options that only such data takes
BOOK_STAKE, BAR_CAPITAL = 100_000.0, 1_000_000.0  # the default for each book, and for all bars
LIMITS = ("tracking_error", "max_active", "group_limit")
FILLS = ("vwap", "open", "close")
PERIODS = {"weekly": 1 / 52, "monthly": 1 / 12}  # in years

_portfolio = partial(flag, panel="Portfolios of bars", marks=[BARS])
_limit = partial(flag, panel="The benchmark, and limits against it", marks=[BARS])
_cost = partial(flag, panel="Costs", type=float)
_book = partial(flag, panel="Order books", marks=[BOOKS])


@dataclass(frozen=True)
class TradingOptions(Options):
    portfolio: "str | Portfolio | None" = _portfolio("long|long-short", "Which sides to hold.", "long")
    top: int | None = _portfolio("N", "Hold, or list, the best N.", "optimise; list all", type=int)
    replace: int | None = _portfolio("N", "Qlib's rule: replace up to N a step, whatever it costs.", type=int)
    rebalance: str | int | None = _portfolio("weekly|monthly|N", "How often to trade.", "every step")
    groups: str | None = _portfolio("COLUMN", "The column that holds each stock's sector.")
    neutral: Names = _portfolio("A,B", "Take these columns, such as size, out of the forecasts.", many=True)
    weights: Any = _limit("FILE", "The benchmark's weights: time, symbol, weight.", "equal")
    tracking_error: float | str | None = _limit("5%", "The most risk a year against the benchmark.")
    max_active: float | str | None = _limit("1%", "How far a stock's weight may be from its own.")
    group_limit: float | str | None = _limit("2%", "The same for each of the groups.")
    rules: "str | Rules | None" = _cost(
        "NAME", "Whose fees and lots: a-share, us, generic, none…", "by symbol", type=str
    )
    fill: str | None = _cost(
        "vwap|open|close", "Where in the next bar orders fill.", "vwap, or the entry", type=str, marks=[BARS]
    )
    impact: float | None = _cost("X", "The coefficient of square-root price impact.", "0.5", marks=[BARS])
    slippage_bp: float | None = _cost(
        "BP", "How much worse than the price each fill is.", "bars: half the spread"
    )
    participation: float | str | None = _cost(
        "25%", "The most of a bar's turnover that a fill takes.", "25%", type=str, marks=[BARS]
    )
    commission_bp: float | None = _cost("BP", "Your commission per side.", "the rules'")
    borrow_bp: float | None = _cost("BP", "The yearly cost of a short position.", "the rules'", marks=[BARS])
    contract_fee: float | None = _cost("AMOUNT", "Per contract and side.")
    multiplier: float | None = _cost("N", "A contract's value over its price.", "by symbol")
    columns: "Mapping[str, str] | None" = None  # reading's, for the tables of weights and holdings

    def __post_init__(self) -> None:
        for name in ("portfolio", "fill", "rebalance"):
            if isinstance(text := getattr(self, name), str):
                object.__setattr__(self, name, text.strip().lower())
        for name in (*LIMITS, "participation"):
            object.__setattr__(self, name, _fraction(name, getattr(self, name)))
        if self.top is not None and self.top < 1:
            raise InputError(f"{option('--top')} must be 1 or more, not {self.top}.")
        if self.fill not in (None, *FILLS):
            raise InputError(f"There is no {option('--fill')} {self.fill!r}. Choose from {', '.join(FILLS)}.")
        if not 0 <= (self.impact or 0) < math.inf:
            raise InputError(f"{option('--impact')} must be 0 or more, not {self.impact}.")
        every = str(self.rebalance)
        if self.rebalance not in (None, *PERIODS) and not (every.isdecimal() and int(every)):
            raise InputError(
                f"{option('--rebalance')} is weekly, monthly or a number of steps, not {every!r}."
            )

    @property
    def limits(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in LIMITS if getattr(self, name) is not None}

    @property
    def named_columns(self) -> list[str]:
        """The columns that reading must keep."""
        return [name for name in (*name_list(self.neutral), self.groups) if name and name != "groups"]

    def rules_of(
        self, symbols: "Sequence[str]", exchange: str | None, maker_bp: float | None = None
    ) -> "list[Rules]":
        from tapecast.trading.rules import BASIS_POINTS, choose_rules

        rates = {"commission": self.commission_bp, "slippage": self.slippage_bp, "borrow": self.borrow_bp}
        rates["maker_commission"] = maker_bp
        given = {name: bp and bp / BASIS_POINTS for name, bp in rates.items()}
        given |= {"contract_fee": self.contract_fee, "multiplier": self.multiplier}
        return choose_rules(self.rules, symbols, exchange, **given)


@dataclass(frozen=True)
class OrderOptions(TradingOptions):
    cash: float | None = flag("AMOUNT", "The cash beside the holdings.", "0", type=float)
    horizon: int | str | None = flag("H", "Which of the model's horizons to trade.", "the shortest")


@dataclass(frozen=True)
class BacktestOptions(TradingOptions):
    synonyms: ClassVar = {"models": "model", "targets": "target"}

    model: Names = flag("A,B", "The run's models, separated by commas.", "the first seed of each", many=True)
    horizon: int | str | None = flag(
        "H", "One of the run's.", "bars the verdict's; books the longest with skill"
    )
    target: Names = flag("A,B", "Trade only these symbols.", "all", many=True)
    capital: float | None = flag(
        "AMOUNT", "The account's size.", "books 100,000 a stock, bars 1,000,000", type=float
    )
    maker_bp: float | None = _book("BP", "The commission on a resting order.", type=float)
    latency: str | None = _book("DURATION", "How long an order takes to arrive, or 0.", "one step")
    order_size: float | None = _book("N", "A parent order's shares or contracts.", "small", type=float)
    order_duration: int | str | None = _book("DURATION", "The time to work it.", "the horizon")
    # The commands take these from the options of reading.
    exchange: str | None = flag(None, "As for `tapecast.read`.", "the run's")
    join: Any = flag(None, "As for `tapecast.read`. Joined columns are traits of the stocks.", marks=[BARS])
    lag: Any = flag(None, "As for `tapecast.read`.", marks=[BARS])
    expire: Any = flag(None, "As for `tapecast.read`.", marks=[BARS])

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("capital", "order_size"):
            if (amount := getattr(self, name)) is not None and not 0 < amount < math.inf:
                raise InputError(f"{flag_name(name)} must be a positive amount, not {amount:g}.")


def flag_name(keyword: str) -> str:
    return option("--" + keyword.replace("_", "-"))


def _fraction(keyword: str, given: float | str | None) -> float | None:
    if given is None:
        return None
    text = str(given).strip()
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    # A bare 1 is far more often a mistyped 1% than a limit of 100%.
    if not 0 < value <= 1 or (value == 1 and "%" not in text and keyword in LIMITS):
        raise InputError(f"{flag_name(keyword)} is a share, such as 5% or 0.05, not {text}.")
    return value
