"""The user's columns, joined tables and universe, against values looked up by hand."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapecast import InputError, read
from tapecast.io.writing import write_table
from tapecast.market import by_day
from tapecast.market.extras.universe import benchmark_weights
from tapecast.market.reading import as_market
from tapecast.market.simulator import simulate_books
from tapecast.market.store import fingerprint
from tests.market.sameness import assert_same

NAN = np.nan
A, B = "000001.SZ", "600000.SH"


@pytest.fixture
def save(save):
    return lambda name, text: save(text, name)


def bars(times, symbols=(A, B), **more):
    rows = [(time, symbol) for time in times for symbol in symbols]
    prices = {"open": 10.0, "high": 11.0, "low": 9.0, "close": 10.5}
    table = pl.DataFrame(rows, ["timestamp", "symbol"], orient="row").with_columns(**prices)
    return table.with_columns(pl.Series(name, values) for name, values in more.items())


def days(count, first=date(2024, 1, 1)):
    return [first + timedelta(days=number) for number in range(count)]


def hours(*dates):
    return [datetime(2024, 1, day, hour) for day in dates for hour in (10, 11, 12)]


def column(market, name, symbol=A):
    return market.extras[name][:, market.symbols.index(symbol)].tolist()


def same(found, expected):
    np.testing.assert_array_equal(found, expected)


def test_own_columns_are_numbers_flags_or_categories_and_the_rest_is_named(save):
    text = (
        "Date,Open,High,Low,Close,P/E,Listed,Sector,factor,other\n"
        '2024-01-03,10,11,9,10,"1,200.5",no,Oil,2,1\n2024-01-02,10,11,9,10,n/a,yes,Banks,inf,1\n'
    )
    market = read(save("X.csv", text), features="pe,Listed,factor", carry=["sector"])
    assert market.features == ("pe", "Listed", "factor")
    same([column(market, name, "X") for name in market.features], [[NAN, 1200.5], [1, 0], [NAN, 2]])
    assert (column(market, "sector", "X"), market.categories) == ([0, 1], {"sector": ("Banks", "Oil")})
    assert market.notes["unused_columns"] == ["other"]
    assert market.price.ravel().tolist() == [10, 10]


def test_own_numbers_are_spelled_as_prices_are(save):
    table = save("x.csv", "date,x,y\n2024-01-01,12 USD,7%\n2024-01-02,#N/A N/A,ND\n2024-01-03,(3.5),-2.5%\n")
    market = read(bars(days(3)), join=table)
    same([column(market, "x"), column(market, "y")], [[12, 12, -3.5], [0.07, 0.07, -0.025]])


def test_months_are_categories_and_other_times_are_left_unused():
    table = pl.DataFrame(
        {"date": days(3), "front": ["Mar 2024", "Jun 2024", "Sep 2024"], "age": timedelta(3)}
    )
    market = read(bars(days(3)), join=table.with_columns(exit=date(9999, 12, 31)))
    assert (market.features, market.notes["unused_columns"]) == (("front",), ["age", "exit"])


def test_the_date_of_the_prices_is_not_asked_of_other_tables():
    prices, members = bars(["10:00", "11:00"]), pl.DataFrame({"symbol": [A], "start": days(1)})
    assert read(prices, date="2024-01-02", universe=members).members.tolist() == [[1, 0], [1, 0]]


@settings(max_examples=25, deadline=None)
@given(
    st.dictionaries(st.tuples(st.integers(-9, 25), st.sampled_from([A, B])), st.integers(0, 99), min_size=1)
)
def test_each_step_shows_the_last_value_published_by_then(values):
    values |= {(0, A): -1}
    rows = [(date(2024, 1, 1) + timedelta(day), symbol, value) for (day, symbol), value in values.items()]
    table = pl.DataFrame(rows, ["published", "symbol", "x"], orient="row")
    market = read(bars(days(20)), join=table, expire="5d")
    for symbol in (A, B):
        known = [
            [values[d, symbol] for d in range(day - 5, day + 1) if (d, symbol) in values] for day in range(20)
        ]
        same(column(market, "x", symbol), [some[-1] if some else NAN for some in known])


@settings(max_examples=25, deadline=None)
@given(st.sets(st.tuples(st.integers(1, 90), st.sampled_from([A, B]))), st.integers(0, 90))
def test_later_rows_change_no_earlier_value_nor_its_expiry(keys, cut):
    rows = [(date(2024, 1, 2) + timedelta(day), symbol, day) for day, symbol in {(0, A), *keys}]
    table, data = pl.DataFrame(rows, ["published", "symbol", "x"], orient="row"), bars(days(92))
    whole, part = (read(data, join=rows).extras["x"] for rows in (table, table.filter(pl.col("x") <= cut)))
    same(whole[: cut + 2], part[: cut + 2])


def test_a_publication_date_wins_and_only_the_latest_period_counts(save):
    accounts = save(
        "income.csv",
        "ts_code,ann_date,end_date,eps\nSZ000001,20240103,20230930,2\nSZ000001,20240103,20230630,1\n"
        "SZ000001,20240104,20230331,9\nSZ000001,20240105,20231231,3\nSZ000001,,20240331,8\n",
    )
    market = read(bars(days(6)), join=accounts)
    assert market.features == ("eps",)
    same(column(market, "eps"), [NAN, NAN, 2, 2, 3, 3])


@pytest.mark.parametrize("name", ["period_end", "date"])
def test_a_period_is_not_known_at_its_end(name):
    table = pl.DataFrame({name: [date(2023, 9, 30), date(2023, 12, 31)], "symbol": A, "eps": [1, 2]})
    with pytest.raises(InputError, match=r"dated by period.*--lag 90d"):
        read(bars(days(4)), join=table)
    daily = pl.DataFrame({"date": days(4), "vix": [1, 2, 3, 4]})
    market = read(bars(days(4)), join=[table, daily], lag="3d")
    assert (column(market, "eps"), column(market, "vix", B)) == ([1, 1, 2, 2], [1, 2, 3, 4])
    same(column(read(bars(days(4)), join=[table, daily], lag=["0d", "vix=1d"]), "vix"), [NAN, 1, 2, 3])


@pytest.mark.parametrize(("name", "period"), [("year", 2023), ("quarter", "2023Q4"), ("date", "2023-12")])
def test_a_named_period_ends_on_its_last_day(name, period):
    table = pl.DataFrame({name: [period], "x": [1]})
    with pytest.raises(InputError, match="dated by period"):
        read(bars(days(3)), join=table)
    same(column(read(bars(days(3)), join=table, lag="2d"), "x"), [NAN, 1, 1])


def test_a_daily_value_is_known_within_the_day_only_from_the_next_session():
    table = pl.DataFrame({"date": days(3), "x": [1, 2, 3]})
    same(column(read(bars(hours(1, 2)), join=table), "x"), [NAN] * 3 + [1] * 3)
    nights = [time + timedelta(hours=13) for time in hours(1, 2, 3)]  # from 23:00 to 01:00
    assert column(read(bars(nights), join=table), "x")[3:] == [1] * 3 + [2] * 3


@pytest.mark.parametrize("stamps", [("02 14:59", "03 15:01"), ("02 06:59Z", "03 07:01Z")])
def test_news_after_the_close_counts_from_the_next_bar(stamps):
    table = pl.DataFrame({"time": [f"2024-01-{stamp}" for stamp in stamps], "symbol": A, "x": [1, 2]})
    same(column(read(bars(days(4)), join=table), "x"), [NAN, 1, 1, 2])


def test_values_stamped_like_bars_move_with_them_to_their_end():
    data = bars(hours(1), x=range(6))
    market = read(data, stamps="start", join=data.select("timestamp", "symbol", y="x"), features="x,y")
    assert column(market, "x") == column(market, "y") == [0, 2, 4]


def test_joined_times_are_compared_as_instants():
    data = bars([f"{time}+08:00" for time in hours(1)])
    table = pl.DataFrame({"time": ["2024-01-01T02:30:00Z", "2024-01-01T04:00:00Z"], "x": [1, 2]})
    same(column(read(data, join=table), "x"), [NAN, 1, 2])
    with pytest.raises(InputError, match="--timezone"):
        read(bars(hours(1)), join=table)


def test_values_expire_by_how_often_they_come_and_categories_do_not():
    data = bars(days(400))
    daily = pl.DataFrame({"date": days(5), "x": range(5), "kind": "a"})
    monthly = pl.DataFrame({"date": [date(2024, 1, 5) + timedelta(30 * n) for n in range(3)], "y": range(3)})
    market = read(data, join=[daily, monthly])
    held = {name: int((~np.isnan(column(market, name))).sum()) for name in market.extras}
    assert held == {"x": 5 + 10, "kind": 400, "y": 61 + 90}
    assert not np.isnan(read(data, join=daily, expire="never").extras["x"]).any()


def test_long_wide_and_per_symbol_tables_agree(save, tmp_path):
    long = save(
        "a/momentum.csv", "Code;Date;momentum\n1;02.01.2024;0,5\n600000;02.01.2024;1,5\n9;13.01.2024;2\n"
    )
    wide = save("b/momentum.csv", "date,ＳＺ０００００１,sh.600000,SZ000009\n2024-01-02,0.5,1.5,2\n")
    for symbol, value in ((A, 0.5), (B, 1.5)):
        save(f"c/{symbol}.csv", f"date,momentum\n2024-01-02,{value}\n")
    for source in (long, wide, tmp_path / "c"):
        same(read(bars(days(2)), join=source).extras["momentum"], [[NAN, NAN], [0.5, 1.5]])


def test_a_table_of_symbols_holds_throughout_and_a_joined_close_keeps_its_own_name(save):
    sectors, index = (
        save("s.csv", f"symbol,sector\n{B},Banks\n"),
        save("vix.csv", "date,close\n2024-01-01,20\n"),
    )
    market = as_market(read(bars(days(2))), join=[sectors, index], features="vix_close", carry="sector")
    assert (market.features, market.categories) == (("vix_close",), {"sector": ("Banks",)})
    same(market.extras["sector"], [[NAN, 0], [NAN, 0]])
    assert market.to_polars().select("close", "vix_close").row(0) == (10.5, 20)


@pytest.mark.parametrize(
    "text",
    [
        f"symbol,start,end\n{A},2023-01-01,2024-01-02\n{A},2024-01-05,\n{B},2024-01-03,2024-01-04\nX,2020-01-01,\n",
        "SZ000001\t2023-01-01\t2024-01-02\nSZ000001\t2024-01-05\t2099-12-31\nSH600000\t2024-01-03\t2024-01-04\n",
        f"symbol,name,opt-in,opt-out\n{A},a,,2024-01-02\n{A},a,2024-01-01,2024-01-02\n"
        f"{A},a,2024-01-05,9999-12-31\n{B},b,2024-01-03,2024-01-04\n",
        f"code,since,through\n{A},2023-01-01,2024-01-02\n{A},2024-01-05,\n{B},2024-01-03,2024-01-04\n",
        f"symbol,start,end\n{A},44927,45293\n{A},45296,\n{B},45294,45295\n",
        f"symbol,from,to\n{A},1 Jan 2023,2 Jan 2024\n{A},5 Jan 2024,\n{B},3 Jan 2024,4 Jan 2024\n",
        f"symbol,start,end\n{A},31/12/2022,02/01/2024\n{A},05/01/2024,\n{B},03/01/2024,04/01/2024\n",
        f"date,{A},{B}\n2023-06-01,1,\n2024-01-03,0,1\n2024-01-05,1,0\n",
        f"date,symbol\n2023-06-01,{A}\n2024-01-03,{B}\n2024-01-05,{A}\n",
    ],
)
def test_a_universe_in_each_of_its_forms(save, text):
    market = read(bars(days(6)), universe=save("members.txt", text))
    assert market.members.T.tolist() == [[1, 1, 0, 0, 1, 1], [0, 0, 1, 1, 0, 0]]
    assert market.present.all()


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("join", "date,symbol,x\n2024-01-01,ZZZ,1\n", "no dated row for any symbol"),
        ("join", "date,x\n2030-01-02,1\n", "No value of .* holds at any step.*2030-01-02"),
        ("join", "date,x\n2024-01-02,1\n2024-01-02,2\n", "rows 2 and 3: two different values for 2024-01-02"),
        ("join", "date,x\n2024-01-01,1\n2024-01-02,soon\n2024-01-03,3\n", "row 3, column 'x': 'soon'"),
        ("join", "date,x\n2024-01-01,1\n2024-13-45,2\n", "row 3, column 'date'.*not a date"),
        ("join", "date,x\n" + "".join(f"{day},a{day}\n" for day in days(257)), "limit is 256 categories"),
        ("join", "date,item,x\n2024-01-02,sales,1\n2024-01-02,costs,2\n", "'item' names.*pivot"),
        ("join", "date,x\n2023-04-01,1\n2023-07-01,2\n2023-09-30,3\n", "dated by period"),
        ("join", "date,sent,x\n2024-01-01,2024-01-02,1\n", "--column publication_date=sent"),
        ("universe", f"date,add,remove\n2024-01-02,{A},{B}\n", "lists changes"),
        ("universe", "date,added,removed\n2024-01-02,ACME,BOLT\n", "lists changes"),
        ("join", "period_end,x\n45230,1\n45260,2\n", "dated by period"),
        ("universe", f"date,symbol,action\n2024-01-02,{A},Added\n2024-01-03,{A},Removed\n", "lists changes"),
        ("universe", f"symbol,start,end\n{A},2024-02-01,2024-01-01\n", "ends before it starts"),
        ("universe", f"symbol,start,end\n{A},2020-01-01,2021-01-01\n", "universe is empty"),
    ],
    ids=range(15),
)
def test_a_bad_table_is_refused_with_its_cause(save, option, text, message):
    with pytest.raises(InputError, match=message):
        read(bars(days(3)), **{option: save("table.csv", text)})


def test_a_missing_feature_is_named():
    with pytest.raises(InputError, match=r"No column 'size' .* further columns are value"):
        read(bars(days(2), value=range(4)), features=["size"])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_converted_table_reads_back_with_its_extras_and_universe(tmp_path, suffix):
    table = pl.DataFrame({"date": days(3), "symbol": B, "x": [0.1, None, 3], "code": ["01", "02", "01"]})
    spells = pl.DataFrame({"symbol": [A], "start": [date(2024, 1, 4)]})
    market = read(bars(days(20)), join=table, universe=spells)
    write_table(market.to_polars(), tmp_path / f"all.{suffix}", overwrite=False)
    assert_same(read(tmp_path / f"all.{suffix}", features=market.features), market)


def test_books_on_disk_have_the_same_extras(tmp_path, monkeypatch):
    rows = simulate_books(stocks=2, days=3, steps=20).market.to_polars()
    rows = rows.with_columns(x=pl.int_range(pl.len()), side=pl.col("timestamp").dt.strftime("%A"))
    table = rows.select(date=pl.col("timestamp").dt.date().unique()).with_columns(y=pl.int_range(pl.len()))
    options = {"features": "x,side,y", "join": table, "universe": [rows["symbol"][0]]}
    monkeypatch.setattr(by_day, "ROWS_AT_ONCE", 100)
    stored, market = by_day.read_to_disk(rows, tmp_path, **options), read(rows, **options)
    assert_same(stored.steps(0, len(stored)), market)
    assert (
        fingerprint(stored) == fingerprint(market) != fingerprint(read(rows, **options | {"universe": None}))
    )


def test_rows_that_cannot_be_placed_are_set_aside_and_counted(save):
    accounts = save(
        "income.csv",
        f"ts_code,ann_date,end_date,eps,update_flag\n{A},20240102,20230930,2,1\n{A},20240102,20230930,1,0\n"
        f"{A},20240103,20240331,9,1\n{A},20240104,20231231,3,1\n{A},,20240331,8,1\n",
    )
    market = read(bars(days(4)), join=accounts)
    assert market.features == ("eps",)
    same(column(market, "eps"), [NAN, 2, 2, 3])
    assert (
        "1 with no date (rows 6); 1 published before their period's end (rows 4)"
        in market.notes["adjustments"][-1]
    )
    twice = pl.DataFrame({"date": [*days(200), days(2)[1]], "x": range(201)})
    assert column(read(bars(days(3)), join=twice), "x") == [0, 0, 2]


def test_column_names_those_of_other_tables_too(save):
    table = save("news.csv", f"story,who,sent,date,x\n7,{A},2024-01-03,2024-01-01,5\n")
    members = save("members.csv", f"who,first,last\n{A},2024-01-02,2024-01-03\n")
    columns = {"symbol": "who", "news.publication_date": "sent", "start": "first", "end": "last"}
    market = read(bars(days(4)), join=table, universe=members, columns=columns)
    same([column(market, "x"), market.members[:, 0]], [[NAN, NAN, 5, 5], [0, 1, 1, 0]])
    for mistake in ({"publication_date": "snet"}, {"other.date": "sent"}, {"date": "snet"}):
        with pytest.raises(InputError, match="--column"):
            read(bars(days(4)), join=table, columns=mistake)


@pytest.mark.parametrize("name", ["^f.*$", "*", "^.*$"])
def test_a_name_is_never_taken_for_a_pattern(tmp_path, name):
    data = bars(days(3))
    data.select("timestamp", "symbol", fee=2.0).with_columns(pl.Series(name, range(6))).write_csv(
        tmp_path / "f.csv"
    )
    joined = read(data, join=tmp_path / "f.csv")
    write_table(joined.to_polars(), tmp_path / "all.csv", overwrite=False)
    for market in (joined, read(tmp_path / "all.csv", features=["fee", name])):
        assert (column(market, name), column(market, "fee")) == ([0, 2, 4], [2, 2, 2])


def test_a_benchmarks_lists_count_from_the_step_that_knows_them():
    lists = [("2023-06-01", 9, 1), ("2023-12-29", 25, 75), ("2024-01-06", 1, 0), ("2024-02-01", 1, 1)]
    wide = pl.DataFrame(lists, ["date", A, B], orient="row")
    market = read(bars([day for day in days(9) if day.weekday() < 5]))
    expected = np.full((7, 2), NAN)
    expected[[0, 5]] = [[0.25, 0.75], [1, 0]]
    same(benchmark_weights(wide, market)[0], expected)
    long = wide.with_columns(OTHER=25).unpivot(index="date", variable_name="con_code", value_name="weight")
    weights, missing = benchmark_weights(long, market)
    same(weights, expected)
    assert missing == pytest.approx([25 / 125, 25 / 26])


def test_bounds_among_numbers_are_refused_and_alone_are_categories():
    def with_cells(cells):
        return read(bars(days(4), [A], pe=cells), features="pe")

    with pytest.raises(InputError, match="'<5' is not a number"):
        with_cells(["<5", "<5", "7.5", "<5"])
    assert with_cells(["<5", ">5", "<5", "<5"]).categories == {"pe": ("<5", ">5")}


def test_one_symbols_cells_do_not_decide_what_a_column_holds():
    table = bars(days(800), [A, B, "C"], pe=["none given", "7", "8"] * 800)
    with pytest.raises(InputError, match="'none given' is not a number"):
        read(table, features="pe")
