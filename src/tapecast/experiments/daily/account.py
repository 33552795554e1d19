"""The backtest's account, kept overnight by symbol, while the vendor may rescale or revise its prices."""

from datetime import date
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from tapecast.trading.account import Account
from tapecast.trading.holdings import held_shares
from tapecast.trading.tape import Tape

_CLOSES = 5  # their median change is that of a rescaling, which a revised bar or two cannot move
_MOST_DIVIDEND = 0.09  # as a change of the log price


class Position(BaseModel):
    shares: float
    order: float
    closes: dict[date, float]  # the latest, on the scale that the shares are counted in


class PaperAccount(BaseModel):
    cash: float
    worth: float
    growth: dict[date, float] = {}  # of the worth, on each evening so far
    positions: dict[str, Position] = {}
    decided: bool = False
    rebalanced: str | None = None

    def restored(self, tape: Tape) -> Account:
        """On the scale of this tape's prices. What the tape lacks is sold at its last close."""
        columns = {symbol: column for column, symbol in enumerate(tape.market.symbols)}
        shares, orders, cash = np.zeros(len(columns)), np.zeros(len(columns)), self.cash
        for symbol, own in self.positions.items():
            then = np.array(list(own.closes.values()))
            steps = np.searchsorted(tape.days, np.array(list(own.closes), "datetime64[D]"))
            now = tape.marks[steps, columns[symbol]] if symbol in columns else np.nan * then
            if np.isnan(now).all():
                cash += own.shares * then[-1:].sum()
                continue
            column, factor = columns[symbol], float(np.nanmedian(then / now))
            after = np.array([own.shares, own.order])
            if abs(np.log(factor)) > _MOST_DIVIDEND:  # a split, which may come with a dividend
                ratio = np.floor(20 * factor + 0.1) / 20 if factor > 1 else 1 / round(1 / factor, 1)
                after = np.trunc((after * ratio).round(6)) if tape.lot[column] else after * ratio
            shares[column], orders[column] = after
            cash += (own.shares * factor - shares[column]) * now[-1]  # a dividend, or part of a share
        rebalanced = np.datetime64(self.rebalanced, "ms") if self.rebalanced else None
        return Account(cash, shares, orders if self.decided else None, rebalanced)

    def mismatches(self, account: Account, tape: Tape, *, ordered: bool) -> list[str]:
        """The symbols whose shares are not those kept here, with the orders if they went out."""
        kept = {symbol: own.shares + ordered * own.order for symbol, own in self.positions.items()}
        symbols = tape.market.symbols
        return np.array(symbols)[~np.isclose(account.shares, [kept.get(one, 0) for one in symbols])].tolist()

    def keep(self, account: Account, tape: Tape) -> None:
        """Take over the account as it stands at the tape's last close."""
        orders = 0 * account.shares if account.pending is None else account.pending
        self.cash, self.decided = account.cash, account.pending is not None
        self.rebalanced = None if account.rebalanced is None else str(account.rebalanced)
        self.positions = {}
        for column in np.flatnonzero((account.shares != 0) | (orders != 0)):
            closes = zip(tape.days[-_CLOSES:].tolist(), tape.marks[-_CLOSES:, column], strict=True)
            self.positions[tape.market.symbols[column]] = Position(
                shares=account.shares[column],
                order=orders[column],
                closes={day: close for day, close in closes if close > 0},
            )


def reconcile(account: Account, tape: Tape, holdings: Any, cash: float | None) -> pl.DataFrame:
    """Give the account the broker's positions, and return those that differed."""
    paper, worth = account.shares, account.worth(tape.marks[-1])
    if holdings is not None:
        account.shares = held_shares(holdings, tape.market.symbols, tape.options.columns) * tape.multiplier
    left = account.cash + (worth - account.worth(tape.marks[-1]))  # a guessed debt would force sales
    account.cash = max(left, min(account.cash, 0)) if cash is None else cash
    sides = {"paper": paper / tape.multiplier, "broker": account.shares / tape.multiplier}
    return pl.DataFrame({"symbol": tape.market.symbols} | sides).filter(paper != account.shares)
