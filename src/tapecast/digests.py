"""Digests of content and of code, which name stored results so that a stale one is never found."""

import hashlib
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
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


@cache
def code_digest() -> str:
    """The versions, and all of tapecast's source, since an install from git keeps its version."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return digest([versions(), *(file.read_bytes() for file in files)])
