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
from tapecast.evaluation.merging import with_outside
from tapecast.evaluation.outside import OutsideForecasts
from tapecast.evaluation.panel import Table, collected
from tapecast.evaluation.quotes import quote_parts
from tapecast.evaluation.records import Details, Failure, Fit, Reading, RunSettings
from tapecast.evaluation.run import Run
from tapecast.evaluation.scoring.guards import leak_among_inputs
from tapecast.evaluation.scoring.scores import compute_metrics
from tapecast.labels import ReturnLabel
from tapecast.labels.direction import DIRECTION_LABELS
from tapecast.market.market import Market
from tapecast.market.store import Source, StoredMarket
from tapecast.market.time.calendars import early_closers
from tapecast.names import listed
from tapecast.outputs import write_parquet

MAX_GROUPS = 1_000
_SETTINGS = TypeAdapter(RunSettings)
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
    forecasts: Table,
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
    forecasts, settings, merging_notes = with_outside(forecasts, outside, settings)
    quoted = quote_parts(market, max(first - 1, 0), stop)
    if isinstance(market, StoredMarket):
        forecasts, quotes = _beside(market, [forecasts]), _beside(market, quoted)
    else:
        forecasts, quotes = collected(forecasts), pl.concat(quoted, how="diagonal")
    steps = max(_SAMPLE_CELLS // len(market.symbols), 10 * settings["horizons"][-1], _SAMPLE_STEPS)
    leak = leak_among_inputs(market.steps(max(first, stop - steps), stop), settings)
    notes = [*notes, *merging_notes, *_cautions(market, settings, fits, failures)]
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
    if shrunk := listed(list(dict.fromkeys(fit["model"] for fit in fits if fit.get("shrunk")))):
        yield f"Held-out data showed little signal, so forecasts of {shrunk} were shrunk to under half."


def _beside(market: StoredMarket, parts: Iterable[Table]) -> Table:
    """One table on disk, in the folder of a market too large for memory."""
    folder, scans = Path(tempfile.mkdtemp(dir=market.folder)), []
    for number, part in enumerate(parts):
        write_parquet(part, folder / f"{number}.parquet")
        scans.append(pl.scan_parquet(folder / f"{number}.parquet", glob=False, hive_partitioning=False))
    return pl.concat(scans, how="diagonal")
