"""From a forecasts table and its market to a `Run`. Both `evaluate` and `score` end here."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import polars as pl
from pydantic import TypeAdapter

from tapecast.digests import versions
from tapecast.errors import InputError, option
from tapecast.evaluation.outside import FURTHER, OPTIONAL, OutsideForecasts, each_horizon
from tapecast.evaluation.panel import CELL, NO_CHANGE, ROW, AnyFrame, collected, distinct
from tapecast.evaluation.quotes import quote_parts
from tapecast.evaluation.records import (
    Details,
    Failure,
    Fit,
    Reading,
    RunSettings,
    horizon_label,
    thresholds_of,
)
from tapecast.evaluation.run import Run
from tapecast.evaluation.scoring.guards import early_trades, leak_among_inputs
from tapecast.evaluation.scoring.scores import compute_metrics
from tapecast.labels import ReturnLabel
from tapecast.labels.direction import DIRECTION_LABELS, PROBABILITIES
from tapecast.market.market import Market
from tapecast.market.store import Source, StoredMarket
from tapecast.market.time.calendars import early_closers
from tapecast.names import listed
from tapecast.outputs import write_parquet

MAX_GROUPS = 1_000
LARGEST_RETURNS = 10  # times the outcomes' mean size; larger forecasts are in some other unit
_SETTINGS = TypeAdapter(RunSettings)
_MODEL, _FORECAST = pl.col("model"), pl.col("forecast")
_SAMPLE_CELLS, _SAMPLE_STEPS = 100_000, 100  # searched for an input that knows the outcome


def run_settings(market: Source, first: int, stop: int, /, **chosen: Any) -> RunSettings:
    """The settings of a run on these test steps: what the market says, what was chosen, and defaults."""
    if groups := chosen.get("groups"):
        _check_groups(market, groups)
    known = {
        "kind": market.kind,
        "step_ms": market.clock.step_ms,
        "events": market.clock.events,
        "simulated": bool(market.notes.get("simulated")),
        "test_from": str(market.days[first]),
        "test_to": str(market.days[stop - 1]),
        "features": market.features,
        "versions": versions(),
    }
    return _SETTINGS.validate_python(known | chosen)


def make_run(
    forecasts: AnyFrame,
    market: Source,
    first: int,
    stop: int,
    settings: RunSettings,
    *,
    outside: Sequence[OutsideForecasts] = (),
    fits: Sequence[Fit] = (),
    failures: Sequence[Failure] = (),
    notes: Sequence[str] = (),
) -> Run:
    """Score forecasts made from step `first` on. No outcome or quote is taken from step `stop` or later."""
    outcomes = pl.col("^actual(_.*)?$")
    forecasts = forecasts.lazy().with_columns(pl.when(_known_before(market, stop, settings)).then(outcomes))
    if outside:
        forecasts, settings, remarks = _with_outside(forecasts, outside, settings)
        notes = [*notes, *remarks]
    quoted = quote_parts(market, max(first - 1, 0), stop)
    if isinstance(market, StoredMarket):
        forecasts, quotes = _stored_beside(market, [forecasts]), _stored_beside(market, quoted)
    else:
        forecasts, quotes = collected(forecasts), pl.concat(quoted, how="diagonal")
    steps = max(_SAMPLE_CELLS // len(market.symbols), 10 * settings["horizons"][-1], _SAMPLE_STEPS)
    sample = market.steps(max(first, stop - steps), stop)
    leak = leak_among_inputs(sample, settings) or early_trades(sample)
    notes = [*notes, *_cautions(market, settings, fits, failures)]
    metrics = compute_metrics(forecasts, quotes, settings, leak, notes)
    if importance := _mean_importance(fits):
        metrics["importance"] = importance
    if failures:
        metrics["failures"] = list(failures)
    details = Details(reading=cast(Reading, dict(market.notes)), fits=list(fits))
    return Run(forecasts, quotes, metrics, settings, details)


def _known_before(market: Source, stop: int, settings: RunSettings) -> pl.Expr:
    """Whether a row's outcome reads neither step `stop` nor a later one."""
    late = pl.lit(False)
    for horizon in settings["horizons"]:
        step = max(stop - ReturnLabel(horizon, settings["entry"]).reach, 0)
        first_late = market.steps(step, step + 1).times[0]
        late |= (pl.col("horizon") == horizon) & (pl.col("timestamp") >= first_late)
    return ~late


