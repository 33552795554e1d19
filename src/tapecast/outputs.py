"""Write results beside their place and rename them, so that a failure leaves no partial output."""

import filecmp
import glob
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tapecast.errors import InputError, option

if TYPE_CHECKING:
    import polars as pl
    from filelock import BaseFileLock

# Lies in a folder while a result's files move in, so that one left half full by a kill can be written again.
_MOVING_IN = ".moving-in"
# In a work folder: finished jobs of models and of no-change, and markets for the present command alone.
JOBS, BASELINE_JOBS, MARKETS = "jobs", "baseline", "markets"
TABLES = (".parquet", ".csv")
RUN_MARKER = "run.json"
_MARKERS = (RUN_MARKER, "model.json")
_PARTS_OF_RESULTS = re.compile(r"(run|model|metrics|details)\.json|(forecasts|quotes)\.parquet|weights-.*")
_PARTS_OF_RUNS = re.compile(r"(run|metrics|details)\.json|(forecasts|quotes)\.parquet|report\.html")

_inputs: set[Path] = set()
_under_way: set[Path] = set()  # the results that are being worked on


def protect(inputs: Iterable[Path]) -> None:
    """No output of this command, or of this Python process, may replace these files."""
    for path in inputs:
        _inputs.add(place := path.resolve())
        in_run = place.parent in _under_way and is_result(place.parent, [RUN_MARKER])
        if in_run and _PARTS_OF_RUNS.fullmatch(place.name):
            _check_replaceable(path)  # now, and not once the work is done


@contextmanager
def own_inputs() -> Iterator[None]:
    """One command: files that were read outside the block are no inputs of it."""
    global _inputs
    before, _inputs = _inputs, set()
    try:
        yield
    finally:
        _inputs = before


def is_result(folder: Path, markers: Iterable[str] = _MARKERS) -> bool:
    """Whether tapecast saved a run or a model here. Other tools use the same file names."""
    for marker in markers:
        with suppress(OSError, ValueError, TypeError, AttributeError):
            document = json.loads((folder / marker).read_bytes())
            if "format" in document and "tapecast" in {*document, *document.get("versions", ())}:
                return True
    return False


def check_file(path: Path, *suffixes: str, overwrite: bool) -> None:
    """Refuse, before any work is done, a place that `new_file` would refuse, or another kind of file."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot tell how to write {path}. End its name with {' or '.join(suffixes)}.")
    if not path.exists():
        return
    _check_replaceable(path)
    place = path.resolve()
    if _PARTS_OF_RESULTS.fullmatch(place.name) and is_result(place.parent):
        raise InputError(f"{path} is part of a saved run or model. Choose another name.")
    if not overwrite:
        raise InputError(
            f"{path} exists. Choose another name, or pass {option('--overwrite')} to replace it."
        )


def check_folder(path: Path, marker: str, *, overwrite: bool) -> None:
    """Refuse, before any work is done, a place that `new_folder` would refuse."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Name a folder to write.")
    if not path.exists() or not any(path.iterdir()):
        return
    if not is_result(path, [marker]):
        if (path / _MOVING_IN).exists():
            return
        raise InputError(
            f"{path} holds other files (it has no {marker} of tapecast's). Choose a new or empty folder."
        )
    if not overwrite:
        raise InputError(
            f"{path} holds an earlier result. Choose another name, or pass {option('--overwrite')}."
        )


