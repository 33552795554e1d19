import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, spearmanr

from tapecast import Forecaster, evaluate, simulate_bars, simulate_books
from tapecast.features.cross_section import ranks_over_stocks
from tapecast.features.featurizer import Featurizer
from tapecast.forecaster import calibration, splits
from tapecast.forecaster.ranges.books import half_width
from tapecast.forecaster.splits import held_out_blocks, member_parts, train_val_split
from tapecast.labels import ReturnLabel
from tapecast.models.settings import FitSettings

SIMULATION = simulate_books(stocks=2, days=10, steps=400, signal=0.4, lead_lag=0)
MARKET, HORIZONS = SIMULATION.market, (20, 100)
FEATURIZER = Featurizer("book", "market")
INPUTS = FEATURIZER.run(MARKET)
LABELS = np.stack([ReturnLabel(h).outcomes(MARKET) / INPUTS.unit / np.sqrt(h) for h in HORIZONS], axis=-1)


def split(block, labels=LABELS, smooth=None):
    return train_val_split(
        INPUTS, np.ones_like(INPUTS.unit), labels, [*map(ReturnLabel, HORIZONS)], block, 0, smooth
    )


def test_members_hold_out_whole_days_from_the_latest_back():
    blocks = held_out_blocks(MARKET, MARKET.present, 6, 0.2)
    assert [(block.start // 800, block.stop // 800) for block in blocks] == [
        (8, 10),
        (6, 8),
        (4, 6),
        (2, 4),
        (0, 2),
        (8, 10),
    ]


def test_members_learn_from_histories_between_all_days_and_the_recent_ones(monkeypatch):
    def days_learned(**settings):
        settings = FitSettings(members=3, validation=0.1, calibrate=False, **settings)
        parts = member_parts(MARKET, MARKET.present, settings, 1)
        return [len({*range(part.first, 8000)} - {*range(8000)[part.held_out]}) / 800 for part in parts]

    assert days_learned(recent_days=2) == days_learned() == [9, 9, 9]  # too few rows to spare any
    monkeypatch.setattr(splits, "_RECENT_ROWS", 0)
    assert days_learned(recent_days=2) == pytest.approx([9, 20**0.5, 2], abs=0.01)


def test_with_few_outcomes_every_step_is_held_out_once():
    day = MARKET.steps(0, 800)
    parts = member_parts(day, day.present, FitSettings(members=4, validation=0.1), 10)
    assert [part.held_out for part in parts] == [slice(first, first + 200) for first in (600, 400, 200, 0)]


@pytest.mark.parametrize(("stocks", "days"), [(10, 8), (30, 4), (300, 4)])
def test_a_books_calibration_takes_100_000_rows_or_its_usual_share(stocks, days):
    labelled = np.ones((len(MARKET), stocks), bool)
    parts = member_parts(MARKET, labelled, FitSettings(members=4, validation=0.1), 1)
    assert sum(part.held_out.stop - part.held_out.start for part in parts) == 800 * days


def test_one_day_is_held_out_by_time():
    day = MARKET.steps(0, 800)
    assert held_out_blocks(day, day.present, 1, 0.25) == [slice(600, 800)]


@given(first=st.integers(500, 6000), length=st.integers(150, 1500))
def test_no_label_spans_training_and_held_out_steps(first, length):
    one = split(slice(first, first + length))
    for column, horizon in enumerate(HORIZONS):
        steps = np.flatnonzero(~np.isnan(one.labels[:, 0, column]))
        assert ((steps + horizon < first) | (steps >= first + length)).all()
        held_out = np.flatnonzero(~np.isnan(one.held_out_labels[:, 0, column]))
        assert (held_out + horizon < length).all()


def test_smoothed_labels_are_nearer_the_truth_and_ignore_held_out_outcomes():
    block = slice(6400, 8000)
    smoothed, truth = (
        split(block, smooth=FEATURIZER.schema).labels,
        SIMULATION.expected(100) / INPUTS.unit / 10,
    )
    assert np.nanmean((smoothed[..., 1] - truth) ** 2) < np.nanmean((LABELS[..., 1] - truth) ** 2) / 2
    other = LABELS.copy()
    other[block] *= -1
    np.testing.assert_array_equal(split(block, other, FEATURIZER.schema).labels, smoothed)


def test_ranks_keep_the_order_and_skip_missing_returns():
    returns = np.random.default_rng(0).standard_cauchy((3, 400))
    returns[:, ::7] = np.nan
    ranks = ranks_over_stocks(returns)
    np.testing.assert_array_equal(np.isnan(ranks), np.isnan(returns))
    np.testing.assert_allclose([np.nanmean(ranks, 1), np.nanstd(ranks, 1) - 1], 0, atol=1e-4)
    assert spearmanr(ranks[0], returns[0], nan_policy="omit").statistic == pytest.approx(1)


def test_a_ranking_model_still_forecasts_returns():
    market = simulate_bars(stocks=24, days=500, signal=0.3, lead_lag=0).market
    assert Forecaster("ridge", index="SIMX").fit(market).fitted.state.ranked
    rows = evaluate(market, "ridge", index="SIMX").forecasts.filter(model="ridge").drop_nulls()
    assert np.polyfit(rows["forecast"], rows["actual"], 1)[0] == pytest.approx(1, abs=0.15)


def test_the_slope_follows_ample_evidence_and_distrusts_luck():
    forecasts, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    assert calibration.slope(forecasts, 0.4 * forecasts + noise, np.arange(50_000), 1) == pytest.approx(
        0.4, abs=0.02
    )
    by_luck = [
        calibration.slope(one / 10, other, np.arange(500), 1)
        for one, other in zip(*(a.reshape(100, -1) for a in (forecasts, noise)), strict=True)
    ]
    assert np.mean(by_luck) < 0.15


def test_the_slope_grows_with_the_evidence_and_has_no_cliff():
    forecasts, noise = np.random.default_rng(0).normal(size=(2, 400))
    noise -= forecasts * (forecasts @ noise) / (forecasts @ forecasts)
    outcomes = [t / 20 * forecasts + noise for t in np.arange(0.5, 4.1, 0.25)]
    # Each forecast has the right size, and only its t-statistic differs.
    slopes = [calibration.slope(one - noise, one, np.arange(400), 1, 0.6) for one in outcomes]
    assert slopes[0] > 0.4
    assert 0 < np.diff(slopes).min() <= np.diff(slopes).max() < 0.1
    assert slopes[-1] == pytest.approx(1, abs=0.1)


@given(coverage=st.floats(0.5, 0.95))
def test_the_half_width_is_the_quantile_of_absolute_errors(coverage):
    errors = np.random.default_rng(0).normal(size=50_000)
    assert half_width(errors, coverage) == pytest.approx(norm.ppf(0.5 + coverage / 2), abs=0.03)
