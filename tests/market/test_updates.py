"""Books rebuilt from level updates, against a plain reference."""

import gzip
import math
from datetime import datetime
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapecast import InputError, read
from tapecast.io.formats import slices
from tapecast.io.notes import Notes
from tapecast.market.building.updates import rebuilt
from tapecast.read_options import ReadOptions

START_MS = 1_700_000_000_000
TARDIS = "exchange,symbol,timestamp,local_timestamp,is_snapshot,side,price,amount"
BINANCE = "symbol,timestamp,first_update_id,last_update_id,side,update_type,price,qty,pu"


def reference(updates, step_ms):
    """The ten best bids and asks of each symbol after the last update of each step, kept in dictionaries."""
    books, snapshot_times, shown = {}, {}, {}
    for time, symbol, snapshot, is_bid, price, size in updates:
        if snapshot and snapshot_times.get(symbol) != time:
            books[symbol] = {}, {}
        snapshot_times[symbol] = time if snapshot else None
        if symbol not in books:
            continue
        bids, asks = books[symbol]
        own, other = (bids, asks) if is_bid else (asks, bids)
        own[price] = size
        if not size:
            del own[price]
        elif not snapshot:
            for crossed in [held for held in other if (held <= price if is_bid else held >= price)]:
                del other[crossed]
        best = sorted(bids.items(), reverse=True)[:10], sorted(asks.items())[:10]
        shown[symbol, math.ceil(time / step_ms) * step_ms] = best
    return shown


def books_of(table):
    def side(row, name):
        levels = [(row.get(f"{name}_price_{n}"), row.get(f"{name}_size_{n}")) for n in range(1, 12)]
        return [(price, size) for price, size in levels if price]

    rows = table.with_columns(pl.col("timestamp").dt.epoch("ms")).to_dicts()
    books = {(row["symbol"], row["timestamp"]): (side(row, "bid"), side(row, "ask")) for row in rows}
    assert len(books) == len(rows)
    return books


def generated(seed, count, symbols="A", resets=0.01, crossing=3):
    """Messages of a few levels, now and then a snapshot, and perhaps some updates before the first one."""
    rng, time, updates = np.random.default_rng(seed), START_MS, []
    while len(updates) < count:
        time += int(rng.choice([0, 1, 250, 1000]))
        symbol, snapshot = (
            str(rng.choice(list(symbols))),
            rng.random() < resets or len(updates) in range(3, 9),
        )
        for _ in range(40 if snapshot else rng.integers(1, 5)):
            is_bid, away = bool(rng.integers(2)), int(rng.integers(1 if snapshot else 1 - crossing, 16))
            size = float(rng.integers(1, 9) * (rng.random() < 0.7))
            updates.append((time, symbol, snapshot, is_bid, 100 + (-away if is_bid else away) / 4, size))
    return updates


def tardis_text(updates):
    lines = [
        f"x,{symbol},{time}000,{time}000,{snapshot},{'bid' if is_bid else 'ask'},{price},{size}"
        for time, symbol, snapshot, is_bid, price, size in updates
    ]
    return "\n".join([TARDIS, *lines, ""])


def saved(folder, name, header, *lines):
    (folder / name).write_text("\n".join([header, *lines, ""]))
    return folder / name


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    symbols=st.sampled_from(["A", "ABC"]),
    resets=st.sampled_from([0.02, 0.3]),
    step_ms=st.sampled_from([1, 250, 1000]),
    cuts=st.lists(st.integers(1, 399), max_size=4, unique=True),
)
def test_books_equal_the_references_wherever_the_rows_are_cut(seed, symbols, resets, step_ms, cuts):
    updates = generated(seed, 400, symbols, resets)
    table = pl.DataFrame(
        updates, ["timestamp", "symbol", "snapshot", "is_bid", "price", "size"], orient="row"
    )
    table = table.with_columns((pl.col("timestamp") * 1000).cast(pl.Datetime("us")), file=0)
    bounds = [0, *sorted(cuts), len(table)]
    tables = [table[first:stop] for first, stop in pairwise(bounds)]
    found = pl.concat(rebuilt(tables, step_ms, Notes(files=["x"])), how="diagonal")
    assert books_of(found) == reference(updates, step_ms)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_a_file_is_read_in_slices(name, tmp_path, monkeypatch):
    updates, path = generated(1, 1500, crossing=0), tmp_path / name
    text = tardis_text(updates).encode()
    path.write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    if name.endswith("parquet"):
        pl.read_csv(text).write_parquet(path)
    monkeypatch.setattr(slices, "SLICE_BYTES", 20_000)
    monkeypatch.setattr(slices, "SLICE_ROWS", 400)
    longest = [len(raw.frame) for raw in slices.slices_of(path, ReadOptions(), None)]
    market = read(path, every="1s")
    assert sum(longest) == len(updates) > 3 * max(longest)
    found, expected = books_of(market.to_polars()), reference(updates, 1000)
    assert market.depth == 10
    assert {key: found[key] for key in expected} == expected
    first_snapshot = [snapshot for _, _, snapshot, *_ in updates].index(True)
    assert market.notes["set_aside"] == {"before a snapshot, or after lost updates": first_snapshot}


