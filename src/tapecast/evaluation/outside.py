"""Read forecasts that were made elsewhere, and put them on a market's symbols and clock."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.evaluation.panel import NO_CHANGE
from tapecast.evaluation.records import RunSettings
from tapecast.evaluation.run import Run
from tapecast.io.columns import key
from tapecast.io.keyed import Keyed, named_sources, read_keyed
from tapecast.labels.direction import PROBABILITIES
from tapecast.market.by_symbol import Spellings
from tapecast.market.extras.known import by_date, by_period, durations, first_steps, known_rows
from tapecast.market.market import Array, Market
from tapecast.market.store import Source
from tapecast.market.time.durations import parse_steps
from tapecast.names import listed
from tapecast.outputs import RUN_MARKER, protect
from tapecast.read_options import ReadOptions

# If a table has one of these columns, it holds the forecasts. Only the first is taken to hold returns.
VALUE_COLUMNS = ("forecast", "score", "prediction", "pred", "factor", "signal", "alpha")
MAX_MODELS = 100
KEYS = ("model", "symbol", "timestamp", "horizon")
OPTIONAL = ("tradable", "lower", "upper", *PROBABILITIES)
FURTHER = r"^(q0\.\d+|tradable_\d+|volatility)$"  # kept beside a column named forecast

_MEANINGFUL = (*KEYS, *OPTIONAL, *VALUE_COLUMNS, "price", "entry", "in_sample")
_OUTCOME = re.compile(
    r"(actual|true|real|observed|ytrue|ytest)(price|close|value|return|class)?|实际值?|真实值"
)
_NEAR_PRICE = 0.2  # the usual error of a predicted price is smaller, as a share of it
_ROUNDED = 0.02  # how far from 1 the sum of probabilities may be
_LONGEST_HOLIDAY = np.timedelta64(10, "D")
_TIME, _SYMBOL, _FORECAST = pl.col("timestamp"), pl.col("symbol"), pl.col("forecast")


@dataclass
class OutsideForecasts:
    """One file's, or frame's."""

    name: str  # of its model, unless a column says
    rows: pl.DataFrame  # `KEYS`, `forecast`, `OPTIONAL`, `is_return` and `stated`; with no `horizon`, for all
    dates: str  # the column that gave `timestamp`
    chosen: Collection[str]  # the fields that `--column` named
    made_with: RunSettings | None = None  # if it comes from a saved run
    entry: str | None = None  # if the table says
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # how many, and why

    @property
    def is_ours(self) -> bool:
        """Whether tapecast wrote the table."""
        return NO_CHANGE in self.rows["model"]

    def keep(self, wanted: pl.Expr, fault: str, named: pl.Expr | None = None) -> None:
        """Leave out the other rows, and say so. If none is wanted, that is an error."""
        kept, lost = self.rows.filter(wanted), self.rows.filter(~wanted)
        if len(lost):
            examples = [] if named is None else lost.select(named.unique().sort()).to_series().to_list()
            fault += f" ({listed(examples, 3)})" * bool(examples)
            if kept.is_empty():
                raise InputError(
                    f"All the forecasts of {self.name} are {fault}. Check that they fit this data."
                )
            self.left_out.append(f"{len(lost):,} {fault}")
        self.rows = kept

    def all_notes(self) -> list[str]:
        left_out = f"Forecasts of {self.name} that are left out: {'; '.join(self.left_out)}."
        return [*self.notes, left_out] if self.left_out else self.notes


def read_outside(sources: Any, market: Source, reading: Mapping[str, Any]) -> list[OutsideForecasts]:
    """From a path, a frame or a run, a list of those, or a mapping of names to those."""
    options, found = ReadOptions.of(**reading), []
    for name, source in named_sources(sources, "outside"):
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            folder = path.parent if path.name == "forecasts.parquet" else path
            if (folder / RUN_MARKER).is_file():
                protect([folder / RUN_MARKER])
                source = Run.load(folder)
            if folder != path and not isinstance(sources, Mapping):
                name = folder.resolve().name.partition(".")[0]
        found.append(_read(name.lower(), source, market.steps(0, len(market)), options))
    return found


def _read(name: str, source: Any, market: Market, options: ReadOptions) -> OutsideForecasts:
    run = source if isinstance(source, Run) else None
    table = read_keyed(
        name, run.forecasts if run else source, options, Spellings(market.symbols), all_symbols=True
    )
    if table.dates is None:
        raise InputError(
            f"The forecasts of {name} have no times. Name that column with "
            f"{option('--column', 'date=THEIRS')}."
        )
    rows = table.rows.drop("row", "period", strict=False).rename(_plain_names(table))
    outside = OutsideForecasts(name, rows, table.dates, table.chosen, run.settings if run else None)
    outside.keep(_TIME.is_not_null(), "without a time")
    if "entry" in rows and rows["entry"].dtype == pl.String and rows["entry"].n_unique() == 1:
        outside.entry = rows["entry"][0]
    if predicted := "in_sample" in rows:  # as `predict` marks them
        outside.keep(pl.col("in_sample").ne_missing(1), "for days that their model was trained on")
    if "symbol" not in rows and len(market.symbols) > 1:
        raise InputError(
            f"The forecasts of {name} name none of the data's symbols ({listed(market.symbols, 3)}). Give "
            f"them a column for each, or name their column of symbols with "
            f"{option('--column', 'symbol=THEIRS')}."
        )
    if "symbol" not in rows:
        outside.rows = outside.rows.with_columns(symbol=pl.lit(market.symbols[0]))
    _stack_models(outside, market)
    outside.keep(_SYMBOL.is_in(market.symbols), "for a symbol that the data lacks", _SYMBOL)
    _drop_repeats(outside)

    table, lags = replace(table, rows=outside.rows), durations("--lag", options.lag)
    # A bare lag is for the tables that need one or, if nothing is joined, for the forecasts.
    lag = lags.get(name) if by_period(table) or not market.notes.get("joined") else lags.named(name)
    if (predicted or outside.is_ours) and not lag and "utc_offset" not in rows:  # they are on the clock
        steps = first_steps(outside.rows["timestamp"], market, by_date=False)
    else:
        outside.rows = known_rows(table, market, options, int(lag) if lag else None)
        times = outside.rows["timestamp"]
        steps = first_steps(times, market, by_date=by_date(table))
        if market.clock.daily and by_date(table) and table.meaning != "published" and not int(lag or 0):
            steps = _closing_steps(times, market, steps)
    _put_on_steps(outside, market, steps)
    return outside


def _plain_names(table: Keyed) -> dict[str, str]:
    """The columns that have a meaning go by tapecast's names, and the others keep their +."""
    names: dict[str, str] = {}
    for column in table.columns:
        if (plain := column.lower()) in _MEANINGFUL or re.match(FURTHER, plain):
            names.setdefault(plain, f"+{column}")
    return {theirs: plain for plain, theirs in names.items() if plain not in table.rows}


