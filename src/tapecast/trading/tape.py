"""A market of bars as a trader needs it: prices, costs, the benchmark and the stocks' traits."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from tapecast.errors import InputError, option
from tapecast.io.columns import key
from tapecast.labels import ENTRIES, as_traded
from tapecast.market.extras.universe import benchmark_weights
from tapecast.market.market import BAR_FIELDS, DAY_MS, Array, Market
from tapecast.market.price_limits import at_price_limit
from tapecast.market.time.calendars import trading_days_a_year
from tapecast.names import listed, name_list
from tapecast.trading.costs import Costs
from tapecast.trading.options import TradingOptions
from tapecast.trading.risk import HISTORY, REFIT_STEPS, RISK_STEPS, RiskModel
from tapecast.trading.signals import normal_scores

WIDE = 50  # stocks
MOST_TRAITS = 10  # with more columns than this, they are a model's inputs rather than a stock's traits
SHORTEST_HALT = np.timedelta64(7, "D")


class Tape:
    """Arrays are `[step, symbol]`. Only `targets` are traded. `entry` is that of the forecasts."""

    def __init__(
        self, market: Market, options: TradingOptions, targets: Collection[str], entry: str = "close"
    ) -> None:
        self.market, self.options, self.days = market, options, market.days
        self.rules = options.rules_of(market.symbols, market.notes.get("exchange"))
        self.targets = np.isin(market.symbols, list(targets)) & [own.tradable for own in self.rules]
        self.present = market.present & ~market.filled  # a close that was filled forward is no price
        self.members = market.eligible & self.present & self.targets
        self.breadth = np.maximum.accumulate(self.members.sum(axis=1))  # the most stocks so far
        self._entry, self._traded = as_traded(f"next-{options.fill}" if options.fill else entry, market)
        self.fill = ENTRIES[self._entry].field
        self.quoted = self.present & ~market.unconfirmed

        self._last = np.maximum.accumulate(self.present * np.arange(len(market))[:, None])
        self.marks = np.take_along_axis(market.price, self._last, axis=0)  # the last close
        moves = market.price / np.vstack([np.full(len(market.symbols), np.nan), self.marks[:-1]])
        self.masked = market.suspect & ~market.unconfirmed
        self.returns = np.where(self.quoted & ~self.masked, moves - 1, np.nan)  # those beyond doubt
        # What a holder gets: the worse reading of a doubtful move, and any delisting return.
        self.growth = np.where(self.masked | np.isnan(moves), 1, moves * np.fmin(market.doubtful_split, 1))
        self.growth[1:] *= 1 + np.nan_to_num(market.delisting_return[:-1])

        self.costs = Costs(market, self.returns, self.rules, options)
        if options.participation and np.isnan(self.costs.turnover).all():
            raise InputError(
                f"{option('--participation')} needs turnover or volume, and the bars have neither."
            )
        units = np.array([(own.lot, own.least_order, not own.fractional) for own in self.rules]).T
        self.multiplier = np.array([own.multiplier for own in self.rules])
        self.lot, self.least_order = np.maximum.accumulate(units[:2]) * units[2] * self.multiplier
        self.minimum_commission = np.array([own.minimum_commission for own in self.rules])
        self.t_plus_one = np.array([own.t_plus_one for own in self.rules])

        self.group_column = self.column(options.groups) if options.groups else None
        if not self.group_column and (options.group_limit or "groups" in name_list(options.neutral)):
            asking = option("--group-limit") if options.group_limit else f"{option('--neutral')} groups"
            raise InputError(f"{asking} needs {option('--groups')} COLUMN, which says what the groups are.")
        named = (options.groups if name == "groups" else name for name in name_list(options.neutral))
        self.neutral = [self.column(str(name)) for name in named]
        self._risk: dict[int, RiskModel] = {}

    @cached_property
    def price(self) -> Array:
        """What orders fill at, before their costs; NaN where they cannot."""
        price = ENTRIES[self._entry].price(self._traded)
        return np.where(self.quoted & ~self.masked & ~self.costs.idle, price, np.nan)

    @cached_property
    def locks(self) -> Array:
        """1 where nothing can be bought, and -1 where nothing can be sold."""
        return at_price_limit(self.market, self.fill, [own.price_limits for own in self.rules])

    @cached_property
    def ended(self) -> Array:
        """Where a symbol has had no price for twice as long as any halt so far."""
        silent = np.zeros(self.marks.shape, "timedelta64[D]")
        silent[1:] = np.where(self.marks[:-1] > 0, self.days[1:, None] - self.days[self._last[:-1]], 0)
        longest = np.maximum.accumulate((silent * self.present).max(axis=1))
        return ~self.present & (silent > np.maximum(2 * longest, SHORTEST_HALT)[:, None])

    @cached_property
    def steps_a_year(self) -> float:
        if (step_ms := self.market.clock.step_ms) > DAY_MS:
            return 365.25 * DAY_MS / step_ms
        days, steps = np.unique(self.days, return_counts=True)
        return trading_days_a_year(days[:HISTORY]) * int(steps.max())

    @cached_property
    def benchmark(self) -> Array:
        """Its weights at each close. They drift with prices between lists, and are equal before any."""
        weights = self.members / self.members.sum(axis=1, keepdims=True).clip(1)
        for step in np.flatnonzero(np.logical_or.accumulate(self.lists.any(axis=1))).tolist():
            row = self.lists[step] if self.lists[step].any() else weights[step - 1] * self.growth[step]
            weights[step] = row / row.sum()
        return weights

    @cached_property
    def lists(self) -> Array:
        """The lists of `--weights`, with zeros between them."""
        return np.nan_to_num(self._given_weights[0]) * (self.marks > 0)

    def weights_missing(self) -> list[str]:
        """A caution, if the lists have weight in stocks that have no price."""
        given, absent = self._given_weights
        unpriced = (given * ~(self.marks > 0)).sum(axis=1)
        missing = 1 - (1 - absent) * (1 - unpriced[~np.isnan(unpriced)])
        caution = (
            f"The data has no prices for up to {missing.max():.1%} of {option('--weights')}, and for "
            f"{missing.mean():.1%} on average. The benchmark is the rest, scaled up."
        )
        return [caution] if missing.max() >= 0.001 else []

    @cached_property
    def _given_weights(self) -> tuple[Array, Array]:
        if self.options.weights is None:
            return np.zeros(1), np.zeros(1)
        return benchmark_weights(self.options.weights, self.market, self.options.columns)

    def column(self, name: str) -> str:
        """The market's own spelling of a column that an option names."""
        known = {key(column): column for column in (*BAR_FIELDS, *self.market.extras)}
        if key(name) not in known:
            raise InputError(
                f"There is no column {name!r}. There are {listed(list(known.values()))}. "
                f"{option('--join')} adds more."
            )
        return known[key(name)]

    def exposures(self, column: str, step: int) -> dict[str, Array]:
        """For labels, 1 where a symbol has each. For numbers, their normal scores among the members."""
        market = self.market
        values = {**market.fields, **market.extras}[column][self._last[step], np.arange(len(market.symbols))]
        if column not in market.categories and column != self.group_column:
            return {column: self._scores(values, step)}
        names = market.categories.get(column)
        return {
            f"{column}: {names[int(label)] if names else f'{label:g}'}": 1.0 * (values == label)
            for label in np.unique(values[~np.isnan(values) & self.targets])
        }

    def risk(self, step: int) -> RiskModel:
        """It is fitted at fixed times, so that it does not depend on where the data starts."""
        step = int(np.searchsorted(self.risk_periods, self.risk_periods[step]))
        if step not in self._risk:
            returns = self.returns[max(step + 1 - RISK_STEPS, 0) : step + 1]
            self._risk[step] = RiskModel.fit(returns, self.members[step], self._traits(step))
        return self._risk[step]

    @cached_property
    def risk_periods(self) -> Array:
        return self.market.times.astype(np.int64) // (REFIT_STEPS * self.market.clock.step_ms)

    def _traits(self, step: int) -> dict[str, Array]:
        traits, extras = {}, self.market.extras
        if self.breadth[step] >= WIDE:
            past = self.growth[max(step + 1 - RISK_STEPS, 0) : step + 1].prod(axis=0)
            styles = self.costs.volatility[step], self.costs.usual_turnover[step], past
            for name, values in zip(("volatility", "liquidity", "momentum"), styles, strict=True):
                traits[name] = self._scores(values, step)
        for column in (self.group_column, *self.neutral, *(extras if len(extras) <= MOST_TRAITS else ())):
            traits |= self.exposures(column, step) if column else {}
        return {name: values for name, values in traits.items() if values.any()}

    def _scores(self, values: Array, step: int) -> Array:
        return np.nan_to_num(normal_scores(np.where(self.members[step], values, np.nan)[None])[0])
