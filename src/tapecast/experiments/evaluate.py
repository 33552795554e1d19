"""Compare models out of sample: settle what they share, list each one's fits, and score the results."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.evaluation.assembly import make_run, run_settings
from tapecast.evaluation.outside import keep_test_rows, read_outside
from tapecast.evaluation.panel import NO_CHANGE
from tapecast.evaluation.records import Fit
from tapecast.evaluation.run import Run
from tapecast.experiments.dispatch import complete
from tapecast.experiments.folds import Fold, folds
from tapecast.experiments.jobs import Job
from tapecast.fit_options import EvaluationOptions, FitOptions
from tapecast.forecaster.cautions import without_pretraining
from tapecast.forecaster.fitting import own_model_symbols
from tapecast.forecaster.model import ModelSpec
from tapecast.forecaster.specify import specify
from tapecast.labels import ReturnLabel, forecastable, horizon_ladder
from tapecast.market.extras.trades import SIGNED_AMOUNT
from tapecast.market.reading import as_source
from tapecast.market.store import Source, StoredMarket, fingerprint, part_bounds
from tapecast.market.time.spans import Length, ends_of
from tapecast.models.registry import NO_FEATURES, default_models, find, settings_class, share_out
from tapecast.names import Names, listed, name_list
from tapecast.outputs import work_folder

MAX_SEEDS = 100


def evaluate(
    data: Any,
    model: Names = None,
    *,
    models: Names = None,
    forecasts: Any = None,
    ladder: bool = True,
    groups: str | None = None,
    fewest_seeds: Mapping[str, int] | None = None,
    explain: bool = True,
    resume: str | Path | None = None,
    **options: Any,
) -> Run:
    """Fit each model on earlier days and score it on later ones, beside no-change.

    A fit that fails is listed in `Run.failures`, unless all do, which is an error. If `data` is a
    `StoredMarket`, the run's tables stay in its folder too. The keywords of `tapecast.read`, such as `join`
    and `universe`, are taken as well.

    Args:
        data: A `Market`, or anything that `tapecast.read` takes.
        model, models: Names from `tapecast models`, or registered ones. By default ridge and crossflow,
            and for books with sizes also imbalance.
        forecasts: Other tools' forecasts, as `score` takes them. All are then scored on the shared rows.
        ladder: With no horizon, books are tried from a few steps up to 5 minutes. False tries the last alone.
        groups: A column, such as a sector, within which to give the rank IC too.
        fewest_seeds: More seeds than the rest for the models that it names.
        explain: Measure what your inputs add, and the importance of all inputs.
        resume: A folder that keeps each finished fit, for a later call with the same data, settings and code.
    """
    tests = EvaluationOptions(**EvaluationOptions.take(options))
    fitting, reading = FitOptions.of(**FitOptions.take(options)), options | {"other_tables": forecasts}
    market = as_source(data, **({} if isinstance(data, StoredMarket) else {"carry": groups}) | reading)
    splits = folds(market, tests.test_from, tests.test_to, tests.train_days, tests.refit_every)
    if model is None and models is None:
        model = default_models(market.steps(splits[0].train, splits[0].test))
    names = model_names(name_list(model) + name_list(models))
    changes = share_out(names, market.kind, fitting.settings or {})
    offered = [name for name in names if "features" in settings_class(name, market.kind).model_fields]
    unable = [name for name in offered if market.features and not find(name)[0].reads_features]
    for name in unable:
        changes[name]["features"] = False
    repeats = seeds_of(names, fitting.seed, tests.seeds, fewest_seeds or {})
    plans, twins = plan_models(
        market, splits, fitting, changes, repeats, ladder=ladder, explain=explain, remote=bool(tests.cluster)
    )
    specs, first, stop = {name: plan.spec for name, plan in plans.items()}, splits[0].test, splits[-1].stop
    common = specs[NO_CHANGE]
    needed = common.labels[0] if fitting.horizon is None else common.longest  # a ladder's top may go unscored
    check_outcomes(market, splits, plans[NO_CHANGE], needed)
    todo = [job for plan in plans.values() for job in plan.jobs(market, splits, explain)]
    outside = read_outside(forecasts, market, reading)
    for source in outside:
        keep_test_rows(source, market, first, stop, common.horizons)

    data_digest, period = fingerprint(market), ends_of(market, first, stop)
    resolved = run_settings(
        market,
        first,
        stop,
        horizons=common.horizons,
        warm_up=plans[NO_CHANGE].history,
        targets=np.array(market.symbols)[common.is_target(market.symbols)].tolist(),
        market=common.indices,
        test_from=period[0],
        test_to=period[1],
        train_days=_as_given(tests.train_days),
        refit_every=_as_given(tests.refit_every),
        recipe=fitting.recipe,
        seed=int(fitting.seed),
        seeds=int(tests.seeds),
        interval=common.interval,
        models={name: specs[name].settings.model_dump(mode="json") for name in specs},
        baselines=[name for name in specs if specs[name].model.baseline and name not in twins.values()],
        entry=common.entry,
        label=common.label,
        thresholds=common.thresholds,
        twins=twins,
        groups=groups,
        unseeded=[name for name in specs if not specs[name].model.seeded],
        fingerprint=data_digest,
    )
    with work_folder(None) if resume is None else nullcontext(Path(resume).resolve()) as work:
        results, failures = complete(todo, market, data_digest, work, tests.jobs, tests.cluster)
        parts = [part for result in results for part in result.parts]
        scans = [pl.scan_parquet(part, glob=False, hive_partitioning=False) for part in parts]
        table, fits = pl.concat(scans, how="diagonal"), [cast(Fit, result.record) for result in results]
        notes = [f"{listed(unable)} cannot read your inputs, and ran without them."] * bool(unable)
        notes += without_pretraining(specs.values())
        return make_run(
            table, market, first, stop, resolved, outside=outside, fits=fits, failures=failures, notes=notes
        )


EvaluationOptions.document(evaluate)
FitOptions.document(evaluate)


def model_names(models: Sequence[str]) -> list[str]:
    """No-change, then the models asked for, each once."""
    return list(dict.fromkeys([NO_CHANGE, *(name.lower() for name in models)]))


def _as_given(length: Length) -> Length:
    return length and (int(length) if str(length).isdigit() else str(length))


@dataclass(frozen=True)
class Plan:
    """One model of a run."""

    spec: ModelSpec  # on the first fit's training steps
    options: FitOptions
    seeds: range
    history: int  # the longest that any model of the run needs, so that all forecast the same rows

    def jobs(self, market: Source, splits: list[Fold], explain: bool) -> Iterator[Job]:
        spec = self.spec
        stocks: list[list[str] | list[None]] = [[None] for _ in splits]
        if spec.settings.shared.pooling == "each":
            stocks = [own_model_symbols(spec, market.steps(one.train, one.test)) or [None] for one in splits]
        # Leaving the other stocks out saves memory, where nothing of the fit depends on them.
        alone = not (spec.reads_others or spec.features or spec.tradable_entry)
        for repeat, seed in enumerate(self.seeds if spec.model.seeded else self.seeds[:1]):
            label = f"{spec.name}#{repeat + 1}" if repeat else spec.name
            for number, fold in enumerate(splits):
                explains = explain and not repeat and fold == splits[-1]
                chosen = replace(self.options, seed=seed, first_test_day=str(market.days[fold.test]))
                for stock in stocks[number]:
                    own = alone and bool(stock)
                    yield Job(label, spec.name, chosen, number, fold, self.history, stock, own, explains)


def plan_models(
    market: Source,
    splits: list[Fold],
    shared: FitOptions,
    settings: dict[str, dict[str, Any]],
    seeds: dict[str, range],
    *,
    ladder: bool,
    explain: bool,
    remote: bool,
) -> tuple[dict[str, Plan], dict[str, str]]:
    """Each model's plan, and the names of their twins."""
    sample = market.steps(splits[0].train, splits[0].test)
    shared = replace(shared, first_test_day=str(market.days[splits[0].test]))

    def checked(name: str, variant: str | None = None, **changes: Any) -> ModelSpec:
        device = "cpu" if remote else shared.device  # only the workers need the GPU
        options = replace(shared, settings=settings[name], device=device, **changes)
        return specify(variant or name, sample, options)

    history = 1
    if market.kind == "book":  # a window model needs more than the warm-up
        history = max(checked(name, horizon=1, label="return", threshold=None).history for name in settings)
        if shared.horizon is None:
            slide = splits[-1].train > 0  # otherwise the first fit has the fewest steps
            trainings = (market.steps(one.train, one.test) for one in (splits if slide else splits[:1]))
            horizons = min((horizon_ladder(one, history) for one in trainings), key=len)
            shared = replace(shared, horizon=horizons if ladder else horizons[-1])
    # All folds share one set of classes. In steps, a finished job is found however its horizon was spelled.
    first = checked(NO_CHANGE)
    shared = replace(shared, horizon=first.horizons, threshold=first.thresholds or None)
    plans = {
        name: Plan(checked(name), replace(shared, settings=own), seeds[name], history)
        for name, own in settings.items()
    }
    # What the user's own inputs add shows only beside the same model without them.
    readers = [name for name, plan in plans.items() if explain and set(plan.spec.features) - {SIGNED_AMOUNT}]
    twins = {name: f"{name}/{NO_FEATURES}" for name in readers}
    plans |= {twin: replace(plans[name], spec=checked(name, twin)) for name, twin in twins.items()}
    return plans, twins


