"""Tables whose names do not say which column is which. All prices are simulated."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapecast.errors import InputError
from tapecast.market import read
from tests.market.sameness import assert_same

PRICES = ["open", "high", "low", "close"]


def bars(rows=60, seed=0, gap=0.2, level=50.0):
    """Daily bars whose overnight gaps are `gap` times as large as their days' moves."""
    rng = np.random.default_rng(seed)
    night, day = 0.01 * rng.standard_normal((2, rows)) * [[gap], [1]]
    close = level * np.exp((night + day).cumsum())
    open_ = close / np.exp(day)
    wicks = np.exp(0.004 * np.abs(rng.standard_normal((2, rows))))
    volume = np.exp(rng.normal(11, 0.5, rows)).round()
    prices = open_, np.maximum(open_, close) * wicks[0], np.minimum(open_, close) / wicks[1], close
    return pl.DataFrame(
        {
            "date": np.busday_offset("2024-01-02", np.arange(rows)),
            **{name: values.round(2) for name, values in zip(PRICES, prices, strict=True)},
            "volume": volume.astype(int),
            "amount": (volume * (open_ + close) / 2).round(2),
        }
    )


def rows_of(table, form):
    return [form.format(**row, step=step) for step, row in enumerate(table.iter_rows(named=True))]


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([3, 12, 40, 200]),
    gap=st.sampled_from([0, 0.3, 1, 3]),
    stocks=st.sampled_from([1, 3]),
    header=st.sampled_from(["renamed", "partly renamed", "dropped"]),
)
def test_shuffled_columns_give_the_same_market_or_a_refusal(
    tmp_path_factory, seed, rows, gap, stocks, header
):
    rng = np.random.default_rng(seed)
    table = pl.concat(bars(rows, seed + n, gap).with_columns(symbol=pl.lit(f"Q{n}X")) for n in range(stocks))
    table = table.sort("date", descending=bool(seed % 2))
    table = table if stocks > 1 else table.drop("symbol")
    names = list(rng.permutation(table.columns))
    renamed = {
        name: f"列{n}" for n, name in enumerate(names) if header != "partly renamed" or rng.random() < 0.6
    }
    path = tmp_path_factory.getbasetemp() / "ACME.csv"
    table.write_csv(path)
    expected = read(path)
    table.select(names).rename(renamed).write_csv(path, include_header=header != "dropped")
    try:
        assert_same(read(path), expected)
    except InputError:
        assert rows < 40 or gap > 0.3


EXPORTS = {
    "Kraken": ([], "{epoch},{open},{high},{low},{close},{volume},{trades}"),
    "Binance": (
        [],
        "{epoch}000,{open},{high},{low},{close},{volume},{end}999,{amount},{trades},{trades},9,0",
    ),
    "Coinbase": ([], "{epoch},{low},{high},{open},{close},{volume}"),
    "MetaTrader": ([], "{date:%Y.%m.%d},00:00,{open},{high},{low},{close},{volume}"),
    "NinjaTrader": ([], "{date:%Y%m%d};{open};{high};{low};{close};{volume}"),
    "Korean": (
        ["날짜,종가,시가,고가,저가,거래량,변동 %"],
        '{date:%Y- %m- %d},"{close}",{open},{high},{low},"{volume:,}.0",0.5%',
    ),
    "Japanese, under a title": (
        ["銘柄コード,5256", "日付,始値,高値,安値,終値,出来高"],
        "{date:%Y/%m/%d},{open},{high},{low},{close},{volume}",
    ),
    "Taiwan": (
        ["日期,成交股數,成交金額,開盤價,最高價,最低價,收盤價,成交筆數"],
        "{date},{volume},{amount},{open},{high},{low},{close},{trades}",
    ),
    "CSMAR, with price limits": (
        [
            "Trddt,Opnprc,Hiprc,Loprc,Clsprc,Dnshrtrd,Dnvaltrd,LimitDown,LimitUp",
            "没有单位,元,元,元,元,股,元,元,元",
        ],
        "{date},{open},{high},{low},{close},{volume},{amount},{down},{up}",
    ),
    "quantmod": (
        [",ACME.Open,ACME.High,ACME.Low,ACME.Close,ACME.Volume,ACME.Adjusted"],
        "{date},{open},{high},{low},{close},{volume},{close}",
    ),
    "MetaTrader without real volume": (
        ["time,open,high,low,close,tick_volume,spread,real_volume"],
        "{date},{open},{high},{low},{close},{volume},3,0",
    ),
}


