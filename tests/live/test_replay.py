"""A replay through the stream against batch prediction, which reads whole tables by other code."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tapecast import Forecaster, read
from tapecast.live.stream import Stream
from tests.live.tiny import KEY, assert_same_forecasts, fitted_model, replay, short_feed, tables
from tests.small import EVERY_RECIPE


@pytest.mark.parametrize(("name", "kind", "recipe"), EVERY_RECIPE)
def test_every_model_streams_what_it_predicts_through_a_restart(name, kind, recipe, tmp_path):
    model, past, live = fitted_model(name, kind, recipe), tables(kind)[0], short_feed(kind)
    past = past.filter(pl.col("timestamp").rank("dense", descending=True) <= 200)
    expected = model.predict(pl.concat([past, live]), all=True)
    expected = expected.filter(pl.col("timestamp") > past["timestamp"].max())
    assert name == "no-change" or expected["forecast"].std() > 1e-10
    options, cut = {"engine": "torch", "state": tmp_path / "state"}, len(live) * 7 // 8
    with Stream(model.fitted, read(past), **options) as stream:
        forecasts = [one for row in live[:cut].to_dicts() for one in stream.push(row)]
        stream._journal._save()
    assert_same_forecasts(forecasts + replay(Stream(model.fitted, **options), live[cut:]), expected)


@pytest.mark.parametrize(
    ("name", "kind", "cut", "engine"),
    [("crossflow", "book", 28, "auto"), ("fdg-trans", "book", 150, "torch"), ("agkn", "bars", 28, "torch")],
)
def test_history_may_end_within_a_stretch_and_within_a_silence(name, kind, cut, engine):
    model, live = fitted_model(name, kind), tables(kind)[1]
    later = pl.col("timestamp") > live["timestamp"].unique().sort()[cut]
    stream = Stream(model.fitted, read(live.filter(~later)), engine=engine)
    assert_same_forecasts(replay(stream, live.filter(later)), model.predict(live, all=True).filter(later))


@pytest.mark.parametrize("kind", ["book", "bars"])
def test_arrays_give_each_steps_forecasts_at_once(kind):
    model, market = fitted_model("crossflow", kind), read(tables(kind)[1])
    stream, forecasts = Stream(model.fitted), []
    for step, (time, present) in enumerate(zip(market.times, market.present, strict=True)):
        fields = {name: values[step, present] for name, values in market.fields.items()}
        own = stream.push_step(time, np.array(market.symbols)[present], **fields)
        assert all(forecast["timestamp"] == time for forecast in own)
        forecasts += own
    assert_same_forecasts(forecasts, model.predict(market, all=True))


@pytest.mark.parametrize(
    ("name", "settings"), [("no-change", {}), ("ridge", {"pooling": "each", "calibrate": False})]
)
def test_single_steps_follow_classes_halts_and_short_breaks(name, settings):
    past, live = tables("book")
    model = Forecaster(name, [1, 5], label="direction", warm_up=3, settings=settings)
    model.fit(read(past, break_after="3s"))
    live = live.with_columns(halted=pl.int_range(pl.len()) == 400)
    streamed, expected = replay(model.stream(), live), model.predict(live, all=True)
    assert_same_forecasts(streamed, expected)
    np.testing.assert_allclose(
        pl.DataFrame(streamed).sort(KEY)["p_up"], expected.sort(KEY)["p_up"], atol=1e-6
    )


def test_real_books_and_bars(real_data):
    books = pl.scan_parquet(real_data / "book").filter(pl.col("timestamp").dt.ordinal_day() == 2).collect()
    bars = read(real_data / "daily" / "pharma").to_polars()
    for rows in (books.sort("timestamp").head(6000), bars.tail(1500)):
        model = Forecaster(settings={"steps": 3, "members": 1, "calibrate": False}).fit(rows)
        assert_same_forecasts(
            replay(Stream(model.fitted, engine="torch"), rows), model.predict(rows, all=True)
        )


@pytest.mark.parametrize("folder", ["format-1", "format-2", None])
def test_stored_and_one_level_models_stream_what_they_predict(folder):
    rows = tables("book")[1]
    if folder:
        stored = Path(__file__).parents[1] / "stored" / folder
        model, rows = (
            Forecaster.load(stored / "models/crossflow-book"),
            pl.read_parquet(stored / "simulated-book.parquet"),
        )
    else:
        model = Forecaster("ridge", 1, settings={"calibrate": False}).fit(rows.drop("^.*_[2345]$"))
    # test_stored_states.py runs such a network on ONNX Runtime.
    assert_same_forecasts(replay(model.stream(engine="torch"), rows), model.predict(rows, all=True))
