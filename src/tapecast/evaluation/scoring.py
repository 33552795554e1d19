"""Score one horizon of a run a part at a time, so that its tables need not fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tapecast.evaluation.outcomes import STRONGEST_SHARE, Outcomes
from tapecast.evaluation.panel import NO_CHANGE, Panel, Table, collected, scored_rows
from tapecast.evaluation.significance import Blocks, Comparison
from tapecast.market.market import Array

ROWS_AT_ONCE = 200_000  # of all models together
_FEWEST_CELLS = 50_000  # of one model, since smaller reads of a file cost no less
_SAMPLE_ROWS = 200_000  # more rows than this are thinned to find the strongest tenth


@dataclass(frozen=True, eq=False)
class Share:
    """Squared errors, as what each step adds to R² in per cent, and as sums `[block, symbol]`."""

    per_step: Array
    per_block: Array

    def __sub__(self, other: "Share") -> "Share":
        return Share(self.per_step - other.per_step, self.per_block - other.per_block)

    @staticmethod
    def mean(shares: Sequence["Share"]) -> "Share":
        return Share(*(np.mean([getattr(one, name) for one in shares], axis=0) for name in vars(shares[0])))


@dataclass(frozen=True, eq=False)
class Tally:
    """How one set of forecasts did over the whole test period."""

    sums: dict[str, Array]  # per symbol
    gain: Share  # the fall in squared error from no-change
    series: dict[str, Array]  # rank ICs, one per step


class Scoring:
    """The tallies of some models. Bars are scored in one part, since a tradable return looks beyond it."""

    def __init__(
        self, forecasts: Table, quotes: Table, kind: str, horizon: int, models: Sequence[str]
    ) -> None:
        self._models = list(dict.fromkeys([NO_CHANGE, *models]))
        self._forecasts = forecasts.lazy().filter(
            pl.col("horizon") == horizon, pl.col("model").is_in(self._models)
        )
        self._quotes, self._kind, self._horizon = quotes.lazy(), kind, horizon
        self.grid = Panel.of(scored_rows(self._forecasts, horizon))
        self.blocks = Blocks(len(self.grid.times), horizon)

        totals, thresholds = self._survey()
        self.moved = totals > 0  # R² is undefined for a price that never moves
        self._weights = np.divide(100, totals * self.moved.sum(), out=np.zeros_like(totals), where=self.moved)
        self.scale = self._no_share()  # no-change's squared error
        self.tallies = {model: Tally({}, self._no_share(), {}) for model in models}
        series: dict[str, list[dict[str, Array]]] = {model: [] for model in models}
        for steps, part, rows in self._parts():
            quoted = self._quotes if kind == "bars" else self._quotes.filter(part.covers())
            outcomes = Outcomes(scored_rows(rows[NO_CHANGE], horizon), quoted, kind, horizon, part)
            self._add(self.scale, steps, outcomes.actual**2)
            for model, tally in self.tallies.items():
                marks = outcomes.mark(rows[model], thresholds.get(model, 0.0))
                self._add(tally.gain, steps, marks.gain)
                tally.sums.update({name: tally.sums.get(name, 0) + more for name, more in marks.sums.items()})
                series[model].append(marks.series)
        for model, parts in series.items():
            self.tallies[model].series.update(
                {name: np.concatenate([one[name] for one in parts]) for name in parts[0]}
            )

    def compare(self, gain: Share) -> Comparison:
        """Estimate and test a gain in R²."""
        scales = self.scale.per_block[:, self.moved] / 100
        return self.blocks.compare_sums(gain.per_step, gain.per_block[:, self.moved], scales)

    def _survey(self) -> tuple[Array, dict[str, float]]:
        """Each symbol's squared outcomes, and for books where each model's strongest forecasts begin."""
        totals = np.zeros(len(self.grid.symbols))
        samples: dict[str, list[Array]] = {model: [] for model in self._models if self._kind == "book"}
        stride = -(-len(self.grid.times) * len(totals) // _SAMPLE_ROWS)
        for _, part, rows in self._parts("forecast", "actual"):
            (actual,) = part.arrays(rows[NO_CHANGE], "actual")
            totals += np.nansum(actual**2, axis=0)
            for model, sample in samples.items():
                (forecast,) = part.arrays(rows[model], "forecast")
                sample.append(np.abs(np.nan_to_num(forecast[::stride][~np.isnan(actual[::stride])])))
        level = 1 - STRONGEST_SHARE
        return totals, {model: float(np.quantile(np.concatenate(samples[model]), level)) for model in samples}

    def _parts(self, *columns: str) -> Iterator[tuple[slice, Panel, dict[str, pl.DataFrame]]]:
        """Runs of steps, each with its grid and every model's rows."""
        times, symbols = self.grid.times, self.grid.symbols
        cells = max(ROWS_AT_ONCE // len(self._models), _FEWEST_CELLS)
        size = len(times) if self._kind == "bars" else max(1, cells // len(symbols))
        forecasts = (
            self._forecasts.select("model", "symbol", "timestamp", *columns) if columns else self._forecasts
        )
        for first in range(0, len(times), size):
            part = Panel(times[first : first + size], symbols)
            rows = collected(forecasts.filter(part.covers()))
            found = rows.partition_by("model", as_dict=True)
            yield (
                slice(first, first + size),
                part,
                {model: found.get((model,), rows.clear()) for model in self._models},
            )

    def _no_share(self) -> Share:
        return Share(
            np.zeros(len(self.grid.times)), np.zeros((max(self.blocks.count, 1), len(self.grid.symbols)))
        )

    def _add(self, share: Share, steps: slice, values: Array) -> None:
        share.per_step[steps] = values @ self._weights
        share.per_block[:] += self.blocks.sums(values, steps.start)
