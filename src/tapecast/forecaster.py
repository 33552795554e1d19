"""The Python face of a model: fit, predict, save and load."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from tapecast import progress
from tapecast.errors import InputError
from tapecast.features.books import LEVELS
from tapecast.labels import (
    Horizon,
    ReturnLabel,
    check_reach,
    forecastable,
    horizon_steps,
)
from tapecast.live.export import export
from tapecast.live.stream import Stream
from tapecast.market import Clock, Market, read
from tapecast.market.durations import format_duration
from tapecast.market.market import Array, last_true
from tapecast.models.registry import DEFAULT_MODEL, KIND_NAMES, find, resolve
from tapecast.models.settings import FitSettings
from tapecast.models.torch.devices import fixed_threads, torch_device
from tapecast.models.torch.estimator import NetworkLearner
from tapecast.pipeline import storage
from tapecast.pipeline.fitting import fit
from tapecast.pipeline.model import Fitted
from tapecast.pipeline.predictor import Predictor, first_step_needed

_SETTLED_BARS = 60

Symbols = str | Sequence[str] | None


class Forecaster:
    """A model, fitted on one market and applied to any other of the same kind and clock.

    model: a name from `tapecast models`, or a variant such as `agkn/no-kernel`.
    horizon: steps, a duration, or several; by default 5 minutes for books and one bar for bars.
    targets: forecast only these symbols; the others remain inputs.
    index: symbols that are inputs and never targets.
    recipe: `default`, or `paper` to train as the model's paper says.
    settings: changes to the model's settings.
    interval: the share of outcomes that should fall between `lower` and `upper`.
    """

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        horizon: Horizon = None,
        *,
        targets: Symbols = None,
        index: Symbols = None,
        recipe: str = "default",
        settings: Mapping[str, Any] | None = None,
        interval: float = 0.8,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.model, self.horizon, self.recipe, self.settings = model, horizon, recipe, dict(settings or {})
        self.targets, self.index = symbol_list(targets), symbol_list(index)
        self.interval, self.seed, self.device = interval, seed, device
        self._fitted: Fitted | None = None

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise InputError(
                "This Forecaster is not fitted yet. Call fit(market) or Forecaster.load(folder)."
            )
        return self._fitted

    def check(self, market: Market) -> Fitted:
        """Refuse at once what `fit` would refuse, and return the model as it stands before any learning."""
        settings = resolve(self.model, market.kind, self.recipe, self.settings)
        torch_device(self.device)
        if not 0 < self.interval < 1:
            raise InputError(f"--interval is a share between 0 and 1, such as 0.8, not {self.interval}.")
        if self.seed < 0:
            raise InputError(f"--seed cannot be negative, as {self.seed} is.")
        market.columns(self.targets + self.index)
        if both := set(self.targets) & set(self.index):
            raise InputError(
                f"{min(both)} is both a --target and the --market index, which is never forecast."
            )
        if set(market.symbols) <= set(self.index):
            raise InputError("The data holds nothing but the --market index. Add the stocks to forecast.")
        horizons = horizon_steps(self.horizon, market)
        check_reach(market, horizons[-1])
        extra = getattr(settings, "extra_horizons", ()) if market.kind == "book" else ()
        return Fitted(
            self.model,
            settings,
            market.kind,
            market.clock,
            market.depth,
            horizons,
            tuple(sorted({*horizons, *extra})),
            # A symbol that appears only later must leave no trace on the fit.
            tuple(np.array(market.symbols)[market.present.any(0)].tolist()),
            tuple(self.targets) or None,
            tuple(self.index),
            str(market.times[-1]),
            _known_fields(market),
        )

    def fit(self, data: Any) -> Self:
        """Learn from all of a `Market`, or of anything that `tapecast.read` takes."""
        market = as_market(data)
        fitted = self.check(market)
        if fitted.symbols != market.symbols:
            market = market.select(fitted.symbols)
        with fixed_threads(fitted.threads):
            fit(fitted, market, self.interval, self.seed, torch_device(self.device))
        self._fitted = fitted
        return self

    def predict(self, data: Any, *, all: bool = False) -> pl.DataFrame:
        """The latest forecast per symbol and horizon, or with `all` every row's, with known outcomes."""
        market = self._accepted(data)
        wanted = forecastable(market) & self.fitted.is_target(market.symbols)
        if not all:
            wanted &= np.arange(len(market))[:, None] == last_true(wanted)
        table = self.forecast_rows(market, wanted)
        if table.is_empty():
            raise InputError(self._why_no_forecast(market))
        return table.with_columns(
            in_sample=pl.col("timestamp") <= datetime.fromisoformat(self.fitted.trained_to)
        )

    def forecast_rows(self, market: Market, wanted: Array) -> pl.DataFrame:
        """The forecasts table for the rows that `wanted[step, symbol]` marks."""
        fitted, steps = self.fitted, np.flatnonzero(wanted.any(1))
        first, stop = (first_step_needed(market, steps[0]), int(steps[-1]) + 1) if len(steps) else (0, 1)
        predictor, pieces = Predictor(fitted, market), list(market.steps(first, stop).pieces(20_000))
        with fixed_threads(fitted.threads):
            results = [
                predictor.advance(piece, wanted[first + at : first + at + len(piece)])
                for at, piece in progress.track(pieces, f"Forecasting with {self.model}")
            ]
        forecasts, half_widths = (np.concatenate(parts) for parts in zip(*results, strict=True))
        return _table(
            self.model, market.steps(first, stop + fitted.horizons[-1]), fitted, forecasts, half_widths
        )

    def cautions(self, data: Any) -> list[str]:
        """The ways in which this data is poorer than the training data, which make forecasts poorer too."""
        fitted, market = self.fitted, self._accepted(data)
        if not isinstance(fitted.settings, FitSettings):
            return []
        notes = []
        if market.depth < min(fitted.depth, LEVELS):
            notes.append(f"The model learned from {fitted.depth} levels, and this book has {market.depth}.")
        if lacking := sorted(set(fitted.fields) - set(_known_fields(market))):
            notes.append(f"The model learned from {' and '.join(lacking)}, which this data lacks.")
        if market.kind == "bars" and len(market) < _SETTLED_BARS:
            notes.append(f"Inputs take {_SETTLED_BARS} bars to settle, and this data has {len(market)}.")
        absent = [symbol for symbol in fitted.symbols if symbol not in market.symbols]
        reads_others = fitted.settings.inputs == "market" or find(fitted.name)[0].layout == "panel"
        if reads_others and (2 * len(absent) > len(fitted.symbols) or set(absent) & set(fitted.indices)):
            listed = ", ".join(absent[:5]) + (f" and {len(absent) - 5:,} more" if len(absent) > 5 else "")
            notes.append(f"The model reads other symbols, and this data lacks {listed}.")
        return notes

    def graph(self, data: Any) -> Array | None:
        """Who reads whom, `[step, reader, source]` over `fitted.symbols`; None if no graph is learned."""
        learner = self.fitted.learners.get("")
        if not isinstance(learner, NetworkLearner) or learner.layout == "window":
            return None
        market = self._accepted(data).select(self.fitted.symbols)
        return learner.graph(self.fitted.input_maker(market).run(market), np.arange(len(market)))

    def stream(self, history: Any = None, *, expect: Iterable[str] = (), engine: str = "auto") -> Stream:
        """A live forecaster that takes rows one by one, warmed up on `history`. `Stream` has the details."""
        market = None if history is None else self._accepted(history)
        return Stream(self.fitted, market, expect=expect, engine=engine)

    def export(self, path: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write the network as ONNX, and return the files: several where each stock has its own."""
        return export(self.fitted, path, overwrite=overwrite)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        options = {"recipe": self.recipe, "interval": float(self.interval), "seed": int(self.seed)}
        storage.save(self.fitted, options, Path(folder), overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | Path, *, device: str = "auto") -> Self:
        fitted, options = storage.load(Path(folder), torch_device(device))
        forecaster = cls(
            fitted.name,
            fitted.horizons,
            targets=fitted.targets,
            index=fitted.indices,
            settings=fitted.settings.model_dump(),
            device=device,
            **options,
        )
        forecaster._fitted = fitted
        return forecaster

    def _accepted(self, data: Any) -> Market:
        fitted = self.fitted
        market = as_market(data, fitted.reading_clock)
        if market.kind != fitted.kind:
            raise InputError(
                f"This model takes {KIND_NAMES[fitted.kind]}, and the data holds {KIND_NAMES[market.kind]}."
            )
        if market.clock != fitted.clock:
            raise InputError(
                f"This model takes steps of {format_duration(fitted.clock.step_ms)}, and the data has "
                f"steps of {format_duration(market.clock.step_ms)}. Read it with the model's step."
            )
        return market

    def _why_no_forecast(self, market: Market) -> str:
        fitted = self.fitted
        own_models = fitted.scaler is not None or any(fitted.learners)
        served = fitted.targets or (fitted.symbols if own_models else ())
        if served and not set(served) & set(market.symbols):
            return f"This model forecasts {', '.join(served[:12])}, and the data has none of them."
        if not fitted.is_target(market.symbols).any():
            return "The data holds nothing but the --market index. Add the stocks to forecast."
        return f"Too few rows: a forecast needs a two-sided book with {fitted.history} unbroken steps."


def as_market(data: Any, clock: Clock | None = None) -> Market:
    return data if isinstance(data, Market) else read(data, clock=clock)


def _known_fields(market: Market) -> tuple[str, ...]:
    """The optional fields that hold a value in the latest steps."""
    names = ("last", "amount") if market.kind == "book" else ("volume", "amount")
    return tuple(name for name in names if not np.isnan(market.fields[name][-_SETTLED_BARS:]).all())


def symbol_list(symbols: Symbols) -> list[str]:
    return [symbols] if isinstance(symbols, str) else list(symbols or [])


def _table(name: str, market: Market, fitted: Fitted, forecasts: Array, half_widths: Array) -> pl.DataFrame:
    steps, columns, places = np.nonzero(~np.isnan(forecasts))
    forecast, half_width = forecasts[steps, columns, places], half_widths[steps, columns, places]
    actual = np.stack([ReturnLabel(horizon).outcomes(market) for horizon in fitted.horizons], axis=-1)
    return pl.DataFrame(
        {
            "symbol": pl.Series(market.symbols, dtype=pl.String).gather(columns),
            "timestamp": market.times[steps],
            "horizon": np.array(fitted.horizons, np.int32)[places],
            "forecast": forecast,
            "lower": forecast - half_width,
            "upper": forecast + half_width,
            "price": market.price[steps, columns] * (1 + forecast),
            "actual": pl.Series(actual[steps, columns, places], nan_to_null=True),
        }
    ).select(pl.lit(name).alias("model"), pl.all())