def _check_groups(market: Source, column: str) -> None:
    if market.kind == "book":
        raise InputError(f"{option('--groups')} is for bars, whose stocks are ranked against each other.")
    extras = market.steps(0, len(market)).extras
    if column not in extras:
        raise InputError(
            f"{option('--groups')} names the column {column!r}, which the data lacks. Add it with "
            f"{option('--join')}."
        )
    if (count := pl.Series(extras[column].ravel()).n_unique()) > MAX_GROUPS:
        raise InputError(
            f"{option('--groups')} takes at most {MAX_GROUPS:,} groups, and {column!r} has {count:,} values."
        )


def _mean_importance(fits: Sequence[Fit]) -> dict[str, dict[str, float]]:
    """Each model's, over its seeds and folds, largest first."""
    found: dict[str, dict[str, list[float]]] = {}
    for fit in fits:
        for group, rise in fit.get("importance", {}).items():
            found.setdefault(fit["model"].partition("#")[0], {}).setdefault(group, []).append(rise)
    return {
        model: {group: fmean(own[group]) for group in sorted(own, key=lambda group: -fmean(own[group]))}
        for model, own in found.items()
    }


def _cautions(
    market: Source, settings: RunSettings, fits: Sequence[Fit], failures: Sequence[Failure]
) -> Iterator[str]:
    closers = early_closers(market) if isinstance(market, Market) and settings["entry"] == "close" else ()
    if early := listed(sorted(set(closers) & set(settings["targets"]))):
        yield f"Another market closes later on the same date than {early}, so read the tradable figures."
    if failures:
        models, jobs = ", ".join(dict.fromkeys(one["model"] for one in failures)), len(failures) + len(fits)
        error = failures[0]["error"]
        yield f"{len(failures)} of {jobs} jobs failed, so forecasts of {models} are missing. {error}"
    if (label := settings["label"]) in DIRECTION_LABELS and DIRECTION_LABELS[label].overlaps_past:
        yield (
            f"The {label} label overlaps the past, so even a random walk scores well on its classes. "
            "They are no evidence of skill, and this verdict rests on returns alone."
        )
    if settings["simulated"]:
        yield "The data is simulated."
    if shrunk := listed(list(dict.fromkeys(fit["model"] for fit in fits if fit.get("shrunk_at")))):
        horizons = sorted({horizon for fit in fits for horizon in fit.get("shrunk_at", ())})
        at = listed([horizon_label(horizon, settings) for horizon in horizons])
        yield f"Forecasts of {shrunk} overstated held-out moves at {at}, so they were shrunk to under half."


def _stored_beside(market: StoredMarket, parts: Iterable[AnyFrame]) -> AnyFrame:
    """One table on disk, in the folder of a market too large for memory."""
    folder, scans = Path(tempfile.mkdtemp(dir=market.folder)), []
    for number, part in enumerate(parts):
        write_parquet(part, folder / f"{number}.parquet")
        scans.append(pl.scan_parquet(folder / f"{number}.parquet", glob=False, hive_partitioning=False))
    return pl.concat(scans, how="diagonal")


