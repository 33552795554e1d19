"""The file of `--state`: a snapshot, and then a journal of what the stream has taken since.

Each entry has its length and a checksum, so one that a kill cut short can be told from damage. A new
snapshot is written beside the file and renamed, so a kill leaves either the old one or the new.
"""

import errno
import io
import json
import math
import os
import shutil
import struct
import time
import weakref
import zlib
from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
from pydantic_core import from_json, to_json

from tapecast.digests import digest
from tapecast.errors import InputError, option
from tapecast.forecaster.model import FittedModel
from tapecast.live.pipeline import Forecast, LivePipeline, Message
from tapecast.live.rows import Rows
from tapecast.live.snapshots import from_format_1
from tapecast.outputs import acquired_lock

FORMAT = 2  # raised when a snapshot's or an entry's layout or meaning changes

# A new snapshot is due when replaying the journal would take this long, and many times as long as saving.
REPLAY_S, _REPLAY_OVER_SAVING = 0.5, 20
_RECENT = 1000  # rows that are remembered though their steps are complete, since their dates may prove wrong
_DELIVERED = b""  # the entry which says that all forecasts so far have gone out

_SIGNATURE = b"tapecast stream state\n"
_HEAD = struct.Struct("<III")  # the length, the length with its bits inverted, and the CRC-32
_ALL_BITS = 0xFFFFFFFF


class Journal:
    """A message is written down before it is acted on, and its forecasts are marked once they are out.

    A feed that is sent again after a restart is skipped up to its first new row. A row is old if its step is
    complete, or if its checksum is among those of the latest rows.
    """

    def __init__(self, path: Path, pipeline: LivePipeline) -> None:
        self._file, self._pipeline = StateFile(path), pipeline
        self.close = weakref.finalize(self, self._file.close)
        self._identity = {"format": FORMAT, "model": _digest_of(pipeline.fitted)}
        self._taken: list[tuple[int, int]] = []  # rows' steps and checksums
        self._awaited: Counter[int] = Counter()  # those that may come again; empty once the feed is new
        self._last_skipped: int | None = None
        self._work_s, self._saving_s = 0.0, 0.0

    @property
    def is_skipping(self) -> bool:
        return self._last_skipped is not None

    def open(self) -> list[Forecast]:
        """Go on from the file, or begin it. Returns the forecasts that never went out."""
        try:
            if entries := self._file.read():
                return self._resume(entries)
            self._save()
        except BaseException:
            self.close()
            raise
        return []

    def _resume(self, entries: list[memoryview]) -> list[Forecast]:
        saved = json.loads(bytes(entries[0]))
        undelivered: list[Forecast] = []
        if saved["format"] > FORMAT:
            raise self._file.refusal("was saved by a later version of tapecast")
        if saved["model"] != self._identity["model"]:
            raise self._file.refusal(f"belongs to another model: {saved['about']}")
        if saved["format"] == 1:
            saved["pipeline"] = from_format_1(saved["pipeline"])
        self._pipeline.restore(saved["pipeline"])
        self._taken = [(step, checksum) for step, checksum in saved["taken"]]
        for entry in map(bytes, entries[1:]):
            if entry == _DELIVERED:
                undelivered.clear()
                continue
            message = self._pipeline.timed(_decoded(entry))
            self._remember(message, zlib.crc32(entry))
            with suppress(InputError):  # as it was the first time
                undelivered += self._pipeline.take(message)
        self._pipeline.strays.clear()
        self._pipeline.notes.clear()
        self._awaited = Counter(one[1] for one in self._taken)
        self._file.go_on()
        # The journal was replayed with the options that it was written under. New ones need a new snapshot.
        self._pipeline.take_options()
        self._work_s = math.inf
        if not undelivered:
            self._save()
        return undelivered

    def take(self, sent: Message) -> list[Forecast]:
        started, entry, message = time.perf_counter(), _encoded(sent), self._pipeline.timed(sent)
        checksum = zlib.crc32(entry)
        if self._awaited and self._is_old(message.rows, checksum):
            return []
        self._file.append(entry)
        self._remember(message, checksum)
        try:
            return self._pipeline.take(message)
        finally:
            self._work_s += time.perf_counter() - started

    def delivered(self, any_forecasts: bool) -> None:
        """All forecasts have gone out. Only now may a snapshot be taken, since it holds none."""
        if any_forecasts:
            self._file.append(_DELIVERED)
        if self._work_s > REPLAY_S and self._work_s > _REPLAY_OVER_SAVING * self._saving_s:
            self._save()

    def _save(self) -> None:
        started, clock, spec = time.perf_counter(), self._pipeline.clock, self._pipeline.fitted.spec
        if not self._awaited:
            earlier = [one for one in self._taken[:-_RECENT] if clock.step is None or one[0] >= clock.step]
            self._taken = earlier + self._taken[-_RECENT:]
        about = f"{spec.name}, trained to {spec.trained_to[:19]} with seed {spec.seed}"
        saved = {"about": about, "taken": self._taken, "pipeline": self._pipeline.snapshot()}
        self._file.rewrite(json.dumps(self._identity | saved).encode())
        self._work_s, self._saving_s = 0.0, time.perf_counter() - started

    def _remember(self, message: Message, checksum: int) -> None:
        if message.rows:
            self._taken.append((message.rows.step, checksum))

    def _is_old(self, rows: Rows | None, checksum: int) -> bool:
        if rows is None:
            return self.is_skipping
        is_awaited = self._awaited[checksum] > 0
        is_old = is_awaited or self._pipeline.clock.is_past(rows.step)
        if is_old and not self.is_skipping:
            self._pipeline.notes.append(f"Skipping the rows that {self._file.path} already holds.")
        self._awaited[checksum] = self._awaited[checksum] - 1 if is_awaited else 0
        *before, last = (one[1] for one in self._taken[-2:])
        is_last = checksum == last and not self._awaited[last] and self._last_skipped in (None, *before)
        self._last_skipped = checksum
        if is_last or not is_old:
            self._awaited, self._last_skipped = Counter(), None
        return is_old


