"""Judge forecasts from any tool as `evaluate` judges its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.evaluation.assembly import make_run, run_settings
from tapecast.evaluation.outside import OutsideForecasts, keep_test_rows, read_outside
from tapecast.evaluation.panel import CELL, NO_CHANGE
from tapecast.evaluation.records import thresholds_of
from tapecast.evaluation.run import Run
from tapecast.evaluation.scoring.diagnostics import DECAY
from tapecast.fit_options import Horizon, ScoreOptions
from tapecast.labels import ENTRIES, ReturnLabel, check_label, forecastable, horizon_steps
from tapecast.labels.direction import (
    ACTUAL_CLASS,
    PROBABILITIES,
    DirectionLabel,
    class_shares,
    direction_labels,
    settled_thresholds,
)
from tapecast.labels.horizons import warm_up_steps
from tapecast.labels.returns import check_entry
from tapecast.market import Market
from tapecast.market.exchanges import indexes_among
from tapecast.market.extras.trades import plain_symbols
from tapecast.market.market import Array
from tapecast.market.reading import as_market
from tapecast.market.store import fingerprint
from tapecast.market.time.spans import steps_between
from tapecast.names import Names, name_list

_KEPT = ("baselines", "outside", "twins", "interval")  # of a saved run's settings


def score(forecasts: Any, data: Any, *, groups: str | None = None, **reading: Any) -> Run:
    """Score, test and diagnose forecasts on the rows that they cover. The `Run` can be traded and reported.

    The forecasts of a saved run keep its entry, label, last test day, index, interval and baselines. For a
    label with classes, the days before the first forecast count as the training days. The keywords of
    `tapecast.read`, such as `universe`, are taken as well.

    Args:
        forecasts: A path, a frame, a pandas series or a `Run`; a list of those; or a mapping of names to
            them. A row's time is that of the last observation used.
        data: A `Market`, or anything that `tapecast.read` takes.
        groups: A column, such as a sector, within which to give the rank IC too.
    """
    asked = ScoreOptions(**ScoreOptions.take(reading))
    market = as_market(data, **{"carry": groups, "other_tables": forecasts} | reading)
    sources = read_outside(forecasts, market, reading)
    if not sources:
        raise InputError("No forecasts were named. Give a file or a frame.")
    made = sources[0].made_with if len(sources) == 1 else None
    entry, test_to, index, threshold = asked.entry, asked.test_to, asked.market, asked.threshold
    if made:
        entry, test_to = entry or made["entry"], test_to or made["test_to"]
        index = index or [symbol for symbol in made["market"] if symbol in market.symbols]
    entry, horizons = entry or _stated_entry(sources), _horizons(asked.horizon, sources, market)
    check_entry(entry, market.kind)
    earliest, limit = steps_between(market, asked.test_from, test_to)
    for source in sources:
        keep_test_rows(source, market, earliest, limit, horizons)

    times = pl.concat(source.rows["timestamp"] for source in sources).to_numpy()
    first, last = np.searchsorted(market.times, [times.min(), times.max()]).tolist()
    stop = min(limit, last + 1 + max(*horizons, *DECAY) + max(one.delay for one in ENTRIES.values()))
    indices = list(dict.fromkeys([*_symbols(index, market), *plain_symbols(market)]))
    is_target = np.isin(market.symbols, _symbols(asked.target, market) or _default_targets(sources, market))
    is_target &= ~np.isin(market.symbols, indices)
    warm_up = made["warm_up"] if made else warm_up_steps(None, market)
    wanted = (forecastable(market, warm_up) & is_target)[first : last + 1]
    label = (asked.label or (made["label"] if made else "return")).strip().lower()
    saved = thresholds_of(made) if made and label == made["label"] and threshold is None else {}
    kept = [saved[horizon] for horizon in horizons] if saved.keys() >= set(horizons) else []
    training = market.steps(0, first) if threshold is None else market  # any day shows a tick
    check_label(label)
    thresholds = kept or settled_thresholds(label, threshold, horizons, training)
    tables = [_no_change(market, ReturnLabel(horizon, entry), first, wanted) for horizon in horizons]
    for place, direction in enumerate(direction_labels(label, horizons, thresholds)):
        tables[place] = tables[place].with_columns(**_commonest_class(market, direction, first, wanted))
    settings = run_settings(
        market,
        first,
        last + 1,
        horizons=horizons,
        warm_up=warm_up,
        entry=entry,
        label=label,
        thresholds=thresholds,
        targets=np.array(market.symbols)[is_target].tolist(),
        market=indices,
        groups=groups,
        features=[],
        models={},
        fingerprint=fingerprint(market),
        **{name: value for name, value in (made or {}).items() if name in _KEPT},
    )
    table = _with_given_columns(pl.concat(tables), sources[0], PROBABILITIES if kept else ())
    return make_run(table, market, first, stop, settings, outside=sources)


ScoreOptions.document(score)


def _stated_entry(sources: Sequence[OutsideForecasts]) -> str:
    if len(entries := {source.entry for source in sources if source.entry in ENTRIES}) > 1:
        raise InputError(f"The forecasts were made for different entries. Choose with {option('--entry')}.")
    return next(iter(entries), "close")


def _horizons(horizon: Horizon, sources: Sequence[OutsideForecasts], market: Market) -> tuple[int, ...]:
    written = pl.concat(source.rows["horizon"] for source in sources).drop_nulls().unique().to_list()
    return horizon_steps(written or None if horizon is None else horizon, market)


def _symbols(symbols: Names, market: Market) -> list[str]:
    named = name_list(symbols)
    market.columns(named)  # refuses one that the data lacks
    return named


def _default_targets(sources: Sequence[OutsideForecasts], market: Market) -> list[str]:
    """A run's own table has rows for all of its targets, and so says what they were."""
    if all(source.is_ours for source in sources):
        return pl.concat(source.rows["symbol"] for source in sources).unique().to_list()
    return np.array(market.symbols)[~indexes_among(market.symbols)].tolist() or list(market.symbols)


