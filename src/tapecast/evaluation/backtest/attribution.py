"""Where a portfolio's excess came from, and what the same trades would earn at another size or price."""

import numpy as np
import polars as pl

from tapecast.evaluation.backtest.ledger import Ledger
from tapecast.evaluation.backtest.periods import Periods
from tapecast.evaluation.backtest.summary import Attribution, Capacity, Factor
from tapecast.labels import ENTRIES, as_traded
from tapecast.market.market import Array
from tapecast.trading.options import FILLS
from tapecast.trading.risk import STATISTICAL
from tapecast.trading.tape import Tape

SCALES = (0.1, 1, 10)  # of the capital
LARGEST_SCALE = 1e6
MOST_CAPPED = 0.05  # of the traded value. With more in fills beyond the cap, the trades cannot be done


def positions(
    shares: Array, tape: Tape, steps: Array, ledger: Ledger, base: Array
) -> tuple[Array, pl.DataFrame]:
    """The weights at each close, as `[step, symbol]` and as a table of what is held."""
    worth = np.where(ledger.value > 0, ledger.value, np.inf)
    weights = np.nan_to_num(shares * tape.marks[steps]) / worth[:, None]
    step, column = held = np.nonzero(np.abs(weights) > 1e-12)
    table = {
        "model": pl.repeat(ledger.model, len(step), eager=True),
        "timestamp": tape.market.times[steps][step],
        "symbol": pl.Series(tape.market.symbols).gather(column),
        "shares": shares[held],
        "price": tape.marks[steps][held],
        "weight": weights[held],
        "benchmark_weight": base[held],
    }
    return weights, pl.DataFrame(table)


def factor_gains(active: Array, tape: Tape, steps: Array, periods: Periods) -> dict[str, Factor]:
    """Active exposures times the next returns of the risk model's factors."""
    earned: dict[str, Array] = {}
    exposure: dict[str, float] = {}
    decided = np.arange(1, len(steps) - 1)  # nothing is held before the first fills
    for part in np.split(decided, np.flatnonzero(np.diff(tape.risk_periods[steps[decided]])) + 1):
        if not len(part):
            continue
        risk, members = tape.risk(steps[part[0]]), tape.members[steps[part]].max(axis=0)
        exposures = active[part] @ risk.loadings
        gains = exposures * risk.factor_returns(tape.returns[steps[part] + 1], members)
        for place, name in enumerate(risk.names):
            earned.setdefault(name, np.zeros(len(steps)))[part + 1] += gains[:, place]
            exposure[name] = exposure.get(name, 0) + exposures[:, place].sum() / len(decided)
    return {
        name: Factor(
            exposure=None if name == STATISTICAL else float(exposure[name]),
            annual_percent=periods.annual_percent(gains),
        )
        for name, gains in earned.items()
    }


def attribution(factors: dict[str, Factor], ledger: Ledger, periods: Periods, excess: float) -> Attribution:
    """Selection is what factors and costs leave of the excess."""
    from_factors = sum(factor["annual_percent"] for factor in factors.values())
    costs = periods.annual_percent(ledger.costs / ledger.size)
    return Attribution(
        selection_percent=excess + costs - from_factors,
        factors_percent=from_factors,
        costs_percent=0 - costs,
        by_factor=factors,
    )


def capacity(ledger: Ledger, tape: Tape, steps: Array, periods: Periods, excess: float) -> Capacity:
    """The fills are repriced, and stay in the same proportion to the account."""
    fills = ledger.fills.filter(reason="order")
    local, columns, shares = (fills[name].to_numpy() for name in ("step", "column", "shares"))
    at, costs = steps[local], tape.costs
    entries = dict(as_traded(f"next-{fill}", tape.market) for fill in FILLS)  # stale opens leave fewer
    prices = {
        ENTRIES[entry].field: ENTRIES[entry].price(bars)[at, columns] for entry, bars in entries.items()
    }

    def outlay(scale: float, fill: str) -> float:
        """What the fills take from the account, in per cent a year."""
        price = prices[fill]
        value = np.abs(shares) * price
        paid = shares * price + value * costs.impact(at, columns, scale * value, fill)
        paid += costs.fees(at, columns, scale * shares, price) / scale
        return periods.annual_percent(np.bincount(local, paid, len(steps)) / ledger.size)

    free = excess + outlay(1, tape.fill)
    impact = periods.annual_percent(np.bincount(local, fills["impact"], len(steps)) / ledger.size)
    largest = (1 + excess / impact) ** 2 if impact > 0 else np.inf
    value = np.abs(shares) * prices[tape.fill]
    if len(value):
        room = np.nan_to_num(costs.participation * costs.turnover[at, columns] / value, nan=LARGEST_SCALE)
        largest = min(largest, np.quantile(room, MOST_CAPPED, weights=value, method="inverted_cdf"))
    return Capacity(
        by_size={f"{scale:g}": free - outlay(scale, tape.fill) for scale in SCALES} if impact > 0 else {},
        by_fill={fill: free - outlay(1, fill) for fill in FILLS if fill in prices},
        gone_at=float(ledger.capital * largest * (excess + impact > 0)) if largest < LARGEST_SCALE else None,
    )
