"""The Python face of a model: fit, predict, save and load."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from tapecast import parallel, progress
from tapecast.errors import InputError
from tapecast.features.books import LEVELS
from tapecast.labels import (
    Horizon,
    ReturnLabel,
    check_entry,
    check_reach,
    forecastable,
    horizon_steps,
    tradable_entry,
)
from tapecast.live.export import export
from tapecast.live.stream import ROW_OPTIONS, Stream
from tapecast.market import Market
from tapecast.market.market import Array, last_true
from tapecast.market.reading import as_market
from tapecast.models.registry import DEFAULT_MODEL, find, resolve
from tapecast.models.settings import WIDE_FROM
from tapecast.pipeline import storage
from tapecast.pipeline.fitting import FEWEST_STEPS, fit, fitted_featurizer
from tapecast.pipeline.model import POOLED, FittedModel, ModelSpec
from tapecast.pipeline.predictor import Predictor, first_step_needed
from tapecast.trading.orders import Plan, ranked

_SETTLED_BARS = 60
_BLENDED_SPANS = 20  # a blended horizon must fit this often into the training steps

Symbols = str | Sequence[str] | None


class Forecaster:
    """A model, fitted on one market and applied to any other of the same kind and clock.

    model: a name from `tapecast models`, or a variant such as `agkn/no-kernel`.
    horizon: steps, a duration, or several; by default 5 minutes for books and one bar for bars.
    entry: bars only, the price at which the outcome starts: `close`, `next-open` or `next-close`.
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
        entry: str = "close",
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
        self.interval, self.seed, self.device, self.entry = interval, seed, device, entry
        self.importance: dict[str, float] = {}
        self._fitted: FittedModel | None = None

    @property
    def fitted(self) -> FittedModel:
        if self._fitted is None:
            raise InputError(
                "This Forecaster is not fitted yet. Call fit(market) or Forecaster.load(folder)."
            )
        return self._fitted

    def check(self, market: Market) -> ModelSpec:
        """Refuse at once what `fit` would refuse, and return the model as it stands before any learning."""
        wide = market.kind == "bars" and bool(np.median(market.eligible.sum(1)) >= WIDE_FROM)
        model = find(self.model)[0]
        settings = resolve(self.model, market.kind, self.recipe, self.settings, wide=wide)
        model.estimator.check_device(self.device)
        check_entry(self.entry, market.kind)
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
        horizons, shared = horizon_steps(self.horizon, market), settings.shared
        check_reach(market, ReturnLabel(horizons[-1], self.entry).reach)
        # A symbol that appears or joins the universe only later must leave no trace on the fit.
        seen = market.eligible.any(0) | (market.present.any(0) & np.isin(market.symbols, self.index))
        if not seen.any():
            raise InputError(f"No symbol is in the --universe from {market.days[0]} to {market.days[-1]}.")
        extra = shared.extra_horizons if market.kind == "book" else ()
        tradable = shared.tradable and market.kind == "bars" and self.entry == "close"
        return ModelSpec(
            name=self.model,
            model=model,
            settings=settings,
            kind=market.kind,
            clock=market.clock,
            depth=market.depth,
            sized=market.sized,
            horizons=horizons,
            learned_horizons=tuple(sorted({*horizons, *extra})),
            symbols=np.array(market.symbols)[seen].tolist(),
            targets=tuple(self.targets) or None,
            indices=tuple(self.index),
            trained_to=str(market.times[-1]),
            fields=_known_fields(market),
            recipe=self.recipe,
            interval=float(self.interval),
            seed=int(self.seed),
            entry=self.entry,
            tradable_entry=_tradable_entry(market, seen, horizons[-1]) if tradable else None,
            blended_horizons=tuple(steps for steps in shared.blend if steps * _BLENDED_SPANS <= len(market)),
            features=market.features if shared.features and model.reads_features else (),
            universe=market.members is not None,
        )

    def fit(self, data: Any, *, explain: bool = False, jobs: int | None = None, **reading: Any) -> Self:
        """Learn from all of a `Market`, or of anything that `tapecast.read` takes, with its options.

        With `explain`, `importance` then says how much each group of inputs matters on held-out days.
        Members are fitted on all cores, or on `jobs` of them.
        """
        market = as_market(data, **reading)
        spec = self.check(market)
        if spec.symbols != market.symbols:
            market = market.select(spec.symbols)
        with spec.fixed_threads(), parallel.cores(jobs):
            self._fitted, self.importance = fit(spec, market, self.device, explain=explain)
        return self

    def predict(
        self, data: Any, *, all: bool = False, top: int | None = None, holdings: Any = None, **options: Any
    ) -> pl.DataFrame:
        """The latest forecast of each symbol that has one on the last day, by horizon and rank.

        all: every row's forecast instead, with known outcomes.
        top: only this many of each horizon.
        holdings: a file, a frame or `{symbol: shares}`. The result is then the orders to hold `top` stocks.
        options: those of `tapecast.read` and, with holdings, the fields of `trading.orders.Plan`.
        """
        plan = Plan.taken_from(options, top, wanted=holdings is not None)
        if all and top:
            raise InputError("--top ranks the latest forecasts, so it does not go with --all.")
        market = self._accepted(data, **options)
        # Whoever read a market has its notes, and a command has printed them.
        if not (all or isinstance(data, Market)) and (note := _lost_last_rows(market)):
            warnings.warn(note, stacklevel=2)
        targets, steps = self.fitted.spec.is_target(market.symbols), np.arange(len(market))[:, None]
        wanted = forecastable(market) & targets
        if plan:
            wanted &= steps >= len(market) - 2
        elif not all:
            wanted &= (steps == last_true(wanted)) & (market.days == market.days[-1])[:, None]
        table = self.forecast_rows(market, wanted)
        if table.is_empty():
            raise InputError(self._why_no_forecast(market))
        if plan:
            return plan.orders(market.select(np.array(market.symbols)[targets].tolist()), table, holdings)
        trained_to = datetime.fromisoformat(self.fitted.spec.trained_to)
        table = table.with_columns(in_sample=pl.col("timestamp") <= trained_to)
        return table if all else ranked(table, top)

    def forecast_rows(self, market: Market, wanted: Array) -> pl.DataFrame:
        """The forecasts table for the rows that `wanted[step, symbol]` marks."""
        spec, steps = self.fitted.spec, np.flatnonzero(wanted.any(1))
        first, stop = (first_step_needed(market, steps[0]), int(steps[-1]) + 1) if len(steps) else (0, 1)
        predictor, pieces = Predictor(self.fitted, market), list(market.steps(first, stop).pieces(20_000))
        with spec.fixed_threads():
            parts = [
                predictor.advance(piece, wanted[first + at : first + at + len(piece)])
                for at, piece in progress.track(pieces, f"Forecasting with {self.model}")
            ]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return _table(spec, market.steps(first, stop + spec.longest.reach), columns)

    def features(self, data: Any, **reading: Any) -> pl.DataFrame:
        """The model's inputs: `symbol`, `timestamp` and a column for each. It need not be fitted."""
        if self._fitted:
            market = self._accepted(data, **reading)
            featurizer = self._fitted.input_maker(market)
            market = self._fitted.spec.visible(market)
        else:
            market = as_market(data, **reading)
            featurizer = fitted_featurizer(self.check(market), market)
        steps, symbols = np.nonzero(market.present)
        values = featurizer.run(market).values[steps, symbols]
        return pl.DataFrame(
            {"symbol": pl.Series(market.symbols).gather(symbols), "timestamp": market.times[steps]}
            | dict(zip(featurizer.schema.names, values.T, strict=True))
        )

    def cautions(self, data: Any, **reading: Any) -> list[str]:
        """The ways in which this data is poorer than the training data, which make forecasts poorer too."""
        spec, market, notes = self.fitted.spec, self._accepted(data, **reading), list[str]()
        if note := _lost_last_rows(market):
            notes.append(note)
        if not spec.model.estimator.learns:
            return notes
        if market.depth < min(spec.depth, LEVELS):
            notes.append(f"The model learned from {spec.depth} levels, and this book has {market.depth}.")
        unknown = [name for name in spec.features if np.isnan(market.extras[name][-1]).all()]
        if lacking := sorted(set(spec.fields) - set(_known_fields(market))) + unknown:
            notes.append(f"The model learned from {' and '.join(lacking)}, which the latest data lacks.")
        if market.kind == "bars" and len(market) < _SETTLED_BARS:
            notes.append(f"Inputs take {_SETTLED_BARS} bars to settle, and this data has {len(market)}.")
        if spec.universe and market.members is None:
            notes.append(
                "The model learned within a universe. With none given, every symbol counts as a member."
            )
        absent = [symbol for symbol in spec.symbols if symbol not in market.symbols]
        many = not spec.universe and 2 * len(absent) > len(spec.symbols)
        if spec.reads_others and (many or set(absent) & set(spec.indices)):
            listed = ", ".join(absent[:5]) + (f" and {len(absent) - 5:,} more" if len(absent) > 5 else "")
            notes.append(f"The model reads other symbols, and this data lacks {listed}.")
        return notes

    def graph(self, data: Any, **reading: Any) -> Array | None:
        """Who reads whom, `[step, reader, source]` over the training symbols; None if no graph is learned."""
        estimator = self.fitted.estimators.get(POOLED)
        if not (estimator and estimator.learns_graph):
            return None
        market = self._accepted(data, **reading).select(self.fitted.spec.symbols)
        return estimator.graph(self.fitted.input_maker(market).run(market), np.arange(len(market)))

    def stream(
        self, history: Any = None, *, expect: Iterable[str] = (), engine: str = "auto", **reading: Any
    ) -> Stream:
        """A live forecaster that takes rows one by one, warmed up on `history`. `Stream` has the details."""
        for_rows = {name: reading[name] for name in ROW_OPTIONS if name in reading}
        if history is None or isinstance(history, Market):  # its times are settled
            reading = {
                name: value for name, value in reading.items() if name not in ("stamps", "date_format")
            }
        market = None if history is None else self._accepted(history, **reading)
        return Stream(self.fitted, market, expect=expect, engine=engine, **for_rows)

    def export(self, path: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write the network as ONNX, and return the files: several where each stock has its own."""
        return export(self.fitted, path, overwrite=overwrite)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        storage.save(self.fitted, Path(folder), overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | Path, *, device: str = "auto") -> Self:
        fitted = storage.load(Path(folder), device)
        spec = fitted.spec
        spec.model.estimator.check_device(device)
        forecaster = cls(
            spec.name,
            spec.horizons,
            entry=spec.entry,
            targets=spec.targets,
            index=spec.indices,
            recipe=spec.recipe,
            settings=spec.settings.model_dump(),
            interval=spec.interval,
            seed=spec.seed,
            device=device,
        )
        forecaster._fitted = fitted
        return forecaster

    def _accepted(self, data: Any, **reading: Any) -> Market:
        spec = self.fitted.spec
        if reading or not isinstance(data, Market):
            reading |= {"clock": spec.reading_clock, "features": spec.features}
        market = as_market(data, **reading)
        spec.check_data(market)
        return market

    def _why_no_forecast(self, market: Market) -> str:
        spec = self.fitted.spec
        own_models = self.fitted.scaler is not None or POOLED not in self.fitted.estimators
        served = spec.targets or (spec.symbols if own_models else ())
        if served and not set(served) & set(market.symbols):
            return f"This model forecasts {', '.join(served[:12])}, and the data has none of them."
        if not spec.is_target(market.symbols).any():
            return "The data holds nothing but the --market index. Add the stocks to forecast."
        last_day = np.ix_(market.days == market.days[-1], spec.is_target(market.symbols))
        if not market.present[last_day].any():
            return f"The data goes on to {market.days[-1]}, but that of the stocks to forecast ends earlier."
        if not market.eligible[last_day].any():
            return f"None of the stocks to forecast is in the --universe on {market.days[-1]}."
        return f"Too few rows: a forecast needs a two-sided book with {spec.history} unbroken steps."


def _tradable_entry(market: Market, symbols: Array, horizon: int) -> str | None:
    """None if the bars' stretches are too short to learn it."""
    entry = tradable_entry(
        market if symbols.all() else market.select(np.array(market.symbols)[symbols].tolist())
    )
    known = ~np.isnan(ReturnLabel(horizon, entry).training_outcomes(market))
    return entry if known.any(1).sum() >= FEWEST_STEPS else None


def _lost_last_rows(market: Market) -> str:
    """Names the symbols whose latest row was set aside, if any."""
    own = market.present if market.carried is None else market.present & ~market.carried
    last = dict(zip(market.symbols, market.times[last_true(own)], strict=True))
    rows = [row for row in market.notes.get("bad_rows", []) if row["symbol"] in last]
    lost = sorted({row["symbol"] for row in rows if np.datetime64(row["date"]) > last[row["symbol"]]})
    listed = ", ".join(lost[:5]) + (f" and {len(lost) - 5:,} more" if len(lost) > 5 else "")
    return f"The latest row of {listed} was set aside, so nothing is forecast from it." if lost else ""


def _known_fields(market: Market) -> tuple[str, ...]:
    """The optional fields that hold a value in the latest steps."""
    names = ("last", "amount") if market.kind == "book" else ("volume", "amount")
    return tuple(name for name in names if not np.isnan(market.fields[name][-_SETTLED_BARS:]).all())


def symbol_list(symbols: Symbols) -> list[str]:
    return [symbols] if isinstance(symbols, str) else list(symbols or [])


def _table(spec: ModelSpec, market: Market, columns: dict[str, Array]) -> pl.DataFrame:
    cells = steps, symbols, places = np.nonzero(~np.isnan(columns["forecast"]))
    actual = np.stack(
        [ReturnLabel(horizon, spec.entry).outcomes(market) for horizon in spec.horizons], axis=-1
    )
    table = {
        "symbol": pl.Series(market.symbols, dtype=pl.String).gather(symbols),
        "timestamp": market.times[steps],
        "horizon": np.array(spec.horizons, np.int32)[places],
        **{name: columns[name][cells] for name in ("forecast", "lower", "upper")},
        "price": market.price[steps, symbols] * (1 + columns["forecast"][cells]),
        "actual": pl.Series(actual[cells], nan_to_null=True),
    }
    table |= {name: values[cells] for name, values in columns.items() if name not in table}
    return pl.DataFrame(table).select(pl.lit(spec.name).alias("model"), pl.all())
