"""Write a model's networks as ONNX files that describe themselves."""

import json
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tapecast.errors import option
from tapecast.forecaster.model import FittedModel
from tapecast.outputs import check_file, new_file


def export(fitted: FittedModel, path: str | Path, *, overwrite: bool = False) -> list[Path]:
    """Returns the files written: `path`, or `NAME.SYMBOL.onnx` beside it for each of several networks."""
    path, networks = Path(path), fitted.estimators
    files = {
        symbol: path.with_stem(f"{path.stem}.{quote(symbol, safe='')}") if len(networks) > 1 else path
        for symbol in networks
    }
    for file in files.values():
        check_file(file, ".onnx", overwrite=overwrite)
    graphs = {symbol: estimator.onnx() for symbol, estimator in networks.items()}
    for symbol, (graph, about) in graphs.items():
        graph.metadata_props.add(key="tapecast", value=json.dumps(about | _description(fitted, symbol)))
        with new_file(files[symbol], overwrite=overwrite) as draft:
            draft.write_bytes(graph.SerializeToString())
    if fitted.spec.online:
        warnings.warn(
            "The file holds the network without its online correction. To score just what the file "
            f"forecasts, fit with {option('--set', 'online=false')}.",
            stacklevel=3,
        )
    return list(files.values())


def _description(fitted: FittedModel, symbol: str) -> dict[str, Any]:
    spec, calibrations = fitted.spec, fitted.state.calibrations[symbol]
    own = calibrations[: len(spec.horizons)]
    return {
        "model": spec.name,
        "step_ms": spec.clock.step_ms,
        "symbols": spec.symbols,
        "only_for": symbol or None,
        "output_horizons": [label.horizon for label in spec.learned_labels],
        "output_entries": [label.entry for label in spec.learned_labels],
        "output_labels": ["return" if label.is_return else spec.label for label in spec.learned_labels],
        "horizons": spec.horizons,
        "slopes": [one.slope for one in own],
        "half_widths": [one.half_width for one in own],
        "tradable_slopes": [one.slope for one in calibrations[len(own) :]],
        "pretrained_slopes": [one.pretrained for one in calibrations],
    }
