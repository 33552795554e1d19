"""A user's own columns, from their scaling to the forecasts."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from tapecast import Forecaster, InputError, evaluate, simulate_bars, simulate_books
from tapecast.features.user_columns import Encoding
from tapecast.market.market import BAR_FIELDS

BARS = simulate_bars(stocks=24, days=200).market
NORMAL = np.random.default_rng(0).normal(size=BARS.present.shape)


def with_columns(market, categories=None, **columns):
    return replace(market, extras=columns, features=tuple(columns), categories=categories or {})


def encoded(values, later=None, **options):
    market = with_columns(BARS, x=values, **options)
    return dict(Encoding.fit("x", market).inputs(later or market))


@given(scale=st.sampled_from([1e-12, 1.0, 1e15]), tail=st.sampled_from([np.exp, np.sinh, lambda x: x**3 - 9]))
def test_any_scale_or_tail_gives_the_normal_score(scale, tail):
    inputs = encoded(scale * tail(NORMAL))
    assert np.corrcoef(inputs["x:score"].ravel(), NORMAL.ravel())[0, 1] > 0.995
    assert np.corrcoef(inputs["x:rank"].ravel(), norm.cdf(NORMAL).ravel())[0, 1] > 0.95
    assert all(0.5 < values.std() < 1.2 for values in inputs.values())


def test_a_flag_a_constant_and_gaps():
    flag = encoded(np.where(NORMAL > 1.5, np.nan, NORMAL > 0))
    assert list(flag) == ["x:score", "x:missing"]
    np.testing.assert_array_equal(np.sign(flag["x:score"]), np.where(NORMAL > 1.5, 0, np.sign(NORMAL)))
    np.testing.assert_allclose(encoded(0 * NORMAL + 7)["x:score"], 0, atol=1e-9)


def test_categories_are_known_by_label():
    codes = (NORMAL > 0).astype(float)
    later = with_columns(BARS, {"x": ("bank", "new", "oil")}, x=np.where(NORMAL > 1, 1, 2 * codes))
    inputs = encoded(codes, later, categories={"x": ("bank", "oil")})
    np.testing.assert_array_equal(inputs["x=oil"] > 0, (NORMAL > 0) & (NORMAL <= 1))
    with pytest.raises(InputError, match="held categories in training, and holds numbers"):
        encoded(codes, with_columns(BARS, x=NORMAL), categories={"x": ("bank", "oil")})


@cache
def planted(kind):
    """A market with no signal, to whose next return a factor adds; and that addition."""
    simulation = simulate_bars(24, 700, signal=0) if kind == "bars" else simulate_books(3, 10, 400, signal=0)
    market, rng = simulation.market, np.random.default_rng(1)
    factor, noise = rng.normal(size=(2, *market.present.shape))
    effect = 0.4 * np.diff(np.log(market.price), axis=0)[~market.starts[1:]].std(0) * factor
    growth = np.exp(np.cumsum(effect, axis=0) - effect)
    opens = {"open": np.vstack([growth[:1], growth[:-1]])} if kind == "bars" else {}
    fields = {
        name: (values.T * opens.get(name, growth).T).T
        if "price" in name or name in ("last", *BAR_FIELDS[:4])
        else values
        for name, values in market.fields.items()
    }
    if kind == "bars":
        fields["high"], fields["low"] = (
            pick(fields[name], fields["open"]) for name, pick in (("high", np.maximum), ("low", np.minimum))
        )
    return with_columns(replace(market, fields=fields), factor=np.exp(factor) * 1e6, noise=noise), effect


SHORTER = {"crossflow": {"steps": 120}, "lightgbm": {"rounds": 80, "learning_rate": 0.1, "leaves": 7}}


@pytest.mark.parametrize("kind", ["bars", "book"])
@pytest.mark.parametrize("name", ["ridge", "lightgbm", "crossflow"])
def test_a_planted_factor_is_found_and_matters_most(name, kind):
    market, effect = planted(kind)
    settings = {"members": 2 if kind == "bars" else 1, "tradable": False} | SHORTER.get(name, {})
    run = evaluate(market, name, horizon=1, settings=settings)
    rows = run.forecasts.filter(model=name).drop_nulls("actual")
    cells = np.searchsorted(market.times, rows["timestamp"]), market.columns(rows["symbol"].to_list())
    actual = pl.col("actual")
    r2 = (
        rows.with_columns(truth=effect[cells])
        .group_by("symbol")
        .agg(
            (1 - ((pl.col(column) - actual) ** 2).sum() / (actual**2).sum()).alias(column)
            for column in ("forecast", "truth")
        )
    )
    assert r2["forecast"].mean() > 0.8 * r2["truth"].mean() > 0.05
    assert next(iter(run.metrics["importance"][name])) == "factor"
    assert run.metrics["verdict"]["features_help"]


def test_the_input_table_names_the_columns_and_a_missing_one_is_an_error():
    market = with_columns(BARS, value=NORMAL)
    model = Forecaster("ridge").fit(market)
    table = model.features(market)
    assert {"symbol", "timestamp", "move", "relative_gap", "value:rank"} <= set(table.columns)
    assert table.equals(Forecaster("ridge").features(market))
    with pytest.raises(InputError, match="'value'"):
        model.predict(BARS)