def _stack_models(outside: OutsideForecasts, market: Market) -> None:
    """One row per forecast, with notes on the columns that were passed over."""
    name, table = outside.name, _with_probabilities(outside.rows, outside.name)
    numbers = [one.name for one in table if one.dtype == pl.Float64 and one.name not in (*KEYS, "in_sample")]
    outcomes = [column for column in numbers if _OUTCOME.fullmatch(key(column))]
    named = [column for column in VALUE_COLUMNS if column in table]
    named.sort(key=lambda column: column not in outside.chosen)
    others = [column for column in numbers if column not in (*outcomes, *OPTIONAL)]
    values = [column for column in named if column in numbers][:1] or others
    if not values:
        raise InputError(
            f"{name} has no forecasts that are all numbers. Name their column with "
            f"{option('--column', 'forecast=THEIRS')}."
        )
    if len(values) > MAX_MODELS or ("model" in table and table["model"].n_unique() > MAX_MODELS):
        raise InputError(f"{name} holds more than {MAX_MODELS} models. Score them a part at a time.")
    if named and named[0] not in numbers:
        shown = listed([column.removeprefix("+") for column in numbers])
        outside.notes.append(f"The {named[0]} of {name} is text. Its columns of numbers are {shown}.")
    further = [column for column in others if values == ["forecast"] and re.match(FURTHER, column)]
    if passed := [one.removeprefix("+") for one in others if one not in (*values, *further, "price")]:
        outside.notes.append(
            f"Of the columns of {name}, only {values[0]} is scored, and not {listed(passed)}."
        )
    table = table.with_columns(
        *(pl.lit(None).alias(column) for column in ("model", "horizon", *OPTIONAL) if column not in table),
        stated=table[outcomes[0]] if outcomes else pl.lit(None, pl.Float64),
    )
    written = table["horizon"].drop_nulls().unique().to_list()
    steps = [parse_steps(str(one).removesuffix(".0"), market.clock) for one in written]
    horizon = pl.col("horizon").replace_strict(written, steps, default=None, return_dtype=pl.Int32)
    table = table.with_columns(horizon, pl.col(OPTIONAL).cast(pl.Float64, strict=False))
    models = {value: name if len(values) == 1 else value.removeprefix("+") for value in values}
    outside.rows = pl.concat(_one_column(table, *pair, further) for pair in models.items())


