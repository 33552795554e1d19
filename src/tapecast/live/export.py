"""Write a model's networks as ONNX files that describe themselves."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tapecast.errors import InputError
from tapecast.models.torch.estimator import NetworkLearner
from tapecast.models.torch.onnx import onnx_graph
from tapecast.outputs import check_file, new_file
from tapecast.pipeline.model import Fitted


def export(fitted: Fitted, path: str | Path, *, overwrite: bool = False) -> list[Path]:
    """Returns the files written: `path`, or `NAME.SYMBOL.onnx` beside it for each of several networks."""
    path = Path(path)
    networks = {symbol: one for symbol, one in fitted.learners.items() if isinstance(one, NetworkLearner)}
    if not networks:
        raise InputError(f"{fitted.name} is not a network, so it has no ONNX form. It does stream.")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"Cannot tell how to write {path}. End its name with .onnx.")
    files = {
        symbol: path.with_stem(f"{path.stem}.{quote(symbol, safe='')}") if len(networks) > 1 else path
        for symbol in networks
    }
    for file in files.values():
        check_file(file, overwrite=overwrite)
    graphs = {symbol: onnx_graph(learner) for symbol, learner in networks.items()}
    for symbol, graph in graphs.items():
        graph.metadata_props.add(
            key="tapecast", value=json.dumps(_description(fitted, networks[symbol], symbol))
        )
        with new_file(files[symbol], overwrite=overwrite) as draft:
            draft.write_bytes(graph.SerializeToString())
    return list(files.values())


def _description(fitted: Fitted, learner: NetworkLearner, symbol: str) -> dict[str, Any]:
    columns = learner.task.columns.names
    modes = [f"mode_{place + 1}" for place in range(learner.shape.inputs - len(columns))]
    return {
        "model": fitted.name,
        "layout": learner.layout,
        "step_ms": fitted.clock.step_ms,
        "columns": [*modes, *columns],
        "symbols": fitted.symbols,
        "only_for": symbol or None,
        "output_horizons": fitted.learned_horizons,
        "horizons": fitted.horizons,
        "slopes": fitted.slopes,
        "half_widths": fitted.half_widths,
    }
