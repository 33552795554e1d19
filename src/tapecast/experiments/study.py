"""Run a paper's experiment: its rows go through `evaluate` on one budget, and its claims are judged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from tapecast.errors import InputError, option
from tapecast.evaluation.panel import Panel, rows_of, scored_rows
from tapecast.evaluation.papers import PAPERS, REFERENCES, Claim, Paper
from tapecast.evaluation.records import Check, Comparison, Fit, Score, Study, StudyClaim, StudyRow
from tapecast.evaluation.run import Run
from tapecast.evaluation.scoring.significance import Evidence, either_sign, holm_adjust, t_test
from tapecast.evaluation.scoring.tallies import counted_stocks
from tapecast.experiments.evaluate import evaluate, model_names
from tapecast.experiments.folds import folds
from tapecast.fit_options import FitOptions
from tapecast.labels import horizon_steps
from tapecast.market.market import Array, Market
from tapecast.market.reading import as_source
from tapecast.models.registry import KIND_NAMES, find, resolve, share_out
from tapecast.models.settings import NetworkSettings
from tapecast.names import Names, name_list
from tapecast.read_options import ReadOptions

# Their spread shows how much of a lead may be luck, even when the other rows have one seed.
LEADER_SEEDS = 5

LAST_CHECKS = 3  # of ten
LATE_SHARE = 0.05
FEWEST_STEPS = 200  # before that, a flat curve may only mean that learning has not begun
STEP_TOLERANCE = 1.1  # an epoch is a whole number of batches, so equal epochs are not quite equal steps
# The FDG-Trans paper measures returns in per cent.
_UNITS = {"mse": 1e4, "mae": 1e2}


def study(
    paper: str,
    data: Any,
    *,
    model: Names = None,
    models: Names = None,
    **options: Any,
) -> Run:
    """Evaluate every row of a paper's tables. The run's `metrics["study"]` holds the tables and the claims.

    Args:
        paper: `fdg-trans` for order books, or `agkn` for bars.
        data: A `Market`, or anything that `tapecast.read` takes.
        model, models: Further rows, such as `tlob`.
        options: As for `evaluate`. A key of `settings` goes to every network on the study's budget.
    """
    declared, market = find_paper(paper), as_source(data, **ReadOptions.take(options))
    fitting = FitOptions.of(**FitOptions.take(options))
    settings, horizon, recipe = fitting.settings or {}, fitting.horizon, fitting.recipe
    if market.kind != declared.kind:
        other = next(other.model for other in PAPERS.values() if other.kind == market.kind)
        raise InputError(
            f"The {declared.model} study takes {KIND_NAMES[declared.kind]}, and this data holds "
            f"{KIND_NAMES[market.kind]}. For those, study {other}."
        )
    if horizon is not None and len(horizon_steps(horizon, market.steps(0, len(market)))) > 1:
        raise InputError(f"A study takes one {option('--horizon')}. Run it once for each.")
    names = model_names([*REFERENCES, *declared.networks, *name_list(model), *name_list(models)])
    rows = _row_settings(declared, names, recipe, settings)
    leader = resolve(declared.model, market.kind, recipe, rows[declared.model])
    _check_claims_stand(declared, rows, recipe)
    if isinstance(leader, NetworkSettings) and market.kind == "bars":
        first = folds(market, *map(options.get, ("test_from", "test_to", "train_days", "refit_every")))[0]
        training = market.steps(first.train, first.test)
        batch = _matching_batch(leader, training, name_list(fitting.target), name_list(fitting.market))
        for name in names:
            estimator = find(name)[0].estimator
            if estimator.windowed and not estimator.cross_sectional and f"{name}.batch" not in settings:
                rows[name]["batch"] = batch
    settings = {f"{name}.{key}": value for name, row in rows.items() for key, value in row.items()}
    options |= replace(fitting, settings=settings).keywords()
    run = evaluate(market, names, ladder=False, fewest_seeds={declared.model: LEADER_SEEDS}, **options)
    run.metrics["study"] = judged_study(declared, run)
    return run


def find_paper(name: str) -> Paper:
    if name.lower() not in PAPERS:
        raise InputError(f"There is no study {name!r}. Name {' or '.join(PAPERS)}, and then the data.")
    return PAPERS[name.lower()]


def _row_settings(
    paper: Paper, names: list[str], recipe: str, changes: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    budgeted = [name for name in names if find(name)[0].estimator.windowed]
    shared = {key: value for key, value in changes.items() if "." not in key}
    budget = dict(paper.budget if recipe == "default" else {})
    if "epochs" in shared:
        budget["steps"] = None
    own = share_out(names, paper.kind, {key: changes[key] for key in changes if key not in shared})
    shares = share_out(budgeted, paper.kind, budget | shared)
    return {name: shares.get(name, {}) | own[name] for name in names}


def _check_claims_stand(paper: Paper, rows: Mapping[str, Mapping[str, Any]], recipe: str) -> None:
    """The claims set the paper's model, with all its parts, against rows that differ in one."""
    own = [name for name in paper.networks if find(name)[0].name == paper.model]
    varied = sorted({key for name in own for key in find(name)[1]})
    for name in own:
        chosen = resolve(name, paper.kind, recipe, rows[name])
        published = [resolve(name, paper.kind, one, {}) for one in ("default", "paper")]
        for key in varied:
            if getattr(chosen, key) not in [getattr(settings, key) for settings in published]:
                raise InputError(
                    f"The study's own rows vary {key}, so it cannot be set for {name}. "
                    "Try another value with `tapecast evaluate`."
                )