def _with_outside(
    table: AnyFrame, sources: Sequence[OutsideForecasts], settings: RunSettings
) -> tuple[AnyFrame, RunSettings, list[str]]:
    """All forecasts on the rows that they share, with notes. No-change's rows say what can be scored."""
    offered = collected(table.lazy().filter(_MODEL == NO_CHANGE).select(*CELL, "price", "actual"))
    taken = set(distinct(table, "model"))
    tables: list[pl.DataFrame] = []
    for source in sources:
        _drop_other_classes(source, settings)
        rows = _with_outcomes(source, offered, settings["horizons"]).filter(_MODEL != NO_CHANGE)
        for prefix in (f"{source.name}/", f"{len(tables) + 1}/"):
            if taken & set(rows["model"].unique()):
                rows = rows.with_columns(model=prefix + _MODEL)
        taken |= set(rows["model"].unique())
        tables.append(rows)
    rows = pl.concat(tables, how="diagonal")
    notes = [note for source in sources for note in source.all_notes()]

    everyone = _MODEL.n_unique().over("horizon")
    shared = rows.filter(pl.len().over(CELL) == everyone).select(CELL).unique()
    if shared.is_empty() and len(rows):
        raise InputError("The outside forecasts have no row in common. Score each by itself.")
    judged = pl.col("horizon").is_in(rows["horizon"].unique().implode())
    if not all(source.is_ours for source in sources) or len(shared) < len(offered.filter(judged)):
        notes.insert(0, _coverage_note(*(table.n_unique(ROW) for table in (shared, offered))))
    kept = pl.concat([shared, offered.filter(~judged).select(CELL)]).lazy()
    added = rows.drop("is_return").with_columns(
        price=pl.when(rows["is_return"]).then(pl.col("price") * (1 + _FORECAST))
    )
    if not added["tradable"].count():
        added = added.drop("tradable")
    if not settings["thresholds"]:
        if added["p_up"].count():
            notes.append(f"Give {option('--label')} direction to score the probabilities too.")
        added = added.drop(PROBABILITIES)
    elif not added["p_up"].count():
        notes.append("No outside forecast has p_down, p_flat and p_up for these classes, so none are scored.")
    forecasts = pl.concat([table.lazy(), added.lazy()], how="diagonal")
    settings = settings | {"unitless": _models(rows.filter(~pl.col("is_return")))}
    if settings["models"]:  # some were fitted here
        settings["outside"] = _models(rows)
    return forecasts.join(kept, CELL, how="semi", maintain_order="left"), settings, notes


def _drop_other_classes(source: OutsideForecasts, settings: RunSettings) -> None:
    """A saved run's probabilities say nothing of another label's classes, or another threshold's."""
    theirs, ours = (
        {
            horizon: (made["label"], one["amounts"] or one["bp"])
            for horizon, one in thresholds_of(made).items()
        }
        for made in (source.made_with or settings, settings)
    )
    if any(theirs[horizon] != ours[horizon] for horizon in theirs.keys() & ours.keys()):
        source.rows = source.rows.with_columns(**dict.fromkeys(PROBABILITIES, pl.lit(None, pl.Float64)))
        source.notes.append(
            f"The probabilities of {source.name} are for another {option('--label')} or "
            f"{option('--threshold')}."
        )


def _coverage_note(covered: int, rows: int) -> str:
    if covered == rows:
        return f"The outside forecasts cover all of the test period's {rows:,} rows."
    share = f"{min(covered / rows, 0.999):.1%} of the test period's {rows:,} rows"
    return f"The outside forecasts cover {share}, and only those are scored."


def _models(rows: pl.DataFrame) -> list[str]:
    return list(dict.fromkeys(name.partition("#")[0] for name in rows["model"].unique(maintain_order=True)))


def _with_outcomes(source: OutsideForecasts, offered: pl.DataFrame, horizons: Sequence[int]) -> pl.DataFrame:
    """With a row for each horizon, its `actual`, and the `price` at the time."""
    known = pl.struct(ROW).is_in(offered.select(pl.struct(ROW)).to_series().implode())
    source.keep(
        known, "for a stock that is no target, outside the universe or without a price", pl.col("symbol")
    )
    source.rows = each_horizon(source.rows, horizons).join(offered, CELL, maintain_order="left")
    if not source.is_ours:
        too_large = _FORECAST.abs().mean() > LARGEST_RETURNS * pl.col("actual").abs().mean()
        unfit = pl.col("is_return") & too_large.fill_null(False).over("model")
        for model in source.rows.filter(unfit)["model"].unique(maintain_order=True):
            source.notes.append(
                f"The forecasts of {model} are too large for returns (0.01 is 1%): they count as scores."
            )
        source.rows = source.rows.with_columns(is_return=pl.col("is_return") & ~unfit)
    return source.rows.select("model", *CELL, "forecast", *OPTIONAL, FURTHER, "price", "actual", "is_return")
