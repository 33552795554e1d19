"""The stream against batch prediction, on rows with accidents."""

from contextlib import suppress
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapecast import InputError, read
from tapecast.live.stream import Stream
from tests.live.test_clock import BOOKS, DAYS, assert_same_steps, live_steps
from tests.live.tiny import KEY, assert_same_forecasts, fitted_model, tables
from tests.market.accidents import PRICES, quotes, scaled, walk

PLACE = pl.col("timestamp").rank("dense")


def replayed(model, rows, history=None, **reading):
    """The forecasts, and the notes."""
    stream, forecasts, notes = Stream(model.fitted, history, **reading), [], []
    stream.on_note = notes.append
    for row in rows.to_dicts():
        with suppress(InputError):
            forecasts += stream.push(row)
    return forecasts + stream.complete(), notes


@pytest.mark.parametrize("name", ["ridge", "crossflow"])
def test_bars_with_bad_prices_a_split_and_a_dividend_stream_as_they_predict(name):
    model, (past, live) = fitted_model(name, "bars"), tables("bars")
    splitting, unlucky = (pl.col("symbol") == symbol for symbol in past["symbol"].unique().sort()[-2:])
    live = live.with_columns(prev_close=pl.when(splitting).then(pl.col("close").shift().over("symbol")))
    live = scaled(live, unlucky & PLACE.is_in([5, 6, 59]), 100, "close", "high")
    live = scaled(scaled(live, unlucky & (PLACE > 20), 10, *PRICES), unlucky & (PLACE > 20), 0.1, "volume")
    live = scaled(live, splitting & (PLACE > 30), 0.97, *PRICES, "prev_close")
    forecasts, notes = replayed(model, live, read(past))

    expected = model.predict(pl.concat([past, live], how="diagonal"), all=True)
    expected = expected.filter(pl.col("timestamp") > past["timestamp"].max())
    quoted = expected.join(live, on=KEY[:2]).with_columns(price=pl.col("close") * (1 + pl.col("forecast")))
    assert_same_forecasts(forecasts, quoted)
    assert ["1-for-10 split" in note for note in notes] == [True]


@pytest.mark.parametrize(("unadjusted", "said"), [(False, "left as quoted"), (True, "was adjusted")])
def test_a_small_gap_is_a_split_only_in_raw_prices(unadjusted, said):
    bars = scaled(walk(40), range(30), 1.5, *PRICES).rename({"date": "timestamp", "code": "symbol"})
    (note,) = replayed(fitted_model("ridge", "bars"), bars, unadjusted=unadjusted)[1]
    assert said in note


def test_a_change_of_contract_streams_as_it_predicts():
    model, rows = fitted_model("ridge", "bars"), tables("bars")[0].tail(300)
    rows = scaled(rows, PLACE > 98, 1.06, *PRICES).with_columns(contract=pl.format("RB{}", PLACE > 98))
    expected = model.predict(rows)
    assert_same_forecasts(replayed(model, rows)[0][-len(expected) :], expected)


@pytest.mark.parametrize("flag", ["true", " True", "1", 1.0, True])
def test_a_flag_is_spelled_as_in_a_file(flag):
    bars = walk(10).rename({"date": "timestamp", "code": "symbol"})
    bars = bars.with_columns(suspended=pl.when(PLACE == 5).then(pl.lit(flag)))
    assert len(read(bars)) == 9
    assert_same_steps(live_steps(bars.to_dicts(), "bars", DAYS), read(bars))


def test_books_with_bad_quotes_stream_as_they_predict_also_right_after_the_history():
    model, live = fitted_model("ridge", "book"), tables("book")[1]
    live = scaled(live, PLACE.is_in([141, 160, 161]), 0.5, "bid_price_1")
    later = pl.col("timestamp") > live["timestamp"].unique().sort()[139]
    forecasts, _ = replayed(model, live.filter(later), read(live.filter(~later)))
    assert read(live).notes["bad_rows"]
    assert_same_forecasts(forecasts, model.predict(live, all=True).filter(later))


