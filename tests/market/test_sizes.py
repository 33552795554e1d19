"""Quotes without sizes, from reading to trading."""

import numpy as np
import polars as pl
import pytest

from tapecast import Forecaster, InputError, backtest, evaluate, read, simulate_books
from tapecast.evaluation.run import Run
from tapecast.features import books
from tests.live.tiny import assert_same_forecasts, replay
from tests.small import small


@pytest.fixture(scope="module")
def sized():
    return simulate_books(stocks=2, days=3, steps=200, depth=2).market.to_polars()


@pytest.fixture(scope="module")
def quotes(sized):
    return sized.select(pl.exclude("^.*size.*$"))


def test_a_converted_table_reads_back_without_sizes(quotes, sized, tmp_path):
    market = read(quotes)
    np.testing.assert_array_equal(market.price, read(sized).price)
    assert market.to_polars()["bid_size_2"].count() == 0
    market.to_polars().write_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv").to_polars().equals(market.to_polars())


def test_the_imbalance_is_neutral_and_the_flow_tells_which_quote_moved():
    rows = {"timestamp": [f"2024-01-02 09:00:0{second}" for second in range(4)]}
    market = read(pl.DataFrame(rows | {"bid": [10, 11, 11, 11], "ask": [13, 13, 13, 12]}))
    inputs = books.advance(market, np.zeros((1, books.STATE_SIZE)))[0][:, 0]
    assert not inputs[:, books.NAMES.index("imbalance_1")].any()
    assert np.sign(inputs[:, books.NAMES.index("flow")]).tolist() == [0, 1, 0, -1]


@pytest.mark.parametrize(
    ("name", "recipe"), [("ridge", "default"), ("deepatt", "default"), ("deepatt", "paper")]
)
def test_a_model_without_sizes_streams_what_it_predicts_and_ignores_any(name, recipe, quotes, sized):
    model = Forecaster(name, 5, recipe=recipe, settings=small(name, "book", calibrate=False)).fit(quotes)
    day = pl.col("timestamp") < quotes["timestamp"][360]
    expected = model.predict(quotes.filter(day), all=True)
    assert expected["forecast"].std() > 0
    assert model.predict(sized.filter(day), all=True).equals(expected)
    for rows in (quotes, sized):
        assert_same_forecasts(replay(model.stream(engine="torch"), rows.filter(day)), expected)


def test_a_model_that_reads_sizes_refuses_quotes_without(quotes, sized):
    model = Forecaster("ridge", 5).fit(sized)
    with pytest.raises(InputError, match="these quotes have none"):
        model.predict(quotes)
    with pytest.raises(InputError, match="bid_size_1"):
        model.stream().push(quotes.row(0, named=True))
    with pytest.raises(InputError, match=r"has sizes and .* has none"):
        read([sized, quotes])


def test_only_the_stake_limits_a_trade(tmp_path):
    # A price that climbs and falls in long runs, by far more than its spread.
    bid = 100 + np.abs(np.arange(1800) % 120 - 60) / 10
    times = (
        np.datetime64("2024-01-02T09", "ms")
        + np.arange(1800) // 600 * 86_400_000
        + np.arange(1800) % 600 * 1000
    )
    run = evaluate(pl.DataFrame({"timestamp": times, "bid": bid, "ask": bid + 0.01}), "ridge", horizon=10)
    run.save(tmp_path / "run")
    result = backtest(Run.load(tmp_path / "run"), capital=1e6)
    assert (result.fills["shares"] * result.fills["price"]).abs().max() == pytest.approx(1e6, rel=0.05)


def test_the_typed_file(real_data):
    market = read(real_data / "formats/typed/quotes_without_sizes.csv")
    assert (len(market), market.price[-1, 0]) == (15, pytest.approx(1.515))
