"""The columns of the forecasts table that give a range: `lower`, `upper`, quantiles and `volatility`."""

from collections.abc import Sequence
from functools import cache
from typing import ClassVar

import numpy as np

from tapecast.features.activity import Activity
from tapecast.features.inputs import Inputs, widened
from tapecast.forecaster.calibration import Calibration
from tapecast.forecaster.model import FittedModel
from tapecast.forecaster.ranges import books
from tapecast.forecaster.ranges.bars import BarRanges
from tapecast.forecaster.ranges.levels import LEVELS, deviation, to_levels, unit_shape
from tapecast.jit import plain
from tapecast.market.market import Array, Market


class Intervals:
    """Takes consecutive pieces of a market, with their forecasts.

    A calibration without an `error_ratio` does not follow recent misses. Without an `interval` either, its
    range is a fixed multiple of the running volatility.
    """

    stream_state: ClassVar = {"bars": "bars", "books": "book_states"}

    def __init__(self, fitted: FittedModel) -> None:
        self.spec = spec = fitted.spec
        self.names = ["lower", "upper", *(f"q{level:g}" for level in spec.quantiles)]
        levels = [(1 - spec.interval) / 2, (1 + spec.interval) / 2, *spec.quantiles]
        levels += list(LEVELS) if spec.quantiles else []  # for the volatility
        self.mix, self.sides = to_levels(levels), np.sign(np.array(levels) - 0.5)
        self.horizons, first = np.array(spec.horizons), next(iter(fitted.state.calibrations.values()))[0]
        self.follows, self.reads_activity = first.error_ratio is not None, first.interval is not None
        self.bars = None
        if self.follows and spec.kind == "bars":
            self.bars = BarRanges(fitted.range_weights, spec.horizons)
        self.book_states = np.zeros((0, len(spec.horizons), books.STATE_SIZE))

    def lay_out(self, calibrations: Sequence[Sequence[Calibration]]) -> None:
        """Take each symbol's calibrations as arrays `[symbol, horizon]`."""
        by_symbol = [own[: len(self.horizons)] for own in calibrations]
        self.half_widths = np.array([[one.half_width for one in own] for own in by_symbol])
        self.error_ratios = np.array([[one.error_ratio or 1 for one in own] for own in by_symbol])
        models = [[one.interval for one in own if one.interval] for own in by_symbol]
        self.coefficients = np.array([[(one.scale, one.activity) for one in own] for own in models])
        table = cache(lambda model: model.table(self.mix))  # most often one model serves all symbols
        self.tables = np.array([list(map(table, own)) for own in models])

    def out_of_sample(self, market: Market) -> Array:
        """The steps at which a bar's misses are the model's own. Earlier ones are those of no change."""
        return (market.times > np.datetime64(self.spec.trained_to)) & self.follows

    def checked(self, piece: Market, ages: Array) -> Array:
        """The rows whose forecasts `advance` needs, since later ranges learn from their misses."""
        if self.spec.kind == "bars":
            return self.out_of_sample(piece)[:, None]
        return (ages % books.CHECKED_EVERY == 0) & self.follows

    def advance(
        self, piece: Market, inputs: Inputs, activity: Activity | None, forecasts: Array
    ) -> dict[str, Array]:
        """Each column is `[step, symbol, horizon]`."""
        if activity and self.reads_activity:
            self.book_states = widened(self.book_states, len(piece.symbols) * self.follows, 0)
            found = np.empty((len(self.sides), *forecasts.shape))
            model = self.coefficients, self.tables, self.sides, self.horizons, self.book_states
            rows = plain(piece.price, inputs.age, piece.days.view(np.int64))
            books.fill_quantiles(found, *model, forecasts, *rows, *activity)
        else:
            if self.bars:
                own = self.out_of_sample(piece)[:, None, None] & ~np.isnan(forecasts)
                known, ratios = np.where(own, forecasts, 0), np.where(own, self.error_ratios, 1)
                logs = self.bars.advance(piece, known, ratios)
                ends = (1 + forecasts[..., None]) * np.exp(logs @ self.mix) - 1
            else:
                widths = inputs.volatility[..., None] * self.half_widths * np.sqrt(self.horizons)
                ends = forecasts[..., None] + widths[..., None] * (unit_shape(self.spec.interval) @ self.mix)
            found = np.moveaxis(np.maximum(ends, -1), -1, 0)
        columns = dict(zip(self.names, found, strict=False))
        if self.spec.quantiles:
            logs = np.log1p(np.maximum(found[len(self.names) :], -0.999))
            columns["volatility"] = deviation(np.moveaxis(logs, 0, -1))
        return columns
