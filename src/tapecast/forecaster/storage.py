"""The MODEL folder: JSON, and weights as safetensors, LightGBM's text or skops. Nothing is pickled."""

import hashlib
import json
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from tapecast.digests import json_checksum
from tapecast.errors import InputError
from tapecast.features.levels import Scaler
from tapecast.forecaster.migrations import MIGRATIONS, format_1_schema
from tapecast.forecaster.model import FittedModel, ModelSpec, ModelState
from tapecast.models.registry import MODELS, UNREGISTERED, find
from tapecast.outputs import new_folder

MODEL_FORMAT = 4
MODEL_MARKER = "model.json"

_WEIGHTS = re.compile(r"weights-[0-9a-f]{16}\.(safetensors|txt|zip)")
_STATE = TypeAdapter(ModelState)


def save(fitted: FittedModel, folder: Path, *, overwrite: bool) -> None:
    """Weights are named by their content and the JSON moves in last, so a kill leaves one whole model."""
    state = {
        f"{place}/{name}": value
        for place, estimator in enumerate(fitted.estimators.values())
        for name, value in estimator.state().items()
    }
    state |= {f"ranges/{name}": value for name, value in fitted.range_weights.items()}
    state |= {f"starting/{name}": value for name, value in fitted.starting_weights.items()}
    if fitted.scaler:
        state |= {
            f"scaler/{name}": value for name, value in asdict(fitted.scaler).items() if name != "symbols"
        }
    arrays = {
        name: np.ascontiguousarray(value) for name, value in state.items() if not isinstance(value, bytes)
    }
    contents = {name: value for name, value in state.items() if isinstance(value, bytes)}
    contents["arrays"] = safetensors.numpy.save(arrays)
    files = {name: _file_name(name, content) for name, content in contents.items()}
    document = {
        "format": MODEL_FORMAT,
        "tapecast": version("tapecast"),
        "estimator": fitted.spec.model.estimator.saved_as,
        "spec": fitted.spec.model_dump(mode="json"),
        "state": _STATE.dump_python(fitted.state, mode="json"),
        "files": files,
    }
    document["checksum"] = json_checksum(document, sort_keys=True)
    with new_folder(folder, MODEL_MARKER, overwrite=overwrite) as draft:
        for name, content in contents.items():
            (draft / files[name]).write_bytes(content)
        (draft / MODEL_MARKER).write_text(json.dumps(document, indent=1, allow_nan=False), encoding="utf-8")
    for file in folder.iterdir():
        if _WEIGHTS.fullmatch(file.name) and file.name not in files.values():
            file.unlink()


def load(folder: Path, device: str) -> FittedModel:
    if not (folder / MODEL_MARKER).is_file():
        raise InputError(
            f"{folder} is not a model: it has no {MODEL_MARKER}. Make one with `tapecast train`."
        )
    try:
        document = json.loads((folder / MODEL_MARKER).read_bytes())
        if document["format"] > MODEL_FORMAT:
            raise InputError(f"The model in {folder} was saved by a newer tapecast. Upgrade to open it.")
        if document.pop("checksum") != json_checksum(document, sort_keys=True):
            raise ValueError(f"{MODEL_MARKER} has changed since it was saved")
        for format_ in range(document["format"], MODEL_FORMAT):
            document = MIGRATIONS[format_](document)
        return _restored(document, _state(folder, document["files"]), device)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library that reads a part has errors of its own
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"The model in {folder} is damaged ({cause}). Restore it or train again.") from error


def _file_name(name: str, content: bytes) -> str:
    suffix = "safetensors" if name == "arrays" else "zip" if content.startswith(b"PK") else "txt"
    return f"weights-{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"


def _state(folder: Path, files: dict[str, str]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name, file in files.items():
        content = (folder / Path(file).name).read_bytes()
        if _file_name(name, content) != file:
            raise ValueError(f"{file} has changed since it was saved")
        state |= safetensors.numpy.load(content) if name == "arrays" else {name: content}
    return state


def _restored(document: dict[str, Any], arrays: dict[str, Any], device: str) -> FittedModel:
    def part(prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}

    saved, name, saved_as = document["spec"], document["spec"]["name"], document["estimator"]
    base = name.partition("/")[0]
    if saved_as and (base not in MODELS or MODELS[base].estimator.saved_as != saved_as):
        model = UNREGISTERED[saved_as](base)
    else:
        model = find(name)[0]
    settings = model.settings[saved["kind"]](**saved["settings"])
    spec = ModelSpec(**saved | {"model": model, "settings": settings})
    scaler = Scaler(spec.symbols, **part("scaler/")) if part("scaler/") else None
    schema = document["state"]["schema"] or format_1_schema(spec.featurizer((), scaler))
    state = _STATE.validate_python(document["state"] | {"schema": schema})
    # On macOS, LightGBM and PyTorch each bring an OpenMP, and crash once both have started threads.
    with spec.model.estimator.fixed_threads(1):
        estimators = {symbol: spec.estimator(state.schema, device) for symbol in state.calibrations}
        for place, estimator in enumerate(estimators.values()):
            estimator.restore(part(f"{place}/"))
    return FittedModel(spec, state, estimators, scaler, part("ranges/"), part("starting/"))
