"""The input sets for bars that need no fitting, and so serve any symbol, seen in training or not."""

from typing import ClassVar

import numpy as np

from tapecast.features import bars, pretrained_network
from tapecast.features.inputs import BuiltInInputs, Column, Inputs, InputSet, Schema, widened
from tapecast.features.running import Running
from tapecast.features.wide_bars import calendar_inputs, relative_inputs
from tapecast.market.market import BAR_FIELDS, Array, Market

PEER_INPUTS = (
    *("move", "gap", "turnover", "close_offset", "raw_move"),
    *("move_1.5", "move_4", "move_12", "move_40"),
)
_CORRELATION_DECAY = np.float32(0.5 ** (1 / 60))


class BarInputs(BuiltInInputs):
    """`fields` is the bare bar, and `own` all of a stock's inputs.

    `market` adds their distances from the mean over stocks, and the moves of correlated stocks. `wide` has
    the inputs of `wide_bars` in place of those moves, which take time with the square of the stocks.
    Either may end with the forecasts of the `pretrained` network.
    """

    stream_state: ClassVar = {"running": "running", "covariance": "covariance"}

    def __init__(self, input_set: InputSet, pretrained: pretrained_network.Weights | None = None) -> None:
        self.input_set, self.pretrained, self.running = input_set, pretrained, Running()
        self.covariance = np.zeros((0, 0), np.float32)
        columns = own = bars.columns(bars.own_inputs)[: len(BAR_FIELDS) if input_set == "fields" else None]
        self.own_names = [column.name for column in own]
        relative = [Column(f"relative_{one.name}", one.group) for one in own + bars.columns(relative_inputs)]
        self.wide_names = [column.name for column in (*own, *relative)]
        if input_set == "market":
            peers = (Column(f"peers_{name}", "correlated stocks") for name in PEER_INPUTS)
            columns += (*relative[: len(own)], *peers)
        if input_set == "wide":
            columns += (*relative, *bars.columns(calendar_inputs))
        columns += pretrained_network.COLUMNS if pretrained else ()
        self.schema = Schema(columns, symmetric=input_set == "fields")

    def advance(self, market: Market) -> Inputs:
        bar = bars.Bars(market, self.running)
        parts = [own := bar.values(bars.own_inputs, len(self.own_names))]  # each [input, step, symbol]
        if self.input_set in ("market", "wide"):
            parts.append(relative := _relative(own, market))
        if self.input_set == "wide" or self.pretrained:
            further = _relative(bar.values(relative_inputs), market)
        if self.input_set == "market":
            parts.append(self._peers(relative, market))
        if self.input_set == "wide":
            parts += [further, bar.values(calendar_inputs)]
        if self.pretrained:
            wide = np.concatenate([own, relative, further])
            parts.append(
                pretrained_network.forecasts(self.pretrained, self.wide_names, wide, market.eligible)
            )
        values = np.empty((*market.present.shape, sum(map(len, parts))), np.float32)
        np.concatenate(parts, out=np.moveaxis(values, -1, 0))
        volatility, age = bar.volatility, (bar.age * market.present).astype(np.int32)
        return Inputs(values, volatility, age, bar.returns, volatility, 0 * volatility, market.eligible)

    def _peers(self, relative: Array, market: Market) -> Array:
        """A mean over the symbols whose recent moves, net of the market's, resemble this one's."""
        self.covariance = widened(self.covariance, len(market.symbols), 0, 1)
        moves = np.clip(relative[self.own_names.index("move")], -3, 3)
        shared = np.stack([relative[self.own_names.index(name)] for name in PEER_INPUTS], axis=-1)
        peers = np.zeros_like(shared)
        for step, move in enumerate(moves):
            self.covariance *= _CORRELATION_DECAY
            self.covariance += np.outer(move, move)
            readers, sources = np.flatnonzero(market.present[step]), np.flatnonzero(market.eligible[step])
            inverse = 1 / (np.sqrt(self.covariance.diagonal()) + np.float32(0.1))
            weights = self.covariance[sources].take(readers, axis=1) * inverse[readers]
            weights *= inverse[sources, None]
            weights[np.arange(len(sources)), np.searchsorted(readers, sources)] = 0
            np.square(np.square(np.maximum(weights, 0, out=weights), out=weights), out=weights)
            peers[step, readers] = 2 * weights.T @ shared[step, sources] / (weights.sum(0)[:, None] + 1e-4)
        return np.moveaxis(peers, -1, 0)


def _relative(values: Array, market: Market) -> Array:
    """Each input's distance from its mean over the step's stocks."""
    totals = np.einsum("itn,tn->it", values, market.eligible, dtype=np.float64)
    return (values - (totals / market.eligible.sum(1).clip(1)).astype(np.float32)[..., None]) * market.present
