"""Paired tests between runs, on the rows that they share."""

import os
from collections.abc import Mapping, Sequence

import polars as pl

from tapecast.errors import InputError
from tapecast.evaluation.panel import CELL, NO_CHANGE, distinct
from tapecast.evaluation.run import Run, Saved
from tapecast.evaluation.scoring.metrics import R2, RANK_IC, TIMING, TRADABLE_IC, TRADABLE_TIMING
from tapecast.evaluation.scoring.significance import either_sign, holm_adjust
from tapecast.evaluation.scoring.tallies import Tallies
from tapecast.evaluation.scoring.tradable import TradableReturns

_MODEL = pl.col("model")
_RANKS, _TIMINGS = (RANK_IC, TRADABLE_IC), (TIMING, TRADABLE_TIMING)
_MUST_MATCH = {"kind": "kind of data", "step_ms": "step", "events": "step", "entry": "entry"}


def compare(*runs: Saved | Sequence[Saved] | Mapping[str, Saved]) -> pl.DataFrame:
    """Test each later run's models against the first run's of the same name, or else against its best.

    `runs` are runs or their folders, or one list of them, or one mapping of names to them. The result has
    a row per model, horizon and metric: `run, model, against, horizon, rows, metric, value, other,
    difference, low, high, p_adjusted` and `finding`: `better`, `worse`, `within noise` or `too little data`.
    """
    named = _named(runs)
    first = next(iter(named.values()))
    table, names = _shared(named), list(named)
    # In the shared table, a model is named after its run's place, as in `1:ridge`.
    unitless = [
        f"{place}:{model}" for place, run in enumerate(named.values()) for model in run.settings["unitless"]
    ]
    settings = first.settings | {"unitless": unitless}
    tradable = TradableReturns(first.quote_source, settings) if settings["kind"] == "bars" else None
    rows, tests = [], []
    for horizon in distinct(table, "horizon").sort():
        tallies = Tallies(table, first.quote_source, settings, horizon, (R2, *_RANKS, *_TIMINGS), tradable)
        ranked = tradable and len(tallies.panel.symbols) > 1  # or else timing serves
        for metric in (R2, *(_RANKS if ranked else _TIMINGS)):
            evidence = tallies.evidence(metric)
            firsts = {name[2:]: one for name, one in evidence.items() if name.startswith("0:")}
            for model, own in evidence.items():
                place, _, name = model.partition(":")
                if not firsts or place == "0":
                    continue
                other = name if name in firsts else max(firsts, key=lambda one: firsts[one].estimate)
                row = {"run": names[int(place)], "model": name, "against": other, "horizon": horizon}
                row |= {"rows": int(tallies.rows.sum()), "metric": metric.name}
                rows.append(row | {"value": own.estimate, "other": firsts[other].estimate})
                tests.append(either_sign((own - firsts[other]).test(tallies.overlap)))
    if not rows:
        raise InputError("The runs have nothing to compare: each needs a model other than no-change.")
    holm_adjust(tests)
    for row, test in zip(rows, tests, strict=True):
        low, high = test["interval"] or (None, None)
        clear = "better" if test["estimate"] > 0 else "worse"
        row |= {"difference": test["estimate"], "low": low, "high": high, "p_adjusted": test["p_adjusted"]}
        row["finding"] = {None: "too little data", False: "within noise", True: clear}[test["significant"]]
    return pl.DataFrame(rows, infer_schema_length=None)


def _named(runs: Sequence[Saved | Sequence[Saved] | Mapping[str, Saved]]) -> dict[str, Run]:
    given: list[tuple[str | None, Saved]] = []
    for one in runs:
        if isinstance(one, Mapping):
            given += one.items()
        else:
            given += [(None, run) for run in ([one] if isinstance(one, Run | str | os.PathLike) else one)]
    named = {
        name or (f"run {place}" if isinstance(run, Run) else str(run)): run
        for place, (name, run) in enumerate(given, 1)
    }
    if len(named) < 2:
        raise InputError("It takes two different runs to compare.")
    return {name: Run.of(run) for name, run in named.items()}


def _shared(runs: Mapping[str, Run]) -> pl.DataFrame:
    """All runs' forecasts for the rows that each one scored, with the first run's outcomes."""
    (first_name, first), *later = runs.items()
    shared = first.forecasts.filter(_MODEL == NO_CHANGE).drop_nulls("actual")
    for name, run in later:
        for key, what in _MUST_MATCH.items():
            if run.settings.get(key) != first.settings.get(key):
                raise InputError(
                    f"{first_name} and {name} differ in their {what}, so they forecast different outcomes. "
                    "`tapecast score` judges a run's forecasts again, on other data or from another entry."
                )
        own = run.forecasts.filter(_MODEL == NO_CHANGE).select(*CELL, theirs="actual").drop_nulls()
        shared = shared.join(own, CELL)
        if shared.is_empty():
            raise InputError(
                f"{first_name} and {name} share no scored row. Use the same test days and horizon."
            )
        # Vendors round prices apart, but not by a tenth of a usual move.
        if (shared["actual"] - shared["theirs"]).abs().sum() > 0.1 * float(shared["actual"].abs().sum()):
            raise InputError(
                f"{first_name} and {name} have different prices for the same rows. Use the same data."
            )
        shared = shared.drop("theirs")
    rivals = [
        run.forecasts.filter(_MODEL != NO_CHANGE)
        .join(shared, CELL, how="semi")
        .with_columns(model=f"{place}:" + _MODEL)
        for place, run in enumerate(runs.values())
    ]
    return pl.concat([shared, *rivals], how="diagonal_relaxed")
