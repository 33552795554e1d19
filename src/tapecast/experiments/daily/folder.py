"""The options and the state that a daily folder keeps from one evening to the next."""

import glob
import json
import math
import os
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w
from pydantic import BaseModel

from tapecast.errors import InputError, option
from tapecast.experiments.daily.account import PaperAccount
from tapecast.experiments.daily.record import Promise
from tapecast.fit_options import FitOptions
from tapecast.market.time.spans import Length, Moment
from tapecast.models.registry import DEFAULT_MODEL, find
from tapecast.outputs import acquired_lock, write_text
from tapecast.read_options import ReadOptions
from tapecast.trading.options import BAR_CAPITAL, TradingOptions

DAILY_FORMAT = 1
OPTIONS, STATE, LOG, ORDERS = "daily.toml", "state.json", "forecasts.parquet", "orders.csv"
_DEFAULTS: dict[str, Any] = {"model": DEFAULT_MODEL, "capital": BAR_CAPITAL, "refit_every": 21}
_FILE_OPTIONS = ("join", "universe", "weights", "formulas")


class Setup(NamedTuple):
    kept: dict[str, Any]  # as the file has them
    model: str
    capital: float
    refit_every: int
    train_days: Length
    test_from: Moment
    fitting: FitOptions
    trading: TradingOptions
    reading: ReadOptions

    @classmethod
    def of(cls, kept: dict[str, Any]) -> "Setup":
        kept = {name: _plain(name, value) for name, value in kept.items()}
        left = _DEFAULTS | kept
        model, capital = str(left.pop("model")).lower(), float(left.pop("capital"))
        if not (isinstance(every := left.pop("refit_every"), int) and every > 0 and 0 < capital < math.inf):
            raise InputError(f"{option('--capital')} and {option('--refit-every')} must be positive numbers.")
        find(model)  # the walk-forward would take several
        spans = left.pop("train_days", None), left.pop("test_from", None)
        fitting, trading = FitOptions(**FitOptions.take(left)), TradingOptions(**TradingOptions.take(left))
        reading = ReadOptions.of(**{"columns": trading.columns, "carry": trading.named_columns} | left)
        return cls(kept, model, capital, every, *spans, fitting, trading, reading)


class State(BaseModel):
    """A new field needs a default, so that earlier folders open."""

    format: int = DAILY_FORMAT
    first_day: date
    promise: Promise
    account: PaperAccount
    tested: dict[str, Any]  # the options of that promise
    earliest_model: date | None = None  # any model before it was trained with other options
    steps: int = 0  # of the latest data
    symbols: int = 0  # that had a bar on its last day
    live: bool = False  # it has had current data, so older data is no replay

    @classmethod
    def load(cls, folder: Path) -> "State | None":
        if not (folder / STATE).exists() and not (folder / LOG).exists():
            return None
        try:
            document = json.loads((folder / STATE).read_bytes())
            if document["format"] <= DAILY_FORMAT:
                return cls(**document)
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder / STATE} is damaged or missing. Restore it from a backup.") from error
        raise InputError(f"{folder} was written by a newer tapecast. Upgrade to open it.")

    def save(self, folder: Path) -> None:
        write_text(self.model_dump_json(indent=1), folder / STATE, overwrite=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The orders are taken away first, so that no call that fails or is killed leaves old ones."""
    if folder.is_file() or (not (folder / OPTIONS).exists() and any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} is no folder of `daily` (it has no {OPTIONS}). Name a new or empty one.")
    folder.mkdir(parents=True, exist_ok=True)
    busy = f"Another call is at work in {folder}. This one has changed nothing."
    lock = acquired_lock(folder / ".lock", busy)
    try:
        (folder / ORDERS).unlink(missing_ok=True)
        for draft in list(folder.rglob(".*.tapecast-draft-*")):
            shutil.rmtree(draft, ignore_errors=True)
        yield
    finally:
        lock.release()


def kept_options(folder: Path, given: dict[str, Any], *, begun: bool) -> Setup:
    """Until the folder has begun, the given options replace its own. After that they may only repeat them."""
    path = folder / OPTIONS
    given = {name: _plain(name, value) for name, value in given.items() if value is not None}
    if not begun and (given or not path.exists()):
        text = f"# The keywords of tapecast.daily.\n{tomli_w.dumps(_DEFAULTS | given)}"
        write_text(text, path, overwrite=True)
    try:
        setup = Setup.of(tomllib.loads(path.read_text("utf-8-sig")))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: {error}") from None
    if other := [name for name, value in given.items() if setup.kept.get(name) != value]:
        raise InputError(f"This folder has another `{other[0]}`. Leave the option out, or edit {path}.")
    return setup


def _plain(name: str, value: Any) -> Any:
    """The value as TOML holds it. Paths become absolute, since cron starts in another folder."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, dict):
        return {key: _plain(name, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if isinstance(value, int | float):
        return value
    if not isinstance(value, str | date | os.PathLike):
        raise InputError(f"`{name}` is kept in {OPTIONS}, so it must be a file's name, text or a number.")
    return os.path.abspath(str(value)) if name in _FILE_OPTIONS and glob.glob(str(value)) else str(value)
