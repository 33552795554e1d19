import numpy as np
import pytest

from tapecast.market.time.calendars import next_trading_day, trading_days_a_year


@pytest.mark.parametrize(
    ("weekmask", "count", "last", "following", "a_year"),
    [
        ("1111100", 100, "2024-03-15", "2024-03-18", 252),  # a Friday
        ("1111100", 2, "2024-03-12", "2024-03-13", 252),  # too few days to show that Wednesdays trade
        ("1111111", 100, "2024-03-15", "2024-03-16", 365),
        ("1111111", 7, "2024-03-15", "2024-03-16", 365),
        ("1111001", 100, "2024-03-14", "2024-03-17", 252),  # Sunday to Thursday, as in Riyadh
        ("1111101", 100, "2024-03-15", "2024-03-17", 312),  # currencies with a bar on Sundays
        ("0000100", 100, "2024-03-15", "2024-03-22", 252),  # weekly bars
    ],
)
def test_the_days_show_on_which_weekdays_a_market_trades(weekmask, count, last, following, a_year):
    days = np.busday_offset(last, np.arange(1 - count, 1), weekmask=weekmask)
    for steps in days, days.repeat(240):
        assert (str(next_trading_day(steps)), trading_days_a_year(steps)) == (following, a_year)


def test_one_session_on_a_saturday_does_not_open_the_weekend():
    days = np.append(np.busday_offset("2024-03-01", np.arange(-59, 1)), np.datetime64("2024-03-02"))
    assert next_trading_day(days, np.array([1, 6])).astype(str).tolist() == ["2024-03-04", "2024-03-11"]
