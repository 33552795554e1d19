"""When steps complete, and what bad input does."""

import gc
import io
import json
import sys
import tracemalloc
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapecast import InputError, read
from tapecast.live import state
from tapecast.live.lines import MAX_LINE_BYTES, serve
from tapecast.live.stream import Stream
from tests.live.tiny import assert_same_forecasts, fitted_model, replay, tables


def new_stream(kind, **options):
    return Stream(fitted_model("ridge", kind).fitted, **options)


def whole_steps(kind, first, stop):
    return [step.to_dicts() for step in tables(kind)[0].partition_by("timestamp")[first:stop]]


def as_lines(rows):
    return [json.dumps(row, default=str).encode() for row in rows]


def served(kind, lines):
    sink = io.StringIO()
    errors = serve(new_stream(kind), io.BytesIO(b"\n".join(lines)), sink)
    records = [json.loads(line) for line in sink.getvalue().splitlines()]
    assert errors == sum("error" in record for record in records)
    return [one for one in records if "error" not in one], [one for one in records if "error" in one]


@pytest.mark.parametrize("kind", ["book", "bars"])
def test_a_step_completes_with_a_later_row_or_a_declaration_or_its_expected_symbols(kind):
    *past, step, following = whole_steps(kind, 0, 140)
    history, time = read(pl.DataFrame([row for rows in past for row in rows])), step[0]["timestamp"]
    streams = [new_stream(kind, history=history) for _ in range(2)]
    assert not any(stream.push(row) for stream in streams for row in step)
    assert not streams[0].complete(time - timedelta(milliseconds=1))
    forecasts = streams[0].complete(time)
    assert {(one["symbol"], one["timestamp"]) for one in forecasts} == {(row["symbol"], time) for row in step}
    assert streams[1].push(following[0]) == forecasts

    eager = new_stream(kind, history=history, expect=history.symbols)
    assert [eager.push(row) for row in step] == [[]] * (len(step) - 1) + [forecasts]
    with pytest.raises(InputError, match="late"):
        eager.push(step[0])


def test_a_silent_expected_symbol_delays_the_others_by_one_step_and_no_more():
    stream = new_stream("bars", expect=["SILENT", *tables("bars")[0]["symbol"].unique()])
    first, second = whole_steps("bars", 0, 2)
    assert not any(map(stream.push, first))
    assert {one["symbol"] for one in stream.push(second[0])} == {row["symbol"] for row in first}


def test_a_book_stamped_before_its_step_does_not_complete_it():
    rows = [step[0] for step in whole_steps("book", 0, 135)]
    stream = new_stream("book", expect=rows[0]["symbol"])
    assert [stream.push(row) for row in rows[:-1]][-1]
    assert not stream.push(rows[-1] | {"timestamp": rows[-1]["timestamp"] - timedelta(seconds=1)})
    assert stream.push(rows[-1])


@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        ("book", {"bid_price_1": 1e6}, "crossed"),
        ("book", {"ask_size_1": None}, "Half of the best ask"),
        ("book", {"bid_size_1": 0, "ask_size_1": 0}, "empty"),
        ("book", {"bid_size_3": float("inf")}, "bid_size_3 must be"),
        ("book", {"amount": 10**400}, "amount must be"),
        ("book", {"timestamp": "2001-01-01T09:30"}, "late"),
        ("book", {"timestamp": "2099-01-01T09:30"}, "jumped ahead"),
        ("bars", {"timestamp": "2099-01-01"}, "jumped ahead"),
        ("bars", {"timestamp": 20240131}, "timestamp must be"),
        ("bars", {"timestamp": "9999-12-31"}, "timestamp must be"),
        ("bars", {"symbol": " "}, "symbol must be"),
        ("bars", {"close": True}, "close must be"),
        ("bars", {"open": "soon"}, "open must be"),
        ("bars", {"low": None}, "low is missing"),
        ("bars", {"close": 1e6}, "far outside"),
        ("bars", {"volume": 1}, "different bar"),
        ("bars", b"[1]", "object"),
        ("bars", b'{"symbol": ', "not JSON"),
        ("bars", b"\xff", "not JSON"),
        ("bars", b'{"complete": "now"}', "must be a time"),
        pytest.param("bars", b"[" * 50_000, "not JSON", id="nested"),
        pytest.param("bars", b"7" * 3 * MAX_LINE_BYTES, "longer than", id="long"),
    ],
)
def test_a_bad_line_gets_one_error_record_and_changes_nothing(kind, fault, message):
    rows = [row for step in whole_steps(kind, 0, 135 if kind == "book" else 8) for row in step]
    lines, at = as_lines(rows), len(rows) - 7
    bad = fault if isinstance(fault, bytes) else as_lines([rows[at - 1] | fault])[0]
    forecasts, (error,) = served(kind, [*lines[:at], bad, b" ", *lines[at:]])
    assert message in error["error"]
    assert error["line"] == at + 1
    assert forecasts
    assert (forecasts, []) == served(kind, lines)


anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=2
)


@pytest.mark.parametrize("kind", ["book", "bars"])
@given(data=st.data())
def test_any_value_in_any_column_is_taken_or_refused(kind, data):
    row = tables(kind)[0].row(0, named=True)
    row[data.draw(st.sampled_from([*row, "trading_day", "carried"]))] = data.draw(anything)
    forecasts, errors = served(kind, as_lines([row]))
    assert len(errors) <= 1
    json.dumps(forecasts, allow_nan=False)


def test_numbers_may_come_as_text():
    rows = tables("bars")[1].head(20)
    assert replay(new_stream("bars"), rows.cast(pl.String)) == replay(new_stream("bars"), rows)


def test_a_step_of_arrays_is_taken_whole_or_not_at_all():
    stream, bars = new_stream("bars"), {"open": [1, 2], "high": [1, 2], "low": [1, 2]}
    for symbols, close, message in [
        ("AB", [1, -2], "B: .*close"),
        ("AB", [1], "shape"),
        ("AA", [1, 2], "once"),
    ]:
        with pytest.raises(InputError, match=message):
            stream.push_step("2024-01-31", list(symbols), close=close, **bars)
    assert not stream.complete()
    assert stream.push_step("2024-01-31", ["A", "B"], close=[1, 2], **bars)


def test_a_stray_time_warns_in_python():
    stream, rows = new_stream("bars"), tables("bars")[1].head(9)
    first, *others = rows.to_dicts()
    with pytest.warns(UserWarning, match="2099"):
        forecasts = replay(stream, [first, first | {"timestamp": "2099-01-01"}, *others])
    assert_same_forecasts(forecasts, fitted_model("ridge", "bars").predict(rows, all=True))


def test_symbols_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(state, "MAX_SYMBOLS", 2)
    stream, (first, second, third, *_) = new_stream("bars"), whole_steps("bars", 0, 1)[0]
    assert not stream.push(first) + stream.push(second)
    with pytest.raises(InputError, match="at most 2 symbols"):
        stream.push(third)
    assert len({one["symbol"] for one in stream.complete()}) == 2


def test_history_of_the_other_kind_and_unknown_engines_are_refused():
    with pytest.raises(InputError, match="takes order books, and the data holds bars"):
        new_stream("book", history=read(tables("bars")[0]))
    with pytest.raises(InputError, match="no engine 'fast'"):
        new_stream("book", engine="fast")


@pytest.mark.parametrize(("name", "engine"), [("crossflow", "auto"), ("fdg-trans", "torch")])
def test_memory_does_not_grow_with_the_rows(name, engine):
    stream, held = Stream(fitted_model(name, "book").fitted, engine=engine), []
    rows = [step[0] for step in whole_steps("book", 0, 100)]
    replay(stream, rows)  # which loads the kernels
    gc.freeze()  # or each collection would walk all of PyTorch
    tracemalloc.start()
    for day in range(1, 5):
        assert replay(stream, [row | {"timestamp": row["timestamp"] + timedelta(day)} for row in rows])
        getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", None))()
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # A leak grows every day. The interpreter's own tables grow on some, by chance.
    assert min(np.diff(held)) < 8 * len(rows)  # less than a pointer per row