def _with_probabilities(table: pl.DataFrame, name: str) -> pl.DataFrame:
    """Any are checked and made to sum to 1. If they stand alone, `p_up - p_down` is the score."""
    if not set(PROBABILITIES) <= set(table.columns):
        return table.drop(PROBABILITIES, strict=False)
    each = [pl.col(column).cast(pl.Float64, strict=False).fill_nan(None) for column in PROBABILITIES]
    total, given = each[0] + each[1] + each[2], pl.any_horizontal(one.is_not_null() for one in each)
    right = ((total - 1).abs() <= _ROUNDED) & (pl.min_horizontal(each) >= 0)
    if len(wrong := table.filter(given & ~right.fill_null(False))):
        raise InputError(
            f"{name} has {', '.join(PROBABILITIES)} of {wrong.select(PROBABILITIES).row(0)} at "
            f"{wrong['timestamp'][0]}. Give three probabilities from 0 to 1 that sum to 1."
        )
    table = table.with_columns(one / total for one in each)
    if any(column in table for column in VALUE_COLUMNS):
        return table
    return table.with_columns(score=pl.col("p_up") - pl.col("p_down"))


def _one_column(table: pl.DataFrame, value: str, name: str, further: list[str]) -> pl.DataFrame:
    models = table["model"].cast(pl.String).str.strip_suffix(".0")
    is_ours = "price" in table and NO_CHANGE in models
    rows = table.select(
        "^(symbol|timestamp|utc_offset|horizon|stated)$",
        *OPTIONAL,
        *further,
        model=models.fill_null(name).str.to_lowercase(),
        forecast=pl.col(value),
        is_return=pl.col("price").is_not_null() if is_ours else pl.lit(value == "forecast"),
    ).drop_nulls("forecast")
    if rows.is_empty():
        raise InputError(f"The forecasts of {name} are all empty. Export them again.")
    return rows


def _drop_repeats(outside: OutsideForecasts) -> None:
    keys = pl.struct(*KEYS, "^utc_offset$")
    if len(twice := outside.rows.filter(keys.is_duplicated())):
        if len(clashing := twice.filter(_FORECAST.n_unique().over(keys) > 1)):
            place = f"{clashing['symbol'][0]!r} at {clashing['timestamp'][0]}".removesuffix(" 00:00:00")
            raise InputError(f"{outside.name} has different forecasts for {place}. Keep one.")
        outside.keep(keys.is_first_distinct(), "that repeat an earlier row", _SYMBOL)


def _closing_steps(dates: pl.Series, market: Market, steps: Array) -> Array:
    """Calendar ends of months or weeks stand for their last trading days."""
    days = dates.dt.date().unique()
    if not ((days == days.dt.month_end()).all() or days.dt.weekday().n_unique() == 1):
        return steps
    last = np.searchsorted(market.times, dates.cast(pl.Datetime("ms")).to_numpy(), "right") - 1
    return np.where((last >= 0) & (dates.to_numpy() - market.times[last] <= _LONGEST_HOLIDAY), last, steps)


