"""The one path from rows to forecasts. Batch prediction feeds it long pieces, and a stream single steps."""

import numpy as np

from tapecast.errors import InputError
from tapecast.market.market import Array, Market
from tapecast.pipeline.model import Fitted


def first_step_needed(market: Market, step: int) -> int:
    """Where a forecast's history begins. A book's reaches back to the start of its stretch and its day."""
    if market.kind == "bars":
        return 0
    return int(np.flatnonzero(market.starts[: np.searchsorted(market.days, market.days[step]) + 1])[-1])


class Predictor:
    """Forecasts consecutive pieces of a market. Symbols may be added at the end between pieces."""

    def __init__(self, fitted: Fitted, history: Market | None = None) -> None:
        self.fitted = fitted
        self.maker = fitted.input_maker(history)
        self.runners = {symbol: learner.runner() for symbol, learner in fitted.learners.items()}
        self.slopes, self.spreads = np.array(fitted.slopes), np.sqrt(fitted.horizons) * fitted.half_widths
        self.history = fitted.history
        self.symbols: tuple[str, ...] = ()
        self.targets = np.zeros(0, bool)

    def advance(self, piece: Market, wanted: Array | bool = True) -> tuple[Array, Array]:
        """Forecast returns (NaN where there is none) and intervals' half widths, `[step, symbol, horizon]`.

        Rows that are not wanted still move the state on.
        """
        fitted, inputs = self.fitted, self.maker.advance(piece.best_levels(self.fitted.depth))
        if piece.symbols != self.symbols:
            self.symbols, self.targets = piece.symbols, fitted.is_target(piece.symbols)
        wanted = wanted & (inputs.age >= self.history) & piece.two_sided & self.targets
        outputs = np.full((*wanted.shape, len(fitted.horizons)), np.nan)
        if not self.runners:
            outputs[wanted] = 0
        for symbol, runner in self.runners.items():
            own = wanted & (np.array(piece.symbols) == symbol) if symbol else wanted
            np.copyto(outputs, runner.advance(inputs, piece.symbols, own), where=own[..., None])
            if not np.isfinite(outputs[own]).all():
                raise InputError(f"{fitted.name} overflowed: this data lies far outside its training data.")
        raw = inputs.origin[..., None] + outputs * fitted.units(inputs, fitted.horizons)
        return raw * self.slopes, inputs.volatility[..., None] * self.spreads
