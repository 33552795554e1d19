"""Seeded simulated markets whose predictable part is known.

Both markets are linear in a small state, so the true forecast at any horizon is a matrix power. Stocks stand
in groups of four, and the first of each group leads the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from tapecast.errors import InputError
from tapecast.market.market import DAY_MS, Array, Kind, Market
from tapecast.market.time.clock import clock_of, stretch_starts

INDEX = "SIMX"
GROUP_SIZE = 4
FIRST_DAY = np.datetime64("2020-01-06")
MAX_SIGNAL = 0.6

STEP_MS = 3_000
SESSION_OPENS_MS = (34_200_000, 46_800_000)  # 09:30 and 13:00
MAX_SESSION_STEPS = 3_000  # the morning ends by noon
TICKS_PER_UNIT = 100
LOT = 100
NOISE_TICKS = 0.8
PERSISTENCE = 0.98  # per step: a half-life of 34 steps
SIGNAL_HORIZON = 20  # where a book's planted R² is about `signal`

DAILY_VOLATILITY = 0.02
FACTOR_SHARE = 0.2  # of a stock's daily variance
OVERNIGHT_SHARE = 0.15  # of the daily noise

Dynamics = tuple[Array, Array, Array]  # the last three fields of a `Simulation`


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated market and the truth about it."""

    market: Market
    leaders: Mapping[str, str]  # follower: leader
    # The next step has mean move `state @ readout` and mean state `state @ transition`.
    state: Array  # (steps, states)
    transition: Array  # (states, states)
    readout: Array  # (states, symbols)

    def expected(self, horizon: int) -> Array:
        """The true mean return over the next `horizon` steps, `[step, symbol]`.

        NaN where a book's horizon crosses a break. For bars, compounding beyond one step is left out.
        """
        if horizon < 1:
            raise InputError(f"The horizon must be at least 1 step, not {horizon}.")
        weights = self.readout
        for _ in range(horizon - 1):
            weights = self.readout + self.transition @ weights
        move = self.state @ weights
        if self.market.kind == "bars":
            return move
        session_steps = len(self.market) // int(self.market.starts.sum())
        move[np.arange(len(move)) % session_steps + horizon >= session_steps] = np.nan
        return move / TICKS_PER_UNIT / self.market.price

    def planted_r2(self, horizon: int, times: ArrayLike | None = None) -> float:
        """The R² that the true forecast earns on this sample: a fraction, averaged over stocks.

        It varies from day to day, so compare a model with the figure at the `times` of its own forecasts.
        """
        stocks = [column for column, symbol in enumerate(self.market.symbols) if symbol != INDEX]
        expected, price = self.expected(horizon)[:-horizon, stocks], self.market.price[:, stocks]
        known = ~np.isnan(expected[:, 0])
        if times is not None:
            known &= np.isin(self.market.times[:-horizon], np.asarray(times, "datetime64[ms]"))
        if not known.any():
            raise InputError(f"No step asked for has {horizon} unbroken steps ahead of it.")
        actual = (price[horizon:] / price[:-horizon] - 1)[known]
        return float(np.mean(1 - ((actual - expected[known]) ** 2).sum(0) / (actual**2).sum(0)))


def simulate_books(
    stocks: int = 4,
    days: int = 6,
    steps: int = 600,
    *,
    signal: float = 0.2,
    lead_lag: float = 0.5,
    depth: int = 5,
    seed: int = 0,
) -> Simulation:
    """Order books on a tick grid: two sessions a day, each of `steps` 3-second snapshots.

    `signal` is about a follower's R² at 20 steps. The share `lead_lag` of it shows only in the leader's past
    moves, and the rest in the stock's own depth imbalance and trade side. With no signal the quoted mid-price
    is a martingale.
    """
    _check(signal, lead_lag, seed, stocks=stocks, days=days, steps=steps, depth=depth)
    if steps > MAX_SESSION_STEPS:
        raise InputError(f"A simulated session holds at most {MAX_SESSION_STEPS} steps, not {steps}.")
    rng = np.random.default_rng(seed)
    moves, pressure, dynamics = _book_moves(rng, _follows(stocks), 2 * days, steps, signal, lead_lag)
    # Prices start many standard deviations above zero, however long the walk.
    first_bid = rng.integers(1_500, 3_500, stocks) + int(30 * np.sqrt(len(moves)))
    fields = _book_fields(rng, first_bid + moves.cumsum(0), pressure, depth, 2 * steps)
    time_of_day = np.add.outer(SESSION_OPENS_MS, STEP_MS * np.arange(steps)).ravel()
    return _simulation("book", stocks, days, time_of_day, fields, dynamics)


