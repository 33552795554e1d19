"""Closes alone: one series, or a column per ticker. All prices are simulated."""

import json
import re

import numpy as np
import polars as pl
import pytest

from tapecast import Forecaster, simulate_bars
from tapecast.errors import InputError
from tapecast.io.keyed import read_keyed
from tapecast.market import read
from tapecast.market.by_symbol import Spellings
from tapecast.read_options import ReadOptions

DAYS = np.busday_offset("2024-01-02", np.arange(40))
CLOSES = (50 * np.exp(0.01 * np.random.default_rng(0).standard_normal((40, 8)).cumsum(0))).round(2)


def wide(header, columns=CLOSES, lead="{day}"):
    rows = (",".join([lead.format(day=DAYS[n], n=n), *map(str, row)]) for n, row in enumerate(columns))
    return [*header, *rows]


@pytest.mark.parametrize(
    ("header", "lead", "tickers"),
    [
        (["Date,{}"], "{day}", "A,AMT,C,H,L,LOW,OPEN,T"),
        (["Date,{}"], "{day}", "B3,S&P 100,S&P 500"),
        ([",{}"], "{day}", "000001,600519"),
        (["Daily close price", "", "Datum,{}"], "{day}", "QA,QB,QC,QD,QE"),
        (["Ticker,{}", "Date,,"], "{day}", "QA,QB"),
        ([",{}", ",Last Price,Last Price", "Dates,PX_LAST,PX_LAST"], "{day}", "QA US Equity,QB US Equity"),
        (["Price,{}"], "{day}", "QA,QB"),
        (["No,Year,date,{}"], "{n},2024,{day}", "qa,qb"),
    ],
)
def test_a_column_per_ticker(save, header, lead, tickers):
    closes = CLOSES[:, : tickers.count(",") + 1]
    market = read(save(wide([line.format(tickers) for line in header], closes, lead)))
    assert market.symbols == tuple(tickers.split(","))
    np.testing.assert_array_equal(market.price, closes)
    np.testing.assert_array_equal(market.days, DAYS)


def test_one_ticker_can_be_chosen(save):
    market = read(save(wide(["Date,LOW,QA,T"], CLOSES[:, :3])), columns={"close": "QA"})
    assert (market.symbols, market.closes_only) == (("QA",), True)
    np.testing.assert_array_equal(market.price, CLOSES[:, 1:2])


@pytest.mark.parametrize(
    "names",
    [
        "Close_QA,Close_QB,Volume_QA,Volume_QB",
        "QA.Adjusted,QB.Adjusted,QA.Volume,QB.Volume",
        "QA,QB,QA Vol.,QB Vol.",
    ],
)
def test_fields_joined_to_tickers(save, names):
    market = read(save(wide([f"Date,{names}"], CLOSES[:, :4])))
    assert market.symbols == ("QA", "QB")
    np.testing.assert_array_equal(market.price, CLOSES[:, :2])


def test_a_stock_that_lists_late_is_absent_until_then():
    days = np.busday_offset("1971-01-01", np.arange(20_003))
    table = pl.DataFrame({"date": days, "QA": 10.0, "QB": [None] * 20_001 + [20.0, 20.1]})
    assert read(table).present.sum(0).tolist() == [20_003, 2]


@pytest.mark.parametrize(("name", "symbol"), [("DQOIL", "DQOIL"), ("VALUE", "ACME"), ("Adj Close", "ACME")])
def test_one_series_with_holidays(save, name, symbol):
    market = read(save([f"DATE,{name}", "2024-01-12,50.5", "2024-01-15,.", "2024-01-16,51"]))
    assert (market.symbols, market.price.ravel().tolist()) == ((symbol,), [50.5, 51])


def test_a_volume_is_no_second_stock(save):
    volume = np.random.default_rng(1).integers(1000, 90_000, 40)
    market = read(save(wide(["Data,Zamkniecie,Wolumen"], np.c_[CLOSES[:, 0], volume])))
    np.testing.assert_array_equal(market.price, CLOSES[:, :1])


