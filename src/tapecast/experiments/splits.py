"""Which steps each fit learns from, and which it is tested on."""

from dataclasses import dataclass
from datetime import date, datetime

import numpy as np

from tapecast.errors import InputError
from tapecast.market.market import Market
from tapecast.market.store import Source

TEST_SHARE = 0.3

Day = str | date | None


@dataclass(frozen=True)
class Fold:
    """Training takes the steps from `train` up to `test`, and testing those from `test` up to `stop`."""

    train: int
    test: int
    stop: int


def folds(
    market: Source, test_from: Day, test_to: Day, train_days: int | None, refit_every: int | None
) -> list[Fold]:
    for option, count in (("--train-days", train_days), ("--refit-every", refit_every)):
        if count is not None and count < 1:
            raise InputError(f"{option} must be at least 1, not {count}.")
    days, opens = np.unique(market.days, return_index=True)
    opens, span = np.append(opens, len(market)), f"The data runs from {days[0]} to {days[-1]}."
    stop = len(days) if test_to is None else int(np.searchsorted(days, _day(test_to, "--test-to"), "right"))
    if stop == 1 and test_from is None:
        if refit_every or (train_days or 1) > 1:
            raise InputError("One day splits by time, once. Leave out --train-days and --refit-every.")
        return [Fold(0, round(opens[1] * (1 - TEST_SHARE)), int(opens[1]))]  # one day splits by time
    if test_from is None:
        first = stop - max(1, round(stop * TEST_SHARE))
    else:
        first = int(np.searchsorted(days, _day(test_from, "--test-from")))
    if first >= stop or stop == 0:
        raise InputError(f"No trading day lies between --test-from and --test-to. {span}")
    if first == 0:
        raise InputError(f"--test-from {test_from} leaves no earlier day to train on. {span}")
    if train_days is not None and train_days > first:
        raise InputError(
            f"--train-days is {train_days}, but only {first} trading days come before {days[first]}."
        )
    every = refit_every or stop
    return [
        Fold(
            int(opens[day - train_days if train_days else 0]),
            int(opens[day]),
            int(opens[min(day + every, stop)]),
        )
        for day in range(first, stop, every)
    ]


def _day(day: str | date, option: str) -> np.datetime64:
    try:
        # The date where the user is: NumPy would turn a time with a zone into UTC first.
        day = day.date() if isinstance(day, datetime) else day
        return np.datetime64(date.fromisoformat(day) if isinstance(day, str) else day, "D")
    except ValueError:
        raise InputError(f"{option} {day!r} is not a date. Write it like 2024-03-15.") from None


def last_days(market: Market, count: int | None) -> Market:
    """The market's last trading days, or all of it."""
    if count is None:
        return market
    opens = np.unique(market.days, return_index=True)[1]
    if not 1 <= count <= len(opens):
        raise InputError(f"--train-days must be from 1 to the data's {len(opens)} trading days, not {count}.")
    return market.steps(int(opens[-count]), len(market))