@pytest.mark.parametrize("vendor", EXPORTS)
def test_exports_read_without_options(save, vendor):
    table, (header, form) = bars(), EXPORTS[vendor]
    epoch, before = pl.col("date").dt.epoch("s"), pl.col("close").shift(fill_value=50)
    more = {"epoch": epoch, "end": epoch + 86_399, "trades": pl.col("volume") % 97 + 1}
    more |= {"down": (0.9 * before).round(2), "up": (1.1 * before).round(2)}
    found = read(save(header + rows_of(table.with_columns(**more), form))).to_polars()
    assert found["timestamp"].dt.date().equals(table["date"])
    np.testing.assert_array_equal(found.select(*PRICES, "volume"), table.select(*PRICES, "volume"))


def test_what_was_inferred_is_told_and_settles_a_short_file(save):
    form = "{date},{close},{open},{high},{low}"
    long, short = (save(rows_of(bars(rows), form), name) for rows, name in ((60, "A.csv"), (3, "B.csv")))
    with pytest.raises(InputError, match=r"two readings. Pass either --column open=[23].* or --column open"):
        read(short)
    market = read([long, short])
    assert market.notes["adjustments"] == [
        "Inferred from the values: open=3, high=4, low=5, close=2, date=1."
    ]
    assert market.price[:3, 1].tolist() == bars(3)["close"].to_list()


def test_an_adjusted_close_in_another_language_adjusts(save):
    table = bars()
    quoted = table.with_columns(pl.col(PRICES) * pl.Series([1.04] * 30 + [1.0] * 30), adjusted="close")
    rows = rows_of(quoted, "{date},{open},{high},{low},{close},{adjusted}")
    market = read(save(["日付,始値,高値,安値,終値,調整後終値", *rows]))
    np.testing.assert_allclose(market.price.ravel(), table["close"])


def test_the_days_change_shows_the_decimal_mark(save):
    rows = rows_of(bars(level=2.0), "{date};{close:.3f};{open:.3f};{high:.3f};{low:.3f};0.35%")
    market = read(save(["Data;Último;Abertura;Máxima;Mínima;Var%", *(row.replace(".", ",") for row in rows)]))
    np.testing.assert_array_equal(market.price.ravel(), bars(level=2.0)["close"])


def test_a_list_of_codes_shows_no_decimal_mark(save):
    table = bars(level=2.0)
    rows = rows_of(table, '{date},{open:.3f},{high:.3f},{low:.3f},{close:.3f},"12,37"')
    market = read(save(["date,open,high,low,close,conditions", *rows]))
    np.testing.assert_array_equal(market.price.ravel(), table["close"])


def test_bars_whose_bounds_are_broken_are_no_four_stocks(save):
    table = bars().with_columns(high=pl.when(pl.int_range(60) % 4 == 0).then("low").otherwise("high"))
    with pytest.raises(InputError, match="no four columns that behave"):
        read(save(["data,a,b,c,d", *rows_of(table, "{date},{open},{high},{low},{close}")]))


@pytest.mark.parametrize(("late", "codes"), [(0, ["QA", "QB"]), (1, ["QA", "QB"]), (0, ["1001", "1002"])])
def test_instruments_under_an_unknown_name_stay_apart(save, late, codes):
    rows = [
        f"2024-05-06 10:00:{2 * step + late * n:02},{code},{'BA'[step % 2]},{bid + step},5,{bid + step + 2},7"
        for step in range(20)
        for n, (code, bid) in enumerate(zip(codes, (200, 230), strict=True))
    ]
    header = "time,product,aggressor,bid1,bsize1,ask1,asize1"
    market = read(save([header, *rows]), every="2s")
    assert (list(market.symbols), market.price[-1].tolist()) == (codes, [220, 250])
    assert read(save([header, *rows[::2]])).symbols == ("ACME",)


