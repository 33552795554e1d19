"""Files as vendors saved them, against what is known of each."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from tapecast.market import read
from tests.market.sameness import assert_same

SUBTRACTED = "adjusted by subtracting dividends"


@pytest.fixture(scope="module")
def bars(real_data):
    return cache(lambda name: read(real_data / "formats" / "bars" / name))


@pytest.fixture
def book(real_data):
    return lambda name: read(real_data / "formats" / "book" / name)


@pytest.mark.parametrize(
    ("name", "rows", "suspended", "symbols"),
    [
        ("tushare_600276.SH.csv", 1212, 0, ["600276.SH"]),
        ("netease_600276.csv", 4481, 46, ["600276"]),
        ("akshare_600000.csv", 136, 0, ["600000"]),
        ("baostock_suspensions_000931.csv", 5002, 310, ["sz.000931"]),
        ("tdx_noheader_600276.csv", 103, 0, ["600276"]),
        ("yahoo_AAPL.csv", 1258, 0, ["AAPL"]),
        ("yfinance_single_AAPL.csv", 3919, 0, ["AAPL"]),
        ("yfinance_multi.csv", 3 * 2014, 0, ["AAPL", "GOOG", "TSLA"]),
        ("yfinance_long.csv", 7366, 0, ["AAPL", "BTC-USD", "^GSPC"]),
        ("stooq_amzn_us_d.csv", 1212, 0, ["AMZN"]),
        ("investing_AAPL.csv", 1192, 0, ["AAPL"]),
        ("nasdaq_AAPL.csv", 2517, 0, ["AAPL"]),
    ],
)
def test_bars(bars, name, rows, suspended, symbols):
    market = bars(name)
    assert (list(market.symbols), market.present.sum()) == (symbols, rows - suspended)
    assert not market.suspect.any()
    assert not market.notes["splits"]
    assert [gap["date"] for gap in market.notes["doubtful"]] == ["2001-05-11"] * ("netease" in name)
    assert_same(read(market.to_polars()), market)


@pytest.mark.parametrize("name", ["tushare_600276.SH.csv", "netease_600276.csv"])
def test_bonus_shares_leave_no_return_beyond_the_limit(bars, name):
    market = bars(name)
    assert np.abs(market.price[1:] / market.price[:-1] - 1)[~market.unconfirmed[1:]].max() < 0.102


def test_the_gaps_alone_show_bonus_shares(real_data):
    path = real_data / "formats" / "bars" / "tushare_600276.SH.csv"
    splits = read(pl.read_csv(path).drop("pre_close", "change", "pct_chg"), unadjusted=True).notes["splits"]
    assert [(split["date"], split["ratio"]) for split in splits] == [("2020-05-25", 1.2), ("2021-06-10", 1.2)]


def test_real_crashes_count_and_adjusted_prices_get_no_split(real_data):
    japan, coins = (read(real_data / "daily" / f"{name}.parquet") for name in ("japan", "crypto"))
    for market in (japan, coins):
        assert (market.notes["splits"], market.notes["warnings"], market.suspect.sum()) == ([], [], 0)
    assert coins.present[coins.days == np.datetime64("2025-10-10")].all()
    collapse = coins.select(["OMUSDT"]).price[np.searchsorted(coins.days, np.datetime64("2025-04-12")) :, 0]
    assert collapse[1] / collapse[0] < 0.2


def test_vendors_agree_with_each_other(bars):
    """NetEase is adjusted here, and the others by their vendors."""

    def returns(name):
        return bars(name).to_polars().select("timestamp", pl.col("close").pct_change()).drop_nulls()

    for name, other in [
        ("netease_600276.csv", "eastmoney_qfq_600276.csv"),
        ("netease_600276.csv", "tdx_SH#600276.txt"),
        ("yahoo_AAPL.csv", "yfinance_single_AAPL.csv"),
        ("investing_AAPL.csv", "nasdaq_AAPL.csv"),
    ]:
        ours, theirs = returns(name).join(returns(other), on="timestamp").drop("timestamp")
        assert len(ours) > 500
        assert theirs.dot(ours) / ours.dot(ours) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("name", "rows"),
    [("tdx_SH#600276.txt", 4061), ("qlib_SH603883.csv", 2519), ("eastmoney_qfq_600276.csv", 5229)],
)
def test_history_adjusted_by_subtraction_is_set_aside(bars, name, rows):
    market = bars(name)
    assert len(market) + sum(market.notes["set_aside"].values()) == rows
    assert market.notes["set_aside"][SUBTRACTED] > 0
    assert np.abs(market.price[1:] / market.price[:-1] - 1).max() < 0.115
    assert_same(read(market.to_polars()), market)


@pytest.mark.parametrize(
    ("name", "symbols", "depth", "step_ms", "stretches"),
    [
        ("AMZN_2012-06-21_34200000_57600000_message_1.csv", 1, 1, 1000, 1),
        ("MSFT_2012-06-21_34200000_37800000_orderbook_50.csv", 1, 50, 1000, 1),
        ("szse_5_stocks_20220601.csv.gz", 5, 10, 3000, 2),
        ("sse_snapshot.csv.gz", 1, 10, 3000, 2),
        ("databento_mbp10_AAPL.csv.gz", 1, 10, 1000, 1),
        ("test_data.mbp-10.dbn", 1, 10, 1000, 1),
        ("test_data.mbp-10.v3.dbn.zst", 1, 10, 1000, 1),
        ("binance-futures_book_snapshot_5_BTCUSDT.csv", 1, 5, 1000, 1),
    ],
)
def test_books(book, name, symbols, depth, step_ms, stretches):
    if ".dbn" in name:
        pytest.importorskip("databento_dbn")
    market = book(name)
    assert (len(market.symbols), market.depth) == (symbols, depth)
    assert (market.clock.step_ms, market.starts.sum()) == (step_ms, stretches)
    assert not (np.diff(market.fields["bid_price"]) >= 0).any()
    assert not (np.diff(market.fields["ask_price"]) <= 0).any()
    assert 1 < np.nanmin(market.price) <= np.nanmax(market.price) < 20_000
    assert_same(read(market.to_polars()), market)


def test_the_canonical_books_are_read_unchanged(real_data):
    path = real_data / "book" / "S5.parquet"
    table = pl.read_parquet(path)
    assert read(path).to_polars().select(table.columns).cast(table.schema).equals(table)


def test_adjusted_bars_are_read_unchanged(real_data):
    path = real_data / "daily" / "csi300.parquet"
    assert read(path).to_polars()["close"].equals(pl.read_parquet(path).sort("timestamp", "symbol")["close"])
    assert not read(real_data / "daily" / "pharma").notes["adjustments"]