def simulate_bars(
    stocks: int = 12, days: int = 600, *, signal: float = 0.1, lead_lag: float = 0.5, seed: int = 0
) -> Simulation:
    """Daily bars with a common factor, which the index SIMX tracks.

    `signal` is about a follower's next-day R². The share `lead_lag` of it comes from the leader's previous
    return, and the rest from the stock's own.
    """
    _check(signal, lead_lag, seed, stocks=stocks, days=days)
    rng = np.random.default_rng(seed)
    carry = np.zeros((stocks + 1, stocks + 1))
    # Yesterday's move is partly taken back: momentum of this strength would send prices off the scale.
    own, lead = -np.sqrt(signal * (1 - lead_lag)), np.sqrt(signal * lead_lag)
    carry[:stocks, :stocks] = own * np.eye(stocks) + lead * _follows(stocks)

    specific = np.append(np.sqrt(1 - FACTOR_SHARE - (carry**2).sum(0)[:stocks]), 0.0)
    factor = np.sqrt(FACTOR_SHARE) * rng.standard_normal((2, days, 1))
    noise = DAILY_VOLATILITY * (factor + specific * rng.standard_normal((2, days, stocks + 1)))
    overnight = np.sqrt(OVERNIGHT_SHARE) * noise[0]
    returns = overnight + np.sqrt(1 - OVERNIGHT_SHARE) * noise[1]
    for day in range(1, days):
        returns[day] += returns[day - 1] @ carry
    fields = _bar_fields(rng, returns, overnight)
    return _simulation("bars", stocks, days, np.zeros(1, int), fields, (returns, carry, carry))


def _simulation(
    kind: Kind, stocks: int, days: int, time_of_day: Array, fields: dict[str, Array], dynamics: Dynamics
) -> Simulation:
    symbols = sorted(f"SIM{number}" for number in range(stocks)) + ([INDEX] if kind == "bars" else [])
    clock = clock_of(kind, DAY_MS if kind == "bars" else STEP_MS)
    dates = np.busday_offset(FIRST_DAY, np.arange(days))
    times = (dates[:, None] + time_of_day.astype("timedelta64[ms]")).ravel()
    market = Market(
        kind=kind,
        clock=clock,
        symbols=tuple(symbols),
        times=times,
        days=dates.repeat(len(time_of_day)),
        starts=stretch_starts(times.astype(np.int64), clock),
        present=np.ones((len(times), len(symbols)), bool),
        suspect=np.zeros((len(times), len(symbols)), bool),
        fields=fields,
        notes={"simulated": True},
    )
    leaders = {symbols[follower]: symbols[leader] for leader, follower in np.argwhere(_follows(stocks))}
    return Simulation(market, leaders, *dynamics)


