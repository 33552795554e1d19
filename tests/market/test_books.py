import datetime

import numpy as np
import polars as pl
import pytest

from tapecast.errors import InputError
from tapecast.market import read
from tests.market.sameness import assert_same

HEADER = "timestamp,bid1,bsize1,ask1,asize1"


def at(second):
    return f"2024-03-04 10:{second // 60:02}:{second % 60:02}"


@pytest.mark.parametrize(
    ("names", "first"),
    [
        ("bid_price_{0},bid_size_{0},ask_price_{0},ask_size_{0}", 1),
        ("bid{0},bsize{0},ask{0},asize{0}", 1),
        ("BidPrice{0},BidOrderQty{0},OfferPrice{0},OfferOrderQty{0}", 0),
        ("BuyPrice{0},BuyVolume{0},SellPrice{0},SellVolume{0}", 1),
        ("bid_px_0{0},bid_sz_0{0},ask_px_0{0},ask_sz_0{0}", 0),
        ("bids[{0}].price,bids[{0}].amount,asks[{0}].price,asks[{0}].amount", 0),
        ("b{0}_p,b{0}_v,a{0}_p,a{0}_v", 1),
        ("bp{0},bv{0},sp{0},sv{0}", 1),
        ("L{0}-BidPrice,L{0}-BidSize,L{0}-AskPrice,L{0}-AskSize", 1),
        ("买{1}价,买{1}量,卖{1}价,卖{1}量", 1),
        ("申买价{1},申买量{1},申卖价{1},申卖量{1}", 1),
    ],
)
def test_level_spellings(save, names, first):
    header = ",".join(names.format(first + level, "一二"[level]) for level in range(2))
    fields = read(save([f"timestamp,{header}", f"{at(0)},9.9,1,10.1,2,9.8,3,10.2,4"])).fields
    assert fields["bid_price"].ravel().tolist() == [9.9, 9.8]
    assert fields["ask_price"].ravel().tolist() == [10.1, 10.2]
    assert (fields["bid_size"].ravel().tolist(), fields["ask_size"].ravel().tolist()) == ([1, 3], [2, 4])


def test_top_of_book_needs_no_numbers(save):
    market = read(save(["time,Best Bid,Best Ask,Bid Size,Ask Size", f"{at(0)},9.5,10.5,1,2"]))
    assert (market.depth, market.price.item()) == (1, 10)


def test_sets_aside_broken_books_and_keeps_one_sided_ones(save):
    quotes = ["9,1,11,1", "0,0,0,0", "10,5,10,5", "12,1,11,1", ",7,11,1", "13,900,0,0", "1.797e308,0,8,40"]
    rows = [f"{at(3 * number)},{quote}" for number, quote in enumerate(quotes)]
    market = read(save([HEADER, *rows, rows[0]]), every="3s")
    assert market.price.ravel().tolist() == [10, 10, 10, 10, 10, 13, 8]
    assert market.two_sided.ravel().tolist() == [True] * 5 + [False] * 2
    assert market.notes["set_aside"] == {
        "with an empty book": 1,
        "with a crossed or locked book": 2,
        "with half of a best quote missing": 1,
        "exact duplicates": 1,
    }


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_later_of_two_rows_with_one_time_wins(save, newest_first):
    rows = [f"{at(0)},9,1,11,1", f"{at(3)},19,1,21,1", f"{at(3)},29,1,31,1", f"{at(6)},9,1,11,1"]
    market = read(save([HEADER, *(rows[::-1] if newest_first else rows)]))
    assert market.price.ravel().tolist() == [10, 30, 10]


@pytest.mark.parametrize("name", ["TotalValueTrade", "amount", "成交额"])
def test_cumulative_turnover_becomes_per_step(save, name):
    traded = [0, 5, 7, 0, 3, 9, 1, 4, 2, 8, 6, 3, 5]
    rows = [
        f"2024-03-0{day} 10:00:{3 * number:02},9,1,11,1,{total}"
        for day in (4, 5)
        for number, total in enumerate(1000 * day + np.cumsum(traded))
    ]
    assert read(save([f"{HEADER},{name}", *rows])).fields["amount"].ravel().tolist() == traded * 2


