"""The MODEL folder: JSON, and weights as safetensors or LightGBM's text. Nothing in it can run code."""

import hashlib
import json
import re
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from tapecast.errors import InputError
from tapecast.features.levels import Scaler
from tapecast.market.market import Clock
from tapecast.models.registry import settings_class
from tapecast.outputs import new_folder
from tapecast.pipeline.model import Fitted

MODEL_FORMAT = 1
MODEL_MARKER = "model.json"

_STORED_APART = ("settings", "clock", "scaler", "learners")
_WEIGHTS = re.compile(r"weights-[0-9a-f]{16}\.(safetensors|txt)")


def save(fitted: Fitted, options: dict[str, Any], folder: Path, *, overwrite: bool) -> None:
    """Weights are named by their content and the JSON moves in last, so a kill leaves one whole model."""
    state = {
        f"{place}/{name}": value
        for place, learner in enumerate(fitted.learners.values())
        for name, value in learner.state().items()
    }
    if fitted.scaler:
        state |= {
            f"scaler/{name}": value for name, value in asdict(fitted.scaler).items() if name != "symbols"
        }
    arrays = {
        name: np.ascontiguousarray(value) for name, value in state.items() if not isinstance(value, str)
    }
    contents = {name: value.encode() for name, value in state.items() if isinstance(value, str)}
    contents["arrays"] = safetensors.numpy.save(arrays)
    files = {name: _file_name(name, content) for name, content in contents.items()}
    document = {
        "format": MODEL_FORMAT,
        "tapecast": version("tapecast"),
        "options": options,
        "fitted": {
            one.name: getattr(fitted, one.name) for one in fields(fitted) if one.name not in _STORED_APART
        },
        "settings": fitted.settings.model_dump(mode="json"),
        "clock": asdict(fitted.clock),
        "learners": list(fitted.learners),
        "files": files,
    }
    document["checksum"] = _checksum(document)
    with new_folder(folder, MODEL_MARKER, overwrite=overwrite) as draft:
        for name, content in contents.items():
            (draft / files[name]).write_bytes(content)
        (draft / MODEL_MARKER).write_text(json.dumps(document, indent=1, allow_nan=False), encoding="utf-8")
    for file in folder.iterdir():
        if _WEIGHTS.fullmatch(file.name) and file.name not in files.values():
            file.unlink()


def load(folder: Path, device: torch.device) -> tuple[Fitted, dict[str, Any]]:
    """The model, and the options that it was trained with."""
    if not (folder / MODEL_MARKER).is_file():
        raise InputError(
            f"{folder} is not a model: it has no {MODEL_MARKER}. Make one with `tapecast train`."
        )
    try:
        document = json.loads((folder / MODEL_MARKER).read_bytes())
        if document["format"] > MODEL_FORMAT:
            raise InputError(f"The model in {folder} was saved by a newer tapecast. Upgrade to open it.")
        if document.pop("checksum") != _checksum(document):
            raise ValueError(f"{MODEL_MARKER} has changed since it was saved")
        options = {name: document["options"][name] for name in ("recipe", "interval", "seed")}
        return _restored(document, _state(folder, document["files"]), device), options
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"The model in {folder} is damaged ({cause}). Restore it or train again.") from error


def _checksum(document: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _file_name(name: str, content: bytes) -> str:
    return (
        f"weights-{hashlib.sha256(content).hexdigest()[:16]}.{'safetensors' if name == 'arrays' else 'txt'}"
    )


def _state(folder: Path, files: dict[str, str]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name, file in files.items():
        content = (folder / Path(file).name).read_bytes()
        if _file_name(name, content) != file:
            raise ValueError(f"{file} has changed since it was saved")
        state |= safetensors.numpy.load(content) if name == "arrays" else {name: content.decode()}
    return state


def _restored(document: dict[str, Any], state: dict[str, Any], device: torch.device) -> Fitted:
    def part(prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

    plain = {
        one.name: document["fitted"][one.name] for one in fields(Fitted) if one.name not in _STORED_APART
    }
    plain = {
        name: tuple(value) if isinstance(value, list) and name != "curve" else value
        for name, value in plain.items()
    }
    settings = settings_class(plain["name"], plain["kind"])(**document["settings"])
    fitted = Fitted(**plain, settings=settings, clock=Clock(**document["clock"]))
    if scaler := part("scaler/"):
        fitted.scaler = Scaler(fitted.symbols, **scaler)
    for place, symbol in enumerate(document["learners"]):
        fitted.learners[symbol] = fitted.new_learner(device)
        fitted.learners[symbol].restore(part(f"{place}/"), document["settings"]["members"])
    return fitted
