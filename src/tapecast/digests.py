"""Digests of content and of code, which name stored results so that a stale one is never found."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

PACKAGES = (
    "tapecast",
    "torch",
    "numpy",
    "numba",
    "polars",
    "scikit-learn",
    "scipy",
    "lightgbm",
    "pywavelets",
)


def digest(parts: Iterable[Any]) -> str:
    """Arrays count by shape, type and content, dataclasses by their fields, and the rest by `repr`."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        elif is_dataclass(part):  # its `repr` would abridge its arrays
            total.update(digest(getattr(part, field.name) for field in fields(part)).encode())
        else:
            total.update(f"{part!r};".encode())
    return total.hexdigest()


@cache
def versions() -> dict[str, str]:
    return {package: version(package) for package in PACKAGES}


def edited_since_import(name: str) -> bool:
    """Whether this process may run another form of the module than its file now holds, as notebooks do."""
    import psutil

    spec = getattr(sys.modules.get(name), "__spec__", None)
    if not (spec and spec.has_location and os.path.exists(spec.origin)):
        return False
    imported = psutil.Process().create_time() + 1  # the system rounds it down
    with suppress(OSError, TypeError):
        imported = max(imported, os.path.getmtime(spec.cached))  # importing a changed file writes this anew
    return os.path.getmtime(spec.origin) > imported


def edited_modules() -> list[str]:
    """The user's own modules that another process would import in another form."""
    modules = {name: one for name, one in sys.modules.copy().items() if type(one) is ModuleType}
    installed = sys.prefix, sys.base_prefix
    own = [name for name, one in modules.items() if not str(vars(one).get("__file__")).startswith(installed)]
    return list(filter(edited_since_import, own))


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_checksum(document: Any, *, sort_keys: bool = False) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=sort_keys).encode()).hexdigest()


@cache
def code_digest() -> str:
    """The versions, and all of tapecast's source, since an install from git keeps its version."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return digest([versions(), *(file.read_bytes() for file in files)])
