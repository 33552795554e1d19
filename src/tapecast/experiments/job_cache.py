"""Finished jobs in a work folder. Each lies under a digest of all that its result depends on."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tapecast.outputs import new_file, write_parquet

_RECORD = "job.json"


@dataclass(frozen=True)
class JobResult:
    parts: list[Path]  # the forecasts, in time order
    record: dict[str, Any]  # of the fit


def save(place: Path, parts: Iterable[pl.DataFrame], record: dict[str, Any]) -> None:
    """The record goes last, so a job that was cut short has none."""
    checksums = []
    for number, table in enumerate(parts):
        with new_file(_part(place, number), overwrite=True) as draft:
            write_parquet(table, draft)
            checksums.append(_checksum(draft))
    with new_file(place / _RECORD, overwrite=True) as draft:
        draft.write_text(json.dumps({"record": record, "parts": checksums}), encoding="utf-8")


def load(place: Path) -> JobResult | None:
    """None unless the job finished and its files are as it left them."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        document = json.loads((place / _RECORD).read_bytes())
        parts = [_part(place, number) for number in range(len(document["parts"]))]
        if list(map(_checksum, parts)) == document["parts"]:
            return JobResult(parts, document["record"])
    return None


def _part(place: Path, number: int) -> Path:
    return place / f"forecasts-{number}.parquet"


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
