"""The Python face of a model: fit, predict, save and load."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from html import escape
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from tapecast import parallel, progress
from tapecast.errors import InputError, option
from tapecast.fit_options import FitOptions, Horizon
from tapecast.forecaster import storage
from tapecast.forecaster.cautions import cautions, left_out, lost_last_rows, shrinkage, why_no_forecast
from tapecast.forecaster.fitting import fit, fitted_featurizer
from tapecast.forecaster.model import POOLED, FittedModel, ModelSpec
from tapecast.forecaster.predictor import forecast_table, input_table
from tapecast.forecaster.specify import specify
from tapecast.labels import forecastable
from tapecast.live.export import export
from tapecast.live.journal import holds_state
from tapecast.live.stream import ROW_OPTIONS, Stream
from tapecast.market import Market
from tapecast.market.market import Array, last_true
from tapecast.market.reading import as_market, as_source
from tapecast.market.store import StoredMarket, part_bounds
from tapecast.market.time.durations import format_step
from tapecast.market.time.spans import Length, last_days
from tapecast.models.registry import DEFAULT_MODEL, KIND_NAMES
from tapecast.names import listed
from tapecast.trading.orders import next_orders, order_options, ranked


class Forecaster:
    """A model, fitted on one market and applied to any other of the same kind and clock.

    Args:
        model: A name from `tapecast models`, a variant such as `agkn/no-kernel`, or a registered name.
        horizon: Steps, a duration, or several. By default one bar, or for books 5 minutes if that fits.
    """

    def __init__(self, model: str = DEFAULT_MODEL, horizon: Horizon = None, **options: Any) -> None:
        self.model, self.options = model.strip().lower(), FitOptions.of(horizon=horizon, **options)
        self.importance: dict[str, float] = {}
        self._fitted: FittedModel | None = None

    def __repr__(self) -> str:
        return f"Forecaster({', '.join(f'{name}: {text}' for name, text in self._facts().items())})"

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{name}</th><td>{escape(text)}</td></tr>" for name, text in self._facts().items())
        return f"<table><caption>Forecaster</caption>{''.join(rows)}</table>"

    def _facts(self) -> dict[str, str]:
        if self._fitted is None:
            return {"model": self.model, "fitted": "not yet"}
        spec = self._fitted.spec
        facts = {
            "model": spec.name,
            "data": f"{KIND_NAMES[spec.kind]} of {format_step(spec.clock)}",
            "symbols": f"{len(spec.symbols):,}",
            "horizons": listed(spec.horizons),
            "entry": spec.entry if spec.kind == "bars" else "",
            "label": spec.label if spec.directions else "",
            "own inputs": listed(spec.features),
            "trained to": spec.trained_to[: 10 if spec.clock.daily else 19].replace("T", " "),
        }
        return {name: text for name, text in facts.items() if text}

    @property
    def fitted(self) -> FittedModel:
        if self._fitted is None:
            raise InputError(
                "This Forecaster is not fitted yet. Call fit(market) or Forecaster.load(folder)."
            )
        return self._fitted

    def check(self, market: Market) -> ModelSpec:
        """Refuse at once what `fit` would refuse, and return the model as it stands before any learning."""
        return specify(self.model, market, self.options)

    def fit(
        self,
        data: Any,
        *,
        train_days: Length = None,
        explain: bool = False,
        jobs: int | None = None,
        **reading: Any,
    ) -> Self:
        """Learn from the data, up to its last row.

        Args:
            data: A `Market`, or anything that `tapecast.read` takes.
            train_days: Learn from only this many of the last trading days, or a duration such as `2h`.
            explain: Fill `importance`, which says how much each group of inputs matters on held-out days.
            jobs: How many members are fitted at once. By default all cores work.
            reading: The keywords of `tapecast.read`, such as `join` and `universe`.
        """
        market = last_days(as_source(data, **reading), train_days)
        spec = self.check(market)
        if spec.symbols != market.symbols:
            market = market.select(spec.symbols)
        with spec.fixed_threads(), parallel.cores(jobs):
            self._fitted, self.importance = fit(spec, market, self.options.device, explain=explain)
        return self

    def predict(
        self,
        data: Any,
        *,
        all: bool = False,
        top: int | None = None,
        holdings: Any = None,
        quantiles: str | Sequence[float] = (),
        **options: Any,
    ) -> pl.DataFrame:
        """The latest forecast of each symbol that has one on the last day, by horizon and rank.

        Args:
            data: A `Market`, or anything that `tapecast.read` takes.
            all: Every row's forecast instead, with known outcomes.
            top: Only this many of each horizon.
            holdings: A file, a frame or `{symbol: shares}`. The result is then the next bar's orders.
            quantiles: Add these quantiles of the return, and its volatility.
            options: The keywords of `tapecast.read`. With holdings, also `cash`, `horizon`, and those of
                `backtest` for portfolios and costs.
        """
        trading = order_options(options, top, wanted=holdings is not None)
        if trading and trading.named_columns and not isinstance(data, Market):
            options.setdefault("carry", trading.named_columns)
        if trading and trading.columns:
            options.setdefault("other_tables", [holdings, trading.weights])
        if all and (top or trading):
            raise InputError(
                f"{option('--top' if top else '--holdings')} uses the latest forecasts, so it does not go "
                f"with {option('--all')}."
            )
        tables = []
        for market in self._parts(data, options, every=all):
            targets, steps = self.fitted.spec.is_target(market.symbols), np.arange(len(market))[:, None]
            wanted = forecastable(market, self.fitted.spec.history) & targets
            if trading:
                wanted &= steps >= len(market) - 2
            elif not all:
                wanted &= (steps == last_true(wanted)) & (market.days == market.days[-1])[:, None]
            tables.append(forecast_table(self.fitted.with_quantiles(quantiles), market, wanted))
        table = pl.concat(tables)
        if table.is_empty():
            raise InputError(why_no_forecast(self.fitted, market))
        if not all:  # whoever read a market has had its notes on rows
            lost = [] if isinstance(data, Market | StoredMarket) else lost_last_rows(market)
            for note in lost + left_out(self.fitted.spec, market):
                warnings.warn(note, stacklevel=2)
        if trading:
            return next_orders(trading, market, targets, table, holdings, self.fitted.spec.entry)
        trained_to = datetime.fromisoformat(self.fitted.spec.trained_to)
        table = table.with_columns(in_sample=pl.col("timestamp") < trained_to)
        if (entry := self.fitted.spec.entry) != "close":
            table = table.with_columns(entry=pl.lit(entry))
        return table if all else ranked(table, top)

    def forecast_rows(self, market: Market, wanted: Array) -> pl.DataFrame:
        """The forecasts table for the rows that `wanted[step, symbol]` marks."""
        return forecast_table(self.fitted, market, wanted)

    def features(self, data: Any, **reading: Any) -> pl.DataFrame:
        """The model's inputs: `symbol`, `timestamp` and a column for each. It need not be fitted."""
        if self._fitted:
            market = self._accepted(data, **reading)
            return input_table(self._fitted.input_maker(market), self._fitted.spec.visible(market))
        market = as_market(data, **reading)
        return input_table(fitted_featurizer(self.check(market), market), market)

    def cautions(self, data: Any, **reading: Any) -> list[str]:
        """Whether the forecasts were shrunk, and how this data is poorer than the training data."""
        return shrinkage(self.fitted) + cautions(
            self.fitted.spec, next(self._parts(data, reading, every=False))
        )

    def graph(self, data: Any, **reading: Any) -> Array | None:
        """Who reads whom, `[step, reader, source]` over the training symbols; None if no graph is learned."""
        estimator = self.fitted.estimators.get(POOLED)
        if not (estimator and estimator.learns_graph):
            return None
        market = self._accepted(data, **reading).select(self.fitted.spec.symbols)
        return estimator.graph(self.fitted.input_maker(market).run(market), np.arange(len(market)))

    def stream(
        self,
        history: Any = None,
        *,
        expect: Iterable[str] = (),
        engine: str = "auto",
        state: str | Path | None = None,
        quantiles: str | Sequence[float] = (),
        **reading: Any,
    ) -> Stream:
        """A live forecaster that takes rows one by one.

        Args:
            history: Earlier data, so that forecasts begin with the first live step.
            expect: All the symbols of the feed. A step is then complete once each has a row at its time.
            engine: What runs a network: `onnx`, `torch`, or `auto`, which is the fastest that it has.
            state: A file that is saved as the stream runs. If it exists, the stream goes on from it.
            quantiles: Add these quantiles of the return, and its volatility.
            reading: The keywords of `tapecast.read`, for the history and, where they apply, the live rows.
        """
        for_rows = {name: reading[name] for name in ROW_OPTIONS if name in reading}
        if history is None or isinstance(history, Market):  # its times are settled
            reading = {
                name: value for name, value in reading.items() if name not in ("stamps", "date_format")
            }
        market = None if history is None or holds_state(state) else self._accepted(history, **reading)
        fitted = self.fitted.with_quantiles(quantiles)
        return Stream(fitted, market, expect=expect, engine=engine, state=state, **for_rows)

    def export(self, path: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write the network as ONNX, and return the files: several where each stock has its own."""
        return export(self.fitted, path, overwrite=overwrite)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder that `load`, `tapecast predict` and `tapecast stream` read."""
        storage.save(self.fitted, Path(folder), overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | Path, *, device: str = "auto") -> Self:
        """Open a saved model, whatever device it was trained on."""
        fitted = storage.load(Path(folder), device)
        forecaster = cls(fitted.spec.name, device=device, **fitted.spec.options)
        forecaster._fitted = fitted
        return forecaster

    def _parts(self, data: Any, reading: dict[str, Any], *, every: bool) -> Iterator[Market]:
        """Books on disk are mapped a few days at a time, and their latest forecasts need only the last."""
        if not isinstance(data, StoredMarket):
            yield self._accepted(data, **reading)
            return
        bounds = part_bounds(as_source(data, **reading), 0, len(data))
        for first, stop in progress.track(bounds if every else bounds[-1:], "Forecasting"):
            yield self._accepted(data.steps(first, stop))

    def _accepted(self, data: Any, **reading: Any) -> Market:
        spec = self.fitted.spec
        if reading or spec.formulas or not isinstance(data, Market):
            reading |= spec.reading
        market = as_market(data, **reading)
        spec.check_data(market)
        return market


FitOptions.document(Forecaster)