def _digest_of(fitted: FittedModel) -> str:
    """Of what no upgrade rewrites. The losses and calibrations stand in for the weights."""
    spec, state = fitted.spec, fitted.state
    about = spec.name, spec.trained_to, spec.seed, spec.clock.step_ms, spec.clock.break_ms, spec.history
    calibrations = {
        key: [(one.slope, one.half_width) for one in own] for key, own in state.calibrations.items()
    }
    learned = spec.horizons, spec.symbols, spec.label, state.schema.names, state.curve, calibrations
    return digest([json.dumps([about, learned], sort_keys=True)])


def _encoded(message: Message) -> bytes:
    if not (rows := message.rows):
        return to_json([message.until, message.is_end]) + b"\n"
    about = rows.symbols, rows.written, rows.time, rows.step, rows.day, rows.depth, rows.flags
    return b"".join([to_json([*about, message.extras, message.is_step]), b"\n", rows.values.data])


def _decoded(entry: bytes) -> Message:
    about, _, content = entry.partition(b"\n")
    if not content:
        until, is_end = from_json(about)
        return Message(until=until and datetime.fromisoformat(until), is_end=is_end)
    symbols, written, *times, depth, flags, extras, is_step = from_json(about)
    values = np.frombuffer(content).reshape(len(symbols), -1).copy()
    rows = Rows._make([tuple(symbols), datetime.fromisoformat(written), *times, values, depth, flags])
    return Message(rows, extras, is_step)


def holds_state(path: str | Path | None) -> bool:
    return path is not None and os.path.exists(path) and os.path.getsize(path) > 0


class StateFile:
    """It is locked until it is closed, or its process ends."""

    def __init__(self, path: Path) -> None:
        self.path, self._place = path, path.resolve()
        if path.exists() and not path.is_file():
            what = "a folder" if path.is_dir() else "no ordinary file"
            raise InputError(f"{path} is {what}. Give {option('--state')} a file.")
        if holds_state(path):  # before a lock is left beside it
            with path.open("rb") as file:
                if file.read(len(_SIGNATURE)) != _SIGNATURE:
                    raise InputError(f"{path} is not a stream's state. Choose another {option('--state')}.")
        busy = f"Another stream is using {path}. Close it, or choose another {option('--state')}."
        self._lock = acquired_lock(self._beside("lock"), busy)
        self._length = 0  # up to the end of the last whole entry
        self._output: io.FileIO | None = None

    def read(self) -> list[memoryview]:
        """The snapshot and then the journal's entries; nothing if the file is new. It changes nothing."""
        if not holds_state(self.path):
            return []
        content, entries, at = memoryview(self.path.read_bytes())[len(_SIGNATURE) :], [], 0
        while at + _HEAD.size <= len(content):
            length, inverted, checksum = _HEAD.unpack_from(content, at)
            entry = content[at + _HEAD.size : at + _HEAD.size + length]
            is_headed = length ^ inverted == _ALL_BITS
            # A kill may cut the last entry short, and a loss of power may leave zeros for the last ones.
            if len(entry) < length if is_headed else not any(content[at:]):
                break
            if not is_headed or zlib.crc32(entry) != checksum:
                raise self.refusal(f"is damaged after byte {len(_SIGNATURE) + at:,}")
            entries.append(entry)
            at += _HEAD.size + length
        if not entries:
            raise self.refusal("is damaged: it was cut short")
        self._length = len(_SIGNATURE) + at
        return entries

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"The state in {self.path} {cause}. It was left as it is. Start afresh with another "
            f"{option('--state')}, and with {option('--history')} to warm up."
        )

    def go_on(self) -> None:
        """Append after the last whole entry."""
        self._output = io.FileIO(self._place, "a")
        self._output.truncate(self._length)

    def append(self, entry: bytes) -> None:
        """It goes straight to the operating system, which keeps it whatever becomes of this process."""
        if not self._output or self._output.closed:
            raise InputError(f"This stream is closed. Make a new one to go on from {self.path}.")
        framed = _framed(entry)
        if self._output.write(framed) < len(framed):
            self._output.truncate(self._length)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path))
        self._length += len(framed)

    def rewrite(self, snapshot: bytes) -> None:
        draft = self._beside("draft")
        with draft.open("wb") as file:
            if self._place.exists():
                shutil.copymode(self._place, draft)
            length = file.write(_SIGNATURE + _framed(snapshot))
            file.flush()
            os.fsync(file.fileno())
        if self._output:
            self._output.close()  # Windows cannot replace an open file
        os.replace(draft, self._place)
        self._length = length
        self.go_on()

    def close(self) -> None:
        if self._output:
            self._output.close()
        self._lock.release()

    def _beside(self, suffix: str) -> Path:
        return self._place.with_name(f".{self._place.name}.{suffix}")


def _framed(entry: bytes) -> bytes:
    return _HEAD.pack(len(entry), len(entry) ^ _ALL_BITS, zlib.crc32(entry)) + entry