def _no_change(market: Market, label: ReturnLabel, first: int, wanted: Array) -> pl.DataFrame:
    """The forecast of no skill, for the cells that `wanted` marks from step `first` on."""
    steps, columns = np.nonzero(wanted)
    seen = market.steps(first, first + len(wanted) + label.reach)
    return pl.select(
        model=pl.lit(NO_CHANGE),
        symbol=pl.Series(market.symbols, dtype=pl.String).gather(columns),
        timestamp=pl.Series(seen.times[steps]),
        horizon=pl.lit(label.horizon, pl.Int32),
        forecast=pl.lit(label.baseline),
        price=pl.Series(seen.price[steps, columns] * (1 + label.baseline)),
        actual=pl.Series(label.outcomes(seen)[steps, columns], nan_to_null=True),
    )


def _commonest_class(market: Market, label: DirectionLabel, first: int, wanted: Array) -> dict[str, Any]:
    """More columns for `_no_change`: the classes' shares before step `first`.

    A few rows would make a weak rival, so then it takes the shares of the scored rows.
    """
    stop = first + len(wanted)
    actual = label.outcomes(market.steps(0, stop + label.reach))[first:stop][wanted]
    earlier = label.training_outcomes(market.steps(0, first))[:, wanted.any(0)]
    shares = class_shares(earlier if np.count_nonzero(~np.isnan(earlier)) >= len(actual) / 4 else actual)
    classes = pl.Series(actual, nan_to_null=True).cast(pl.Int8)
    return {**dict(zip(PROBABILITIES, shares.tolist(), strict=True)), ACTUAL_CLASS: classes}


def _with_given_columns(
    table: pl.DataFrame, source: OutsideForecasts, replaced: Sequence[str]
) -> pl.DataFrame:
    """With no-change's intervals and these columns from the forecasts. It has intervals only from there."""
    given = source.rows.filter(model=NO_CHANGE).select(*CELL, "lower", "upper", *replaced)
    joined = table.join(given, CELL, how="left", maintain_order="left")
    joined = joined.with_columns(pl.coalesce(f"{name}_right", name).alias(name) for name in replaced)
    return joined.select(pl.exclude("price", "actual", "^.*_right$"), "price", "actual")
