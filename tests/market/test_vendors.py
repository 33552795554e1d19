"""Formats with a structure of their own. The prices are made up."""

import sys
import zipfile

import numpy as np
import pytest
import zstandard

from tapecast.errors import InputError
from tapecast.market import read

LOBSTER = "ACME_2020-02-03_34200000_57600000_{}_2.csv"
MESSAGES = ["34200.25,1,7,100,500100,1", "34201.5,4,7,30,500100,1", "34201.75,5,0,10,500200,-1"]
BOOKS = [f"500300,20,500100,{size},9999999999,0,500000,5" for size in (100, 70, 70)]


def test_lobster_pair_by_either_file_or_their_folder(save, tmp_path):
    for source in (
        save(MESSAGES, LOBSTER.format("message")),
        save(BOOKS, LOBSTER.format("orderbook")),
        tmp_path,
    ):
        market = read(source, every="1s")
        assert (market.symbols, market.notes["rows_read"]) == (("ACME",), 3)
        assert [str(time) for time in market.times] == ["2020-02-03T09:30:01.000", "2020-02-03T09:30:02.000"]
        np.testing.assert_array_equal(market.fields["ask_price"][-1, 0], [50.03, np.nan])
        assert market.fields["bid_size"][:, 0, 0].tolist() == [100, 70]
        np.testing.assert_allclose(market.fields["amount"].ravel(), [0, 30 * 50.01 + 10 * 50.02])
        np.testing.assert_array_equal(market.fields["last"].ravel(), [np.nan, 50.02])


def test_lobster_pair_in_its_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "sample.zip", "w") as archive:
        for half, lines in (("orderbook", BOOKS), ("message", MESSAGES)):
            archive.writestr(LOBSTER.format(half), "\n".join(lines))
    assert read(tmp_path / "sample.zip", every="1s").fields["bid_size"][:, 0, 0].tolist() == [100, 70]


def test_lobster_needs_both_halves_whole(save):
    books = save(BOOKS, LOBSTER.format("orderbook"))
    with pytest.raises(InputError, match=r"Put ACME.*message_2.csv in the same folder"):
        read(books)
    save(MESSAGES[:2], LOBSTER.format("message"))
    with pytest.raises(InputError, match="3 rows and its message file 2"):
        read(books)
    save(["time,type"], LOBSTER.format("message"))
    with pytest.raises(InputError, match="not as LOBSTER writes it"):
        read(books)


FIELDS = ["Close", "High", "Low", "Open"]


@pytest.mark.parametrize("tickers_first", [False, True])
def test_yfinance_stacked_headers_in_either_order(save, tickers_first):
    header = ["Price," + ",".join(FIELDS * 2), "Ticker," + ",".join(["C"] * 4 + ["OPEN"] * 4)]
    rows = ["Date,,,,,,,,", "2024-01-02,10,11,9,9.5,,,,", "2024-01-03,10.5,11,9,10,20,21,19,19.5"]
    market = read(save([*(header[::-1] if tickers_first else header), *rows]))
    assert market.symbols == ("C", "OPEN")
    np.testing.assert_array_equal(market.price, [[10, np.nan], [10.5, 20]])


@pytest.mark.parametrize(
    ("row", "symbol"), [(",7203.T,7203.T,7203.T,7203.T", "7203.T"), (",USD,USD,USD,USD", "ACME")]
)
def test_yfinance_stray_ticker_row(save, row, symbol):
    market = read(save(["Date," + ",".join(FIELDS), row, "2024-01-02,10,11,9,9.5"]))
    assert (market.symbols, market.price.item()) == ((symbol,), 10)


def test_tongdaxin_without_a_header(save):
    rows = ["20240102,9.5,11,9,10,500,5000", "20240103,10,11,9,10.5,600,6100", "数据来源:通达信"]
    market = read(save(rows, "SZ#000042.txt", "gbk"))
    assert [market.fields[name][0, 0] for name in market.fields] == [9.5, 11, 9, 10, 500, 5000]


def test_tongdaxin_minute_bars(save):
    rows = [f"2024/01/02\t{time}\t9.5\t11\t9\t10\t500\t5000" for time in ("0935", "0940")]
    header = [
        "000042 某某 5分钟线 不复权",
        "  日期\t  时间\t  开盘\t  最高\t  最低\t  收盘\t  成交量\t  成交额",
    ]
    market = read(save([*header, *rows, "数据来源:通达信"], "SZ#000042.txt", "gbk"))
    assert [str(time) for time in market.times] == ["2024-01-02T09:35:00.000", "2024-01-02T09:40:00.000"]


START_NS = 1_709_562_600 * 10**9


@pytest.mark.parametrize("scale", [1, 10**9])
def test_databento_csv_with_decimal_or_fixed_point_prices(save, scale):
    header = "ts_recv,ts_event,rtype,instrument_id,action,price,size,bid_px_00,ask_px_00,bid_sz_00,ask_sz_00"
    rows = [
        f"{START_NS + second * 10**9},0,1,38,{action},{50 * scale},7,{50 * scale},{51 * scale},10,20"
        for second, action in enumerate("ATC")
    ]
    market = read(save([header, *rows]))
    assert (market.price.ravel().tolist(), market.fields["amount"].ravel().tolist()) == (
        [50.5] * 3,
        [0, 350, 0],
    )


@pytest.fixture
def binary():
    dbn = pytest.importorskip("databento_dbn")
    metadata = dbn.Metadata(
        "TEST.FEED", START_NS, dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID, dbn.Schema.MBP_10
    )
    best = dbn.BidAskPair(bid_px=50_250_000_000, ask_px=50_750_000_000, bid_sz=3, ask_sz=4)
    levels = [best] + [dbn.BidAskPair()] * 9
    record = dbn.MBP10Msg(
        1, 38, START_NS, 50 * 10**9, 3, dbn.Action.ADD, dbn.Side.BID, 0, START_NS, levels=levels
    )
    return metadata.encode() + bytes(record)


def test_databento_binary(save, binary):
    for path in (save(binary, "a.dbn"), save(zstandard.compress(binary), "a.dbn.zst")):
        market = read(path)
        assert (market.symbols, market.depth, market.price.item()) == (("38",), 10, 50.5)
        assert np.isnan(market.fields["bid_price"][0, 0, 1:]).all()
    with pytest.raises(InputError, match="Fetch it again"):
        read(save(binary[:-20], "cut.dbn"))


def test_databento_binary_says_what_to_install(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "databento_dbn", None)
    with pytest.raises(InputError, match="pip install databento-dbn"):
        read(save(b"DBN\x03", "a.dbn"))
