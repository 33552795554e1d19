"""Search a model's settings with Optuna, on validation days that lie before the test days."""

import logging
import math
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

import tomli_w

from tapecast import parallel, progress
from tapecast.errors import InputError, option
from tapecast.experiments.evaluate import evaluate
from tapecast.experiments.folds import TEST_SHARE, folds
from tapecast.features.cross_section import is_cross_section
from tapecast.fit_options import EvaluationOptions, FitOptions
from tapecast.labels.direction import DIRECTION_LABELS
from tapecast.market.market import Market
from tapecast.market.reading import as_market
from tapecast.market.time.spans import Length, ends_of, last_days
from tapecast.market.time.trading_days import day_edges
from tapecast.models.registry import DEFAULT_MODEL, find, resolve, settings_class, share_out
from tapecast.models.settings import SearchSpace
from tapecast.names import name_list
from tapecast.outputs import work_folder, write_text
from tapecast.read_options import ReadOptions

MAX_TRIALS = 10_000
METRICS = ("r2_percent", "rank_ic", "tradable_rank_ic", "ic", "log_loss", "macro_f1", "mcc")


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    score: float | None  # None if a fit failed


@dataclass(frozen=True)
class Period:
    """Validation days, and how the defaults and the best trial scored on them."""

    first: str
    last: str
    default: float
    tuned: float | None


