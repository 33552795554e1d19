"""A backtest's figures. The records are plain dictionaries, so they are their own JSON."""

from typing import TypedDict

BUY_AND_HOLD, BENCHMARK = "buy-and-hold", "benchmark"  # among the models of the curves and tables


class Performance(TypedDict):
    return_percent: float
    annual_return_percent: float
    sharpe: float | None
    drawdown_percent: float


class Excess(TypedDict):
    """The net return over the benchmark's."""

    annual_percent: float
    interval: list[float] | None
    information_ratio: float | None
    tracking_error_percent: float | None
    drawdown_percent: float


class Year(TypedDict):
    year: int
    net_percent: float
    benchmark_percent: float
    excess_percent: float
    information_ratio: float | None
    fills: int


class Stock(TypedDict):
    fills: int
    profit: float  # after costs
    costs: float
    profit_bp: float  # of the value bought and sold


class Factor(TypedDict):
    exposure: float | None  # the mean active one: a beta, a group's weight, or standard deviations of a trait
    annual_percent: float


class Attribution(TypedDict):
    """The three parts of the excess a year."""

    selection_percent: float
    factors_percent: float
    costs_percent: float
    by_factor: dict[str, Factor]


class Capacity(TypedDict):
    """The excess of the same trades, in per cent a year."""

    by_size: dict[str, float]  # by multiple of the capital; empty where size has no effect
    by_fill: dict[str, float]
    gone_at: float | None  # the capital at which it is zero, or the fills outgrow the cap on turnover


class BarFigures(TypedDict):
    cash_percent: float  # the mean
    largest_active_percent: float  # of any stock at any close
    unfilled_percent: float  # of the value ordered
    days_without_solution: int
    doubtful_profit: float  # what the other reading of doubtful prices would add
    capacity: Capacity
    attribution: Attribution


class OrderCost(TypedDict):
    cost_bp: float  # with fees
    risk_bp: float  # its standard deviation over orders
    saving_bp: float  # against the schedule
    interval: list[float] | None  # of the saving


class Execution(TypedDict):
    orders: int
    size: float | None  # in shares or contracts; None is too small to matter
    slices: int
    half_spread_bp: float
    filled_percent: float  # of what rested
    schedule: OrderCost  # half of the slices cross the spread at their start, and half at their end
    resting: OrderCost  # a slice rests at the best price, and what is left of it crosses at its end
    forecast: OrderCost  # it crosses at its start if the forecast is against it, and else at its end


class Result(TypedDict):
    model: str
    fills: int
    ended: int  # holdings that were closed at their last price
    few_trades: bool  # too few for a ratio or an interval
    wiped_out: str | None  # the day
    gross: Performance
    net: Performance
    profit: float
    costs: float
    daily_turnover_percent: float
    cost_bp: float | None
    break_even_bp: float | None  # the cost at which the profit, or on bars the excess, is zero
    excess: Excess | None  # bars
    by_year: list[Year]
    by_symbol: dict[str, Stock]  # those that were traded, best first
    execution: Execution | None  # books
    portfolio: BarFigures | None  # bars


class NamedPerformance(Performance):
    name: str


class Summary(TypedDict):
    rules: str
    portfolio: str | None  # bars
    horizon: int
    capital: float
    days: int
    leak: str | None  # the verdict, if it does not trust the forecasts
    cautions: list[str]  # to be read beside the figures
    assumptions: list[str]
    results: list[Result]
    buy_and_hold: Performance
    benchmark: NamedPerformance | None  # bars
