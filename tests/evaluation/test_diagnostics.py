"""Diagnostics against pandas, with the steps that alphalens takes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tapecast.labels import ENTRIES
from tapecast.market.simulator import simulate_bars
from tests.evaluation.cheap_runs import make_run, score_of


@pytest.mark.parametrize("horizon", [1, 3])
def test_diagnostics_match_pandas_despite_gaps(horizon):
    rng, simulation = np.random.default_rng(0), simulate_bars(stocks=17, days=280)
    market = simulation.market.steps(230, 280)  # across a new year
    present = rng.random(market.present.shape) > 0.03
    sectors = np.broadcast_to(np.arange(18) % 2.0, present.shape)
    fields = {name: np.where(present, values, np.nan) for name, values in market.fields.items()}
    market = replace(
        market, present=present, fields=fields, extras={"sector": sectors}, categories={"sector": ("a", "b")}
    )
    forecast = np.where(present, simulation.expected(1)[230:] + rng.normal(0, 0.01, 18), np.nan)
    found = score_of(make_run(market, {("m", horizon): forecast}, groups="sector"), "m")["diagnostics"]

    factor, prices = (
        pd.DataFrame(one[:, :17], market.times) for one in (forecast, ENTRIES["next-vwap"].price(market))
    )

    def forward(held):
        return (prices.shift(-1 - held) / prices.shift(-1) - 1).where(factor.notna())

    def ics(returns):
        return factor.where(returns.notna()).rank(axis=1).corrwith(returns.rank(axis=1), axis=1)

    returns = forward(horizon)
    assert found["decay"] == pytest.approx({held: ics(forward(int(held))).mean() for held in found["decay"]})
    assert list(found["decay"])[-3:] == ["5", "10", "20"]
    assert found["by_year"] == pytest.approx(ics(returns).groupby(lambda day: str(day.year)).mean().to_dict())
    for group, name in enumerate("ab"):
        assert found["by_group"][name] == pytest.approx(ics(returns.where(sectors[:, :17] == group)).mean())

    quantile = factor.apply(lambda day: pd.qcut(day, 5, labels=False), axis=1)
    excess = returns.sub(returns.mean(axis=1), axis=0)
    for number in range(5):
        held = quantile == number
        assert found["quantile_returns_bp"][number] == pytest.approx(1e4 * excess[held].mean(axis=1).mean())
        new = (held & ~held.shift(horizon, fill_value=False)).sum(axis=1) / held.sum(axis=1)
        assert found["quantile_turnover"][number] == pytest.approx(new[horizon:].mean())
    ranks = factor.rank(axis=1)
    assert found["rank_autocorrelation"] == pytest.approx(ranks.corrwith(ranks.shift(horizon), axis=1).mean())
