"""Screen the user's inputs: which rank stocks, which repeat each other, and which add something."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy.cluster.hierarchy import fcluster, linkage

from tapecast import progress
from tapecast.errors import InputError, option
from tapecast.evaluation.assembly import run_settings
from tapecast.evaluation.panel import Panel
from tapecast.evaluation.quotes import quote_parts
from tapecast.evaluation.records import Comparison, RunSettings
from tapecast.evaluation.scoring.diagnostics import DECAY, QUANTILES, daily_mean, mean_rank_ic
from tapecast.evaluation.scoring.guards import leaking_inputs
from tapecast.evaluation.scoring.metrics import BASIS_POINTS
from tapecast.evaluation.scoring.outcomes import Outcome
from tapecast.evaluation.scoring.significance import Evidence, either_sign, holm_adjust
from tapecast.evaluation.scoring.tradable import TradableReturns
from tapecast.experiments.folds import folds
from tapecast.features.bar_inputs import BarInputs
from tapecast.features.cross_section import CROSS_SECTION_FROM, is_cross_section, ranks_over_stocks
from tapecast.labels import ReturnLabel, horizon_steps
from tapecast.labels.returns import check_entry
from tapecast.market.exchanges import indexes_among
from tapecast.market.formulas.parser import Program
from tapecast.market.market import Array, Market
from tapecast.market.reading import as_market
from tapecast.market.time.spans import Moment
from tapecast.report.screening import Screening

SAME_CLUSTER = 0.7  # the mean rank correlation, of either sign, at which factors repeat each other
_PENALTY = 1e-3  # of the ridge, for each row
_LEAST_NEW = 0.01  # of a factor's variance; less is what the ridge leaves of an exact copy
_LEAK_CELLS = 100_000


def factors(
    data: Any,
    *,
    horizon: int | str = 1,
    entry: str = "next-vwap",
    test_from: Moment = None,
    test_to: Moment = None,
    **reading: Any,
) -> Screening:
    """Choose among formulas and joined columns on the early days, and judge the choice on the later ones.

    Args:
        data: A `Market` of bars, or anything that `tapecast.read` takes.
        horizon: For how many bars, or how long, the return runs.
        entry: The price at which it starts: `next-vwap`, `next-open` or `next-close`.
        test_from, test_to: The first and last test day. By default, the last 30% of days.
        reading: The keywords of `tapecast.read`, such as `formulas`, `join` and `universe`.
    """
    market = as_market(data, **reading)
    market = replace(market, members=market.eligible & ~indexes_among(market.symbols))
    names = [name for name in market.features if name not in market.categories]
    if not names:
        raise InputError(f"There are no factors. Give {option('--formulas')}, or {option('--join')} a table.")
    if market.kind != "bars" or not is_cross_section(market.eligible):
        raise InputError(f"Factors are judged across stocks, so give bars of {CROSS_SECTION_FROM} or more.")
    if len(horizons := horizon_steps(horizon, market)) > 1:
        raise InputError(f"Factors are chosen for one {option('--horizon')}. The report shows their decay.")
    check_entry(entry, market.kind)
    (fold,) = folds(market, test_from, test_to, None, None)
    chosen = {"horizons": horizons, "entry": entry, "features": names, "models": {}, "fingerprint": ""}
    settings = run_settings(market, fold.test, fold.stop, warm_up=1, targets=[], market=[], **chosen)
    return _Screen(market.steps(0, fold.stop), fold.test, settings).run(names)


class _Screen:
    """Arrays are `[step, slot]`. Each step's members come first, so that other stocks take no room."""

    def __init__(self, market: Market, first: int, settings: RunSettings) -> None:
        self.market, self.settings, self.horizon = market, settings, settings["horizons"][0]
        self.early, self.late = slice(0, first), slice(first, len(market))
        order = np.argsort(~market.eligible, axis=1, kind="stable")
        self.columns = order[:, : market.eligible.sum(1).max()]
        self.member = self._slotted(market.eligible, slice(None))
        quotes = pl.concat(quote_parts(replace(market, extras={}), 0, len(market)), how="diagonal")
        self.tradable = TradableReturns(quotes, settings)
        self.outcomes = {held: self._outcome(held, self.early) for held in (*DECAY, self.horizon)}
        self.outcome, maker = self.outcomes[self.horizon], BarInputs("wide")
        if mean_rank_ic(self.outcome.values, self.outcome).standard_error(self.horizon) is None:
            raise InputError(f"Too few days to choose on. Give more, or a later {option('--test-from')}.")
        relative = [at for at, name in enumerate(maker.schema.names) if name.startswith("relative_")]
        self.built_in = np.empty((len(relative), *self.columns.shape), np.float32)
        for at, piece in market.pieces(15_000):
            steps, inputs = slice(at, at + len(piece)), maker.advance(piece).values[..., relative]
            self.built_in[:, steps] = self._slotted(np.moveaxis(inputs, -1, 0), steps) * self.member[steps]

    def run(self, names: list[str]) -> Screening:
        stop = self.early.stop
        sample = self.market.steps(max(stop - _LEAK_CELLS // self.columns.shape[1], 0), stop)
        leaks = [leak.name for leak in leaking_inputs(sample, self.settings)]
        scores, tests = np.empty((len(names), *self.outcome.known.shape), np.float32), []
        rows: list[dict[str, Any]] = []
        for at, name in enumerate(progress.track(names, "Screening")):
            ranked = self._ranked(name, self.early)
            scores[at] = np.nan_to_num(ranked) * self.outcome.known
            tests.append(either_sign(mean_rank_ic(scores[at], self.outcome).test(self.horizon)))
            rows.append({"factor": name, **self._diagnostics(ranked)})
        holm_adjust(tests)
        correlations, clusters = _clusters(scores.reshape(len(names), -1))
        picks, first, last = self._choose(scores, clusters, ~np.isin(names, leaks))
        chosen, later = [names[at] for at in picks], self._outcome(self.horizon, self.late)
        for at, row in enumerate(rows):
            for name, test in {"ic": tests[at], "adds": first[at], "adds_to_chosen": last[at]}.items():
                row |= {name: test["estimate"], f"{name}_t": test["statistic"]}
                row[f"{name}_significant"] = test["significant"]
            row |= {"cluster": int(clusters[at]), "chosen": None, "test_ic": None}
        for turn, at in enumerate(picks, 1):
            ic = mean_rank_ic(np.nan_to_num(self._ranked(names[at], self.late)), later)
            rows[at] |= {"chosen": turn, "test_ic": ic.estimate}
        table = pl.DataFrame(rows, schema_overrides={"chosen": pl.Int64}, infer_schema_length=None)
        base, both = (mean_rank_ic(self._forecast(some), later) for some in ([], chosen))
        file = f"# Chosen on the days before {self.settings['test_from']}, so test only from then on.\n"
        file += Program(self.market.notes.get("formulas", {})).as_file(chosen)
        gain, settings = (both - base).test(self.horizon), self.settings | {"entry": self.tradable.entry}
        table = table.sort("chosen", -pl.col("ic").abs(), nulls_last=True)
        order = np.argsort(clusters, kind="stable")
        similar = {names[at]: correlations[at, order] for at in order}
        return Screening(table, chosen, file, base.estimate, gain, leaks, similar, settings)

    def _slotted(self, values: Array, steps: slice) -> Array:
        return values[..., np.arange(values.shape[-2])[:, None], self.columns[steps]]

    def _outcome(self, held: int, steps: slice) -> Outcome:
        """No return reaches past these steps."""
        returns = self.tradable.fillable(held, Panel(self.market.times[steps], self.market.symbols))[0]
        returns[-ReturnLabel(held, self.tradable.entry).reach :] = np.nan
        return Outcome(np.where(self.member[steps], self._slotted(returns, steps), np.nan))

    def _ranked(self, name: str, steps: slice) -> Array:
        values = self._slotted(self.market.extras[name][steps], steps)
        return ranks_over_stocks(np.where(self.member[steps] & np.isfinite(values), values, np.nan))

    def _diagnostics(self, ranked: Array) -> dict[str, float | None]:
        known, outcome = ~np.isnan(ranked), self.outcome
        score, quantile = np.nan_to_num(ranked), np.ceil(QUANTILES * (ranked / np.sqrt(12) + 0.5))
        unit = score / np.linalg.norm(score, axis=1, keepdims=True).clip(1e-9)
        top = np.zeros(self.market.present[self.early].shape, bool)
        np.put_along_axis(top, self.columns[self.early], quantile == QUANTILES, 1)
        excess = BASIS_POINTS * outcome.demeaned(outcome.values)
        decay = {
            held: Evidence.of_cross_sections(one.rank_ic(unit), one.counts)
            for held, one in self.outcomes.items()
        }
        return {
            "turnover": daily_mean(~top[self.horizon :], top[: -self.horizon]),
            **{f"ic_{held}": decay[held].estimate for held in DECAY},
            **{
                f"q{n}_bp": daily_mean(excess, (quantile == n) & outcome.known)
                for n in range(1, QUANTILES + 1)
            },
            "coverage": known.sum() / self.member[self.early].sum(),
        }

    def _choose(
        self, scores: Array, clusters: Array, allowed: Array
    ) -> tuple[list[int], list[Comparison], list[Comparison]]:
        """Forward selection, by the IC of what is left of each factor with what is left of the returns.

        It gives the places of the chosen, and each factor's test before the first choice and after the last.
        """
        left, target, counts = scores.reshape(len(scores), -1), self._target(), self.outcome.counts
        whole, picks, rounds = np.einsum("fc,fc->f", left, left), list[int](), []
        explained = (self.built_in[:, self.early] * self.outcome.known).reshape(len(self.built_in), -1)
        while True:
            for values in (*np.array_split(left, 1 + len(left) // 40), target[None]):
                values -= _ridge(explained, values) @ explained
            variances = np.einsum("fc,fc->f", left, left)
            scales = counts.sum() / np.sqrt(variances.clip(1e-9) * (target @ target))
            ics = np.einsum("fts,ts->ft", scores, target.reshape(scores.shape[1:])) / counts.clip(1)
            ics *= (scales * (variances > _LEAST_NEW * whole))[:, None]
            rounds.append(
                [either_sign(Evidence.of_cross_sections(ic, counts).test(self.horizon)) for ic in ics]
            )
            holm_adjust(rounds[-1])
            strength = allowed * [abs(one["statistic"] or 0) * bool(one["significant"]) for one in rounds[-1]]
            if not strength.any():
                for turn, at in enumerate(picks):
                    rounds[-1][at] = rounds[turn][at]
                return picks, rounds[0], rounds[-1]
            picks.append(best := int(strength.argmax()))
            allowed, explained = allowed & (clusters != clusters[best]), left[[best]]

    def _target(self) -> Array:
        ranks = self.outcome.ranked(self.outcome.values) * np.sqrt(self.outcome.counts)[:, None]
        return np.asarray(ranks, np.float32).ravel()

    def _forecast(self, chosen: Sequence[str]) -> Array:
        """Of the test days, by a ridge on the built-in inputs and these factors."""
        own = (np.nan_to_num(self._ranked(name, slice(None))) for name in chosen)
        inputs = np.stack([*self.built_in, *own], dtype=np.float32)
        inputs[:, self.early] *= self.outcome.known
        weights = _ridge(inputs[:, self.early].reshape(len(inputs), -1), self._target()[None])[0]
        return np.einsum("f,fts->ts", weights, inputs[:, self.late]).astype(np.float64)


def _ridge(inputs: Array, targets: Array) -> Array:
    """The weights `[target, input]`, from rows of cells."""
    gram = inputs @ inputs.T + _PENALTY * inputs.shape[1] * np.eye(len(inputs))
    return np.linalg.solve(gram, inputs @ targets.T).T.astype(np.float32)


def _clusters(scores: Array) -> tuple[Array, Array]:
    """The factors' correlations, and each one's cluster."""
    gram = scores @ scores.T
    correlations = gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal())).clip(1e-9)
    distances = (1 - np.abs(correlations[np.triu_indices(len(gram), 1)])).clip(0)
    clusters = fcluster(linkage(distances, "average"), 1 - SAME_CLUSTER, "distance") if len(gram) > 1 else [1]
    return correlations, np.array(clusters)
