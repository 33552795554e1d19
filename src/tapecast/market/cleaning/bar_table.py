"""Apply the rules for bars to a whole table, and keep the account of what they did."""

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.notes import MOST_LISTED, Notes
from tapecast.market.cleaning.bars import judge_bars, supersedes
from tapecast.market.cleaning.distortions import (
    adjusted_by_subtraction,
    check_one_level,
    earliest_rows,
    volume_unit_changes,
)
from tapecast.market.cleaning.faults import REASONS, Fault
from tapecast.market.cleaning.records import BAR_STATE, Bar, Evidence
from tapecast.market.market import BAR_FIELDS, RARE_FIELDS, Array, Clock

PRICES = BAR_FIELDS[:4]
_KEY = ("symbol", "timestamp")
_MOST_CONFLICTS = 0.1  # of the rows; more show two stocks under one symbol
_SUBTRACTED = "adjusted by subtracting dividends"


def clean_bars(
    bars: pl.DataFrame, symbols: list[str], clock: Clock, notes: Notes, *, unadjusted: bool
) -> pl.DataFrame:
    """The bars that are kept, adjusted, with `suspect` and `RARE_FIELDS`, in order of symbol and time."""
    bars = bars.with_columns(
        pl.lit(None, pl.Float64).alias(name) for name in (*PRICES, *RARE_FIELDS) if name not in bars
    )
    if "change" in bars:
        implied = pl.col("close") - pl.col("change")
        bars = bars.with_columns(prev_close=pl.coalesce(pl.col("^prev_close$"), implied))
    _check_columns(bars, notes)
    if bars["delisting_return"].count():  # it belongs to the last bar, and may come in a row without prices
        final = pl.col("delisting_return")
        bars = bars.with_columns(pl.when(final >= -1).then(final).backward_fill().over("symbol"))
    bars = _set_aside(bars, pl.col("close").is_null(), "without prices", notes)
    bars = _one_per_time(bars, symbols, clock, notes)
    lows, highs = (prices.to_numpy() for prices in _known_prices(bars, "low", "high"))
    for rows in earliest_rows(symbol_ids := bars["symbol"].to_numpy()):
        check_one_level(lows[rows], highs[rows], symbols[symbol_ids[rows.start]], notes.source())
    if clock.daily:
        bars = _set_aside(bars, _distorted(bars, symbols, notes), _SUBTRACTED, notes)

    bars = bars.with_columns(pl.col("^contract$").to_physical() + 1, growth=pl.col("^total_return$") + 1)
    values, states = _values(bars), np.zeros(len(symbols), BAR_STATE)
    times, symbol_ids = bars["timestamp"].dt.epoch("ms").to_numpy(), bars["symbol"].to_numpy()
    verdicts = judge_bars(states, symbol_ids, times, values, daily=clock.daily, unadjusted=unadjusted)
    judged = Bar(*values)
    if "suspect" in bars:  # a converted table states the verdicts on its rows
        stated, ratios = judged.confirmed > 0, bars["doubtful_split"].to_numpy()
        verdicts["masked"][stated] = bars["suspect"].fill_null(False).to_numpy()[stated]
        verdicts["doubtful"][stated], verdicts["split"][stated] = ratios[stated] > 0, ratios[stated]
    _record(bars, verdicts, symbols, clock, notes)
    kept = verdicts["fault"] == Fault.NONE
    if not (judged.high > judged.low)[kept].any():
        notes.tell("The data has closes alone, so each bar's open, high and low are its close.")

    # The latest bar stays as quoted.
    turnover = zip(symbols, (states["price_scale"] * states["volume_scale"]).tolist(), strict=True)
    notes.dividend_factors = {symbol: factor for symbol, factor in turnover if factor not in (0, 1)}
    with np.errstate(invalid="ignore"):
        price = verdicts["price_scale"] / states["price_scale"][symbol_ids]
        volume = verdicts["volume_scale"] / states["volume_scale"][symbol_ids]
    bars = bars.with_columns(
        *(pl.Series(name, getattr(judged, name) * price) for name in PRICES),
        pl.col("^volume$") * pl.Series(volume),
        suspect=pl.Series(verdicts["masked"]),
        doubtful_split=pl.Series(np.where(verdicts["doubtful"], verdicts["split"], np.nan), nan_to_null=True),
    )
    bars = _some_left(bars if kept.all() else bars.filter(kept), notes)
    for place in volume_unit_changes(bars).tolist():
        notes.warnings.append(
            "The volume of {} seems to have changed its unit on {}, as from lots to shares. If so, give all "
            "of it in one unit.".format(*_whose(bars, place, symbols, clock))
        )
    is_last = pl.col("symbol").ne_missing(pl.col("symbol").shift(-1))
    bars = bars.with_columns(pl.when(is_last).then("delisting_return"))
    if count := bars["delisting_return"].count():
        notes.tell(f"Holdings end at the stated delisting return, for {count:,} of the symbols.")
    return bars


