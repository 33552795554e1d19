"""What a parent order costs against its arrival price, for each way of working it.

At each forecast there is an order to buy and one to sell, so that the market's drift cancels. Each is cut
into equal slices, one per horizon. The ways differ only in how they trade a slice within its horizon.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter1d

from tapecast.evaluation.backtest.best_quotes import BUY, SELL, Book
from tapecast.evaluation.backtest.summary import Execution, OrderCost
from tapecast.evaluation.scoring.significance import Evidence
from tapecast.market.market import Array
from tapecast.trading.rules import BASIS_POINTS

WAYS = ("schedule", "resting", "forecast")


@dataclass(frozen=True)
class ParentOrder:
    size: float | None
    slices: int
    latency: int  # in steps, as is the next
    wait: int  # from a slice's arrival to its end

    @property
    def stride(self) -> int:
        return self.latency + self.wait


class ExecutionCosts:
    """Sums over symbols, a value per step at which orders start."""

    def __init__(self, steps: int, order: ParentOrder) -> None:
        self._order = order
        self._count, self._half_spread, self._filled = np.zeros((3, steps))
        self._costs, self._squares = np.zeros((2, len(WAYS), steps))

    def add(self, book: Book, forecast: Array) -> None:
        order, rules = self._order, book.rules
        steps = np.flatnonzero(~np.isnan(forecast))
        steps = steps[steps + order.slices * order.stride <= book.last_before_break[steps]]
        # As for scores, a symbol that falls silent on the way has no outcome.
        silences = np.cumsum(np.isnan(np.fmax(book.price[BUY], book.price[SELL])))
        steps = steps[silences[steps] == silences[steps + order.slices * order.stride]]
        steps = steps[book.mid[steps + order.latency] > 0]
        starts = steps + order.latency
        arrival = book.mid[starts]
        for side in (BUY, SELL):
            prices, filled = np.zeros((len(WAYS), len(steps))), np.zeros(len(steps))
            slices = _slice_prices(book, side, order, np.nan_to_num(forecast))
            for place in range(order.slices):
                prices += slices[0][:, steps + place * order.stride] / order.slices
                filled += slices[1][steps + place * order.stride] / order.slices
            taker = rules.commission + rules.slippage
            maker = rules.commission if rules.maker_commission is None else rules.maker_commission
            costs = side * (prices / arrival - 1) + taker + rules.tax_rates(book.days[steps], side)
            costs += rules.contract_fee / rules.multiplier / arrival
            costs[WAYS.index("resting")] += filled * (maker - taker)
            self._costs[:, steps] += BASIS_POINTS * costs
            self._squares[:, steps] += (BASIS_POINTS * costs) ** 2
            self._filled[steps] += filled
            self._half_spread[steps] += side * (book.price[side][starts] / arrival - 1)
            self._count[steps] += 1

    def summary(self) -> Execution | None:
        if not (count := self._count.sum()):
            return None
        schedule, resting, forecast = map(self._cost, self._costs, self._squares)
        return Execution(
            orders=int(count),
            size=self._order.size,
            slices=self._order.slices,
            half_spread_bp=float(BASIS_POINTS * self._half_spread.sum() / count),
            filled_percent=float(100 * self._filled.sum() / count),
            schedule=schedule,
            resting=resting,
            forecast=forecast,
        )

    def _cost(self, costs: Array, squares: Array) -> OrderCost:
        count, order = self._count.sum(), self._order
        mean = float(costs.sum() / count)
        saving = Evidence.of_ratio(self._costs[0] - costs, self._count).test(order.slices * order.stride)
        return OrderCost(
            cost_bp=mean,
            risk_bp=math.sqrt(max(squares.sum() / count - mean**2, 0)),
            saving_bp=saving["estimate"],
            interval=saving["interval"],
        )


def _slice_prices(book: Book, side: int, order: ParentOrder, forecast: Array) -> tuple[Array, Array]:
    """For a slice that is sent at each step: its mean price by each way, and the share that fills at rest."""
    steps = np.arange(len(forecast))
    start, end = (np.minimum(steps + delay, steps[-1]) for delay in (order.latency, order.stride))
    units = (order.size or 0) * book.rules.multiplier / order.slices
    far = np.where(np.isnan(book.price[side]), book.marks, book.price[side])
    spread = np.nan_to_num(book.price[BUY] - book.price[SELL])
    shown = {one: np.where(book.size[one] > 0, book.size[one], np.inf) for one in (BUY, SELL)}

    def crossing(at: Array, amount: Array | float) -> Array:
        """Deeper levels are not known. Each is taken to lie a spread further, with the best one's size."""
        levels = np.maximum(amount / shown[side][at], 1)
        whole = np.floor(levels)
        return far[at] + side * spread[at] * whole * (1 - (whole + 1) / (2 * levels))

    # A resting order is last in the queue: it fills only once the other side quotes its price, and for no
    # more than the queue that it joined.
    near = book.price[-side][start]
    quoted = np.nan_to_num(side * book.price[side], nan=np.inf)
    reached = minimum_filter1d(quoted, order.wait, origin=(order.wait - 1) // 2)[end] <= side * near
    filled = reached / np.maximum(units / shown[-side][start], 1)
    resting = filled * np.nan_to_num(near) + (1 - filled) * crossing(end, units * (1 - filled))
    early, late = crossing(start, units), crossing(end, units)
    schedule = (early + late) / 2
    timed = schedule + np.sign(side * forecast) * (early - late) / 2
    return np.stack([schedule, resting, timed]), filled
