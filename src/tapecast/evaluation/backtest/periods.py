"""From curves of growth, a value per step, to returns and their annual figures."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit

from tapecast.evaluation.backtest.summary import Excess, Performance, Year
from tapecast.market.market import DAY_MS, Array
from tapecast.market.time.calendars import trading_days_a_year

TRADING_DAYS = 252
MIN_RETURNS = 10  # for a ratio or an interval


class Periods(NamedTuple):
    """What returns are measured over: days, or bars where those are longer."""

    ends: Array  # the last step of each
    years: Array  # the year in which each ends
    per_year: int
    days: int  # the trading days that they cover
    length: float  # in years
    start: int = -1  # the step before the first

    @classmethod
    def of(cls, days: Array, kind: str, step_ms: int) -> "Periods":
        ends = np.flatnonzero(np.append(days[1:] != days[:-1], True))
        dates, count = days[ends], len(ends)
        span = (dates[-1] - dates[0]) / np.timedelta64(1, "D") / 365.25
        if step_ms > DAY_MS:
            # Months differ in length, so the dates say more than the clock's step.
            per_year = max(round((count - 1) / span if span else 365.25 * DAY_MS / step_ms), 1)
            count = round(count * TRADING_DAYS / per_year)
        elif span >= 1:  # China has about 243 trading days a year
            per_year = round((count - 1) / span)
        else:
            per_year = trading_days_a_year(dates) if kind == "bars" else TRADING_DAYS
        years = dates.astype("datetime64[Y]").astype(int) + 1970
        return cls(ends, years, per_year, count, len(ends) / per_year)

    def priced_in(self, growth: Array) -> "Periods":
        """The periods from one price of this curve to the next. It is NaN where it has none."""
        known = np.flatnonzero(~np.isnan(growth[self.ends]))
        before, known = (-1, known) if known[0] == 0 else (known[0], known[1:])
        start, length = int(self.ends[before]) if before >= 0 else -1, (known[-1] - before) / self.per_year
        return self._replace(ends=self.ends[known], years=self.years[known], length=length, start=start)

    def returns(self, growth: Array, *, reinvested: bool = True) -> Array:
        closes = np.append(growth[self.start] if self.start >= 0 else 1.0, growth[self.ends])
        return np.diff(closes) / (np.where(closes > 0, closes, np.inf)[:-1] if reinvested else 1)

    def annual_lead(self, growth: Array, other: Array) -> float:
        return float(100 * (self.returns(growth) - self.returns(other)).sum() / self.length)

    def annual_percent(self, returns: Array) -> float:
        """The sum of each step's returns, a year."""
        return float(100 * returns[self.start + 1 : self.ends[-1] + 1].sum() / self.length)

    def performance(self, growth: Array, *, reinvested: bool = True, rated: bool = True) -> Performance:
        """Only what is `rated` gets a ratio or an interval, here and below."""
        returns, years = self.returns(growth, reinvested=reinvested), self.length
        growth = growth[~np.isnan(growth)]
        annual = np.expm1(np.log(max(growth[-1], 1e-300)) / years) if reinvested else (growth[-1] - 1) / years
        return Performance(
            return_percent=float(100 * (growth[-1] - 1)),
            annual_return_percent=float(100 * min(annual, 1e300)),
            sharpe=self._ratio(returns) if rated else None,
            drawdown_percent=_drawdown(growth),
        )

    def excess(self, annual: float, net: Array, benchmark: Array, *, rated: bool) -> Excess:
        lead, years = self.returns(net) - self.returns(benchmark), self.length
        risk = (
            float(100 * lead.std(ddof=1) * np.sqrt(len(lead) / years)) if len(lead) >= MIN_RETURNS else None
        )
        margin = float(risk / np.sqrt(years) * stdtrit(len(lead) - 1, 0.975)) if risk and rated else None
        relative = (net / benchmark)[~np.isnan(benchmark)]
        return Excess(
            annual_percent=annual,
            interval=[annual - margin, annual + margin] if margin else None,
            information_ratio=annual / risk if risk and rated else None,
            tracking_error_percent=risk,
            drawdown_percent=_drawdown(relative / relative[0]),
        )

    def by_year(self, net: Array, benchmark: Array, filled: pl.Series, *, rated: bool) -> Iterator[Year]:
        both = np.array([self.returns(net), self.returns(benchmark)])
        for year in np.unique(self.years).tolist():
            returns = both[:, self.years == year]
            ours, theirs = (100 * (np.prod(1 + returns, axis=1) - 1)).tolist()
            yield Year(
                year=year,
                net_percent=ours,
                benchmark_percent=theirs,
                excess_percent=ours - theirs,
                information_ratio=self._ratio(returns[0] - returns[1]) if rated else None,
                fills=int((filled.dt.year() == year).sum()),
            )

    def _ratio(self, returns: Array) -> float | None:
        risk = returns.std(ddof=1) if len(returns) >= MIN_RETURNS else 0
        return float(np.sqrt(self.per_year) * returns.mean() / risk) if risk > 1e-12 else None


def _drawdown(growth: Array) -> float:
    return float(100 * (1 - growth / np.maximum.accumulate(growth).clip(min=1)).max())