def test_other_series_of_an_indian_stock_are_set_aside(save):
    rows = [
        f"QIND,{series},{day}-JAN-2023,{price},{price},{price},{price}"
        for series, day, price in [("EQ", 12, 50), ("P1", 12, 15), ("BE", 13, 51), ("N2", 16, 990)]
    ]
    market = read(save(["SYMBOL,SERIES,TIMESTAMP,OPEN,HIGH,LOW,CLOSE", *rows]))
    assert market.price.ravel().tolist() == [50, 51]
    assert (market.notes["rows_read"], sum(market.notes["set_aside"].values())) == (4, 2)


def test_infinite_cells_and_a_row_of_tickers_refuse_nothing(save):
    header = ["Ticker,Date,Open,High,Low,Close,Adj Close", ",,3IN.L,3IN.L,3IN.L,3IN.L,3IN.L"]
    rows = ["3IN,2024-01-02,9,11,9,10,-inf", "3IN,2024-01-03,9,11,9,10.5,1.79769313486232E+308"]
    assert read(save(header + rows)).price.ravel().tolist() == [10, 10.5]


@pytest.mark.parametrize(
    ("header", "form", "encoding"),
    [
        (
            "Date,Adj Open,Adj High,Adj Low,Adj Close,Q",
            "{date},{open},{high},{low},{close},{volume}",
            "utf-8",
        ),
        ("Date,P1,P2,P3,P4,Q,Adj Close", "{date},{open},{high},{low},{close},{volume},{adjusted}", "utf-8"),
        (
            "날짜,종가,전일비,시가,고가,저가,거래량",
            "{date},{close},{change},{open},{high},{low},{volume}",
            "cp949",
        ),
        (
            "日付,始値,高値,安値,終値,VWAP,出来高",
            "{date},{open},{high},{low},{close},{mean},{volume}",
            "cp932",
        ),
    ],
)
def test_other_columns_are_not_taken_for_a_bars_own(save, header, form, encoding):
    table = bars()
    further = table.with_columns(
        adjusted=pl.col("close") * 8,
        change=pl.col("close").diff().abs().fill_null(0.1).round(2),
        mean=pl.mean_horizontal(PRICES),
    )
    assert_same(
        read(save([header, *rows_of(further, form)], encoding=encoding)),
        read(table.drop("amount"), symbol="ACME"),
    )


def test_an_open_and_a_close_are_no_two_stocks(save):
    table = bars()
    market = read(save(["Tag,Schluss,Anfang", *rows_of(table, "{date},{close},{open}")]))
    for name in ("open", "close"):
        np.testing.assert_array_equal(market.fields[name][:, 0], table[name])


def test_values_tell_two_volumes_apart(save):
    table = bars()
    path = save(table.rename({"volume": "Volume (BTC)", "amount": "Volume (USD)"}).write_csv())
    assert_same(read(path), read(table, symbol="ACME"))


def test_a_column_named_index_may_hold_symbols(save):
    table = pl.concat(bars(seed=seed).with_columns(Index=pl.lit(f"Q{seed}X")) for seed in (1, 2))
    assert read(save(table.write_csv())).symbols == ("Q1X", "Q2X")


def test_bars_of_both_sides_are_read_by_one(save):
    sides = {
        f"{side}{name}": pl.col(name) + up for side, up in (("Bid", 0), ("Ask", 0.01)) for name in PRICES
    }
    with pytest.raises(InputError, match="Choose a side, as in --column open=Bidopen --column high=Bidhigh"):
        read(save(bars().select("date", **sides).write_csv()))


def test_rows_of_dividends_and_summaries_do_not_refuse_a_file(save):
    rows = ["Date,Open,High,Low,Close", *rows_of(bars(), "{date},{open},{high},{low},{close}")]
    odd = "\n".join([*rows[:9], f"{rows[8][:10]},0.24 Dividend,,,", *rows[9:], ",Highest:51.2,Lowest:44.1"])
    assert_same(read(save(odd, "odd/ACME.csv")), read(save(rows)))
