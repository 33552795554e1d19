"""The one path from rows to forecasts. Batch prediction feeds it long pieces, and a stream single steps."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import polars as pl

from tapecast import progress
from tapecast.errors import InputError
from tapecast.features.activity import ActivityMeter
from tapecast.features.featurizer import Featurizer
from tapecast.features.inputs import Inputs
from tapecast.features.pretrained_network import outputs_for
from tapecast.forecaster import market_return
from tapecast.forecaster.intervals import Intervals
from tapecast.forecaster.model import POOLED, FittedModel, ModelSpec
from tapecast.forecaster.online import OnlineCorrection
from tapecast.forecaster.probabilities import probabilities
from tapecast.jit import kernel, plain
from tapecast.labels import ReturnLabel
from tapecast.labels.direction import ACTUAL_CLASS, PROBABILITIES
from tapecast.market.formulas.compute import Formulas
from tapecast.market.market import Array, Market
from tapecast.market.store import Source


def first_step_needed(market: Source, step: int) -> int:
    """Where a forecast's history begins. A book's reaches back to the start of its stretch and its day."""
    if market.kind == "bars":
        return 0
    return int(np.flatnonzero(market.starts[: np.searchsorted(market.days, market.days[step]) + 1])[-1])


class Predictor:
    """Forecasts consecutive pieces of a market. Symbols may be added at the end between pieces."""

    stream_state: ClassVar = {
        "featurizer": "featurizer",
        "sessions": "sessions",
        "activity": "meter",
        "intervals": "intervals",
        "corrections": "corrections",
        "formulas": "formulas",
    }

    def __init__(self, fitted: FittedModel, history: Market | None = None) -> None:
        self.fitted, self.featurizer = fitted, fitted.input_maker(history)
        self.sessions = {symbol: estimator.session() for symbol, estimator in fitted.estimators.items()}
        self.history, self.horizons = fitted.spec.history, [label.horizon for label in fitted.spec.labels]
        pooled = enumerate(fitted.state.calibrations.get(POOLED, ()))
        self.market = [(column, one.market) for column, one in pooled if one.market]
        self.symbols: tuple[str, ...] = ()
        self.holdings, self.further = fitted.spec.holdings, fitted.spec.further_labels
        self.intervals = Intervals(fitted)
        schema, asked = fitted.state.schema, fitted.spec.asked_labels
        self.corrections = {
            one: OnlineCorrection(schema, asked) for one in self.sessions if fitted.spec.online
        }
        # For a stream's steps. A market that was read has their values already.
        self.formulas = Formulas(fitted.spec.formulas) if fitted.spec.formulas else None
        self.meter = ActivityMeter() if self.intervals.reads_activity or fitted.spec.thresholds else None

    def skip(self, piece: Market) -> None:
        """Pass over bars that are all in sample, which a stateless estimator need not see."""
        self.featurizer.advance(piece)
        if ranges := self.intervals.bars:
            ranges.advance(piece, np.zeros((*piece.present.shape, len(ranges.horizons))))

    def advance(self, piece: Market, wanted: Array | bool = True) -> dict[str, Array]:
        """The table's `forecast`, `lower`, `upper`, and any quantiles, `tradable` or probabilities.

        Each is `[step, symbol, horizon]`. `forecast` is NaN where there is none. Rows that are not wanted
        still move the state on.
        """
        spec, count, labels = self.fitted.spec, len(self.fitted.spec.horizons), len(self.horizons)
        piece = spec.visible(piece)
        inputs = self.featurizer.advance(piece)
        if piece.symbols != self.symbols:
            self._lay_out(piece.symbols)
        ready = needed = np.empty(inputs.age.shape, bool)
        _ready(*plain(inputs.age, piece.two_sided, piece.eligible), self.targets, self.history, ready)
        if wanted is not True:
            learned_from = OnlineCorrection.checked(inputs.age) if self.corrections else False
            needed = ready & (wanted | learned_from | self.intervals.checked(piece, inputs.age))
        outputs = self._outputs(inputs, piece.days, ready, needed)
        returns = self._returns(outputs, inputs, needed)
        forecast = np.ascontiguousarray(returns[..., :count])
        activity = self.meter.advance(piece, inputs) if self.meter else None
        columns = {"forecast": forecast} | self.intervals.advance(piece, inputs, activity, forecast)
        if wanted is not True:
            forecast[~(ready & wanted)] = np.nan
        if activity and spec.thresholds:
            direction_scores = np.ascontiguousarray(outputs[..., labels:], np.float64)
            thresholds = self.amounts / piece.price[..., None] + self.shares
            rows = self.intervals.horizons, forecast, direction_scores, *plain(thresholds), *activity
            columns.update(zip(PROBABILITIES, probabilities(self.classes, *rows), strict=True))
        elif self.further:
            further = enumerate(self.further, labels)
            decoded = [label.decode(outputs[..., at], inputs) for at, label in further]
            columns[spec.label] = np.stack(decoded, axis=-1, dtype=np.float64)
        if spec.tradable_entry:
            columns["tradable"] = returns[..., count : 2 * count]
        for place, label in enumerate(self.holdings, labels - len(self.holdings)):
            columns[label.column] = np.broadcast_to(returns[..., place, None], forecast.shape)
        return columns

    def _returns(self, outputs: Array, inputs: Inputs, ready: Array) -> Array:
        """The calibrated forecast of each label that is a return."""
        fitted = self.fitted
        returns = fitted.transform.decode(outputs, inputs, self.horizons)
        added = np.zeros(returns.shape)
        if fitted.starting_weights:
            schema, labels = fitted.state.schema, fitted.spec.labels
            starts = [outputs_for(label.entry, label.horizon, inputs.values, schema) for label in labels]
            added += np.stack(starts, axis=-1) * self.trusts * fitted.units(inputs, self.horizons)
        for column, coefficients in self.market:
            added[..., column] += market_return.forecast(inputs, coefficients, self.horizons[column])
        if not _calibrate(returns, ready, self.slopes, added):
            raise InputError(f"{fitted.spec.name} overflowed: this data lies far outside its training data.")
        return returns

    def _outputs(self, inputs: Inputs, days: Array, ready: Array, needed: Array) -> Array:
        """A correction borrows from every ready stock of its own estimator, whichever rows are needed."""
        if POOLED in self.sessions:
            return self._outputs_of(POOLED, inputs, days, ready, needed)
        outputs = np.full((*needed.shape, len(self.horizons) + len(self.further)), np.nan)
        for symbol in self.sessions:
            own = np.array(self.symbols) == symbol
            found = self._outputs_of(symbol, inputs, days, ready & own, needed & own)
            np.copyto(outputs, found, where=(needed & own)[..., None])
        return outputs

    def _outputs_of(self, symbol: str, inputs: Inputs, days: Array, ready: Array, needed: Array) -> Array:
        found = self.sessions[symbol].advance(inputs, self.symbols, needed)
        return self.corrections[symbol].advance(found, inputs, days, ready) if self.corrections else found

    def _lay_out(self, symbols: tuple[str, ...]) -> None:
        self.symbols, self.targets = symbols, self.fitted.spec.is_target(symbols)
        if POOLED not in self.sessions:  # a stock with no model of its own gets no forecast
            self.targets &= np.isin(symbols, list(self.sessions))
        calibrations = self.fitted.state.calibrations
        by_symbol = [calibrations.get(symbol) or next(iter(calibrations.values())) for symbol in symbols]
        self.slopes = np.array([[one.slope for one in own] for own in by_symbol])
        self.trusts = np.array([[one.pretrained for one in own] for own in by_symbol])
        self.intervals.lay_out(by_symbol)
        if directions := self.fitted.spec.directions:
            self.classes = np.array([[one.classes.flat for one in own if one.classes] for own in by_symbol])
            self.amounts, self.shares = np.stack([label.least_changes(symbols) for label in directions], -1)


# The same in NumPy would add a seventh to a live tick.
@kernel
def _ready(age: Array, two_sided: Array, eligible: Array, targets: Array, history: int, ready: Array) -> None:
    for t, n in np.ndindex(age.shape):
        ready[t, n] = age[t, n] >= history and two_sided[t, n] and eligible[t, n] and targets[n]


@kernel
def _calibrate(returns: Array, wanted: Array, slopes: Array, added: Array) -> bool:
    """In place, if all the wanted returns are finite. No price falls below zero."""
    for t, n, h in np.ndindex(returns.shape):
        calibrated = returns[t, n, h] * slopes[n, h] + added[t, n, h]
        if wanted[t, n] and not np.isfinite(calibrated):
            return False
        returns[t, n, h] = max(calibrated, -1) if wanted[t, n] else np.nan
    return True


def forecast_table(fitted: FittedModel, market: Market, wanted: Array) -> pl.DataFrame:
    """For the rows that `wanted[step, symbol]` marks."""
    spec, steps = fitted.spec, np.flatnonzero(wanted.any(1))
    first, stop = (first_step_needed(market, steps[0]), int(steps[-1]) + 1) if len(steps) else (0, 1)
    predictor = Predictor(fitted, market)
    if market.kind == "bars" and len(steps) and all(one.stateless for one in fitted.estimators.values()):
        first = min(int(steps[0]), int((~predictor.intervals.out_of_sample(market)).sum()))
        for _, piece in market.steps(0, first).pieces(20_000):
            predictor.skip(piece)
    pieces = list(replace(market.steps(first, stop), starts=market.starts[first:stop]).pieces(20_000))
    with spec.fixed_threads():
        parts = [
            predictor.advance(piece, wanted[first + at : first + at + len(piece)])
            for at, piece in progress.track(pieces, f"Forecasting with {spec.name}")
        ]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return _with_outcomes(spec, market, first, columns)


def input_table(featurizer: Featurizer, market: Market) -> pl.DataFrame:
    steps, symbols = np.nonzero(market.present)
    values = featurizer.run(market).values[steps, symbols]
    return pl.DataFrame(
        {"symbol": pl.Series(market.symbols).gather(symbols), "timestamp": market.times[steps]}
        | dict(zip(featurizer.schema.names, values.T, strict=True))
    )


def _with_outcomes(spec: ModelSpec, market: Market, first: int, columns: dict[str, Array]) -> pl.DataFrame:
    """The columns begin at step `first`."""
    cells = steps, symbols, places = np.nonzero(~np.isnan(columns["forecast"]))
    if market.kind == "book":  # a bar's mean price depends on earlier bars
        market, first = market.steps(first, first + len(columns["forecast"]) + spec.longest.reach), 0
    steps = steps + first
    actual = np.stack(
        [ReturnLabel(horizon, spec.entry).outcomes(market) for horizon in spec.horizons], axis=-1
    )
    table = {
        "symbol": pl.Series(market.symbols, dtype=pl.String).gather(symbols),
        "timestamp": market.times[steps],
        "horizon": np.array(spec.horizons, np.int32)[places],
        **{name: columns[name][cells] for name in ("forecast", "lower", "upper")},
        "price": market.price[steps, symbols] * (1 + columns["forecast"][cells]),
        "actual": pl.Series(actual[steps, symbols, places], nan_to_null=True),
    }
    table |= {name: values[cells] for name, values in columns.items() if name not in table}
    if spec.further_labels:
        actual = np.stack([label.outcomes(market) for label in spec.further_labels], axis=-1)
        name, kind = (ACTUAL_CLASS, pl.Int8) if spec.directions else (f"actual_{spec.label}", pl.Float64)
        table[name] = pl.Series(actual[steps, symbols, places], nan_to_null=True).cast(kind)
    return pl.DataFrame(table).select(pl.lit(spec.name).alias("model"), pl.all())