def _matching_batch(leader: NetworkSettings, training: Market, targets: list[str], index: list[str]) -> int:
    """The one-stock windows in the days of a panel's batch, which counts absent stocks and indices too."""
    days = max(leader.batch // int(training.present.any(0).sum()), 2)
    if leader.pooling == "each":
        return days
    train_symbols = ~np.isin(training.symbols, index)
    if targets and leader.pooling == "targets":
        train_symbols &= np.isin(training.symbols, targets)
    per_day = training.present[: round(len(training) * (1 - leader.validation)), train_symbols].sum(1)
    return round(days * float(per_day[per_day > 0].mean())) if per_day.any() else days


def judged_study(paper: Paper, run: Run) -> Study:
    """The content of `metrics["study"]`. A model with a failed fit has no row."""
    failed = {failure["model"].partition("#")[0] for failure in run.failures}
    scores = {score["model"]: score for score in run.metrics["scores"] if score["model"] not in failed}
    rows = {name: _row(paper, score, run.details["fits"]) for name, score in scores.items()}
    for name, lead in _leads(paper, run, scores).items():
        row, leader = rows[name], rows[paper.model]
        row["other_budget"] = name in paper.networks and _budgets_differ(row, leader)
        doubtful = row["other_budget"] or row["still_falling"] or leader["still_falling"]
        row["lead"], row["finding"] = lead, "inconclusive" if doubtful else _finding(lead)
    claims = [
        StudyClaim(claim=claim.text, rivals=list(claim.rivals), finding=_judged(claim, rows))
        for claim in paper.claims
    ]
    return Study(paper=paper.model, rows=rows, claims=claims)


def still_falling(curve: Sequence[Check]) -> bool:
    """Whether the last checks lowered the best validation loss by a notable share of its whole fall."""
    losses = [check["validation_loss"] for check in curve]
    if len(losses) <= LAST_CHECKS:
        return True
    return min(losses[:-LAST_CHECKS]) - min(losses) > LATE_SHARE * (losses[0] - min(losses))


def _row(paper: Paper, score: Score, fits: Sequence[Fit]) -> StudyRow:
    curves = [fit["curve"] for fit in fits if fit["model"] in score["by_seed"] and fit["curve"]]
    fewest = 0 if score["model"] in REFERENCES else FEWEST_STEPS
    falling = sum(still_falling(curve) or curve[-1]["step"] < fewest for curve in curves)
    row: dict[str, Any] = {
        "steps": max((curve[-1]["step"] for curve in curves), default=None),
        "still_falling": bool(falling) and 2 * falling >= len(curves),
        "other_budget": False,
        "lead": None,
        "finding": None,
    }
    for place, measure in enumerate(paper.measures):
        unit, mean = _UNITS.get(measure, 1), cast(float | None, score.get(measure))
        row[measure] = {
            "mean": None if mean is None else unit * mean,
            "sd_over_stocks": _spread(score["by_symbol"], measure, unit),
            "sd_over_seeds": _spread(score["by_seed"], measure, unit),
            "paper": list(paper.published[score["model"]][place])
            if score["model"] in paper.published
            else None,
        }
    return cast(StudyRow, row)


def _budgets_differ(*rows: StudyRow) -> bool:
    steps = [row["steps"] or 0 for row in rows]
    return bool(max(steps) > STEP_TOLERANCE * min(steps))


def _spread(parts: Mapping[str, Mapping[str, float | None]], measure: str, unit: float) -> float | None:
    known = [value for part in parts.values() if (value := part[measure]) is not None]
    return unit * float(np.std(known, ddof=1)) if len(known) > 1 else None


def _leads(paper: Paper, run: Run, scores: Mapping[str, Score]) -> dict[str, Comparison]:
    """How much less squared error the paper's model has than each row, in per cent of no-change's."""
    if paper.model not in scores:
        return {}
    horizon = scores[paper.model]["horizon"]
    rows = scored_rows(run.forecasts, horizon)
    panel = Panel.of(rows)
    actual, price = panel.arrays(rows, "actual", "price")
    known, moved, squares = ~np.isnan(actual), np.abs(actual) > 0, np.nansum(actual**2, axis=0)
    counted = counted_stocks(known.sum(0), moved.sum(0), squares, horizon) & (squares > 0)
    if not counted.any():
        return {}
    weight = price**2 if paper.measures[0] == "price_mse" else 1.0
    total = np.nansum(weight * actual**2, axis=0)

    def loss(forecast: Array | float) -> Array:
        """What each step adds to the mean over stocks of the squared error over no-change's."""
        return (np.nan_to_num(weight * (forecast - actual) ** 2)[:, counted] / total[counted]).mean(1)

    def losses(name: str) -> Array:
        seeds = (rows_of(run.forecasts, seed, horizon) for seed in scores[name]["by_seed"])
        return np.stack([loss(np.nan_to_num(panel.arrays(seed, "forecast")[0])) for seed in seeds])

    leader, scale = losses(paper.model), loss(0.0)
    leads = {
        name: _lead(leader, losses(name), scale, horizon, seeded=name not in run.settings["unseeded"])
        for name in scores
        if name != paper.model
    }
    # Apart, so that a reference or an added row cannot sway a claim.
    for in_paper in (True, False):
        holm_adjust([lead for name, lead in leads.items() if (name in paper.networks) == in_paper])
    return leads


def _lead(leader: Array, rival: Array, scale: Array, horizon: int, *, seeded: bool) -> Comparison:
    """From losses `[seed, step]`, allowing for the luck of the test days and of the seeds.

    The test is on logarithms, where a seed that blows up widens the interval far less.
    A seeded rival with one seed is taken to vary as much as the leader does.
    """
    own, other = (np.log(losses.sum(1)) for losses in (leader, rival))  # per seed

    def as_lead(log_ratio: float) -> float:
        return -100 * math.exp(other.mean()) * math.expm1(-log_ratio)

    # How each step moves the logarithms, to first order.
    shares = [(losses / losses.sum(1, keepdims=True)).mean(0) for losses in (leader, rival)]
    uncertainty: tuple[float, float] | None = Evidence(shares[1] - shares[0], scale).standard_error(horizon)
    if uncertainty:
        parts = [(uncertainty[0] ** 2, uncertainty[1])]  # variances, each with its degrees of freedom
        borrowed = seeded and len(rival) == 1
        parts += [
            (one.var(ddof=1) * (1 / len(one) + borrowed), len(one) - 1)
            for one in (own, other)
            if len(one) > 1
        ]
        if variance := sum(part for part, _ in parts):
            freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)  # Satterthwaite's
            uncertainty = math.sqrt(variance), freedom
    lead = either_sign(t_test(float(other.mean() - own.mean()), uncertainty))
    lead["estimate"] = as_lead(lead["estimate"])
    lead["interval"] = lead["interval"] and [as_lead(end) for end in lead["interval"]]
    return lead


def _finding(lead: Comparison) -> str:
    """Where the paper's model stands against a row."""
    if lead["significant"] is None:
        return "inconclusive"
    if not lead["significant"]:
        return "within noise"
    return "ahead" if lead["estimate"] > 0 else "behind"


def _judged(claim: Claim, rows: Mapping[str, StudyRow]) -> str:
    found = {(name in rows and rows[name]["finding"]) or "inconclusive" for name in claim.rivals}
    if "behind" in found:
        return "failed"
    if "inconclusive" in found:
        return "inconclusive"
    if found == {"ahead"}:
        return "held"
    return "partly held" if "ahead" in found and not claim.superlative else "within noise"
