"""Up, flat or down: whether a book's mid-price moves by at least a threshold."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from typing_extensions import TypedDict

from tapecast.errors import InputError, option
from tapecast.labels.returns import Label, ReturnLabel
from tapecast.market.market import Array, Market

CLASSES = ("down", "flat", "up")  # as outcomes, -1, 0 and 1
PROBABILITIES = tuple(f"p_{name}" for name in CLASSES)
ACTUAL_CLASS = "actual_direction"
_BP = 1e-4
_ROUNDING = 1e-10  # of a change, over the price
_SHORT_BY = 1e-3  # of an amount, since prices may have been stored in single precision
_FEWEST_ROWS = 50  # for a threshold of a symbol's own
_WRITTEN = re.compile(r"(\d+\.?\d*|\.\d+) *(bps?|ticks?)")


class Threshold(TypedDict):
    """The least change that is not flat. With 0, that is any."""

    amounts: dict[str, float]  # by symbol, in its price
    bp: float  # for any other symbol


# As a user writes it, None for one from the training days, or already settled for each horizon.
GivenThreshold = str | Sequence[Threshold] | None


@dataclass(frozen=True)
class DirectionLabel(Label):
    """From the mid-price now to the one a horizon later."""

    threshold: Threshold = field(default_factory=lambda: Threshold(amounts={}, bp=0), hash=False)
    overlaps_past: ClassVar[bool] = False  # part of the outcome is known at the time of the forecast

    def ends(self, market: Market) -> tuple[Array, Array]:
        """The prices that a change runs from and to, `[step, symbol]`. Only rows with a return count."""
        return market.price, np.roll(market.price, -self.horizon, axis=0)

    def changes(self, market: Market) -> tuple[Array, Array]:
        """The price that each runs from, and the change, which is NaN where the horizon's return is."""
        start, end = self.ends(market)
        change = np.where(np.abs(end - start) > _ROUNDING * start, end - start, 0)
        return start, change + 0 * ReturnLabel(self.horizon).outcomes(market)

    def outcomes(self, market: Market) -> Array:
        start, change = self.changes(market)
        amounts, shares = self.least_changes(market.symbols)
        least = amounts * (1 - _SHORT_BY) + (shares - _ROUNDING) * start
        return np.sign(change) * (np.abs(change) >= least)

    def least_changes(self, symbols: Sequence[str]) -> tuple[Array, Array]:
        """Each symbol's threshold is an amount plus a share of its price. One of the two is 0."""
        amounts = self.threshold["amounts"]
        shares = [0.0 if symbol in amounts else _BP * self.threshold["bp"] for symbol in symbols]
        return np.array([amounts.get(symbol, 0.0) for symbol in symbols]), np.array(shares)


class MeanAheadLabel(DirectionLabel):
    """FI-2010's own: from the mid-price now to the mean of those over the horizon."""

    def ends(self, market: Market) -> tuple[Array, Array]:
        return market.price, np.roll(_trailing_mean(market, self.horizon), -self.horizon, axis=0)


class SmoothedLabel(DirectionLabel):
    """From the mean of the last horizon's mid-prices to the mean of the next one's."""

    overlaps_past = True

    def ends(self, market: Market) -> tuple[Array, Array]:
        means = _trailing_mean(market, self.horizon)
        return means, np.roll(means, -self.horizon, axis=0)


DIRECTION_LABELS: Mapping[str, type[DirectionLabel]] = {
    "direction": DirectionLabel,
    "mean-ahead": MeanAheadLabel,
    "smoothed": SmoothedLabel,
}


def direction_labels(
    label: str, horizons: Sequence[int], thresholds: Sequence[Threshold]
) -> tuple[DirectionLabel, ...]:
    """One for each horizon, or none for a label without classes."""
    if label not in DIRECTION_LABELS:
        return ()
    pairs = zip(horizons, thresholds, strict=True)
    return tuple(DIRECTION_LABELS[label](horizon, threshold=threshold) for horizon, threshold in pairs)


