"""A portfolio gives target weights from what is known at a close, and remembers nothing between steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tapecast.errors import InputError
from tapecast.market.market import Array
from tapecast.trading.costs import Cost
from tapecast.trading.risk import RiskModel

LONG, SHORT = 1, -1
MOST_INVESTED = 1.1  # of the account, on one side. Short positions grow as the account shrinks
LARGEST_ENTRY = 1.25  # times an equal share


class Infeasible(InputError):
    """No weights meet the portfolio's limits. The message names them."""


class Outlook(NamedTuple):
    """What is known at a close. Arrays have a value per symbol, and weights are shares of the account."""

    forecast: Array  # over the horizon; NaN where there is none
    alpha: Array  # the return expected over the time that a position lasts
    held: Array  # weights; negative if short
    quoted: Array  # can be ordered. Any other holding keeps its weight, whatever the portfolio says
    members: Array  # may be held
    benchmark: Array  # weights
    lot: Array  # the weight of the smallest order
    groups: Array  # [symbol, group], 1 for the stock's own
    cost: Callable[[float], Cost]  # for orders of about this weight
    risk: Callable[[], RiskModel]  # of one step
    steps_a_year: float
    due: float = 1.0  # the time since the last decision, as a share of the horizon


@dataclass(frozen=True, kw_only=True)
class Portfolio(ABC):
    shorts: bool = False

    @abstractmethod
    def weights(self, outlook: Outlook) -> Array:
        """A symbol whose weight is left as `outlook.held` gets no order."""

    def describe(self) -> str:
        return f"The portfolio is {type(self).__name__}."


@dataclass(frozen=True)
class TopStocks(Portfolio):
    """The best few in equal parts, and with `shorts` the worst few too."""

    top: int

    def describe(self) -> str:
        sides = f" and short the bottom {self.top}, each side worth the account" * self.shorts
        return f"The portfolio is long the top {self.top}{sides}. {self._replacement()}"

    def weights(self, outlook: Outlook) -> Array:
        if not self.shorts:
            return self._side(LONG, outlook, outlook.quoted)
        known = outlook.alpha[~np.isnan(outlook.alpha)]
        lead = outlook.alpha - (np.median(known) if len(known) else 0)
        longs, shorts = (
            self._side(side, outlook, outlook.quoted & (side * lead > 0)) for side in (LONG, SHORT)
        )
        return longs - shorts

    def _side(self, side: int, outlook: Outlook, candidates: Array) -> Array:
        stake, held = 1 / self.top, np.maximum(side * outlook.held, 0)
        score = np.where(outlook.quoted, side * outlook.alpha, np.nan)
        ranked = np.argsort(-score, kind="stable")[: np.count_nonzero(~np.isnan(score))]
        if len(ranked) > 1 and score[ranked[0]] == score[ranked[-1]]:  # no reason to prefer any
            return held
        weights = np.where(outlook.quoted & np.isnan(score), 0, held)
        places = self.top - int(np.count_nonzero(held[~outlook.quoted]))
        affordable = candidates & (outlook.lot <= stake) & (side * outlook.held >= 0)
        sold, bought = self._trades(side, outlook, ranked, affordable, places)
        weights[sold] = weights[bought] = 0
        if weights.sum() > MOST_INVESTED:
            weights /= weights.sum()
        if len(bought) > len(sold) and 1 - weights.sum() < len(bought) * stake / 4:  # no cash for free places
            weights = np.where(outlook.quoted, np.minimum(weights, stake), weights)
        if len(bought):
            weights[bought] = np.clip((1 - weights.sum()) / len(bought), 0, self._largest_entry())
        return weights

    def _trades(
        self, side: int, outlook: Outlook, ranked: Array, candidates: Array, places: int
    ) -> tuple[Array, Array]:
        """What to sell and what to buy. `ranked` runs from the best for this side."""
        stake, held, score = 1 / self.top, side * outlook.held, side * outlook.alpha
        cost = outlook.cost(stake).round_trip(stake)
        # What is left of an order that filled in part is completed if it is among the best, or else sold.
        places, thin = max(places, 0), (held > 0) & (held < stake / 2)
        completed, remnants = (part[thin[part]] for part in (ranked[:places], ranked[places:]))
        kept = ranked[(held[ranked] > 0) & ~np.isin(ranked, remnants)]
        surplus, kept, best = kept[places:], kept[:places], ranked[(candidates & (held == 0))[ranked]]
        free = places - len(kept)
        new = best[free:][: min(len(kept), math.ceil(self.top * outlook.due))]
        old = kept[::-1][: len(new)]
        switches = np.logical_and.accumulate(score[new] - score[old] > (cost[new] + cost[old]) / 2).sum()
        sold = np.concatenate([remnants, surplus, old[:switches]])
        return sold, np.append(np.setdiff1d(completed, sold), best[: free + switches])

    def _largest_entry(self) -> float:
        return (1 if self.shorts else LARGEST_ENTRY) / self.top

    def _replacement(self) -> str:
        return "A holding is replaced only if the expected gain exceeds the cost."


@dataclass(frozen=True)
class TopDropout(TopStocks):
    """Qlib's rule: the worst of the holdings and the best other stocks are dropped, whatever it costs."""

    replace: int

    def weights(self, outlook: Outlook) -> Array:
        return super().weights(outlook._replace(alpha=outlook.forecast))

    def _trades(
        self, side: int, outlook: Outlook, ranked: Array, candidates: Array, places: int
    ) -> tuple[Array, Array]:
        held = side * outlook.held > 0
        leaving = np.count_nonzero(held & outlook.quoted) - np.count_nonzero(held[ranked])  # with no forecast
        free = places - np.count_nonzero(held[ranked])
        best = ranked[(candidates & ~held)[ranked]][: max(self.replace + free, 0)]
        bottom = ranked[held[ranked] | np.isin(ranked, best)][::-1][: max(self.replace - leaving, 0)]
        sold = bottom[held[bottom]]
        return sold, best[: max(len(sold) + free, 0)]

    def _largest_entry(self) -> float:
        return 1.0

    def _replacement(self) -> str:
        return f"Each step, up to {self.replace} of the worst are replaced."


class SingleStock(Portfolio):
    """With one stock there is nothing to rank, so the alternative is cash."""

    def describe(self) -> str:
        return (
            "With one stock there is nothing to rank. A position opens when the forecast exceeds the cost of "
            "a round trip, and closes when its sign turns."
        )

    def weights(self, outlook: Outlook) -> Array:
        side = np.sign(np.nan_to_num(outlook.forecast))
        kept = np.where(outlook.forecast * outlook.held >= 0, outlook.held, 0)
        opens = (np.abs(outlook.forecast) > outlook.cost(1).round_trip(1)) & (self.shorts | (side > 0))
        return np.where(opens & (np.abs(kept) < 0.5) | (np.abs(kept) > MOST_INVESTED), side, kept)