@contextmanager
def new_file(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds."""
    check_file(path, overwrite=overwrite)
    with _scratch_beside(path) as scratch, disk_errors(path):
        yield scratch / path.name
        _replace(path, scratch / path.name)


@contextmanager
def new_folder(path: Path, marker: str, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `path` if the block succeeds.

    `marker` names the file that shows a folder to be such a result. It moves last, and files that the
    user added to the folder stay.
    """
    check_folder(path, marker, overwrite=overwrite)
    with _scratch_beside(path) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        if not path.exists():
            draft.rename(path.resolve())
            return
        files = sorted(draft.iterdir(), key=lambda file: file.name == marker)
        for file in files:
            if (path / file.name).exists():
                _check_replaceable(path / file.name)
            if (path / marker).exists():  # weights get new names, and must stay as private as they were
                shutil.copymode(path / marker, file)
        (path / _MOVING_IN).touch()
        if any(_differs(file, path / file.name) for file in files[:-1]):
            # A mixture of old and new must not pass for a result.
            (path / marker).resolve().unlink(missing_ok=True)
        for file in files:
            _replace(path / file.name, file)
        (path / _MOVING_IN).unlink(missing_ok=True)


@contextmanager
def work_folder(out: Path | None) -> Iterator[Path]:
    """Lock `out`, and yield a folder beside it for the work towards it.

    The folder outlasts an interruption or an error if it holds finished jobs, so that the work can go on.
    """
    if out is None:
        with tempfile.TemporaryDirectory(prefix="tapecast-", ignore_cleanup_errors=True) as temporary:
            yield Path(temporary)
        return
    place = out.resolve()
    work = place.with_name(f".{place.name}.unfinished")
    work.mkdir(parents=True, exist_ok=True)
    busy = f"Another command is writing {out}. Wait for it, or choose another {option('--out')}."
    lock = acquired_lock(work / "lock", busy)
    kept = [JOBS, BASELINE_JOBS]
    _under_way.add(place)
    try:
        for left in (*place.parent.glob(f"{glob.escape(_scratch_prefix(place))}*"), work / MARKETS):
            shutil.rmtree(left, ignore_errors=True)
        yield work
        kept = []
    except InputError:
        kept = [JOBS]
        raise
    finally:
        _under_way.discard(place)
        resumable = any((work / name).exists() for name in kept)
        shutil.rmtree(work / MARKETS if resumable else work, ignore_errors=True)
        lock.release()
        with suppress(OSError):  # Windows keeps the lock's file until now
            work.rmdir()


def acquired_lock(file: Path, busy: str) -> "BaseFileLock":
    """It holds until it is released, or its process ends. `busy` is the error if another has it."""
    from filelock import FileLock, Timeout

    try:
        return FileLock(file, blocking=False, thread_local=False).acquire().lock
    except Timeout:
        raise InputError(busy) from None


def write_text(text: str, path: str | Path, *, overwrite: bool) -> None:
    with new_file(Path(path), overwrite=overwrite) as draft:
        draft.write_text(text, encoding="utf-8")


def write_parquet(table: "pl.DataFrame | pl.LazyFrame", path: Path) -> None:
    with disk_errors(path):
        table.lazy().sink_parquet(path)


@contextmanager
def disk_errors(path: Path) -> Iterator[None]:
    """Polars reports a full disk in errors of its own, and callers expect an `OSError`."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.startswith("polars"):
            raise OSError(f"Cannot write {path}: {error}") from error
        raise


def _check_replaceable(path: Path) -> None:
    if not path.is_file():
        raise InputError(
            f"{path} is {'a folder' if path.is_dir() else 'no ordinary file'}. Name a file to write."
        )
    if any(one.exists() and one.samefile(path) for one in _inputs):
        raise InputError(f"{path} was read as an input, so it is not replaced. Write somewhere else.")


def _replace(path: Path, draft: Path) -> None:
    """A link keeps pointing where it did, and the file there keeps its mode."""
    place = path.resolve()
    if place.exists():
        shutil.copymode(place, draft)
    if draft.stat().st_dev == place.parent.stat().st_dev:
        os.replace(draft, place)
        return
    with _scratch_beside(place) as scratch:
        os.replace(shutil.copy(draft, scratch), place)


def _differs(new: Path, old: Path) -> bool:
    return old.exists() and not filecmp.cmp(new, old, shallow=False)


def _scratch_prefix(place: Path) -> str:
    return f".{place.name}.tapecast-draft-"


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    place = path.resolve()
    place.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=_scratch_prefix(place), dir=place.parent))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
