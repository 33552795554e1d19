"""The latest forecasts as a ranked list, and as the orders that the backtest's rule would give."""

import math
import warnings
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.market.market import Array, Market, last_true
from tapecast.market.time.durations import parse_steps
from tapecast.names import listed
from tapecast.trading.account import Account
from tapecast.trading.holdings import held_shares
from tapecast.trading.options import PERIODS, OrderOptions, flag_name
from tapecast.trading.risk import HISTORY
from tapecast.trading.signals import traded_forecast
from tapecast.trading.strategy import Strategy
from tapecast.trading.tape import Tape

MOST_VWAP_GAP = 0.25  # from the close, in logs


def ranked(forecasts: pl.DataFrame, top: int | None = None) -> pl.DataFrame:
    """By horizon, and within each from the highest forecast that can be traded."""
    table = forecasts.sort("horizon", -traded_forecast(forecasts), maintain_order=True)
    return table.filter(pl.int_range(pl.len()).over("horizon") < top) if top else table


def order_options(keywords: dict[str, Any], top: int | None, *, wanted: bool) -> OrderOptions | None:
    """Remove the options of trading from `predict`'s keywords. They are `wanted` only with holdings."""
    options = OrderOptions(top=top, **OrderOptions.take(keywords))
    keywords |= {"columns": options.columns} if options.columns else {}
    if not wanted and (given := options.keywords().keys() - {"top", "columns"}):
        raise InputError(f"{flag_name(min(given))} is for orders, which need {option('--holdings')}.")
    return options if wanted else None


def next_orders(
    options: OrderOptions, market: Market, targets: Array, forecasts: pl.DataFrame, holdings: Any, entry: str
) -> pl.DataFrame:
    """Sized at the last close. `forecasts` are those of the last two steps."""
    if market.kind != "bars":
        raise InputError(f"{option('--holdings')} is for bars. On order books, each stock is traded alone.")
    horizons = forecasts["horizon"].unique().sort().to_list()
    horizon = parse_steps(options.horizon or horizons[0], market.clock)
    if horizon not in horizons:
        raise InputError(
            f"{option('--horizon')} must be one of the model's: {', '.join(map(str, horizons))}."
        )
    symbols, held = np.array(market.symbols), np.zeros(len(targets))
    held[targets] = held_shares(holdings, tuple(symbols[targets].tolist()), options.columns)
    first = last_true(market.present)[held != 0].min(initial=len(market) - HISTORY)  # a halt may be long
    tape = Tape(market.steps(max(first, 0), len(market)), options, symbols[targets], entry)
    strategy, step = Strategy(tape, forecasts.filter(horizon=horizon), horizon), len(tape.days) - 1
    account = Account(options.cash or 0.0, held * tape.multiplier)
    check_account(account, tape, shorts=strategy.portfolio(step).shorts)
    if held.any() and options.rebalance in PERIODS:  # so only a period's last close gives orders
        account.rebalanced = market.times[-1]
    account.pending = strategy.orders(step, account)
    for note in order_notes(account, tape):
        warnings.warn(note, stacklevel=3)
    return order_table(account, tape, strategy)


def check_account(account: Account, tape: Tape, *, shorts: bool) -> None:
    """Refuse an account for which no real orders can be given."""
    for symbol, own, target in zip(tape.market.symbols, tape.rules, tape.targets, strict=True):
        if target and own.needs_multiplier:
            raise InputError(f"{symbol} is a future of unknown size. Give it with {option('--multiplier')}.")
    if not shorts and (account.shares < 0).any():
        raise InputError(
            f"{option('--holdings')} has a short position. Add {option('--portfolio')} long-short."
        )
    if not 0 < account.worth(tape.marks[-1]) < math.inf:
        raise InputError(f"The account is worth nothing. Give its cash with {option('--cash')}.")


def order_notes(account: Account, tape: Tape) -> list[str]:
    """Why orders are missing at the tape's last close, or cannot be trusted."""
    market, notes = tape.market, tape.weights_missing()
    doubtful = market.present[-1] & market.unconfirmed[-1] & tape.targets
    if frozen := np.array(market.symbols)[doubtful | (account.shares != 0) & ~tape.quoted[-1]].tolist():
        notes.append(f"No order in {listed(frozen)}: the last price is missing or in doubt.")
    if account.pending is None and tape.options.rebalance:
        notes.append("No orders: the next bar is not one on which to rebalance.")
    adjusted = (np.abs(np.log(tape.costs.adjustment[-1])) > MOST_VWAP_GAP) & (tape.multiplier == 1)
    if unreal := np.array(market.symbols)[adjusted & tape.members[-1]].tolist():
        notes.append(
            f"By their turnover, {listed(unreal)} trade at other prices than the data's. Real orders need "
            "prices that are adjusted to the last day."
        )
    return notes


def order_table(account: Account, tape: Tape, strategy: Strategy) -> pl.DataFrame:
    """The account's pending orders at the tape's last close: sales, then purchases."""
    orders = 0 * account.shares if account.pending is None else account.pending
    columns = np.append(np.flatnonzero(orders < 0), np.flatnonzero(orders > 0))
    traded, price, size = orders[columns], tape.marks[-1, columns], tape.multiplier[columns]
    return pl.DataFrame(
        {
            "symbol": pl.Series(tape.market.symbols).gather(columns),
            "action": pl.Series(np.where(traded > 0, "buy", "sell"), dtype=pl.String),
            "shares": np.abs(traded) / size,
            "price": price,
            "fee": tape.costs.fees(-1, columns, traded, price),
            "forecast": pl.Series(strategy.forecast[-1, columns], nan_to_null=True),
            "position": (account.shares[columns] + traded) / size,
        }
    )
