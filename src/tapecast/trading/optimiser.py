"""The portfolio with the most expected return, less risk and trading costs, within a mandate's limits."""

from dataclasses import dataclass

import numpy as np
import piqp
from scipy import sparse

from tapecast.market.market import Array
from tapecast.trading.options import LIMITS, flag_name
from tapecast.trading.portfolios import Infeasible, Outlook, Portfolio
from tapecast.trading.tape import WIDE

# To one step's variance, against the return over the life of a position. It is per stock, up to so many,
# because the fewer the stocks, the larger each one's weight must be to matter.
RISK_AVERSION, MOST_STOCKS = 0.8, 500
USUAL_TRACKING_ERROR = 0.05  # about what that gives. A looser limit asks for more risk
MOST_AVERSION = 1e8
RISK_MARGIN = 1.25  # an optimiser seeks out the errors of its risk model, and takes more risk than it shows
INVESTED = 0.99, 0.995  # a long portfolio's least and most. The rest is a cash buffer
USUAL_MAX_ACTIVE = 0.02
SMALLEST_TRADE = 1e-6
_SCALE = 100  # the solver works in per cent


@dataclass(frozen=True)
class Optimiser(Portfolio):
    tracking_error: float | None = None
    max_active: float | None = None
    group_limit: float | None = None

    def describe(self) -> str:
        text = "Each decision maximises expected return less risk and trading costs"
        text += ", neutral in money and in beta" if self.shorts else ", long only"
        return text + f", within {self._limits()}." if self._limits() else text + "."

    def weights(self, outlook: Outlook) -> Array:
        if np.nanmin(outlook.alpha) == np.nanmax(outlook.alpha) == 0:  # forecasts of no change
            return outlook.held
        problem = _Problem(self, outlook)
        least = RISK_AVERSION * min(int(outlook.members.sum()), MOST_STOCKS)
        if self.tracking_error is None:
            return problem.solve(least)
        least *= min(USUAL_TRACKING_ERROR / self.tracking_error, 1)
        # Tracking error falls as risk aversion rises. Start from the aversion that the holdings imply, and
        # find one on either side of the limit. The answer lies between their weights.
        limit = (self.tracking_error / RISK_MARGIN) ** 2 / outlook.steps_a_year
        aversion = max(problem.alpha @ (outlook.held - problem.benchmark) / limit / 2, least)
        found: dict[bool, tuple[float, Array]] = {}
        narrowings = 1 if outlook.members.sum() >= WIDE else 6  # with many stocks, one leaves little to gain
        while True:
            narrowings, weights = narrowings - (len(found) == 2), problem.solve(aversion)
            within = problem.variance(weights) <= limit
            if within and aversion <= least:
                return weights
            if aversion > MOST_AVERSION:
                raise self.infeasible()
            found[within] = aversion, weights
            if len(found) < 2:
                aversion = max(aversion / 3, least) if within else aversion * 3
                continue
            (more, safe), (less, risky) = found[True], found[False]
            share = problem.share_within(limit, safe, risky)
            if not narrowings:
                return safe + share * (risky - safe)
            share = share if narrowings == 1 else 0.5
            aversion = 1 / ((1 - share) / more + share / less)

    def infeasible(self) -> Infeasible:
        limits = self._limits() or "the budget"
        return Infeasible(f"No portfolio of the stocks that can be traded meets {limits}. Loosen the limits.")

    def _limits(self) -> str:
        given = ((name, getattr(self, name)) for name in LIMITS)
        return " and ".join(f"{flag_name(name)} {100 * value:g}%" for name, value in given if value)