@dataclass(frozen=True)
class Tuning:
    """`settings` is for `evaluate` or `Forecaster`: those you fixed and, if `improved`, the best trial's."""

    model: str
    settings: dict[str, Any]
    improved: bool
    metric: str
    search: Period  # these days chose the best trial
    check: Period  # these later ones chose nothing, so they can confirm it
    trials: list[Trial] = field(repr=False)

    def __str__(self) -> str:
        outcome = "beat the defaults" if self.improved else "fell short, so the defaults stay"
        lines = [f"The best of {len(self.trials)} trials of {self.model} {outcome}."]
        for name, days in (("Search", self.search), ("Check", self.check)):
            tuned = "" if days.tuned is None else f", {days.tuned:.3f} by the best trial"
            scores = f"{self.metric} {days.default:.3f} by default{tuned}"
            lines.append(f"{name}, {days.first} to {days.last}: {scores}.")
        return "\n".join([*lines, f"Test only on days after {self.check.last}."])

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the TOML file that `--config` takes."""
        settings = {key: "none" if value is None else value for key, value in self.settings.items()}
        comments = "".join(f"# {line}\n" for line in str(self).splitlines())
        write_text(f"{comments}\n{tomli_w.dumps({self.model: settings})}", path, overwrite=overwrite)


def tune(
    data: Any,
    model: str = DEFAULT_MODEL,
    *,
    trials: int = 20,
    search: Mapping[str, Any] | None = None,
    metric: str | None = None,
    resume: str | Path | None = None,
    **options: Any,
) -> Tuning:
    """Look for better settings than a model's defaults. The days from `test_from` on are never seen.

    Args:
        data: A `Market`, or anything that `tapecast.read` takes.
        model: A name from `tapecast models`, or a registered one.
        trials: How many settings to try.
        search: More settings to vary, or other bounds: `(low, high)` for a range, or a list of choices.
            As text, they are `8..64` and `true,false`.
        metric: The score to improve. By default the tradable rank IC on a cross-section of bars, the log
            loss with a `label` that has classes, and else R².
        resume, options: As for `evaluate`, but for `refit_every`. Any `settings` are fixed, and not searched.
    """
    tests = EvaluationOptions(**EvaluationOptions.take(options))
    if tests.refit_every:
        raise InputError("Tuning chooses its own folds. Leave out `refit_every`.")
    if not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"{option('--trials')} must be from 1 to {MAX_TRIALS:,}, not {trials}.")
    if metric not in (None, *METRICS):
        raise InputError(f"There is no {option('--metric')} {metric!r}. Choose from {', '.join(METRICS)}.")
    market, name = as_market(data, **ReadOptions.take(options)), model.strip().lower()
    market = market.steps(0, folds(market, tests.test_from, tests.test_to, None, None)[0].test)
    fitting = FitOptions.of(**FitOptions.take(options))
    fixed, recipe = share_out([name], market.kind, fitting.settings or {})[name], fitting.recipe
    space = _space(name, market, recipe, fixed, {key: _values(one) for key, one in (search or {}).items()})
    study = _study(fitting.seed)
    search_days, check_days = _validation_days(market, tests.train_days)
    ranks = market.kind == "bars" and is_cross_section(market.eligible)
    has_classes = fitting.label in DIRECTION_LABELS
    measure = metric or ("log_loss" if has_classes else "tradable_rank_ic" if ranks else "r2_percent")
    sign = -1 if measure == "log_loss" else 1

    def merit(figure: float | None) -> float:
        return -math.inf if figure is None else sign * figure

    options |= replace(fitting, settings=None).keywords()
    options.update(cluster=tests.cluster, seeds=tests.seeds, explain=False, ladder=False)

    def score(changes: Mapping[str, Any], days: Mapping[str, Any]) -> float:
        run = evaluate(market, name, settings={**fixed, **changes}, resume=work, **days, **options)
        values = [dict(one).get(measure) for one in run.metrics["scores"] if one["model"] == name]
        figures = [value for value in values if isinstance(value, float)]
        if run.failures or len(figures) < len(values):
            cause = run.failures[0]["error"] if run.failures else f"Choose another {option('--metric')}."
            raise InputError(f"{name} has no {measure} on the validation days. {cause}")
        return sum(figures) / len(figures)  # over horizons

    def attempt(changes: Mapping[str, Any], days: Mapping[str, Any]) -> float | None:
        try:
            return score(changes, days)
        except InputError as error:  # the defaults ran, so these settings are at fault
            progress.note(f"Skipped {changes}: {error}")
            return None

    def next_trial() -> Trial:
        proposal = study.ask()
        changes = {key: _suggested(proposal, key, values) for key, values in space.items()}
        study.tell(proposal, merit(found := attempt(changes, search_days)))
        return Trial(changes, found)

    with (
        work_folder(None) if resume is None else nullcontext(Path(resume)) as work,
        parallel.cores(tests.jobs),
        progress.stage("Tuning") as meter,
    ):
        with progress.counted_on(meter.part(1.5 / (trials + 2))):
            defaults = score({}, search_days), score({}, check_days)
        with progress.counted_on(meter):
            tried = [next_trial() for _ in progress.track(range(trials), "Tuning", share=0.97)]
            best = max(tried, key=lambda trial: merit(trial.score))
            leads = merit(best.score) > merit(defaults[0])
            confirmed = attempt(best.settings, check_days) if leads else None
    improved = merit(confirmed) > merit(defaults[1])
    chosen = fixed | (best.settings if improved else {})
    typed = resolve(name, market.kind, recipe, chosen).model_dump(mode="json")
    return Tuning(
        name,
        {key: typed[key] for key in chosen},
        improved,
        measure,
        Period(search_days["test_from"], search_days["test_to"], defaults[0], best.score),
        Period(check_days["test_from"], check_days["test_to"], defaults[1], confirmed),
        tried,
    )


def _validation_days(market: Market, train_days: Length) -> tuple[dict[str, Any], dict[str, Any]]:
    """Options of `evaluate` for three folds at the market's end: two to search on, and one to check."""
    edges = day_edges(market.days, market.starts)
    if (days := len(edges) - 1) < 3:
        raise InputError(
            f"Tuning needs 3 trading days before {option('--test-from')}, and there are only {days}."
        )
    first = days - max(2, round(days * TEST_SHARE))
    cut = days - max(1, (days - first) // 3)

    def between(start: int, stop: int) -> dict[str, Any]:
        test_from, test_to = ends_of(market, edges[start], edges[stop])
        fits = start >= len(day_edges(training.days, training.starts)) - 1
        return {"test_from": test_from, "test_to": test_to, "train_days": train_days if fits else None}

    training = last_days(market, train_days)
    return between(first, cut) | {"refit_every": math.ceil((cut - first) / 2)}, between(cut, days)


def _values(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    return tuple(map(_number, given.split(".."))) if ".." in given else name_list(given)


def _number(text: str) -> float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _space(name: str, market: Market, recipe: str, fixed: Mapping[str, Any], own: SearchSpace) -> SearchSpace:
    held = {*fixed, *find(name)[1]}
    if both := held & own.keys():
        raise InputError(
            f"{min(both)!r} is fixed, so {option('--search')} cannot vary it. Choose one of the two."
        )
    declared = settings_class(name, market.kind).search_space
    space = {key: values for key, values in {**declared, **own}.items() if key not in held}
    if not space:
        raise InputError(f"{name} has no setting left to vary. Name some with {option('--search')}.")
    for key, values in space.items():
        ranged = isinstance(values, tuple) and len(values) == 2 and all(isinstance(v, Real) for v in values)
        if not (values[0] < values[1] if ranged else isinstance(values, list) and values):
            raise InputError(
                f"{option('--search')} needs a range from low to high or a list for {key!r}, not {values!r}."
            )
        for value in values:
            resolve(name, market.kind, recipe, {**fixed, key: value})
    return space


def _study(seed: int) -> Any:
    """Seeded, so that it proposes the same trials again. To resume, the finished jobs then suffice."""
    try:
        import optuna
    except ImportError:
        raise InputError("Tuning needs Optuna. Install it with: pip install optuna") from None
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=8)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    return study


def _suggested(trial: Any, key: str, values: tuple[float, float] | list[Any]) -> Any:
    if isinstance(values, list):
        return values[trial.suggest_categorical(key, range(len(values)))]
    low, high = values
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(key, low, high, log=low > 0)
    return min(max(float(f"{trial.suggest_float(key, low, high, log=low > 0):.3g}"), low), high)