def _put_on_steps(outside: OutsideForecasts, market: Market, steps: Array) -> None:
    order = pl.Enum(outside.rows["model"].unique(maintain_order=True))
    outside.rows = outside.rows.with_columns(step=steps)
    inside = _TIME.gt((market.times[0] - market.clock.step_ms).item()) & (pl.col("step") < len(market))
    outside.keep(inside, "outside the data's period", _TIME.dt.date())
    rows = outside.rows.sort(pl.col("model").cast(order), "timestamp", maintain_order=True)
    outside.rows = rows.with_columns(timestamp=market.times[rows["step"]]).drop("step")
    outside.keep(pl.struct(KEYS).is_last_distinct(), "followed by another in the same step")


def keep_test_rows(
    outside: OutsideForecasts, market: Source, first: int, stop: int, horizons: Sequence[int]
) -> None:
    """Leave out what a run on these steps and horizons cannot score. It is known before any fit."""
    if not outside.is_ours and "score" not in outside.chosen:
        _prices_to_returns(outside, market, horizons)
    times = market.steps(first, stop).times[[0, -1]].tolist()
    days = f"{market.days[first]} to {market.days[stop - 1]}"
    outside.keep(pl.col("timestamp").is_between(*times), f"outside the test period ({days})")
    horizon = pl.col("horizon")
    outside.keep(horizon.is_in(horizons).fill_null(True), "for another horizon", horizon)


def _prices_to_returns(outside: OutsideForecasts, source: Source, horizons: Sequence[int]) -> None:
    """Forecasts that track the price are predicted prices. Those are often dated on their target day."""
    by_target = "target_date" in outside.chosen or key(outside.dates) == "targetdate"
    if not (by_target or outside.rows.select((_FORECAST.min() > 0).over("model").any()).item()):
        return
    market, rows = source.steps(0, len(source)), each_horizon(outside.rows, horizons)
    steps = np.searchsorted(market.times, rows["timestamp"].to_numpy())
    earlier = np.maximum(steps - rows["horizon"].to_numpy(), 0)
    columns = rows["symbol"].cast(pl.Enum(market.symbols)).to_physical().to_numpy()
    now, before = (pl.Series(market.price[at, columns], nan_to_null=True) for at in (steps, earlier))
    rows = rows.with_columns(now=now, before=before)

    def distance(column: str, price: str) -> pl.Expr:
        return (pl.col(column) / pl.col(price) - 1).abs().median().over("model")

    tracks = pl.corr("forecast", "now").fill_nan(0).over("model") > 0.5
    rows = rows.with_columns(is_price=(tracks & (distance("forecast", "now") < _NEAR_PRICE)).fill_null(False))
    lags = (distance("forecast", "before") < distance("forecast", "now")) | (distance("stated", "now") < 1e-3)
    if by_target:
        rows = rows.with_columns(timestamp=market.times[earlier], now=before)
        rows = rows.filter(steps >= rows["horizon"].to_numpy())
    elif not rows["is_price"].any():
        return
    elif not {"date", "timestamp"} & {*outside.chosen} and len(rows.filter(pl.col("is_price") & lags)):
        target, last = (option("--column", f"{ours}={outside.dates}") for ours in ("target_date", "date"))
        raise InputError(
            "".join(f"{note} " for note in outside.notes)
            + f"The forecasts of {outside.name} are prices, and seem to be dated on their target day. To "
            f"score them as returns from the price before, pass {target}. If each is dated on the last day "
            f"that it used, pass {last}."
        )
    levels = [pl.col(name) for name in ("forecast", "lower", "upper")]
    as_returns = (pl.when("is_price").then(level / pl.col("now") - 1).otherwise(level) for level in levels)
    rows = rows.with_columns(*as_returns, is_return=pl.col("is_return") | pl.col("is_price"))
    if rows["is_price"].any():
        outside.notes.append(f"The prices that {outside.name} predicts are scored as returns.")
    outside.rows = rows.drop("now", "before", "is_price")
    outside.keep(_FORECAST.is_not_null(), "with no price to start from")


def each_horizon(rows: pl.DataFrame, horizons: Sequence[int]) -> pl.DataFrame:
    each = pl.when(pl.col("horizon").is_null()).then(pl.lit(list(horizons), pl.List(pl.Int32)))
    return rows.with_columns(horizon=each.otherwise(pl.concat_list("horizon"))).explode("horizon")
