from datetime import date
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapecast import InputError, simulate_books
from tapecast.experiments.folds import Fold, folds

MARKET = simulate_books(stocks=1, days=10, steps=5).market  # ten steps a day, from Monday 2020-01-06


def test_the_last_three_tenths_are_tested_by_default():
    assert folds(MARKET, None, None, None, None) == [Fold(0, 70, 100)]
    assert folds(MARKET.steps(0, 10), None, None, None, None) == [Fold(0, 7, 10)]


def test_dates_are_inclusive_and_may_fall_on_a_weekend():
    assert folds(MARKET, "2020-01-11", date(2020, 1, 14), 2, None) == [Fold(30, 50, 70)]


@given(train_days=st.none() | st.integers(1, 3), every=st.integers(1, 9))
def test_a_walk_tests_each_day_once_after_its_training(train_days, every):
    walk = folds(MARKET, "2020-01-09", None, train_days, every)
    assert (walk[0].test, walk[-1].stop) == (30, 100)
    assert all(one.stop == following.test == one.test + 10 * every for one, following in pairwise(walk))
    assert all(one.train == (one.test - 10 * train_days if train_days else 0) for one in walk)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("2021-01-01", None, None, None), "No trading day"),
        ((None, "2019-01-01", None, None), "No trading day"),
        (("2020-01-06", None, None, None), "no earlier day"),
        (("01/09/2020", None, None, None), "not a date"),
        (("2020-01-09", None, 4, None), "only 3 trading days"),
        ((None, None, None, 0), "--refit-every"),
    ],
)
def test_impossible_splits(arguments, message):
    with pytest.raises(InputError, match=message):
        folds(MARKET, *arguments)


def test_one_day_cannot_be_walked():
    with pytest.raises(InputError, match="One day"):
        folds(MARKET.steps(0, 10), None, None, None, 2)
