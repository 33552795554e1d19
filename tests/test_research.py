"""What every model must do with joined tables, a universe and each entry."""

from functools import cache
from itertools import cycle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tapecast import Forecaster, read, simulate_bars, simulate_books
from tapecast.labels import ENTRIES
from tapecast.models.registry import MODELS
from tests.live.tiny import assert_same_forecasts, replay
from tests.small import LEARNING_MODELS, small

PRICES = pl.col("^.*price.*$", "^(open|high|low|close|last|prev_close)$")
time, symbol = pl.col("timestamp"), pl.col("symbol")

# Each model on bars takes the next entry in turn, and the defaults for many stocks take them all.
_entries = cycle(ENTRIES)
CASES = [(name, kind, next(_entries) if kind == "bars" else "close") for name, kind in LEARNING_MODELS]
CASES += [
    (name, "wide", entry)
    for name, entry in zip(("crossflow", "ridge", "lightgbm", "ridge"), ENTRIES, strict=True)
]


@cache
def research(kind):
    """Rows, a table of factors, a universe that SIM0 is never in and SIM1 leaves, and two times."""
    if kind == "book":
        market, split, cut = simulate_books(stocks=4, days=3, steps=170).market, 680, 830
    else:
        market, split, cut = simulate_bars(54 if kind == "wide" else 4, 150).market, 130, 140
    rows, rng = market.to_polars(), np.random.default_rng(0)
    factors = rows.select(
        time,
        symbol,
        value=pl.Series(rng.lognormal(size=len(rows))),
        sector=pl.Series(rng.choice(["oil", "bank"], len(rows))),
    )
    universe = pl.DataFrame({"symbol": market.symbols[1:]}).with_columns(
        start=market.days[0].item(),
        end=pl.when(symbol == market.symbols[1])
        .then(market.days[split - 1].item())
        .otherwise(market.days[-1].item()),
    )
    return (
        rows.filter(time <= market.times[cut + 9].item()),
        factors,
        universe,
        market.times[split].item(),
        market.times[cut].item(),
    )


@cache
def markets(kind):
    """As it is, and with all changed that comes after the cut or lies outside the universe."""
    rows, factors, universe, split, cut = research(kind)
    outsider, leaver = rows["symbol"].unique().sort()[:2]
    foreign = (time > cut) | (symbol == outsider) | ((symbol == leaver) & (time >= split))
    wobble = 1 + pl.Series(np.random.default_rng(1).normal(0, 0.002, len(rows))) * foreign
    other_factors = factors.with_columns(
        pl.col("value") * (1 + 9 * foreign), sector=pl.when(foreign).then(pl.lit("art")).otherwise("sector")
    )
    changed = read(rows.with_columns(PRICES * wobble), join=other_factors, universe=universe)
    return read(rows, join=factors, universe=universe), changed


@pytest.mark.parametrize(("name", "kind", "entry"), CASES)
def test_forecasts_see_no_future_and_no_outsider_and_are_saved_and_streamed(name, kind, entry, tmp_path):
    (rows, factors, universe, split, cut), (market, changed) = research(kind), markets(kind)
    reads, first = MODELS[name].reads_features, int(np.searchsorted(market.times, np.datetime64(split)))
    settings = small(name, "book" if kind == "book" else "bars", calibrate=False, features=reads)
    needed = first if kind == "book" else 0  # a book's forecasts read no earlier day

    def fitted(market):
        return Forecaster(name, [1, 3], entry=entry, settings=settings).fit(market.steps(0, first))

    def forecasts(model, data, **reading):
        table = model.predict(data, all=True, **reading)
        return table.filter(time.is_between(split, cut)).drop("actual", "in_sample")

    model = fitted(market)
    whole = forecasts(model, market.steps(needed, len(market)))
    assert model.fitted.spec.features == ("value", "sector") * reads
    assert (model.fitted.spec.settings.shared.inputs == "wide") == (kind == "wide")
    assert whole["forecast"].std() > 0
    assert not set(market.symbols[:2]) & set(whole["symbol"])

    found = forecasts(fitted(changed), changed.steps(needed, len(changed)))
    assert_frame_equal(found, whole, abs_tol=1e-4 * whole["forecast"].std())

    model.save(tmp_path / "model")
    loaded = Forecaster.load(tmp_path / "model")
    found = forecasts(
        loaded, rows.filter(time >= market.times[needed].item()), join=factors, universe=universe
    )
    assert_frame_equal(found, whole, check_exact=True)
    stream = loaded.stream(rows.filter(time < split), join=factors, universe=universe, engine="torch")
    assert_same_forecasts(replay(stream, rows.filter(time.is_between(split, cut))), whole)
