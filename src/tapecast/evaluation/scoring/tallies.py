"""Sum up one horizon of a run a part at a time, so that its tables need not fit in memory."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from tapecast.evaluation.panel import NO_CHANGE, AnyFrame, Panel, collected, distinct, scored_rows
from tapecast.evaluation.records import RunSettings
from tapecast.evaluation.scoring.metrics import IN_QUANTILES, CrossSection, Metric, PerStock, Sums
from tapecast.evaluation.scoring.outcomes import Cells, Outcome, PastMean, Signal
from tapecast.evaluation.scoring.significance import HORIZONS_PER_BLOCK, Evidence
from tapecast.evaluation.scoring.tradable import TradableReturns
from tapecast.labels.direction import ACTUAL_CLASS, PROBABILITIES
from tapecast.market.market import Array

ROWS_AT_ONCE = 200_000  # of all models together
STRONGEST_SHARE = 0.1
FEWEST_ROWS, FEWEST_HORIZONS = 30, 5  # for a stock to enter a mean over stocks
PEGGED = 0.05  # of the median stock's moves; as under a cash bid, where any forecast has an R² far below 0
_FEWEST_CELLS = 50_000  # of one model, since smaller reads of a file cost no less
_MOST_BAR_PARTS = 6  # their table is in memory, where finding a part means a pass over all of it
_MOST_BLOCKS = 100
_SAMPLE_ROWS = 200_000  # more rows than this are thinned to find quantiles
QUANTILE = r"q0\.\d+"  # the names of such columns
_GIVEN = ("forecast", "tradable", "lower", "upper")
_ByModel = dict[str, pl.DataFrame]


def counted_stocks(rows: Array, moved: Array, squares: Array, horizon: int) -> Array:
    """Those whose price moved often and far enough for ratios of their own. A short run needs fewer rows."""
    enough = moved >= min(max(FEWEST_ROWS, FEWEST_HORIZONS * horizon), moved.max() / 4)
    size = np.sqrt(squares / rows.clip(min=1))
    return enough & (size >= PEGGED * np.quantile(size[enough], 0.5, method="lower"))


class Tallies:
    """The `Sums` of each model's metrics. `tradable` is needed only by the metrics of that name."""

    def __init__(
        self,
        forecasts: AnyFrame,
        quotes: AnyFrame,
        settings: RunSettings,
        horizon: int,
        metrics: Sequence[Metric],
        tradable: TradableReturns | None = None,
    ) -> None:
        self.forecasts, self.quotes = forecasts.lazy().filter(horizon=horizon), quotes.lazy()
        self.settings, self.horizon, self._is_book = settings, horizon, settings["kind"] == "book"
        self._models = distinct(self.forecasts, "model").to_list()
        self.seeds: dict[str, list[str]] = {}  # each model's names in the table: `ridge`, `ridge#2` and so on
        for name in self._models:
            self.seeds.setdefault(name.partition("#")[0], []).append(name)
        self._steps = distinct(quotes, "timestamp").sort().to_numpy().astype("datetime64[ms]")
        self.panel = Panel.of(scored_rows(self.forecasts, horizon))
        asked = {name: float(name[1:]) for name in forecasts.collect_schema() if re.fullmatch(QUANTILE, name)}
        tail = (1 - settings.get("interval", np.nan)) / 2
        self._levels = asked or {"lower": tail, "upper": 1 - tail}
        self.metrics = [
            metric
            for metric in metrics
            if settings["kind"] in metric.kinds
            and (settings["thresholds"] or not metric.needs_classes)
            and (len(asked) > 1 or metric is not IN_QUANTILES)
        ]
        self._with_classes, columns = [], ["actual", "price", *_GIVEN, *asked]
        if any(metric.needs_classes for metric in self.metrics):
            self._with_classes = distinct(self.forecasts.drop_nulls(PROBABILITIES), "model").to_list()
            columns += [ACTUAL_CLASS, *PROBABILITIES]
        (self.rows, self.moved, squares), self._strong_from, self._fifths = self._totals_and_thresholds()
        # In scored steps: monthly forecasts of a month do not overlap.
        spacing = np.diff(np.searchsorted(self._steps, self.panel.times))
        self.overlap = max(round(horizon / np.median(spacing)), 1) if len(spacing) else horizon
        self._stock_weight = 1 / np.where(squares > 0, squares, np.inf)
        self.counted = counted_stocks(self.rows, self.moved, squares, self.overlap)

        self._by_symbol: dict[tuple[str, Metric], Array] = {}
        self._by_step: dict[tuple[str, Metric], list[Array]] = {}
        self._past = {model: [PastMean(len(self.rows)) for _ in range(2)] for model in self._models}
        # What the strongest forecasts earn beyond the spread, `[block, symbol]`. Blocks hardly overlap.
        block = max(HORIZONS_PER_BLOCK * self.overlap, len(self.panel.times) // _MOST_BLOCKS)
        shape = len(self.panel.times) // block + 1, len(self.rows)
        self.takings = {model: np.zeros(shape) for model in self._models if self._is_book}
        traded = tradable.fillable(horizon, self.panel) if tradable else None
        for part, rows in self._parts(*columns):
            steps = np.searchsorted(self.panel.times, part.times)
            for model, cells in self._cells(part, rows, None if traded is None else traded[:, steps]):
                if self._is_book:
                    earned = np.sign(cells.forecast) * cells.actual - cells.spread
                    np.add.at(self.takings[model], steps // block, np.nan_to_num(earned) * cells.strong)
                has_unit = model.partition("#")[0] not in settings["unitless"]
                has_classes = model in self._with_classes
                for metric in self.metrics:
                    if has_unit >= metric.needs_unit and has_classes >= metric.needs_classes:
                        self._add(model, metric, metric.terms(cells))

    def sums(self, model: str, metric: Metric) -> Sums | None:
        """None where the metric does not apply."""
        if (model, metric) not in self._by_symbol:
            return None
        by_step = np.hstack(self._by_step.get((model, metric), [np.empty(0)]))
        return Sums(self._by_symbol[model, metric], by_step, self.counted)

    def evidence(self, metric: Metric) -> dict[str, Evidence]:
        """The mean over its seeds, for each model but no-change, where the metric is defined."""
        found = {}
        for model, seeds in self.seeds.items():
            each = [metric.evidence(sums) for seed in seeds if (sums := self.sums(seed, metric))]
            if model != NO_CHANGE and each and each[0].weight.any():
                found[model] = Evidence(np.mean([one.added for one in each], axis=0), each[0].weight)
        return found

    def _add(self, model: str, metric: Metric, terms: Sequence[Array]) -> None:
        key = model, metric
        if isinstance(metric, CrossSection):
            self._by_symbol[key] = np.empty(0)
            self._by_step.setdefault(key, []).append(np.array(terms))
            return
        self._by_symbol[key] = self._by_symbol.get(key, 0.0) + np.array([term.sum(0) for term in terms])
        if metric.reads_steps:
            weights = (self.counted | (not isinstance(metric, PerStock))).astype(float)
            self._by_step.setdefault(key, []).append(np.array([term @ weights for term in terms]))

    def _cells(self, part: Panel, rows: _ByModel, later: Array | None) -> Iterator[tuple[str, Cells]]:
        actual, price = part.arrays(rows[NO_CHANGE], "actual", "price")
        outcome = Outcome(actual)
        scored, spread = outcome.known, np.full(actual.shape, np.nan)
        if self._is_book:
            spread, left = self._next_quotes(part, price, actual)
            tradable = Outcome(left)
        else:
            tradable = outcome if later is None else Outcome(np.where(scored, later[0], np.nan), later[1])
        price, classes, shares = np.where(scored, price, 0.0), np.empty(0), []
        if self._with_classes:  # where a model gave no probabilities, no-change's stand in
            actual_class, *shares = part.arrays(rows[NO_CHANGE], ACTUAL_CLASS, *PROBABILITIES)
            classes = np.array([scored & (actual_class == one) for one in (-1, 0, 1)])
        for model, (past, tradable_past) in self._past.items():
            given, given_tradable, lower, upper = part.arrays(rows[model], *_GIVEN)
            covered, bounded = scored & ~np.isnan(given), scored & ~np.isnan(lower + upper)
            quantiles = [lower, upper] if "lower" in self._levels else part.arrays(rows[model], *self._levels)
            forecast = np.where(covered, given, 0.0)
            traded = np.where(np.isnan(given_tradable), forecast, given_tradable)
            probabilities = np.array(part.arrays(rows[model], *PROBABILITIES) if len(classes) else [])
            cells = Cells(
                signal=Signal(forecast, outcome, past),
                tradable=Signal(traded, tradable, tradable_past),
                price=price,
                covered=covered,
                bounded=bounded,
                inside=bounded & (lower <= actual) & (actual <= upper),
                width_fifth=bounded * (1 + np.searchsorted(self._fifths[model], upper - lower)),
                quantiles=np.array(quantiles),
                levels=np.array(list(self._levels.values())),
                strong=(forecast != 0) & (np.abs(forecast) >= self._strong_from[model]),
                spread=spread,
                stock_weight=self._stock_weight,
                classes=classes,
                probabilities=np.where(np.isnan(probabilities), shares, probabilities),
            )
            yield model, cells

    def _next_quotes(self, part: Panel, price: Array, actual: Array) -> tuple[Array, Array]:
        """A book's spread over its price, and what is left of the outcome from the next step's mid-price."""
        first, last = np.searchsorted(self._steps, part.times[[0, -1]])
        wider = Panel(self._steps[first : last + 2], part.symbols)
        bid, ask = wider.arrays(self.quotes.filter(wider.covers()), "bid_price_1", "ask_price_1")
        now = np.searchsorted(wider.times, part.times)
        return (ask - bid)[now] / price, price * (1 + actual) / ((bid + ask)[now + 1] / 2) - 1

    def _totals_and_thresholds(self) -> tuple[Array, dict[str, Array], dict[str, Array]]:
        """Each stock's rows, moved rows and squared outcomes. For each model, where its strongest forecasts
        of each stock begin, and the widths that part its intervals into fifths.
        """
        totals = np.zeros((3, len(self.panel.symbols)))
        samples: dict[str, list[Array]] = {model: [] for model in self._models}
        stride = -(-len(self.panel.times) * len(self.panel.symbols) // _SAMPLE_ROWS)
        for part, rows in self._parts("forecast", "actual", "lower", "upper"):
            (actual,) = part.arrays(rows[NO_CHANGE], "actual")
            kept = np.searchsorted(self.panel.times, part.times) % stride == 0  # however the parts are cut
            totals += np.nansum([~np.isnan(actual), np.abs(actual) > 0, actual**2], 1)
            for model, sample in samples.items():
                forecast, lower, upper = part.arrays(rows[model], "forecast", "lower", "upper")
                sizes = np.abs(np.nan_to_num(forecast[kept])), (upper - lower)[kept]
                sample.append(np.where(np.isnan(actual[kept]), np.nan, sizes))
        strong_from, fifths = {}, {}
        for model, sample in samples.items():
            sizes, widths = np.hstack(sample)
            place = ((1 - STRONGEST_SHARE) * (~np.isnan(sizes)).sum(0)).astype(int)
            strong_from[model] = np.take_along_axis(np.sort(sizes, axis=0), place[None], axis=0)
            widths = widths[~np.isnan(widths)]
            fifths[model] = np.quantile(widths, (0.2, 0.4, 0.6, 0.8)) if len(widths) else widths
        return totals, strong_from, fifths

    def _parts(self, *columns: str) -> Iterator[tuple[Panel, _ByModel]]:
        """Runs of steps, each with every model's rows."""
        times, symbols = self.panel.times, self.panel.symbols
        cells = max(ROWS_AT_ONCE // len(self._models), _FEWEST_CELLS)
        size = max(1, cells // len(symbols), 0 if self._is_book else -(-len(times) // _MOST_BAR_PARTS))
        forecasts = self.forecasts.select(
            "model", "symbol", "timestamp", cs.by_name(columns, require_all=False)
        )
        for first in range(0, len(times), size):
            part = Panel(times[first : first + size], symbols)
            rows = collected(forecasts.filter(part.covers()))
            found = rows.partition_by("model", as_dict=True)
            yield part, {model: found.get((model,), rows.clear()) for model in self._models}
