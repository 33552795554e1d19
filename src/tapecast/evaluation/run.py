"""The result of an evaluation, and its folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
from pydantic import TypeAdapter, ValidationError

from tapecast.digests import file_checksum, json_checksum
from tapecast.errors import InputError
from tapecast.evaluation.leaderboard import leaderboard_frame, score_tables, verdict_lines
from tapecast.evaluation.panel import AnyFrame
from tapecast.evaluation.records import Details, Failure, Metrics, RunSettings
from tapecast.names import listed
from tapecast.outputs import RUN_MARKER, new_folder, write_parquet

RUN_FORMAT = 2

_CONTENTS = ("forecasts.parquet", "quotes.parquet", "metrics.json", "details.json")
_FORECASTS = {"model": pl.String(), "horizon": pl.Int32(), "forecast": pl.Float64(), "actual": pl.Float64()}
_QUOTES = {"day": pl.Date(), "stretch": pl.Int64()}
_PRICES = {"bars": ("open", "high", "low", "close"), "book": ("bid_price_1", "ask_price_1")}
_Content = TypeVar("_Content")


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Out-of-sample forecasts, their scores, and all that a report or a backtest needs.

    The two tables may lie on disk. `forecasts` and `quotes` load them whole, and their sources do not.

    forecasts: `model, symbol, timestamp, horizon, forecast, lower, upper, price, actual`, and perhaps
        `tradable`, or `p_down, p_flat, p_up, actual_direction`. `no-change` is always there and covers every
        row, so its rows with an `actual` are the scored rows. A score with no unit has no `price`.
    quotes: the canonical table of the test period and some steps before it (books: the best level only),
        with `day`, the trading day, and `stretch`, a number that grows at each break.
    metrics, settings, details: the three JSON files, as `tapecast.evaluation.records` describes them.
    """

    forecast_source: AnyFrame
    quote_source: AnyFrame
    metrics: Metrics
    settings: RunSettings
    details: Details

    def __repr__(self) -> str:
        models = listed(list(dict.fromkeys(score["model"] for score in self.metrics["scores"])))
        days = f"{self.settings['test_from']} to {self.settings['test_to']}"
        return f"Run({self.settings['kind']}, {days}, {models}: {self.metrics['verdict']['headline']})"

    def _repr_html_(self) -> str:
        headline, *notes = verdict_lines(self.metrics["verdict"]) + self.metrics["verdict"]["cautions"]
        parts = [f"<p><strong>{escape(headline)}</strong> {escape(' '.join(notes))}</p>"]
        for title, rows in score_tables(self.metrics, self.settings):
            lines = [*(("th", list(row)) for row in rows[:1]), *(("td", list(row.values())) for row in rows)]
            cells = ("".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) for tag, texts in lines)
            body = "".join(f"<tr>{row}</tr>" for row in cells)
            parts.append(f"<table><caption>{escape(title)}</caption>{body}</table>")
        return "".join(parts)

    @cached_property
    def forecasts(self) -> pl.DataFrame:
        return self.forecast_source.lazy().collect()

    @cached_property
    def quotes(self) -> pl.DataFrame:
        return self.quote_source.lazy().collect()

    @property
    def leaderboard(self) -> pl.DataFrame:
        """A row per horizon and model, best first, with each metric and each tested one's 95% interval."""
        return leaderboard_frame(self.metrics)

    @property
    def failures(self) -> list[Failure]:
        return self.metrics.get("failures", [])

    @property
    def leak(self) -> str | None:
        """The verdict's headline, if it suspects that the forecasts saw the future."""
        verdict = self.metrics["verdict"]
        return verdict["headline"] if verdict.get("leak") else None

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder that `load` and `tapecast backtest` read."""
        with new_folder(Path(folder), RUN_MARKER, overwrite=overwrite) as draft:
            self.write(draft)

    def write(self, folder: Path) -> None:
        """Write the files into an existing folder."""
        write_parquet(self.forecast_source, folder / "forecasts.parquet")
        write_parquet(self.quote_source, folder / "quotes.parquet")
        _write_json(self.metrics, folder / "metrics.json")
        _write_json(self.details, folder / "details.json")
        document = {"format": RUN_FORMAT, **self.settings}
        checksums = {name: file_checksum(folder / name) for name in _CONTENTS}
        checksums[RUN_MARKER] = json_checksum(document)
        _write_json(document | {"checksums": checksums}, folder / RUN_MARKER)

    @classmethod
    def of(cls, run: "Saved") -> "Run":
        """A run as it is, or the one in a folder."""
        return run if isinstance(run, Run) else cls.load(Path(run))

    @classmethod
    def load(cls, folder: str | Path) -> "Run":
        """Open a saved run. Every file is checked, so that damage is named here and not met later."""
        folder = Path(folder)
        if not (folder / RUN_MARKER).is_file():
            raise InputError(
                f"{folder} is not a run: it has no {RUN_MARKER}. Make one with `tapecast evaluate`."
            )
        with _reading(folder / RUN_MARKER) as file:
            settings, checksums = _settings(file)
        with _reading(folder / "quotes.parquet", checksums) as file:
            quotes = _table(file, _QUOTES | dict.fromkeys(_PRICES[settings["kind"]], pl.Float64()))
        with _reading(folder / "forecasts.parquet", checksums) as file:
            forecasts = _table(file, _FORECASTS)
        with _reading(folder / "metrics.json", checksums) as file:
            metrics = _record(Metrics, file.read_bytes())
        with _reading(folder / "details.json", checksums) as file:
            details = _record(Details, file.read_bytes())
        verdict = metrics["verdict"]
        verdict["leak"] |= verdict["headline"].startswith("Likely a ")  # format 1 says so only in words
        return cls(forecasts, quotes, metrics, settings, details)


Saved = Run | str | os.PathLike[str]


@contextmanager
def _reading(file: Path, checksums: dict[str, str] | None = None) -> Iterator[Path]:
    """An error in the block is damage to this file."""
    try:
        if checksums and file_checksum(file) != checksums[file.name]:
            raise ValueError(f"it does not match its checksum in {RUN_MARKER}")
        yield file
    except InputError:
        raise
    except (OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            reason = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        message = f"The run in {file.parent} is damaged ({file.name}, {reason}). Evaluate again."
        raise InputError(message) from None


def _record(kind: type[_Content], content: Any) -> _Content:
    text = content if isinstance(content, bytes) else json.dumps(content)
    return TypeAdapter(kind).validate_json(text, strict=True)


def _write_json(document: Any, file: Path) -> None:
    file.write_text(json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False), encoding="utf-8")


def _settings(file: Path) -> tuple[RunSettings, dict[str, str]]:
    """With each file's checksum. Format 1 has none."""
    document = _record(dict[str, Any], file.read_bytes())
    checksums = _record(dict[str, str], document.pop("checksums", {}))
    number = _record(int, document.get("format"))
    if number > RUN_FORMAT:
        raise InputError(f"The run in {file.parent} was saved by a newer tapecast. Upgrade to open it.")
    intact = checksums.keys() == {RUN_MARKER, *_CONTENTS} and checksums[RUN_MARKER] == json_checksum(document)
    if (number != 1 or checksums) and not intact:
        raise ValueError("it does not match its checksum")
    del document["format"]
    return _record(RunSettings, document), checksums


def _table(file: Path, columns: dict[str, Any]) -> pl.DataFrame:
    table = pl.read_parquet(file, glob=False)
    if table.is_empty():
        raise ValueError("it has no rows")
    for name, kind in ({"symbol": pl.String(), "timestamp": pl.Datetime("ms")} | columns).items():
        found = table.schema.get(name, pl.Null())
        if found != kind and not (found.is_numeric() and kind.is_numeric()):
            raise ValueError(f"it lacks a column {name} of {kind}")
    return table
