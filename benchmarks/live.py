"""The stream and the export: cost per tick, agreement with batch use, and memory.

Run `python -m benchmarks.live` on an otherwise idle machine. The data is real if TAPECAST_DATA names a folder
with `book/*.parquet` and `daily/pharma/`, and simulated otherwise. Times are processor time. Training is
short, since cost does not depend on the weights. The timed networks have their default sizes, and the other
networks for books are narrow.
"""

import io
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import polars as pl
import psutil
from numpy.lib.stride_tricks import sliding_window_view
from rich.console import Console
from rich.table import Table

from benchmarks.ceemdan import LENGTH, Row, at_least, figure, rust
from tapecast import Forecaster, Market, read, simulate_bars, simulate_books
from tapecast.live.export import export
from tapecast.live.lines import serve
from tapecast.live.stream import Stream
from tapecast.market.market import Array
from tapecast.models.registry import MODELS, settings_class
from tapecast.models.torch.engines import live_engine
from tapecast.models.torch.ensemble import Engine
from tapecast.models.torch.estimator import NetworkEstimator

STOCKS = 10
TICKS = 1000
RIVAL_TICKS = 100
TIMED = ("crossflow", "fdg-trans")
UNTIMED_WIDTH = 8
SHORT_TRAINING = {"steps": 10, "rounds": 30, "batch": 8, "calibrate": False}
ENGINES = ("onnx", "torch")
KEY = ["timestamp", "symbol", "horizon"]


def markets() -> tuple[dict[str, tuple[Market, Market]], str]:
    """For each kind, steps to train on and later ones: a day of books, or a year of bars."""
    folder = Path(os.environ.get("TAPECAST_DATA", ""))
    if files := sorted(folder.glob("book/*.parquet")):
        rows = pl.scan_parquet(files)
        day = pl.col("timestamp").dt.date()
        full = rows.group_by(day).len().top_k(2, by=["len", "timestamp"]).collect()["timestamp"]
        books, bars, source = (
            read(rows.filter(day.is_in(full.implode())).collect()),
            read(folder / "daily/pharma"),
            "real",
        )
    else:
        books, bars, source = simulate_books(STOCKS, 2, 2000).market, simulate_bars().market, "simulated"
    last_day = int(np.searchsorted(books.days, books.days[-1]))
    return {
        "book": (books.steps(0, last_day), books.steps(last_day, len(books))),
        "bars": (bars.steps(0, len(bars) - 250), bars.steps(len(bars) - 250, len(bars))),
    }, source


def trained(name: str, market: Market) -> Forecaster:
    """Without calibration, which would shrink the forecasts and with them any difference."""
    wishes = SHORT_TRAINING | ({} if name in TIMED or market.kind == "bars" else {"width": UNTIMED_WIDTH})
    settings = {key: wishes[key] for key in wishes if key in settings_class(name, market.kind).model_fields}
    return Forecaster(name, settings=settings, device="cpu").fit(affordable(name, market))


def affordable(name: str, market: Market) -> Market:
    """One stock of the books, for a model that runs a whole window for each."""
    windowed = market.kind == "book" and MODELS[name].estimator.windowed
    return market.select(market.symbols[:1]) if windowed else market


def network_of(model: Forecaster) -> NetworkEstimator | None:
    estimator = model.fitted.estimators.get("")
    return estimator if isinstance(estimator, NetworkEstimator) else None


def engine_of(network: NetworkEstimator, name: str) -> Engine:
    return live_engine(network.network, name, network.task.kind, threads=1)[0]


def milliseconds(jobs: Iterable[Callable[[], object]]) -> Array:
    times = []
    for job in jobs:
        start = time.process_time()
        job()
        times.append(1e3 * (time.process_time() - start))
    return np.array(times)


def tick_times(model: Forecaster, market: Market, *, as_json: bool = False) -> Array:
    """From a step's first row to its forecasts, for the steps after the first window."""
    stream = Stream(model.fitted, market.steps(0, LENGTH), expect=market.symbols)
    table = market.steps(LENGTH, LENGTH + TICKS).to_polars()
    steps = [step.to_dicts() for step in table.partition_by("timestamp")]

    def push(rows: list[dict[str, Any]]) -> None:
        if not [forecast for row in rows for forecast in stream.push(row)]:
            raise RuntimeError("A timed step gave no forecast.")

    if as_json:
        texts = [b"".join(map(json_line, rows)) for rows in steps]
        return milliseconds(partial(serve, stream, io.BytesIO(text), io.StringIO()) for text in texts)
    return milliseconds(partial(push, rows) for rows in steps)


def json_line(row: dict[str, Any]) -> bytes:
    return json.dumps(row, default=str).encode() + b"\n"


def compared(name: str, ours: Array, rival_name: str, rival: Array, target: float) -> Iterator[Row]:
    for label, times in ((name, ours), (rival_name, rival)):
        yield (
            f"{label}, ms: median, 99th percentile",
            "{:.3f}, {:.3f}".format(*np.percentile(times, [50, 99])),
            "",
            "",
        )
    yield at_least("  Times as fast, by medians", float(np.median(rival) / np.median(ours)), target)
    yield figure("  Times as fast, by 99th percentiles", np.percentile(rival, 99) / np.percentile(ours, 99))


