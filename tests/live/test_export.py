import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from tapecast import InputError, read
from tapecast.live.export import export
from tapecast.live.stream import Stream
from tapecast.models.torch import onnx as graphs
from tests.live.tiny import EVERY_NETWORK, fitted_model, tables


def description(session):
    return json.loads(session.get_modelmeta().custom_metadata_map["tapecast"])


@pytest.mark.parametrize(("name", "kind", "recipe"), EVERY_NETWORK)
def test_every_network_matches_pytorch_at_any_size(name, kind, recipe, tmp_path):
    fitted = fitted_model(name, kind, recipe).fitted
    files = export(fitted, tmp_path / "net.onnx")
    assert sorted(files) == sorted(tmp_path.iterdir())
    for file, (symbol, estimator) in zip(files, fitted.estimators.items(), strict=True):
        onnx.checker.check_model(file, full_check=True)
        session = onnxruntime.InferenceSession(file)
        assert description(session)["only_for"] == (symbol or None)
        assert file.name == (f"net.{symbol}.onnx" if len(files) > 1 else "net.onnx")
        for stocks, count in ((1, 1), (7, 5)):
            arguments = estimator.example_arguments(stocks, count)
            assert arguments[0].shape[-1] == len(description(session)["columns"])
            names = (
                ["x", "returns", "present", "ids"]
                if estimator.layout == "panel"
                else ["x", "present", "ids", "state"]
            )
            given = dict(zip(names, arguments, strict=False))
            found = session.run(None, {one.name: given[one.name] for one in session.get_inputs()})
            with torch.no_grad():
                expected = estimator.ensemble(*map(torch.from_numpy, arguments))
            for ours, theirs in zip(found, expected if len(found) > 1 else [expected], strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5, strict=True)


def test_the_manuals_recipe_turns_outputs_into_forecasts(tmp_path):
    model, market = fitted_model("crossflow", "book"), read(tables("book")[1]).steps(20, 180)
    session = onnxruntime.InferenceSession(export(model.fitted, tmp_path / "net.onnx")[0])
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


def test_a_trace_that_freezes_a_size_is_refused_and_streams_with_pytorch(tmp_path, monkeypatch):
    fitted = fitted_model("fdg-trans", "book").fitted
    member = fitted.estimators[""].members[0]
    forward = member.forward
    monkeypatch.setattr(member, "forward", lambda x: forward(x) * len(x))
    with pytest.raises(InputError, match="results would differ"):
        export(fitted, tmp_path / "net.onnx")
    assert Stream(fitted).engine == "torch"


def test_without_onnx_export_says_what_to_install_and_the_stream_still_runs(tmp_path, monkeypatch):
    fitted = fitted_model("crossflow", "bars").fitted
    monkeypatch.setattr(graphs, "find_spec", lambda name: None)
    for attempt in (lambda: export(fitted, tmp_path / "net.onnx"), lambda: Stream(fitted, engine="onnx")):
        with pytest.raises(InputError, match="pip install onnx onnxruntime onnxscript"):
            attempt()
    assert Stream(fitted).engine == "torch"