@pytest.mark.parametrize(("symbol", "steps"), [("000001.SZ", 4), ("7203.T", 8)])
def test_mainland_stocks_lose_their_auction_and_lunch_rows(save, symbol, steps):
    times = [
        "092500000",
        "093000000",
        "113000000",
        "120000000",
        "125500000",
        "130500000",
        "145700000",
        "150100000",
    ]
    rows = [f"20240304,{int(time)},{symbol},9,1,11,1" for time in times]
    market = read(save(["MDDate,MDTime,SecurityID,bid1,bsize1,ask1,asize1", *rows]), every="3s")
    assert len(market) == market.starts.sum() == steps


NIGHT = ["21:00:00", "21:00:01", "23:59:59", "00:00:00", "09:00:00", "09:00:01", "14:59:59"]


@pytest.mark.parametrize("names", ["TradingDay,UpdateTime", "date,time"])
def test_a_night_session_comes_before_the_day_that_it_belongs_to(save, names):
    rows = [
        f"20240304,{time},0,au2406,{480 + number},1,{482 + number},1" for number, time in enumerate(NIGHT)
    ]
    header = f"{names},UpdateMillisec,InstrumentID,BidPrice1,BidVolume1,AskPrice1,AskVolume1"
    market = read(save([header, *rows]))
    assert market.price.ravel().tolist() == list(range(481, 488))
    assert [time.day for time in market.times.tolist()] == [1, 1, 1, 2, 4, 4, 4]  # Friday night to Monday
    assert set(market.days.tolist()) == {datetime.date(2024, 3, 4)}
    assert_same(read(market.to_polars()), market)


def test_milliseconds_in_a_column_of_their_own(save):
    rows = [f"20240304,09:00:0{half // 2},{500 * (half % 2)},9,1,11,1" for half in range(6)]
    market = read(save(["TradingDay,UpdateTime,UpdateMillisec,bid1,bsize1,ask1,asize1", *rows]))
    assert (len(market), market.clock.step_ms) == (6, 500)


def test_a_market_that_never_closes_has_no_break_at_midnight(save):
    midnight = 1_709_596_800
    rows = [f"{(midnight + second) * 10**6},9,0.125,11,1" for second in range(-2, 2)]
    market = read(save([HEADER, *rows]))
    assert market.starts.tolist() == [True, False, False, False]
    assert [day.day for day in market.days.tolist()] == [4, 4, 4, 5]
    assert market.fields["bid_size"].max() == 0.125


def test_clocks_going_back_do_not_mix_two_hours(save):
    times = ["01:59:58-04:00", "01:59:59-04:00", "01:00:00-05:00"]
    market = read(
        save([HEADER, *(f"2024-11-03T{time},{9 + n},1,{11 + n},1" for n, time in enumerate(times))])
    )
    assert market.price.ravel().tolist() == [10, 11, 12]
    assert market.starts.sum() == 1


def test_files_of_different_depth_are_padded_with_a_warning():
    top = {"timestamp": [datetime.datetime(2024, 3, 4, 10)], "bid1": 9, "bsize1": 1, "ask1": 11, "asize1": 1}
    deep = top | {"symbol": "B", "bid2": 8, "bsize2": 1, "ask2": 12, "asize2": 1}
    market = read([pl.DataFrame(top | {"symbol": "A"}), pl.DataFrame(deep)])
    np.testing.assert_array_equal(market.fields["bid_price"][0], [[9, np.nan], [9, 8]])
    assert "depth" in market.notes["warnings"][0]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, f"{at(0)},11,1,9,1"], r"every row was set aside \(1 with a crossed"),
        ([f"{HEADER},bid2,ask2,asize2", f"{at(0)},9,1,11,1,8,12,1"], "no column for bid_size_2"),
        ([f"{HEADER},bid201", f"{at(0)},9,1,11,1,8"], "201 levels, and the limit is 200"),
        ([f"{HEADER},exchange", f"{at(0)},9,1,11,1,X", f"{at(1)},9,1,11,1,Y"], r"several venues \(X, Y\)"),
    ],
)
def test_refusals(save, lines, message):
    with pytest.raises(InputError, match=message):
        read(save(lines))
