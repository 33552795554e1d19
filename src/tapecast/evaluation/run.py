"""The result of an evaluation, and its folder."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from tapecast.errors import InputError
from tapecast.evaluation.panel import Table
from tapecast.outputs import new_folder, write_parquet

RUN_FORMAT = 1
RUN_MARKER = "run.json"


@dataclass(frozen=True, eq=False)
class Run:
    """Out-of-sample forecasts, their scores, and all that a report or a backtest needs.

    The two tables may lie on disk. `forecasts` and `quotes` load them whole, and their sources do not.

    forecasts: `model, symbol, timestamp, horizon, forecast, lower, upper, price, actual`. `no-change` is
        always there and covers every row, so its rows with an `actual` are the scored rows.
    quotes: the canonical table of the test period and the step before it (books: the best level only),
        with `day`, the trading day, and `stretch`, a number that grows at each break.
    metrics: the scores, as in `metrics.json`.
    settings: `kind`, `step_ms`, `horizons`, `targets`, `market`, `simulated`, `test_from`, `test_to`,
        `seed`, `interval`, `models` (name to resolved settings), `versions` and `fingerprint`.
    details: `reading` (the market's notes) and `fits`, one per model and fold, each with `model`, `fold`,
        `train_from`, `train_to`, `test_from`, `test_to`, `curve` (a list of `step`, `train_loss`,
        `validation_loss`) and, if the model learns one, `graph` (`symbols`, and `weights[reader][source]`).
        A stock's own model adds `symbol`. A panel model with at most three targets adds `attention`
        (`times`, `symbols`, and `rows[target][test step][source]`).
    """

    forecast_source: Table
    quote_source: Table
    metrics: dict[str, Any]
    settings: dict[str, Any]
    details: dict[str, Any]

    @cached_property
    def forecasts(self) -> pl.DataFrame:
        return self.forecast_source.lazy().collect()

    @cached_property
    def quotes(self) -> pl.DataFrame:
        return self.quote_source.lazy().collect()

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The jobs that failed: `model`, `fold`, `error` and, for a stock's own model, `symbol`."""
        return self.metrics.get("failures", [])

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder that `load` and `tapecast backtest` read."""
        with new_folder(Path(folder), RUN_MARKER, overwrite=overwrite) as draft:
            self.write(draft)

    def write(self, folder: Path) -> None:
        """Write the files into an existing folder."""
        write_parquet(self.forecast_source, folder / "forecasts.parquet")
        write_parquet(self.quote_source, folder / "quotes.parquet")
        documents = {
            "metrics.json": self.metrics,
            "details.json": self.details,
            RUN_MARKER: {"format": RUN_FORMAT, **self.settings},
        }
        for name, document in documents.items():
            text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
            (folder / name).write_text(text, encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> "Run":
        folder = Path(folder)
        if not (folder / RUN_MARKER).is_file():
            raise InputError(
                f"{folder} is not a run: it has no {RUN_MARKER}. Make one with `tapecast evaluate`."
            )
        try:
            settings = json.loads((folder / RUN_MARKER).read_bytes())
            if settings.pop("format") <= RUN_FORMAT:
                return cls(
                    forecast_source=pl.read_parquet(folder / "forecasts.parquet", glob=False),
                    quote_source=pl.read_parquet(folder / "quotes.parquet", glob=False),
                    metrics=json.loads((folder / "metrics.json").read_bytes()),
                    settings=settings,
                    details=json.loads((folder / "details.json").read_bytes()),
                )
        except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
            raise InputError(f"The run in {folder} is damaged ({error}). Evaluate again.") from error
        raise InputError(f"The run in {folder} was saved by a newer tapecast. Upgrade to open it.")