def crossflow_tick(model: Forecaster, day: Market) -> Iterator[Row]:
    """The rival is the network alone, on inputs made beforehand, with whichever engine is faster for it."""
    network = network_of(model)
    assert network is not None
    arguments = network.example_arguments(len(day.symbols), LENGTH)
    rivals = [milliseconds([partial(engine_of(network, name), *arguments)] * RIVAL_TICKS) for name in ENGINES]
    name, rival = (
        f"crossflow tick, {len(day.symbols)} stocks",
        min(rivals, key=lambda times: np.median(times)),
    )
    yield from compared(name, tick_times(model, day), f"Its network on {LENGTH}-step windows", rival, 10)
    yield figure(
        "  The tick with JSON in and out, median ms", float(np.median(tick_times(model, day, as_json=True)))
    )


def fdg_trans_tick(model: Forecaster, day: Market) -> Iterator[Row]:
    """On the stock whose price moves most often, since flat windows need no decomposing."""
    moves = (np.abs(np.diff(day.price[: LENGTH + TICKS], axis=0)) > 0).sum(0)
    stock = day.select([day.symbols[moves.argmax()]])
    windows = sliding_window_view(stock.price[1 : LENGTH + TICKS, 0], LENGTH)[:: TICKS // RIVAL_TICKS]
    rival = milliseconds(partial(rust, window) for window in windows)
    yield from compared(
        "fdg-trans tick, 1 stock", tick_times(model, stock), "pyemd-rs's decomposition", rival, 8
    )


def engine_costs(model: Forecaster, network: NetworkEstimator) -> Row:
    """What the rule of `--engine auto` rests on. The first export also imports the exporter."""
    start = time.process_time()
    engines = [engine_of(network, name) for name in ENGINES]
    seconds, steps = time.process_time() - start, []
    for stocks in (1, STOCKS):
        arguments = network.example_arguments(stocks, 1)
        medians = [np.median(milliseconds([partial(engine, *arguments)] * 20)) for engine in engines]
        steps.append("{:.2f} / {:.2f}".format(*medians))
    label = f"{model.model}, {network.task.kind}: export, s; ONNX / PyTorch on 1 and {STOCKS} stocks, ms"
    return label, f"{seconds:.1f}; {', '.join(steps)}", "", ""


def within(name: str, difference: float, target: float) -> Row:
    return name, f"{difference:.1e}", f"at most {target:g}", "met" if difference <= target else "MISSED"


def replay_difference(model: Forecaster, market: Market) -> Row:
    market, stream = affordable(model.model, market), Stream(model.fitted, engine="onnx")
    rows = market.to_polars().iter_rows(named=True)
    live = pl.DataFrame([forecast for row in rows for forecast in stream.push(row)] + stream.complete()).sort(
        KEY
    )
    batch, returns = model.predict(market, all=True).sort(KEY), ["forecast", "lower", "upper"]
    same_rows = live[KEY].rows() == batch[KEY].rows()
    difference = np.abs(live[returns].to_numpy() - batch[returns].to_numpy()).max() if same_rows else np.inf
    return within(
        f"Replay less batch: {model.model}, {market.kind}, {len(batch):,} forecasts", difference, 1e-6
    )


def export_difference(model: Forecaster, network: NetworkEstimator) -> float:
    with tempfile.TemporaryDirectory() as folder:
        session = onnxruntime.InferenceSession(export(model.fitted, Path(folder) / "network.onnx")[0])
    arguments = network.example_arguments(STOCKS, 5)
    found = session.run(None, dict(zip(network.input_axes, arguments, strict=True)))
    expected = engine_of(network, "torch")(*arguments)
    return max(np.abs(ours - theirs).max() for ours, theirs in zip(found, expected, strict=True))


def memory(model: Forecaster, day: Market) -> Iterator[Row]:
    """The day again and again, under later dates."""
    stream, rows = Stream(model.fitted), day.to_polars().to_dicts()
    endless = (
        row | {"timestamp": row["timestamp"] + timedelta(days)} for days in itertools.count() for row in rows
    )
    resident = []
    for count in (100_000, 900_000):
        for row in itertools.islice(endless, count):
            stream.push(row)
        resident.append(psutil.Process().memory_info().rss / 2**20)
    yield "Resident MiB after 100,000 and 1,000,000 rows", "{:.1f}, {:.1f}".format(*resident), "", ""
    growth = resident[1] - resident[0]
    yield "  Growth, MiB", f"{growth:.2f}", "under 1", "met" if growth < 1 else "MISSED"


def measures(data: dict[str, tuple[Market, Market]]) -> Iterator[Row]:
    models = {(name, kind): trained(name, data[kind][0]) for name in MODELS for kind in MODELS[name].settings}
    day = data["book"][1]
    yield from (engine_costs(model, network) for model in models.values() if (network := network_of(model)))
    yield from crossflow_tick(models["crossflow", "book"], day)
    yield from fdg_trans_tick(models["fdg-trans", "book"], day)
    for (_, kind), model in models.items():
        yield replay_difference(model, data[kind][1])
    differences = [
        export_difference(model, network) for model in models.values() if (network := network_of(model))
    ]
    yield within(f"ONNX less PyTorch, the worst of {len(differences)} networks", max(differences), 1e-5)
    yield from memory(models["crossflow", "book"], day)


def main() -> None:
    data, source = markets()
    table = Table("Measure", "Value", "Target", "", title=f"Live forecasts on {source} books and bars")
    with Console(stderr=True).status("Measuring"):
        for row in measures(data):
            table.add_row(*row)
    Console().print(table)


if __name__ == "__main__":
    main()