def test_a_book_starts_afresh_at_a_masked_jump():
    model, book = fitted_model("ridge", "book"), scaled(quotes(400), range(150, 400), 100, "^.*price.*$")
    forecasts = model.predict(book, all=True)
    assert forecasts["actual"].abs().max() < 0.01
    since = pl.col("timestamp") >= book["timestamp"][170]
    later, afresh = forecasts.filter(since), model.predict(book.filter(since), all=True)
    assert_same_forecasts(later, afresh.drop("lower", "upper"))
    # Ranges remember the day's earlier misses, but the jump is not one of them.
    widths = (later["upper"] - later["lower"]) / (afresh["upper"] - afresh["lower"])
    assert widths.is_between(0.8, 1.25).all()
    assert_same_forecasts(replayed(model, book)[0], forecasts)


def test_no_forecast_comes_from_a_bad_last_close():
    model, live = fitted_model("ridge", "bars"), tables("bars")[1]
    bad = scaled(live, [len(live) - 1], 100, "close", "high")
    with pytest.warns(UserWarning, match=f"latest row of {live['symbol'][-1]} was set aside"):
        assert model.predict(bad).equals(model.predict(live[:-1]))


accidents = st.lists(
    st.tuples(
        st.integers(0, 39), st.sampled_from([1, 2, 5, 40]), st.sampled_from([0.01, 0.25, 0.5, 3.7, 10])
    ),
    max_size=3,
)


@given(accidents, st.sampled_from([PRICES, ["close", "high", "low"], ["low"], [*PRICES, "volume"]]))
def test_any_accidents_leave_the_bars_that_the_reader_leaves(planted, names):
    bars = walk(40).rename({"date": "timestamp", "code": "symbol"})
    for first, length, factor in planted:
        bars = scaled(bars, range(first + 1, first + 1 + length), factor, *names)
    assert_same_steps(live_steps(bars.to_dicts(), "bars", DAYS), read(bars))


@pytest.mark.parametrize("fallen", [2, 4, 8])
def test_a_fall_is_real_if_the_steps_later_rows_share_it(fallen):
    stocks = [walk(20, seed).with_columns(code=pl.lit(f"S{seed}")) for seed in range(8)]
    bars = pl.concat(
        scaled(one, range(15, 20), 0.28 if n < fallen else 1, *PRICES) for n, one in enumerate(stocks)
    )
    bars = bars.rename({"date": "timestamp", "code": "symbol"}).sort("timestamp", "symbol")
    assert read(bars).present.all() == (fallen > 2)
    assert_same_steps(live_steps(bars.to_dicts(), "bars", DAYS), read(bars))


@given(accidents, st.sampled_from(["^bid_price.*$", "^.*price.*$"]))
def test_any_accidents_leave_the_books_that_the_reader_leaves(planted, names):
    book = quotes(60).with_columns(pl.col("timestamp") + timedelta(seconds=4) * pl.int_range(60))
    for first, length, factor in planted:
        book = scaled(book, range(first + 1, first + 1 + length), factor, names)
    assert_same_steps(live_steps(book.to_dicts(), "book", BOOKS), read(book, clock=BOOKS))


def test_look_alike_trades_both_count_and_a_resent_snapshot_does_not():
    snapshot = quotes(1).row(0, named=True) | {"amount": 7.0}
    trade = snapshot | {"timestamp": snapshot["timestamp"] - timedelta(seconds=1)}
    deeper = snapshot | {"bid_price_6": 19.0, "bid_size_6": 1.0}
    for rows, amount in [
        ([snapshot] * 2, 7),
        ([trade] * 2, 14),
        ([deeper, deeper | {"bid_size_6": 2.0}], 14),
    ]:
        (step,) = live_steps(rows, "book", BOOKS)
        assert step.fields["amount"].item() == amount


def test_a_later_version_of_a_bar_replaces_it_and_closes_alone_are_bars():
    bar = {
        "timestamp": "2024-01-02",
        "symbol": "A",
        "open": 10,
        "high": 11,
        "low": 9,
        "close": 10,
        "volume": 5,
    }
    rows = [bar, bar | {"close": 10.5, "volume": 6}, {"timestamp": "2024-01-03", "symbol": "A", "close": 12}]
    found = [[step.fields[name].item() for name in PRICES] for step in live_steps(rows, "bars", DAYS)]
    np.testing.assert_array_equal(found, [[10, 11, 9, 10.5], [12] * 4])


def test_fewer_levels_than_in_training_draw_one_note():
    model, rows = fitted_model("ridge", "book"), tables("book")[1].head(20)
    assert not replayed(model, rows)[1]
    (note,) = replayed(model, rows.drop("^.*_[345]$"))[1]
    assert "learned from 5 levels" in note
    assert "has 2" in note