@pytest.mark.parametrize("form", ["%Y-%m", "%Y%m", "%YM%m", "%m/%Y", "%b-%Y", "%b %y", "%Y年%m月"])
def test_a_month_is_known_on_its_last_day(save, form):
    months = np.datetime64("2015-01") + np.arange(40)
    rows = [
        f"{month.item().strftime(form)},{close}" for month, close in zip(months, CLOSES[:, 0], strict=True)
    ]
    market = read(save(["Period,Close", *rows]))
    np.testing.assert_array_equal(market.days, (months + 1).astype("datetime64[D]") - 1)


def test_days_without_a_year_are_no_months(save):
    rows = [f"{day.item():%b %d},{close}" for day, close in zip(DAYS, CLOSES[:, 0], strict=True)]
    with pytest.raises(InputError, match="'Jan 02' is not a date"):
        read(save(["Date,Close", *rows]))


@pytest.mark.parametrize(
    ("header", "row", "unit"),
    [
        ("Date,Close", '{day},"{0},{1:03}"', 1000),
        ("Date;Close;Volume", "{day};{0},{1:03};12345", 1),
        ("Date,Close,Change", '{day},{0}.{1:03},"0,5%"', 1000),
    ],
)
def test_three_digits_after_the_only_mark(save, header, row, unit):
    thousandths = (CLOSES[:, 0] * 1000).round().astype(int)
    rows = [row.format(*divmod(close, 1000), day=day) for day, close in zip(DAYS, thousandths, strict=True)]
    np.testing.assert_allclose(read(save([header, *rows])).price[:, 0], CLOSES[:, 0] * unit)


def test_coingeckos_market_values_are_no_symbol(save):
    rows = [[1_704_067_200_000 + 86_400_000 * day, close] for day, close in enumerate(CLOSES[:, 0].tolist())]
    reply = {"market_caps": [[time, close * 1e6] for time, close in rows], "prices": rows}
    np.testing.assert_array_equal(read(save(json.dumps(reply), "ACME.json")).price, CLOSES[:, :1])


def test_a_model_of_closes_credits_only_what_closes_show():
    closes = simulate_bars(stocks=6, days=200).market.to_polars().select("timestamp", "symbol", "close")
    groups = " ".join(Forecaster("ridge").fit(closes, explain=True).importance)
    assert "returns" in groups
    assert not re.search("gap|shape|range|activity|volume|liquidity", groups)


TICKS = [f"2024-01-02 10:00:{step**2 / 10:06.3f},50.1,3" for step in range(20)]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (wide(["Date,QA,QB"], np.diff(np.log(CLOSES[:, :2]), axis=0)), {}, "returns or scores.*--join"),
        (wide([], CLOSES[:, :2]), {}, "by position: --column close=5"),
        (wide(["Date,QA,QA"], CLOSES[:, :2]), {}, "two columns for 'QA'"),
        (wide(["Date,QA,QB"], CLOSES[:, :2]), {"symbol": "X"}, "has a column per symbol"),
        ([f"Ticker,{','.join(map(str, DAYS))}", f"QA,{','.join(map(str, CLOSES[:, 0]))}"], {}, "Transpose"),
        (["time,price,qty", *TICKS], {}, "single trades or ticks"),
        (["time,order_id,side,price,size", "34200.1,17,B,50.1,3"], {}, "order-by-order feed"),
        (["<!DOCTYPE html>", "<p>Too many requests"], {}, "a web page"),
    ],
)
def test_what_is_no_table_of_prices_is_named(save, lines, options, message):
    with pytest.raises(InputError, match=message):
        read(save(lines), **options)


def test_negative_numbers_as_spreadsheets_write_them(save):
    rows = [f"2024-01-{day},{cell}" for day, cell in enumerate(["−0.5", "(0.5)", "0.5-", "-.5"] * 4, 15)]
    assert (
        read_keyed("t", save(["date,value", *rows]), ReadOptions(), Spellings(())).column("value").to_list()
        == [-0.5] * 16
    )