def _values(bars: pl.DataFrame) -> Array:
    values = np.zeros((len(Bar._fields), len(bars)))
    for place, name in enumerate(Bar._fields):
        if name in bars and bars[name].count():
            column = bars[name].cast(pl.Float64).to_numpy()
            np.copyto(values[place], column, where=np.isfinite(column))
    return values


def _known_prices(bars: pl.DataFrame, *names: str) -> pl.DataFrame:
    return bars.select(pl.when(pl.col(name) != 0).then(name).otherwise("close") for name in names)


def _check_columns(bars: pl.DataFrame, notes: Notes) -> None:
    """If a file's earliest bars are mostly impossible, its columns are not what their names say."""
    if not bars["low"].count():
        return
    time = pl.col("timestamp")
    first = bars.filter(pl.col("low") > 0, time <= time.unique().bottom_k(20).max().over("file"))
    prices = [pl.when(pl.col(name) != 0).then(name) for name in PRICES]
    outside = (pl.max_horizontal(prices) > pl.col("high") * 1.001) | (
        pl.min_horizontal(prices) < pl.col("low") * 0.999
    )
    wrong = first.filter(outside.mean().over("file") > 0.5, outside)
    if len(wrong) > 2:
        raise InputError(
            f"{_described(wrong, 0, notes)} has its open or close outside its high and low, as most bars do. "
            f"Check which column is which, and name them with {option('--column', 'NAME=THEIRS')}."
        )


def _set_aside(bars: pl.DataFrame, fault: pl.Expr | pl.Series, reason: str, notes: Notes) -> pl.DataFrame:
    kept = bars.filter(~fault)
    notes.count(reason, len(bars) - len(kept))
    return _some_left(kept, notes)


def _some_left(bars: pl.DataFrame, notes: Notes) -> pl.DataFrame:
    if bars.is_empty():
        advice = notes.warnings[-1] if notes.warnings else "Check the price columns, or export it again."
        raise InputError(f"{notes.source()}: every row was set aside ({notes.reasons()}). {advice}")
    return bars


def _one_per_time(bars: pl.DataFrame, symbols: list[str], clock: Clock, notes: Notes) -> pl.DataFrame:
    """Of a symbol's bars for one time, the fullest is kept, unless another contradicts its close."""
    again = pl.all_horizontal(pl.col(_KEY) == pl.col(_KEY).shift()).fill_null(False)
    if not bars.select(again.any()).item():
        return bars
    tied = bars.with_row_index("place").filter(again | again.shift(-1, fill_value=False))
    most = pl.col("volume").fill_null(0).arg_max() if "volume" in bars else 0
    places = tied["place"].to_numpy()
    winners = tied.select(pl.col("place").get(most).over(_KEY)).to_series().to_numpy()
    places, winners = places[places != winners], winners[places != winners]
    losing, winning = _values(bars[places]), _values(bars[winners])
    same = (losing == winning)[: len(BAR_FIELDS)].all(0)
    loser, winner = Bar(*losing), Bar(*winning)
    clashes = np.flatnonzero((loser.close != winner.close) & ~supersedes(winner, loser))
    if len(clashes) > _MOST_CONFLICTS * len(bars):
        first, second = sorted((int(places[clashes[0]]), int(winners[clashes[0]])))
        mend = f"pass {option('--column', 'symbol=THEIRS')}"
        if bars["file"][first] != bars["file"][second]:
            mend = f"name each file for its stock, as in 0005.HK.csv, or {mend}"
        symbol, when = _whose(bars, first, symbols, clock)
        raise InputError(
            f"Two different bars for {symbol} on {when}: {_described(bars, first, notes)} and "
            f"{_described(bars, second, notes)}. Remove one or, for two stocks, {mend}."
        )
    disputed = np.isin(winners, winners[clashes])
    conflicts = np.union1d(places[disputed], winners[disputed])
    notes.count("exact duplicates", int((same & ~disputed).sum()))
    _list(bars, places[~same & ~disputed], "beside a fuller bar for the same time", symbols, clock, notes)
    _list(bars, conflicts, "in conflict with another bar for the same time", symbols, clock, notes)
    return bars.filter(np.bincount(np.append(places, conflicts), minlength=len(bars)) == 0)


