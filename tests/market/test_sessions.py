"""Nights, halts and auctions: where rows are placed, and which trading day they belong to."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tapecast import read
from tapecast.experiments.folds import Fold, folds
from tests.market.sameness import assert_same
from tests.market.test_zones import HOUR, bars, every

QUOTES = {"BidPrice1": 9.0, "BidVolume1": 1, "AskPrice1": 9.5, "AskVolume1": 1}
MINUTE = timedelta(minutes=1)


def ctp(rows):
    names = ["TradingDay", "InstrumentID", "UpdateTime", "UpdateMillisec"]
    return (
        pl.DataFrame(rows, names, orient="row")
        .with_columns(**QUOTES)
        .with_columns(BidVolume1=pl.int_range(1, pl.len() + 1))
    )


def test_zhengzhou_and_shanghai_date_one_night_differently():
    rows = [(20240412, "MA409", "14:59:59", 0), (20240412, "rb2410", "14:59:59", 0)]
    rows += [(20240412, "MA409", "21:00:01", 0), (20240415, "rb2410", "21:00:01", 0)]
    market = read(ctp(rows), every="1s")
    assert market.times.tolist() == [datetime(2024, 4, 12, 14, 59, 59), datetime(2024, 4, 12, 21, 0, 1)]
    assert (market.days.tolist(), market.present.all()) == ([date(2024, 4, 12), date(2024, 4, 15)], True)


def test_zhengzhous_second_tick_counts_from_the_half_second():
    rows = [("MA409", "09:00:00", 0), ("rb2410", "09:00:00", 0), ("MA409", "09:00:00", 0)]
    rows += [("rb2410", "09:00:01", 500), ("MA409", "09:00:01", 0)]
    market = read(ctp([(20240412, *row) for row in rows]), every="500ms")
    assert market.fields["bid_size"][:, 0, 0].tolist() == [1, 3, 3, 5]


def test_tardis_rows_count_from_their_receipt():
    sent = 1_585_699_201_000_000
    frame = pl.DataFrame({"timestamp": [sent], "local_timestamp": [sent + 124_000]}).with_columns(**QUOTES)
    assert read(frame, every="100ms").times.tolist() == [datetime(2020, 4, 1, 0, 0, 1, 200_000)]


@pytest.mark.parametrize("beside_another", [False, True])
def test_a_halted_stock_is_absent_until_trading_resumes(save, beside_another):
    events = {"A": [(1, 1, 5), (2, 1, 5), (3, 7, -1), (5, 7, 0), (6, 1, 5), (8, 7, 1), (9, 1, 5)]}
    events |= {"B": [(second, 1, 5) for second in range(1, 10)]} if beside_another else {}
    for symbol, rows in events.items():
        name = f"{symbol}_2012-06-21_34200000_57600000_{{}}_1.csv"
        save(
            [f"{34200 + second},{kind},0,0,{price},1" for second, kind, price in rows], name.format("message")
        )
        path = save(["1000100,5,1000000,5"] * len(rows), name.format("orderbook"))
    market = read(path.parent, every="1s")
    assert [time.second for time in market.times[market.present[:, 0]].tolist()] == [1, 2, 8, 9]
    assert market.age[market.present[:, 0], 0].tolist() == [1, 2, 1, 2]
    assert_same(read(market.to_polars(), every="1s"), market)


@pytest.mark.parametrize(
    ("symbol", "day", "kept"), [("600000.SH", 17, 2), ("600000.SH", 20, 1), ("000001.SZ", 17, 1)]
)
def test_shanghai_had_no_closing_auction_before_august_2018(symbol, day, kept):
    times = [datetime(2018, 8, day, 14, minute) for minute in (56, 59)]
    assert len(read(pl.DataFrame({"time": times, "code": symbol}).with_columns(**QUOTES), every="3s")) == kept


def test_a_night_session_of_bars_belongs_to_the_next_weekday():
    sessions = [datetime(2024, 4, 12, 10), datetime(2024, 4, 12, 22), datetime(2024, 4, 15, 10)]
    market = read(bars([time for opening in sessions for time in every(HOUR, 5, opening)]))
    assert [day.day for day in market.days.tolist()] == [12] * 5 + [15] * 10


@pytest.mark.parametrize(
    ("symbol", "opening", "day"),
    [
        ("rb2410", datetime(2024, 4, 12, 21, 1), 15),
        ("ESM4", datetime(2024, 4, 14, 18), 15),
        ("BTCUSDT", datetime(2024, 4, 12, 21), 12),
        ("A", datetime(2024, 4, 12, 21, 30), 12),
    ],
)
def test_a_night_session_may_open_the_data(symbol, opening, day):
    assert {one.day for one in read(bars(every(MINUTE, 20, opening), symbol)).days.tolist()} == {day}


@pytest.mark.parametrize(("before", "after"), [(0, 0), (10, 0), (0, 1), (10, 10)])
def test_minutes_around_midnight_are_no_day(before, after):
    for days, tested in ((1, None), (3, 1440)):
        count = before + 1440 * days + after
        market = read(
            bars(every(MINUTE, count, datetime(2024, 3, 5, 0, 1) - before * MINUTE)).with_columns(
                open=50, high=51, low=49, close=50
            )
        )
        test = round(0.7 * count) if tested is None else count - after - tested
        assert folds(market, None, None, None, None) == [Fold(0, test, count)]
    assert folds(market, None, None, 2, None) == [Fold(0, test, count)]


def test_the_test_days_hold_three_tenths_of_the_steps():
    sizes = [20] * 7 + [100, 100]
    times = [t for day, size in enumerate(sizes) for t in every(MINUTE, size, datetime(2024, 3, 1 + day, 9))]
    assert folds(read(bars(times)), None, None, None, None)[0].test == np.sum(sizes[:-1])
