import json
from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from tapecast import Forecaster, InputError, read
from tapecast.forecaster.online import HORIZONS, OnlineCorrection
from tapecast.live.export import export
from tapecast.live.stream import Stream
from tapecast.models.registry import MODELS
from tapecast.models.torch import onnx as graphs
from tests.live.tiny import assert_same_forecasts, fitted_model, replay, short_feed, tables
from tests.small import small


def description(session):
    return json.loads(session.get_modelmeta().custom_metadata_map["tapecast"])


def assert_matches_pytorch(file, estimator):
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    declared = estimator.input_axes | estimator.output_axes
    for one in (*session.get_inputs(), *session.get_outputs()):
        assert {axis: size for axis, size in enumerate(one.shape) if not isinstance(size, int)} == declared[
            one.name
        ]
    for stocks, count in ((1, 1), (7, 5)):
        given = dict(zip(estimator.input_axes, estimator.example_arguments(stocks, count), strict=True))
        assert given["x"].shape[-1] == len(description(session)["columns"])
        found = session.run(None, {one.name: given[one.name] for one in session.get_inputs()})
        with torch.no_grad():
            expected = estimator.ensemble(*map(torch.from_numpy, given.values()))
        for ours, theirs in zip(found, expected if len(found) > 1 else [expected], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5, strict=True)
    return session


# An export takes seconds, so each network has one. Only agkn's recipe changes its graph.
@pytest.mark.filterwarnings("ignore:The file holds the network without")
@pytest.mark.parametrize(
    "name", [name for name, model in MODELS.items() if hasattr(model.estimator, "layout")]
)
def test_every_network_matches_pytorch_at_any_size(name, tmp_path, monkeypatch):
    recipe = ["paper"] if name == "agkn" else []
    fitted = fitted_model(name, next(iter(MODELS[name].settings)), *recipe).fitted
    if name == "tlob":  # its first six layers are one pair of kinds, three times over
        fitted = deepcopy(fitted)
        del fitted.estimators[""].members[0].layers[:4]
        monkeypatch.setattr(graphs, "_exported", {})
    assert export(fitted, tmp_path / "net.onnx") == list(tmp_path.iterdir()) == [tmp_path / "net.onnx"]
    session = assert_matches_pytorch(tmp_path / "net.onnx", fitted.estimators[""])
    assert description(session)["only_for"] is None
    assert b".py" not in (tmp_path / "net.onnx").read_bytes()  # no paths of this machine


@pytest.mark.parametrize("engine", ["torch", "onnx"])
@pytest.mark.parametrize(
    ("name", "kind"), [("crossflow", "book"), ("fdg-trans", "book"), ("a-bilstm", "bars")]
)
def test_either_engine_starts_cold(name, kind, engine):
    model, live = fitted_model(name, kind), short_feed(kind)
    stream = Stream(model.fitted, engine=engine)
    assert stream.engine == engine
    assert_same_forecasts(replay(stream, live), model.predict(live, all=True))


def test_each_stock_and_member_has_its_own_weights_and_unread_inputs_are_left_out(tmp_path):
    settings = small("agkn", "bars", members=2, pooling="each")
    fitted = (
        Forecaster("agkn/no-stock-axis", settings=settings, target="SIM1,SIM2").fit(tables("bars")[0]).fitted
    )
    files = export(fitted, tmp_path / "net.onnx")
    assert len(files) == 2
    for file, (symbol, estimator) in zip(files, fitted.estimators.items(), strict=True):
        session = assert_matches_pytorch(file, estimator)
        assert (file.name, description(session)["only_for"]) == (f"net.{symbol}.onnx", symbol)
        assert [one.name for one in session.get_inputs()] == ["x", "present"]


def test_the_manuals_recipe_gives_the_forecasts_before_their_online_correction(tmp_path, monkeypatch):
    model, market = fitted_model("crossflow", "book"), read(tables("book")[1]).steps(20, 180)
    with pytest.warns(UserWarning, match="without its online correction"):
        session = onnxruntime.InferenceSession(export(model.fitted, tmp_path / "net.onnx")[0])
    monkeypatch.setattr(OnlineCorrection, "advance", lambda _, outputs, *__: outputs[..., : -len(HORIZONS)])
    about, inputs = description(session), model.fitted.input_maker().run(market)
    known = about["symbols"]
    ids = np.array([known.index(symbol) if symbol in known else len(known) for symbol in market.symbols])
    members, views, _, size = session.get_inputs()[-1].shape
    state = np.zeros((members, views, len(ids), size), np.float32)
    for values, present in zip(inputs.values, inputs.present.astype(np.float32), strict=True):
        step = {"x": values[None, :, None], "present": present[None, :, None], "ids": ids, "state": state}
        outputs, state = session.run(None, step)
    output = outputs[0, :, 0, about["output_horizons"].index(5)]
    forecasts = output * inputs.volatility[-1] * 5**0.5 * about["slopes"][about["horizons"].index(5)]
    np.testing.assert_allclose(
        model.fitted.units(inputs, [5])[-1, :, 0], inputs.volatility[-1] * 5**0.5, rtol=1e-6
    )
    expected = model.predict(market).filter(horizon=5).sort("symbol")
    np.testing.assert_allclose(forecasts, expected["forecast"], atol=1e-7)


def test_refusals_write_nothing(tmp_path):
    with pytest.raises(InputError, match="ridge is not a network"):
        export(fitted_model("ridge", "bars").fitted, tmp_path / "net.onnx")
    fitted = fitted_model("fdg-trans", "book", "paper").fitted
    with pytest.raises(InputError, match=r"End its name with \.onnx"):
        export(fitted, tmp_path / "net.csv")
    taken = tmp_path / f"net.{fitted.spec.symbols[-1]}.onnx"
    taken.write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        export(fitted, tmp_path / "net.onnx")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_network_that_freezes_a_size_is_refused_and_streams_with_pytorch(tmp_path, monkeypatch):
    fitted = fitted_model("fdg-trans", "book").fitted
    member = fitted.estimators[""].members[0]
    forward = member.forward
    assert Stream(fitted).engine == "onnx"
    monkeypatch.setattr(member, "forward", lambda x: forward(x) * len(x))
    with pytest.raises(InputError, match="results would differ"):  # from the graph that was exported before
        export(fitted, tmp_path / "net.onnx")
    with pytest.warns(UserWarning, match="PyTorch runs .* would differ"):
        assert Stream(fitted).engine == "torch"
    monkeypatch.setattr(graphs, "_exported", {})
    with pytest.raises(InputError, match="cannot be written as ONNX"):
        export(fitted, tmp_path / "net.onnx")


def test_bars_stream_with_pytorch_by_default():
    assert Stream(fitted_model("a-bilstm", "bars").fitted).engine == "torch"


def test_without_onnx_export_says_what_to_install_and_the_stream_still_runs(tmp_path, monkeypatch):
    fitted = fitted_model("fdg-trans", "book").fitted
    monkeypatch.setattr(graphs, "find_spec", lambda name: None)
    for attempt in (lambda: export(fitted, tmp_path / "net.onnx"), lambda: Stream(fitted, engine="onnx")):
        with pytest.raises(InputError, match="pip install onnx onnxruntime onnxscript"):
            attempt()
    with pytest.warns(UserWarning, match="PyTorch runs .* not installed"):
        assert Stream(fitted).engine == "torch"