def _distorted(bars: pl.DataFrame, symbols: list[str], notes: Notes) -> pl.Series:
    """The bars to set aside for subtracted dividends. A canonical table gets only the warning."""
    traded = (bars["close"] != 0) & ~bars.get_column("suspended", default=pl.Series([False])).fill_null(False)
    judged, rows = bars.filter(traded), traded.to_numpy()
    inflated = np.zeros(len(bars), bool)
    inflated[rows] = adjusted_by_subtraction(judged.with_columns(_known_prices(judged, *PRICES)))
    lost = pl.col("timestamp").dt.date().filter(~pl.col("canonical"))
    spans = (
        bars.filter(inflated).group_by("symbol", maintain_order=True).agg(first=lost.min(), last=lost.max())
    )
    for symbol, first, last in spans.iter_rows():
        notes.warnings.append(
            f"{symbols[symbol]} was {_SUBTRACTED}, which inflates its returns. "
            + (f"Bars from {first} to {last} were set aside. " if first else "")
            + "Export prices adjusted by ratio instead, or unadjusted with a previous close or a factor."
        )
    return ~bars["canonical"] & pl.Series(inflated)


def _record(bars: pl.DataFrame, verdicts: Array, symbols: list[str], clock: Clock, notes: Notes) -> None:
    for fault, reason in REASONS.items():
        places = np.flatnonzero(verdicts["fault"] == fault)
        if fault == Fault.SUSPENDED:
            notes.count(reason, len(places))
        else:
            _list(bars, places, reason, symbols, clock, notes)
    for evidence in list(Evidence)[1:]:
        if days := np.count_nonzero(verdicts["evidence"] == evidence):
            name = evidence.name.lower().replace("_", " ")
            notes.adjusted_days += int(days)
            purpose = "for splits and dividends " * (evidence != Evidence.CHANGE_OF_CONTRACT)
            notes.tell(f"Prices were adjusted {purpose}on {days:,} days, by the {name}.")

    is_split = verdicts["evidence"] == Evidence.GAP
    doubtful = verdicts["doubtful"] & (verdicts["split"] != 1)
    noted = is_split | doubtful | verdicts["confirmed"] | verdicts["masked"]
    for place in np.flatnonzero(noted):
        verdict, (symbol, date) = verdicts[place], _whose(bars, int(place), symbols, clock)
        change, ratio = float(verdict["change"]), round(float(verdict["split"]), 4)
        if is_split[place]:
            notes.splits.append({"symbol": symbol, "date": date, "ratio": ratio})
        if doubtful[place]:
            notes.doubtful.append({"symbol": symbol, "date": date, "return": change, "ratio": ratio})
        notes.jump(symbol, date, change, confirmed=verdict["confirmed"], masked=verdict["masked"])


def _list(
    bars: pl.DataFrame, places: Array, reason: str, symbols: list[str], clock: Clock, notes: Notes
) -> None:
    notes.count(reason, len(places))
    for place in places[:MOST_LISTED].tolist():
        notes.list_row(*_whose(bars, place, symbols, clock), reason, bars["file"][place], bars["row"][place])


def _whose(bars: pl.DataFrame, place: int, symbols: list[str], clock: Clock) -> tuple[str, str]:
    time = bars["timestamp"][place]
    return symbols[bars["symbol"][place]], str(time.date() if clock.daily else time)


def _described(bars: pl.DataFrame, place: int, notes: Notes) -> str:
    bar = bars.row(place, named=True)
    values = ", ".join(f"{name} {bar[name]:.10g}" for name in BAR_FIELDS if bar.get(name) is not None)
    return f"{notes.files[bar['file']]}, row {bar['row']} ({values})"
