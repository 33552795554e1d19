"""What a label is, and the return over a horizon from the price at which a position is entered."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tapecast.errors import InputError, option
from tapecast.market.market import Array, Kind, Market
from tapecast.market.vwap import mean_of_four

if TYPE_CHECKING:  # scoring needs outcomes alone
    from tapecast.features.inputs import Inputs
    from tapecast.labels.transforms import Transform

_ROUNDING = 1e-14


@dataclass(frozen=True)
class Entry:
    """An outcome runs from a price `delay` steps after the forecast, to the same price a horizon later."""

    field: str  # of a bar, or `vwap`: the true one where turnover allows, and else the mean of four prices
    delay: int

    def price(self, market: Market) -> Array:
        if self.field == "vwap":
            return np.where(np.isnan(market.vwap), mean_of_four(market.fields), market.vwap)
        return market.fields[self.field] if market.kind == "bars" else market.price


ENTRIES = {
    "close": Entry("close", delay=0),  # for books, the mid-price
    "next-open": Entry("open", delay=1),
    "next-vwap": Entry("vwap", delay=1),
    "next-close": Entry("close", delay=1),
}


@dataclass(frozen=True)
class Label:
    """Something to forecast. A model learns it as `encode` gives it, and its outputs go through `decode`."""

    horizon: int
    entry: str = "close"
    baseline: ClassVar[float] = 0.0  # the output of a model that knows nothing
    mirror_sign: ClassVar[int] = -1  # what swapping up and down does to the encoded label: -1 or 1
    is_return: ClassVar[bool] = False
    loss_weight: ClassVar[float] = 1.0  # in a network's squared error, beside its other labels

    @property
    def reach(self) -> int:
        """The outcome of step `t` is known at step `t + reach`."""
        return ENTRIES[self.entry].delay + self.horizon

    def outcomes(self, market: Market) -> Array:
        """`[step, symbol]`, and NaN where unknown."""
        raise NotImplementedError

    def training_outcomes(self, market: Market) -> Array:
        """The outcomes that are fit to learn from: none from a one-sided book or outside the universe."""
        return np.where(market.two_sided & market.eligible, self.outcomes(market), np.nan)

    def encode(self, outcomes: Array, inputs: "Inputs", transform: "Transform") -> Array:
        """On a scale near 1, and the same for all symbols."""
        return outcomes

    def decode(self, outputs: Array, inputs: "Inputs") -> Array:
        """The label's column in the forecasts table. Returns and classes are calibrated instead."""
        return outputs

    def learned(self, market: Market, usable: Array, inputs: "Inputs", transform: "Transform") -> Array:
        """What a model is trained to output at the usable rows."""
        return self.encode(np.where(usable, self.training_outcomes(market), np.nan), inputs, transform)


class ReturnLabel(Label):
    is_return = True

    def encode(self, outcomes: Array, inputs: "Inputs", transform: "Transform") -> Array:
        return transform.encode(outcomes, inputs, self.horizon)

    def outcomes(self, market: Market) -> Array:
        """Simple returns; NaN across a break or a masked return, or from a price that nobody traded at."""
        entry = ENTRIES[self.entry]
        reach = entry.delay + self.horizon
        returns = np.full(market.present.shape, np.nan)
        if reach >= len(market):
            return returns
        if market.kind == "book":
            unbroken = market.age[reach:] > reach
        else:
            breaks = np.cumsum(market.starts)[:, None]
            if market.suspect.any():
                breaks = breaks + np.cumsum(market.suspect, axis=0)
            unbroken = (breaks[reach:] == breaks[:-reach]) & ~market.filled[entry.delay : -self.horizon]
        price = entry.price(market)
        returns[:-reach] = np.where(unbroken, price[reach:] / price[entry.delay : -self.horizon] - 1, np.nan)
        # Two mid-prices that are equal can differ in their last bit, if their spreads differ.
        returns[np.abs(returns) < _ROUNDING] = 0
        return returns


@dataclass(frozen=True)
class BlendedLabel(ReturnLabel):
    """For training alone: the return, with some of those over longer horizons.

    A model then prefers effects that last, which are worth more than brief ones after costs.
    """

    longer: tuple[int, ...] = ()

    @property
    def reach(self) -> int:
        return ENTRIES[self.entry].delay + max((self.horizon, *self.longer))

    def learned(self, market: Market, usable: Array, inputs: "Inputs", transform: "Transform") -> Array:
        longer = (ReturnLabel(horizon, self.entry) for horizon in self.longer if horizon > self.horizon)
        later = [np.where(usable, label.training_outcomes(market), np.nan) for label in longer]
        own = ReturnLabel(self.horizon, self.entry).learned(market, usable, inputs, transform)
        return transform.blend(own, later)


class HoldingLabel(ReturnLabel):
    """The return of a position that is held beyond the horizon. It tells a portfolio which gains last."""

    loss_weight = 0.1  # these outcomes overlap, so a network would memorise them at the others' expense

    @property
    def column(self) -> str:
        return f"tradable_{self.horizon}"

    def encode(self, outcomes: Array, inputs: "Inputs", transform: "Transform") -> Array:
        return transform.encode_linearly(outcomes, inputs, self.horizon)


def holding_columns(columns: Iterable[str]) -> dict[int, str]:
    """The columns of a forecasts table that forecast a `HoldingLabel`, by the steps held."""
    return {int(found[1]): name for name in columns if (found := re.fullmatch(r"tradable_(\d+)", name))}


def check_entry(entry: str, kind: Kind) -> None:
    if entry not in ENTRIES:
        raise InputError(f"There is no {option('--entry')} {entry!r}. Choose from {', '.join(ENTRIES)}.")
    if kind == "book" and entry != "close":
        raise InputError(
            f"{option('--entry')} {entry} is for bars. A book's outcome starts at its mid-price."
        )