def _check(signal: float, lead_lag: float, seed: int, **counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise InputError(f"{name} must be at least 1, not {count}.")
    if not 0 <= signal <= MAX_SIGNAL:
        raise InputError(f"signal must lie between 0 and {MAX_SIGNAL}, not {signal}.")
    if not 0 <= lead_lag <= 1:
        raise InputError(f"lead_lag must lie between 0 and 1, not {lead_lag}.")
    if seed < 0:
        raise InputError(f"seed must not be negative, but it is {seed}.")


def _follows(stocks: int) -> Array:
    """1 at `[leader, follower]`."""
    stock = np.arange(stocks)
    follows = np.zeros((stocks, stocks))
    follows[stock - stock % GROUP_SIZE, stock] = stock % GROUP_SIZE > 0
    return follows


def _book_moves(
    rng: np.random.Generator, follows: Array, sessions: int, steps: int, signal: float, lead_lag: float
) -> tuple[Array, Array, Dynamics]:
    """The mid-price's moves in ticks and each book's buying pressure, `[step, stock]`, and their law.

    A stock drifts with its pressure, and with a gap that its leader's moves open and its own moves close.
    """
    stocks = len(follows)
    reach = (PERSISTENCE ** np.arange(SIGNAL_HORIZON)).sum()
    drift_share = signal / (1 - signal) * SIGNAL_HORIZON / reach**2  # of the variance of one move
    push = NOISE_TICKS * np.sqrt(drift_share * (1 - lead_lag))
    # These two rates leave the follower's own moves uncorrelated: its own past says nothing of the gap.
    closing = PERSISTENCE * drift_share * lead_lag
    opening = np.sqrt(drift_share * lead_lag * (1 - PERSISTENCE**2) + closing**2)
    gap_change = opening * follows - closing * np.diag(follows.sum(0))

    moves = np.zeros((sessions, steps, stocks), np.int32)
    state = np.zeros((sessions, steps, 2 * stocks))
    pressure, gap = state[..., :stocks], state[..., stocks:]
    shape = (sessions, stocks)
    pressure[:, 0] = rng.standard_normal(shape)
    for step in range(1, steps):
        move = push * pressure[:, step - 1] + gap[:, step - 1] + NOISE_TICKS * rng.standard_normal(shape)
        # Rounding each move at random keeps its mean. Rounding the price instead would make it revert.
        moves[:, step] = np.floor(move + rng.random(shape))
        gap[:, step] = PERSISTENCE * gap[:, step - 1] + moves[:, step] @ gap_change
        news = np.sqrt(1 - PERSISTENCE**2) * rng.standard_normal(shape)
        pressure[:, step] = PERSISTENCE * pressure[:, step - 1] + news

    readout = np.vstack([push * np.eye(stocks), np.eye(stocks)])
    transition = PERSISTENCE * np.eye(2 * stocks)
    transition[:, stocks:] += readout @ gap_change
    by_step = state.reshape(-1, 2 * stocks)
    return moves.reshape(-1, stocks), by_step[:, :stocks], (by_step, transition, readout)


def _book_fields(
    rng: np.random.Generator, bid_ticks: Array, pressure: Array, depth: int, steps_per_day: int
) -> dict[str, Array]:
    """Dress a walk as quotes and trades, a day at a time to keep the scratch arrays small."""
    fields: dict[str, Array] = {}
    for side in ("bid", "ask"):
        fields[f"{side}_price"] = np.empty((*bid_ticks.shape, depth))
        fields[f"{side}_size"] = np.empty((*bid_ticks.shape, depth), np.float32)
    fields |= {name: np.full(bid_ticks.shape, np.nan) for name in ("last", "amount", "prev_close", "open")}
    level = np.arange(depth)
    for first in range(0, len(bid_ticks), steps_per_day):
        day = slice(first, first + steps_per_day)
        shape = bid_ticks[day].shape
        widening = rng.random(shape) < 0.05  # by a tick on both sides, which leaves the mid-price alone
        bid, ask = bid_ticks[day] - widening, bid_ticks[day] + 1 + widening
        for side, best, sign in (("bid", bid, 1), ("ask", ask, -1)):
            fields[f"{side}_price"][day] = (best[..., None] - sign * level) / TICKS_PER_UNIT
            scatter = 0.25 * rng.standard_normal((*shape, depth), np.float32)
            lots = (30 + 10 * level) * np.exp(0.4 * sign * pressure[day, :, None] + scatter)
            fields[f"{side}_size"][day] = LOT * np.ceil(lots)
        bought = rng.random(shape) < expit(pressure[day])
        fields["last"][day] = np.where(bought, ask, bid) / TICKS_PER_UNIT
        fields["amount"][day] = LOT * rng.geometric(0.1, shape) * fields["last"][day]
        fields["prev_close"][day] = fields["last"][max(first - 1, 0)]
    return fields


def _bar_fields(rng: np.random.Generator, returns: Array, overnight: Array) -> dict[str, Array]:
    close = rng.uniform(20, 80, returns.shape[1]) * np.cumprod(1 + returns, axis=0)
    open_ = close / (1 + returns) * (1 + overnight)
    wicks = np.exp(0.4 * DAILY_VOLATILITY * np.abs(rng.standard_normal((2, *returns.shape))))
    activity = 0.3 * (np.abs(returns) / DAILY_VOLATILITY + rng.standard_normal(returns.shape))
    volume = LOT * np.ceil(20_000 * np.exp(activity))
    return {
        "open": open_,
        "high": np.maximum(open_, close) * wicks[0],
        "low": np.minimum(open_, close) / wicks[1],
        "close": close,
        "volume": volume,
        "amount": volume * (open_ + close) / 2,
    }
