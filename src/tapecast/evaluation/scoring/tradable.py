"""Returns on bars from the first price that can be traded."""

import numpy as np

from tapecast.evaluation.panel import AnyFrame, Panel, shifted
from tapecast.evaluation.quotes import quoted_bars
from tapecast.evaluation.records import RunSettings
from tapecast.labels import ENTRIES, ReturnLabel, as_traded
from tapecast.market.market import Array
from tapecast.market.price_limits import at_price_limit


class TradableReturns:
    def __init__(self, quotes: AnyFrame, settings: RunSettings) -> None:
        self.quoted = quoted_bars(quotes, settings["step_ms"])
        self.entry, self.market = as_traded(settings["entry"], self.quoted)
        self._locks = at_price_limit(self.market, ENTRIES[self.entry].field)

    def over(self, horizon: int, panel: Panel) -> Array:
        return self._on(panel, ReturnLabel(horizon, self.entry).outcomes(self.market))

    def fillable(self, horizon: int, panel: Panel) -> Array:
        """Those returns, but NaN where the entry is at a price limit; and each entry over the last close."""
        entry = ENTRIES[self.entry]
        locks = self._on(panel, shifted(self._locks, entry.delay))
        stakes = self._on(panel, shifted(entry.price(self.market), entry.delay) / self.market.price)
        return np.array([np.where(locks == 0, self.over(horizon, panel), np.nan), stakes])

    def days(self, panel: Panel) -> Array:
        return self.market.days[np.searchsorted(self.market.times, panel.times)]

    def _on(self, panel: Panel, values: Array) -> Array:
        steps = np.searchsorted(self.market.times, panel.times)
        return values[steps][:, self.market.columns(panel.symbols)]
