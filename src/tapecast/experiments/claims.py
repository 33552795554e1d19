"""A study's rows set against the paper's model, and what that says of each claim."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from tapecast.evaluation.outcomes import Outcomes
from tapecast.evaluation.panel import rows_of, scored_rows
from tapecast.evaluation.papers import REFERENCES, Claim, Paper
from tapecast.evaluation.run import Run
from tapecast.evaluation.significance import LEVEL, Blocks, Comparison, holm_adjust
from tapecast.evaluation.verdict import Score
from tapecast.experiments.evaluate import UNSEEDED
from tapecast.market.market import Array

LAST_CHECKS = 3  # of ten
LATE_SHARE = 0.05
FEWEST_STEPS = 200  # before that, a flat curve may only mean that learning has not begun
STEP_TOLERANCE = 1.1  # an epoch is a whole number of batches, so equal epochs are not quite equal steps
# The FDG-Trans paper measures returns in per cent.
_UNITS = {"mse": 1e4, "mae": 1e2}

Row = dict[str, Any]


def findings(paper: Paper, run: Run) -> dict[str, Any]:
    """The content of `metrics["study"]`. A model with a failed fit has no row."""
    failed = {failure["model"].partition("#")[0] for failure in run.failures}
    scores = {score["model"]: score for score in run.metrics["scores"] if score["model"] not in failed}
    rows = {name: _row(paper, score, run.details["fits"]) for name, score in scores.items()}
    for name, lead in _leads(paper, run, scores).items():
        row, leader = rows[name], rows[paper.model]
        row["other_budget"] = name in paper.networks and _budgets_differ(row, leader)
        doubtful = row["other_budget"] or row["still_falling"] or leader["still_falling"]
        row |= {"lead": lead, "finding": "inconclusive" if doubtful else _finding(lead)}
    claims = [
        {"claim": claim.text, "rivals": list(claim.rivals), "finding": _judged(claim, rows)}
        for claim in paper.claims
    ]
    return {"paper": paper.model, "rows": rows, "claims": claims}


def still_falling(curve: Sequence[Mapping[str, float]]) -> bool:
    """Whether the last checks lowered the best validation loss by a notable share of its whole fall."""
    losses = [check["validation_loss"] for check in curve]
    if len(losses) <= LAST_CHECKS:
        return True
    return min(losses[:-LAST_CHECKS]) - min(losses) > LATE_SHARE * (losses[0] - min(losses))


def _row(paper: Paper, score: Score, fits: Sequence[Mapping[str, Any]]) -> Row:
    curves = [fit["curve"] for fit in fits if fit["model"] in score["by_seed"] and fit["curve"]]
    fewest = 0 if score["model"] in REFERENCES else FEWEST_STEPS
    falling = sum(still_falling(curve) or curve[-1]["step"] < fewest for curve in curves)
    row: Row = {
        "steps": max((curve[-1]["step"] for curve in curves), default=None),
        "still_falling": bool(falling) and 2 * falling >= len(curves),
        "other_budget": False,
        "lead": None,
        "finding": None,
    }
    for place, measure in enumerate(paper.measures):
        unit = _UNITS.get(measure, 1)
        row[measure] = {
            "mean": None if score[measure] is None else unit * score[measure],
            "sd_over_stocks": _spread(score["by_symbol"], measure, unit),
            "sd_over_seeds": _spread(score["by_seed"], measure, unit),
            "paper": list(paper.published[score["model"]][place])
            if score["model"] in paper.published
            else None,
        }
    return row


def _budgets_differ(*rows: Row) -> bool:
    steps = [row["steps"] for row in rows]
    return bool(max(steps) > STEP_TOLERANCE * min(steps))


def _spread(parts: Mapping[str, Mapping[str, float | None]], measure: str, unit: float) -> float | None:
    known = [value for part in parts.values() if (value := part[measure]) is not None]
    return unit * float(np.std(known, ddof=1)) if len(known) > 1 else None


def _leads(paper: Paper, run: Run, scores: Mapping[str, Score]) -> dict[str, Comparison]:
    """How much less squared error the paper's model has than each row, in per cent of no-change's."""
    if paper.model not in scores:
        return {}
    horizon = scores[paper.model]["horizon"]
    outcomes = Outcomes(scored_rows(run.forecasts, horizon), run.quotes, paper.kind, horizon)
    moved = outcomes.actual.any(0)
    if not moved.any():
        return {}
    weight = outcomes.price**2 if paper.measures[0] == "price_mse" else 1.0
    scale = (weight * outcomes.actual**2)[:, moved]

    def errors(name: str) -> Array:
        marks = (outcomes.mark(rows_of(run.forecasts, seed, horizon)) for seed in scores[name]["by_seed"])
        return np.stack([scale - (weight * mark.gain)[:, moved] for mark in marks])

    blocks, leader = Blocks(len(scale), horizon), errors(paper.model)
    leads = {
        name: _lead(leader, errors(name), scale, blocks, seeded=name not in UNSEEDED)
        for name in scores
        if name != paper.model
    }
    # Apart, so that a reference or an added row cannot sway a claim.
    for in_paper in (True, False):
        holm_adjust([lead for name, lead in leads.items() if (name in paper.networks) == in_paper])
    return leads


def _lead(leader: Array, rival: Array, scale: Array, blocks: Blocks, *, seeded: bool) -> Comparison:
    """From squared errors `[seed, step, stock]`, allowing for the luck of the test days and of the seeds.

    The test is on logarithms, where a seed that blows up widens the interval far less.
    A seeded rival with one seed is taken to vary as much as the leader does.
    """
    losses = [(errors.sum(1) / scale.sum(0)).mean(1) for errors in (leader, rival)]  # per seed
    own, other = (float(np.log(loss).mean()) for loss in losses)

    def as_lead(log_ratio: float) -> float:
        return -100 * math.exp(other) * math.expm1(-log_ratio)

    # How each step and stock moves the logarithms, to first order.
    shares = [
        (errors / loss[:, None, None]).mean(0) for errors, loss in zip((leader, rival), losses, strict=True)
    ]
    over_time, estimate = blocks.compare(shares[1] - shares[0], scale)["interval"], as_lead(other - own)
    if over_time is None:
        return {"estimate": estimate, "interval": None, "p_value": None}
    error = np.ptp(over_time) / 2 / stats.t.isf(LEVEL, blocks.count - 1)
    parts = [(error**2, blocks.count - 1)]  # variances, each with its degrees of freedom
    borrowed = seeded and len(rival) == 1
    parts += [
        (np.log(loss).var(ddof=1) * (1 / len(loss) + borrowed), len(loss) - 1)
        for loss in losses
        if len(loss) > 1
    ]
    variance = sum(part for part, _ in parts)
    if not variance:
        return {"estimate": estimate, "interval": [estimate, estimate], "p_value": 1.0}
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)  # Satterthwaite's
    margin = float(stats.t.isf(LEVEL, freedom)) * math.sqrt(variance)
    return {
        "estimate": estimate,
        "interval": [as_lead(other - own - margin), as_lead(other - own + margin)],
        # One tail, as `holm_adjust` expects. Its level is half the usual one, so either sign may count.
        "p_value": float(stats.t.sf(abs(other - own) / math.sqrt(variance), freedom)),
    }


def _finding(lead: Comparison) -> str:
    """Where the paper's model stands against a row."""
    if lead["significant"] is None:
        return "inconclusive"
    if not lead["significant"]:
        return "within noise"
    return "ahead" if lead["estimate"] > 0 else "behind"


def _judged(claim: Claim, rows: Mapping[str, Row]) -> str:
    found = {rows.get(name, {}).get("finding") or "inconclusive" for name in claim.rivals}
    if "behind" in found:
        return "failed"
    if "inconclusive" in found:
        return "inconclusive"
    if found == {"ahead"}:
        return "held"
    return "partly held" if "ahead" in found and not claim.superlative else "within noise"
