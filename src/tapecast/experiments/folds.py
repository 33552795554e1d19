"""Which steps each fit learns from, and which it is tested on."""

from dataclasses import dataclass
from datetime import date, datetime

import numpy as np

from tapecast.errors import InputError
from tapecast.market.store import Source
from tapecast.market.trading_days import day_edges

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
    days, (first, stop) = market.days, steps_between(market, test_from, test_to)
    edges = day_edges(days[:stop], market.starts[:stop])
    if test_from is None and len(edges) == 2:
        if refit_every or (train_days or 1) > 1:
            raise InputError("One day splits by time, once. Leave out --train-days and --refit-every.")
        return [Fold(0, round(stop * (1 - TEST_SHARE)), stop)]
    if test_from is None:
        usual = stop / (len(edges) - 1)  # the share is rounded to whole days of the usual length
        wanted = stop - round((len(edges) - 1) * TEST_SHARE) * usual
        first = int(edges[1 + np.abs(edges[1:-1] - wanted).argmin()])
    if first == 0:
        raise InputError(f"--test-from {test_from} leaves no earlier day to train on. {_span(market)}")
    opens = np.concatenate([day_edges(days[:first], market.starts[:first]), edges[edges > first]]).tolist()
    trained, last = opens.index(first), len(opens) - 1
    if train_days is not None and train_days > trained:
        raise InputError(
            f"--train-days is {train_days}, but only {trained} trading days come before {days[first]}."
        )
    every = refit_every or last
    return [
        Fold(opens[day - train_days if train_days else 0], opens[day], opens[min(day + every, last)])
        for day in range(trained, last, every)
    ]


def steps_between(market: Source, test_from: Day, test_to: Day) -> tuple[int, int]:
    """The first step of these days, and the one after their last."""
    days = market.days
    stop = len(days) if test_to is None else int(np.searchsorted(days, _day(test_to, "--test-to"), "right"))
    first = 0 if test_from is None else int(np.searchsorted(days, _day(test_from, "--test-from")))
    if first >= stop:
        raise InputError(f"No trading day lies between --test-from and --test-to. {_span(market)}")
    return first, stop


def _span(market: Source) -> str:
    return f"The data runs from {market.days[0]} to {market.days[-1]}."


def _day(day: str | date, option: str) -> np.datetime64:
    try:
        # The date where the user is: NumPy would turn a time with a zone into UTC first.
        day = day.date() if isinstance(day, datetime) else day
        return np.datetime64(date.fromisoformat(day) if isinstance(day, str) else day, "D")
    except ValueError:
        raise InputError(f"{option} {day!r} is not a date. Write it like 2024-03-15.") from None