def seeds_of(names: list[str], seed: int, seeds: int, fewest: Mapping[str, int]) -> dict[str, range]:
    if unknown := fewest.keys() - names:
        raise InputError(f"fewest_seeds names {min(unknown)}, which is not among {', '.join(names)}.")
    for count in (seeds, *fewest.values()):
        if not 1 <= count <= MAX_SEEDS:
            raise InputError(f"{option('--seeds')} must be from 1 to {MAX_SEEDS}, not {count}.")
    return {name: range(seed, seed + max(seeds, fewest.get(name, 1))) for name in names}


def check_outcomes(market: Source, splits: list[Fold], plan: Plan, label: ReturnLabel) -> None:
    """Refuse a test period in which no row would be scored."""
    spec, first, stop = plan.spec, splits[0].test, splits[-1].stop
    for start, end in part_bounds(market, first, stop):
        begin = start if market.starts[start] else splits[0].train
        seen = market.steps(begin, end + label.reach)
        known = ~np.isnan(label.outcomes(seen)) & forecastable(seen, plan.history)
        if (known & spec.is_target(market.symbols))[start - begin : end - begin].any():
            return
    if seen.members is not None and not market.steps(first, stop).eligible.any():
        raise InputError(
            f"No stock is in the {option('--universe')} from {market.days[first]} on, the test days."
        )
    raise InputError(
        "Too few rows: no test step has its history, its outcome and, in a book, both sides. "
        "Widen the test period."
    )
