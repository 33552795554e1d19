"""A run's best bids and asks, as a trader sees them."""

from typing import Any

import numpy as np

from tapecast.market.market import Array, carried_forward
from tapecast.trading.rules import Rules

BUY, SELL = 1, -1
COLUMNS = ("bid_price_1", "ask_price_1", "bid_size_1", "ask_size_1", "suspect")
ODD_BIDS = 0.01  # only a part fill leaves a bid of under a lot, so they are rarer than this


class Book:
    """One symbol's best quotes, a value per step. Sizes are in units of the price, and `lot` may be 0."""

    def __init__(self, columns: Array, days: Array, stretch: Array, rules: Rules) -> None:
        bid, ask, bid_size, ask_size, masked = columns
        self.days, self.rules = days, rules
        self.price = {BUY: ask, SELL: bid}
        self.mid = (bid + ask) / 2
        self.marks = carried_forward(np.where(np.isnan(self.mid), np.fmax(bid, ask), self.mid)[:, None])[:, 0]
        # No trade is held across a masked return.
        unbroken = stretch + np.cumsum(masked == 1)
        self.last_before_break = np.searchsorted(unbroken, unbroken, side="right") - 1
        self.held = np.nancumprod(
            np.append(1, np.where(masked[1:] == 1, 1, self.marks[1:] / self.marks[:-1]))
        )

        # The first day's bids show the unit of the sizes.
        bids = bid_size[(bid_size > 0) & (days == days[np.argmax(bid_size > 0)])]
        self.sized = not np.isnan(np.fmax(bid_size, ask_size)).all()
        self.in_lots = bool(
            rules.lot > 1
            and len(bids)
            and np.mean(bids < rules.lot) > ODD_BIDS
            and np.mean(bids % 100 > 0) > 0.5
        )
        fractional = rules.lot == 1 and (np.any(bids % 1) or (not self.sized and rules.multiplier == 1))
        self.lot = 0 if fractional else rules.lot * rules.multiplier
        unit = rules.multiplier * (min(rules.lot, 100) if self.in_lots else 1)
        self.size = {
            side: np.where(self.price[side] > 0, np.nan_to_num(size, nan=np.inf) * unit, 0)
            for side, size in ((BUY, ask_size), (SELL, bid_size))
        }

    def whole_lots(self, units: Any) -> Any:
        return units // self.lot * self.lot if self.lot else units
