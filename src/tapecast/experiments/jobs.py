"""One piece of an evaluation: fit one model on one fold, forecast its test steps, and save the result."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tapecast import progress
from tapecast.digests import file_checksum
from tapecast.evaluation.records import Attention, Graph
from tapecast.experiments.folds import Fold
from tapecast.fit_options import FitOptions
from tapecast.forecaster.forecaster import Forecaster
from tapecast.forecaster.model import POOLED, FittedModel
from tapecast.forecaster.predictor import first_step_needed
from tapecast.labels import forecastable
from tapecast.market.market import Array, Market
from tapecast.market.store import Source, part_bounds
from tapecast.market.time.spans import ends_of
from tapecast.outputs import new_file, write_parquet, write_text

_MEAN_STEPS = 60
_MOST_TARGETS = 3
_MOST_ATTENTION_STEPS = 5000
_STEPS_AT_ONCE = 16

_RECORD = "job.json"


@dataclass(frozen=True)
class Job:
    label: str  # the forecasts' `model`: unique per variant and seed
    model: str
    options: FitOptions
    number: int  # of the fold
    fold: Fold
    history: int  # the longest that any model of the run needs, so that all forecast the same rows
    symbol: str | None = None  # its one target, where each stock has a model of its own
    alone: bool = False  # that model reads no other stock
    explain: bool = False  # measure the importance of its inputs

    def named(self) -> dict[str, Any]:
        return {"model": self.label, "fold": self.number} | ({"symbol": self.symbol} if self.symbol else {})


def run_job(job: Job, market: Source, place: Path) -> None:
    """Save the forecasts and a record of the fit. The fit is handed nothing from the test steps on."""
    fold, options = job.fold, job.options
    if job.symbol:
        options = replace(options, target=(job.symbol,), market=None if job.alone else options.market)
    forecaster = Forecaster(job.model, **options.keywords())
    fitted = forecaster.fit(_steps(job, market, fold.train, fold.test), explain=job.explain).fitted
    ends = *ends_of(market, fold.train, fold.test), *ends_of(market, fold.test, fold.stop)
    calibrations = next(iter(fitted.state.calibrations.values()))
    record = job.named() | {
        **dict(zip(("train_from", "train_to", "test_from", "test_to"), ends, strict=True)),
        "curve": fitted.state.curve,
        "slopes": [one.slope for one in calibrations],
        "shrunk_at": [
            at for at, one in zip(fitted.spec.horizons, calibrations, strict=False) if one.is_shrunk
        ],
        **({"importance": forecaster.importance} if forecaster.importance else {}),
        **_graphs(fitted, market, fold),
    }
    _save(place, _forecasts(job, forecaster, market), record)


def _forecasts(job: Job, forecaster: Forecaster, market: Source) -> Iterator[pl.DataFrame]:
    fold = job.fold
    for first, stop in progress.track(part_bounds(market, fold.test, fold.stop), f"Testing {job.label}"):
        history = fold.train if first == fold.test else first
        seen = _steps(job, market, history, stop + forecaster.fitted.spec.longest.reach)
        wanted = np.zeros(seen.present.shape, bool)
        wanted[first - history : stop - history] = True
        wanted &= forecastable(seen, job.history)
        yield forecaster.forecast_rows(seen, wanted).with_columns(model=pl.lit(job.label))


def _steps(job: Job, market: Source, first: int, stop: int) -> Market:
    steps = market.steps(first, stop)
    return steps.select([job.symbol]) if job.alone and job.symbol else steps


def _graphs(fitted: FittedModel, market: Source, fold: Fold) -> dict[str, Any]:
    """Who reads whom over the last training steps and, for a few targets, at each of the first test steps."""
    estimator, symbols = fitted.estimators.get(POOLED), list(fitted.spec.symbols)
    if not (estimator and estimator.learns_graph):
        return {}
    readers = np.flatnonzero(fitted.spec.is_target(symbols))
    attends = estimator.windowed and 0 < len(readers) <= _MOST_TARGETS  # each window has a graph of its own
    first = max(first_step_needed(market, fold.test - 1), fold.train)
    stop = min(fold.stop, fold.test + _MOST_ATTENTION_STEPS) if attends else fold.test
    seen = market.steps(first, stop).select(symbols)
    inputs = fitted.input_maker(seen).run(seen)
    training, test = np.split(np.arange(len(seen)), [fold.test - first])
    mean = estimator.graph(inputs, training[-_MEAN_STEPS:]).mean(0, dtype=np.float64)
    found: dict[str, Any] = {"graph": Graph(symbols=symbols, weights=_listed(mean))}
    if attends:
        batches = np.array_split(test, math.ceil(len(test) / _STEPS_AT_ONCE))
        weights = np.concatenate(
            [estimator.graph(inputs, one)[:, readers] for one in batches], dtype=np.float64
        )
        rows = {symbols[reader]: _listed(weights[:, place]) for place, reader in enumerate(readers)}
        found["attention"] = Attention(
            times=seen.times[test].astype(str).tolist(), symbols=symbols, rows=rows
        )
    return found


def _listed(weights: Array) -> list[Any]:
    return weights.round(4).tolist()


@dataclass(frozen=True)
class JobResult:
    parts: list[Path]  # the forecasts, in time order
    record: dict[str, Any]  # of the fit


def _save(place: Path, parts: Iterable[pl.DataFrame], record: dict[str, Any]) -> None:
    """The record goes last, so a job that was cut short has none."""
    checksums = []
    for number, table in enumerate(parts):
        with new_file(_part(place, number), overwrite=True) as draft:
            write_parquet(table, draft)
            checksums.append(file_checksum(draft))
    write_text(json.dumps({"record": record, "parts": checksums}), place / _RECORD, overwrite=True)


def load_result(place: Path) -> JobResult | None:
    """None unless the job finished and its files are as it left them."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        document = json.loads((place / _RECORD).read_bytes())
        parts = [_part(place, number) for number in range(len(document["parts"]))]
        if list(map(file_checksum, parts)) == document["parts"]:
            return JobResult(parts, document["record"])
    return None


def _part(place: Path, number: int) -> Path:
    return place / f"forecasts-{number}.parquet"