class _Problem:
    """A quadratic programme. Its variables are each stock's purchase and sale, then the factor exposures."""

    def __init__(self, optimiser: Optimiser, outlook: Outlook) -> None:
        self._optimiser, self.risk = optimiser, outlook.risk()
        self.benchmark = outlook.benchmark * (not optimiser.shorts)
        known = ~np.isnan(outlook.alpha)
        self.alpha = np.where(known, outlook.alpha - outlook.alpha[known].mean(), 0)

        low, high = self._bounds(outlook)
        self._start = start = outlook.held.clip(low, high)
        buys, sells = (
            np.flatnonzero(high - start > SMALLEST_TRADE),
            np.flatnonzero(start - low > SMALLEST_TRADE),
        )
        self._stock = stock = np.append(buys, sells)
        self._side = side = np.repeat([1.0, -1.0], [len(buys), len(sells)])
        self._room = np.append((high - start)[buys], (start - low)[sells])
        self._lot = outlook.lot[stock]
        opening = np.where(start[stock] * side >= 0, 1.0, -1.0)

        # Impact grows as x**1.5. This parabola touches it at the usual size of a trade, and is never less.
        size = 1 / outlook.members.sum()
        cost = outlook.cost(size)
        short = (start[stock] < 0) | (start[stock] == 0) & (side < 0)
        self._linear = np.where(side > 0, cost.buying[stock], cost.selling[stock]) - side * self.alpha[stock]
        self._linear += cost.impact[stock] * size**0.5 / 2 + short * opening * cost.borrow[stock]
        self._curvature = cost.impact[stock] / size**0.5
        self._linear += self._curvature * np.abs(start - outlook.held)[stock]  # after what the bounds force

        # Each limit is a row over the trades, with its value before them and its least and most.
        active = start - self.benchmark
        limits: list[tuple[Array, float, float, float]]
        if optimiser.shorts:
            gross = np.abs(start).sum()
            limits = [(side, start.sum(), 0, 0), (opening, gross, 0, 2)]
            limits.append((side * self.risk.beta[stock], start @ self.risk.beta, 0, 0))
        else:
            halted = start[~outlook.quoted].sum() + 1e-4
            limits = [(side, start.sum(), INVESTED[0], max(INVESTED[1], halted))]
        if most := optimiser.group_limit:
            limits += [(side * group[stock], active @ group, -most, most) for group in outlook.groups.T]
        rows, before, least, greatest = (np.array(values, float) for values in zip(*limits, strict=True))
        self._limits = _SCALE * (least - before), _SCALE * (greatest - before)

        # The exposures are rotated, so that each has a variance of 1 and the objective is diagonal.
        variances, axes = np.linalg.eigh(self.risk.covariance)
        loadings = self.risk.loadings @ (axes * np.sqrt(variances.clip(0)))
        self._factors = loadings.shape[1]
        self._exposures = sparse.csc_array(
            np.hstack([-side * loadings[stock].T * _SCALE, np.eye(self._factors)])
        )
        self._exposed = _SCALE**2 * active @ loadings
        self._rows = sparse.csc_array(np.pad(rows, ((0, 0), (0, self._factors))))

    def variance(self, weights: Array) -> float:
        return self.risk.variance(weights - self.benchmark)

    def share_within(self, limit: float, safe: Array, risky: Array) -> float:
        """How far from the safe weights towards the risky ones the variance reaches the limit."""
        low, curve = self.variance(safe), self.risk.variance(risky - safe)
        slope = self.variance(risky) - low - curve
        return float(2 * (limit - low) / (slope + np.sqrt(slope**2 + 4 * curve * (limit - low))))

    def solve(self, aversion: float) -> Array:
        specific, unbounded = aversion * self.risk.specific[self._stock], np.full(self._factors, np.inf)
        # No trade is less than a lot, whose own risk keeps a small account from swapping one for another.
        active = self._side * (self._start - self.benchmark)[self._stock] + self._lot / 2
        linear = self._linear + specific * active
        diagonal = np.append(specific + self._curvature, np.full(self._factors, aversion / _SCALE**2))
        solver, places = piqp.SparseSolver(), np.arange(len(diagonal) + 1, dtype=np.int32)
        solver.settings.eps_primal_inf = 1e-9  # by default, exact neutrality is often taken to be impossible
        solver.setup(
            sparse.csc_array((diagonal, places[:-1], places)),  # `diags_array` is slower than a small solve
            np.pad(_SCALE * linear, (0, self._factors)),
            self._exposures,
            self._exposed,
            self._rows,
            *self._limits,
            np.append(np.zeros(len(linear)), -unbounded),
            np.append(_SCALE * self._room, unbounded),
        )
        if solver.solve() != piqp.PIQP_SOLVED:
            raise self._optimiser.infeasible()
        trades = solver.result.x[: len(linear)] / _SCALE
        trades = np.where(
            self._room - trades < SMALLEST_TRADE, self._room, trades * (trades > SMALLEST_TRADE)
        )
        return self._start + np.bincount(self._stock, self._side * trades, len(self._start))

    def _bounds(self, outlook: Outlook) -> tuple[Array, Array]:
        held, most = outlook.held, self._optimiser.max_active
        if most:
            low, high = self.benchmark - most, self.benchmark + most
            low, high = (np.where(outlook.lot > high, 0, bound) for bound in (low, high))  # a lot is too much
        else:  # this caps what is bought, and forces no sale
            most = max(USUAL_MAX_ACTIVE, 4 / outlook.members.sum())
            low, high = np.minimum(-most, held), np.maximum(self.benchmark + most, held)
        # A position changes sides in two steps, which keeps the limit on both sides' total linear.
        low = np.where(self._optimiser.shorts & (held <= 0), low, low.clip(0))
        high = np.where(held < 0, 0, high)
        low, high = (np.where(outlook.quoted, bound * outlook.members, held) for bound in (low, high))
        return low, high