@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [
        (5, "middle", "column 'side': 'middle' is neither bid nor ask"),
        (4, "maybe", "column 'is_snapshot': 'maybe' marks neither"),
        (6, "-3", "column 'price': '-3(.0)?' is not a price"),
        (6, "", "column 'price': an empty cell is not a price"),
        (6, "high", "column 'price': 'high' is not a number"),
        (7, "-1", "column 'amount': '-1(.0)?' is not a size"),
        (7, "", "column 'amount': an empty cell is not a size"),
        (7, "1,2", "has 9 cells"),
        (3, str(START_MS * 1000), "this update of A is .* seconds older"),
    ],
)
def test_a_bad_update_names_its_row(cell, value, message, tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_BYTES", 4000)
    lines = tardis_text(generated(2, 200, resets=0)).splitlines()
    cells = [*lines[179].split(",")[:7], "1"]
    cells[cell] = value
    lines[179] = ",".join(cells)
    with pytest.raises(InputError, match=rf"a\.csv, row 180\b.*{message}"):
        read(saved(tmp_path, "a.csv", *lines))


def binance_files(folder):
    def lines(kind, *rows):
        return [
            f"B,{START_MS + ms},{last},{last},{side},{kind},{price},{size},{pu}"
            for ms, last, side, price, size, pu in rows
        ]

    snapshots = [
        (0, 10, "b", 9, 1, -1),
        (0, 10, "a", 11, 1, -1),
        (4000, 50, "b", 7, 5, -1),
        (4000, 50, "a", 8, 5, -1),
    ]
    updates = [
        (-500, 8, "b", 10, 9, 7),  # older than the first snapshot
        (1000, 12, "b", 9, 2, 8),
        (2000, 20, "a", 10, 3, 12),
        (2000, 20, "a", 11, 0, 12),
        (3000, 40, "b", 9, 4, 30),  # update 30 was lost
        (5000, 55, "a", 8, 6, 45),
    ]
    return (
        saved(folder, "B_depth_snap.csv", BINANCE, *lines("snap", *snapshots)),
        saved(folder, "B_depth_update.csv", BINANCE, *lines("set", *updates)),
    )


def test_binances_snapshots_join_its_updates_by_id_and_mend_a_gap(tmp_path):
    binance_files(tmp_path)
    market = read(tmp_path, every="1s")
    assert list(books_of(market.to_polars()).values()) == [
        ([(9, 1)], [(11, 1)]),
        ([(9, 2)], [(11, 1)]),
        ([(9, 2)], [(10, 3)]),
        ([(9, 2)], [(10, 3)]),
        ([(7, 5)], [(8, 5)]),
        ([(7, 5)], [(8, 6)]),
    ]
    assert market.notes["set_aside"] == {"before a snapshot, or after lost updates": 2}


def test_updates_without_their_snapshot_are_refused(tmp_path):
    snapshots, updates = binance_files(tmp_path)
    for files in (updates, [updates, snapshots]):
        with pytest.raises(InputError, match="no snapshot"):
            read(files)


@pytest.mark.parametrize(
    ("later", "bids"),
    [
        (["bid,8,1", "bid,6,1", "ask,11,1", "ask,12,1"], [8, 6]),  # whole books, one after another
        (["bid,8,1"], [9, 8, 7]),
        (["bid,8,1", "bid,7,0", "ask,11,2", "ask,12,2"], [9, 8]),
    ],
)
def test_a_table_that_marks_no_snapshots_shows_whether_its_times_are_whole_books(later, bids, tmp_path):
    first = ["bid,9,1", "bid,7,1", "ask,11,1", "ask,12,1"]
    lines = [
        f"2024-01-02 09:00:0{second},{row}"
        for second, rows in enumerate([first, later, later])
        for row in rows
    ]
    market = read(saved(tmp_path, "a.csv", "Time,Side,Price,Qty", *lines))
    assert market.times[0] == datetime(2024, 1, 2, 9)
    assert [price for price in market.fields["bid_price"][-1, 0] if price > 0] == bids


@pytest.mark.parametrize(
    ("header", "row"),
    [("timestamp,side,price,amount", "sell,9,1"), ("timestamp,order_id,side,price,size", "7,B,9,1")],
)
def test_trades_and_orders_are_not_taken_for_levels(header, row, tmp_path):
    with pytest.raises(InputError, match=r"(?i)trades|order"):
        read(saved(tmp_path, "a.csv", header, *(f"{START_MS + ms},{row}" for ms in range(3))))


def test_updates_go_on_when_the_clocks_go_back(tmp_path):
    rows = ["02:59:59+02:00,bid,9,1", "02:59:59+02:00,ask,11,1", "02:00:00+01:00,bid,10,1"]
    rows.append("02:00:01+01:00,bid,10,0")
    market = read(saved(tmp_path, "a.csv", "time,side,price,size", *(f"2023-10-29T{row}" for row in rows)))
    assert market.price.ravel().tolist() == [10, 10.5, 10]


def test_two_instruments_under_an_unknown_name_keep_their_own_books(tmp_path):
    lines = [
        f"{START_MS + 1000 * second},{name},{side},{price},1"
        for second in range(5)
        for name, mid in (("X", 10), ("Y", 90))
        for side, price in (("bid", mid - 0.01), ("ask", mid + 0.01))
    ]
    market = read(saved(tmp_path, "a.csv", "time,product,side,price,size", *lines))
    assert (market.symbols, market.price[-1].tolist()) == (("X", "Y"), [10, 90])


def test_typed_files(real_data):
    market = read(real_data / "formats/typed/level_updates.csv")
    assert (market.depth, market.price.ravel().tolist()) == (3, [10, 10])
    assert market.times.tolist() == [datetime(2024, 2, 5, 9, 0, second) for second in (0, 1)]