def settled_thresholds(
    label: str, given: GivenThreshold, horizons: Sequence[int], training: Market
) -> list[Threshold]:
    """One for each horizon, or none for a label without classes."""
    if label not in DIRECTION_LABELS:
        if given is not None:
            raise InputError(
                f"{option('--threshold')} divides flat from up and down. Give {option('--label')} direction "
                "with it."
            )
        return []
    if training.kind != "book":
        raise InputError(
            f"{option('--label')} {label} is for order books, and this data holds bars. Leave it out."
        )
    if given is None:
        return [_even_classes(DIRECTION_LABELS[label](horizon), training) for horizon in horizons]
    if isinstance(given, list | tuple) and len(given) == len(horizons) and isinstance(given[0], dict):
        return list(given)
    if not (written := _WRITTEN.fullmatch(str(given).strip().lower())):
        raise InputError(
            f"{option('--threshold')} takes ticks or basis points, such as 1tick or 2.5bp, not {given!r}."
        )
    if written[2].startswith("bp"):
        return [Threshold(amounts={}, bp=float(written[1]))] * len(horizons)
    amounts = {symbol: float(written[1]) * tick for symbol, tick in _ticks(training).items()}
    return [_with_typical_bp(amounts, training)] * len(horizons)


def class_shares(outcomes: Array) -> Array:
    """Of down, flat and up among the known outcomes, with one more of each, so that none is impossible."""
    counts = np.bincount(outcomes[~np.isnan(outcomes)].astype(int) + 1, minlength=len(CLASSES)) + 1
    return counts / counts.sum()


def _even_classes(label: DirectionLabel, market: Market) -> Threshold:
    """For each symbol, the amount that leaves nearest to a third of its rows flat."""
    sizes, amounts = np.abs(label.changes(market)[1]), {}
    usable = market.two_sided & market.eligible & ~np.isnan(sizes)
    for column in np.flatnonzero(usable.sum(0) >= _FEWEST_ROWS):
        own = np.sort(sizes[usable[:, column], column])
        third = own[len(own) // 3]
        # Changes lie on a grid, so all of that size are flat, or none.
        cuts = np.searchsorted(own, [third * (1 - _SHORT_BY), third * (1 + _SHORT_BY)], "right")
        cut = min(cuts[np.abs(cuts - len(own) / 3).argmin()], len(own) - 1)
        amounts[market.symbols[column]] = float(own[cut]) if cut and own[cut - 1] else 0.0
    return _with_typical_bp(amounts, market)


def _ticks(market: Market) -> dict[str, float]:
    """The usual gap between neighbouring prices that were ever the best bid or ask."""
    ticks = {}
    for column, symbol in enumerate(market.symbols):
        quoted = np.unique([market.fields[side][:, column, 0] for side in ("bid_price", "ask_price")])
        gaps = np.diff(quoted)
        if len(gaps := gaps[gaps > _ROUNDING * quoted[1:]]):
            ticks[symbol] = float(np.quantile(gaps, 0.25, method="lower"))
    return ticks


def _with_typical_bp(amounts: dict[str, float], market: Market) -> Threshold:
    if not amounts:
        raise InputError(
            f"There are too few training rows to set a threshold. Give one, as {option('--threshold')} 2bp."
        )
    prices = np.nanmean(market.price[:, market.columns(list(amounts))], axis=0)
    rounded = {symbol: float(f"{amount:.6g}") for symbol, amount in amounts.items()}
    return Threshold(amounts=rounded, bp=float(f"{np.median([*amounts.values()] / prices) / _BP:.4g}"))


def _trailing_mean(market: Market, steps: int) -> Array:
    """Of the last mid-prices, this one included. After a break it takes as many as there are."""
    sums = np.zeros((len(market) + 1, len(market.symbols)), np.longdouble)
    np.cumsum(np.nan_to_num(market.price), axis=0, dtype=sums.dtype, out=sums[1:])
    counts = market.age.clip(1, steps)
    before = np.take_along_axis(sums, np.arange(1, len(sums))[:, None] - counts, axis=0)
    return ((sums[1:] - before) / counts).astype(np.float64)
