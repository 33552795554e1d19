"""Reading to disk must give the market, and the notes, that reading into memory does."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tapecast import InputError, read, simulate_bars, simulate_books
from tapecast.market import Market, by_day
from tapecast.market.store import StoredMarket
from tests.market.sameness import assert_same

TABLE = simulate_books(stocks=3, days=5, steps=60, depth=2).market.to_polars()
TIME, SYMBOL, DAY = pl.col("timestamp"), pl.col("symbol"), pl.col("timestamp").dt.day()
CROSSED = pl.col("ask_price_1") + 1


def crossed_where(condition):
    return TABLE.with_columns(bid_price_1=pl.when(condition).then(CROSSED).otherwise("bid_price_1"))


def ragged():
    """Late and missing rows, and repeats of a time with another book."""
    table = TABLE.sample(fraction=0.8, seed=0).sort("timestamp", "symbol")
    late = pl.Series(np.random.default_rng(0).choice([0, 0, 0, 0, 0, 1700], len(table)))
    table = table.with_columns(TIME + pl.duration(milliseconds=late))
    again = table.gather_every(7).with_columns(bid_size_1=pl.lit(1, pl.Float32))
    return pl.concat([table, table.gather_every(11), again]).sort("timestamp", maintain_order=True)


def on_one_clock(times):
    return TABLE.with_columns(TIME.replace_strict(TABLE["timestamp"].unique().sort(), times))


def round_the_clock():
    return on_one_clock([datetime(2021, 3, 1) + timedelta(minutes=15 * step) for step in range(600)])


def night_sessions():
    """Each trading day opens the evening before, and its turnover runs on across the night."""
    table = TABLE.with_columns(
        trading_day=TIME.dt.date(), amount=pl.col("amount").cum_sum().over(SYMBOL, DAY)
    )
    return table.with_columns(pl.when(TIME.dt.hour() < 12).then(TIME - timedelta(hours=12)).otherwise(TIME))


CASES = {
    "one file": lambda: [TABLE],
    "a file per stock": lambda: TABLE.partition_by("symbol"),
    "later days first": lambda: TABLE.with_columns(day=DAY).partition_by("day", include_key=False)[::-1],
    "ragged": lambda: [ragged()],
    "ragged, newest first": lambda: [ragged().reverse()],
    "a stock with no usable row": lambda: [crossed_where(SYMBOL == "SIM1")],
    "days with no usable row": lambda: [crossed_where(DAY.is_in([6, 8]))],
    "days that are halted throughout": lambda: [TABLE.with_columns(halted=DAY.is_in([6, 8]))],
    "a stock that is halted throughout": lambda: [TABLE.with_columns(halted=SYMBOL == "SIM1")],
    "a late listing": lambda: [TABLE.filter((SYMBOL != "SIM0") | (DAY > 8))],
    "deeper later": lambda: [TABLE.filter(DAY < 8).drop("^.*_2$"), TABLE.filter(DAY >= 8)],
    "unset times": lambda: [TABLE, TABLE.head(3).with_columns(timestamp=datetime(1970, 1, 1))],
    "no break at midnight": lambda: [round_the_clock()],
    "night sessions": lambda: [night_sessions()],
    "totals that look otherwise later": lambda: [
        TABLE.with_columns(
            amount=pl.when(DAY < 9).then(pl.col("amount").cum_sum().over(SYMBOL, DAY)).otherwise("amount")
        )
    ],
}


@pytest.fixture
def to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(by_day, "ROWS_AT_ONCE", 250)

    def to_disk(tables, **options):
        (tmp_path / "data").mkdir()
        for number, table in enumerate(tables):
            table.write_parquet(tmp_path / "data" / f"{number}.parquet")
        return by_day.read_to_disk(tmp_path / "data", tmp_path / "store", **options)

    return to_disk


@pytest.mark.parametrize("case", CASES)
def test_the_market_is_the_one_read_into_memory(case, to_disk, tmp_path):
    stored, expected = to_disk(CASES[case]()), read(tmp_path / "data")
    assert isinstance(stored, StoredMarket)
    assert stored.notes == expected.notes
    assert_same(stored.steps(0, len(stored)), expected)
    assert_same(stored.steps(70, 10**6), expected.steps(70, 10**6))


def test_options_reach_the_reader(to_disk, tmp_path):
    options = {"every": "6s", "columns": {"last": "x"}}
    stored = to_disk([TABLE.rename({"last": "x"})], **options)
    assert_same(stored.steps(0, len(stored)), read(tmp_path / "data", **options))


@pytest.mark.parametrize("table", [TABLE.head(200), simulate_bars(stocks=3, days=200).market.to_polars()])
def test_bars_and_few_books_stay_in_memory(table, to_disk):
    assert isinstance(to_disk([table]), Market)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (crossed_where(True), "every row was set aside"),
        (TABLE.with_columns(halted=True), "halted throughout"),
        (TABLE.with_columns(exchange=DAY.cast(pl.String)), "several venues"),
        (TABLE.with_columns(TABLE["last"].cast(pl.String).scatter(1200, "ten")), "row 1201, column 'last'"),
    ],
)
def test_refusals_look_at_all_the_days(table, message, to_disk):
    with pytest.raises(InputError, match=message):
        to_disk([table])
