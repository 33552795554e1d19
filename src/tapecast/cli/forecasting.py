"""The commands of a saved model: `train`, `predict`, `stream` and `export`."""

import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tapecast
from tapecast.cli.options import Data, Only, Output, Without, argument, note
from tapecast.cli.reading import read_market, read_source
from tapecast.errors import InputError
from tapecast.fit_options import EvaluationOptions, FitOptions
from tapecast.flags import flag
from tapecast.names import name_list
from tapecast.outputs import TABLES, check_file, check_folder, work_folder
from tapecast.presentation import filled, number
from tapecast.read_options import ReadOptions
from tapecast.trading.options import OrderOptions

if TYPE_CHECKING:
    import polars as pl

ModelFolder = Annotated[Path, argument("MODEL", "A folder written by `tapecast train`.")]
# A model remembers the rest.
Reading = Annotated[ReadOptions, Without("every", "break_after", "features", "flows", "formula", "formulas")]
_MOST_ROWS_SHOWN = 1000
_ORDERS = {
    "Symbol": "{symbol}",
    "Action": "{action}",
    "Shares": "{shares:,.10g}",
    "Last close": "{price:.6g}",
    "Forecast": "{forecast:+.3%}",
    "Position": "{position:,.10g}",
}


def train(
    data: Data,
    *,
    out: Path = flag("MODEL", "The folder to write.", default=...),
    model: str = flag("NAME", "One of `tapecast models`.", default="crossflow"),
    fits: Annotated[EvaluationOptions, Only("train_days", "jobs")],
    training: FitOptions,
    reading: ReadOptions,
    output: Output,
) -> None:
    """Fit a model on the data, up to its last row, and save it."""
    from tapecast.forecaster.cautions import shrinkage, without_pretraining
    from tapecast.forecaster.storage import MODEL_MARKER
    from tapecast.market.time.durations import format_step
    from tapecast.market.time.spans import last_days

    check_folder(out, MODEL_MARKER, overwrite=output.overwrite)
    name = model.strip().lower()
    with work_folder(out) as work:  # its lock keeps a second command out
        market = last_days(read_source(work, data, reading), fits.train_days)
        forecaster = tapecast.Forecaster(name, **training.keywords()).fit(market, jobs=fits.jobs)
        forecaster.save(out, overwrite=output.overwrite)
        trained_from, days = str(market.times[0]), f"{market.days[0]} to {market.days[-1]}"
        del market  # Windows deletes no file that is mapped
    spec = forecaster.fitted.spec
    note(*without_pretraining([spec]), *shrinkage(forecaster.fitted))
    summary = {
        "out": out,
        "model": name,
        "horizons": spec.horizons,
        "symbols": spec.symbols,
        "trained_from": trained_from,
        "trained_to": spec.trained_to,
        "settings": spec.settings.model_dump(mode="json"),
    }
    ahead = ", ".join(format_step(spec.clock, steps) for steps in spec.horizons)
    output.print(summary, f"Trained {name} on {days} to forecast {ahead} ahead, and saved it in {out}")


def predict(
    model: ModelFolder,
    data: Data,
    *,
    every_row: bool = flag("", "Forecast every row, not only the latest.", default=False, name="--all"),
    out: Path | None = flag("FILE", "Write a .parquet or .csv file."),
    holdings: Path | None = flag("FILE", "What is held, as symbol and shares. Gives the orders."),
    trading: OrderOptions,
    running: Annotated[FitOptions, Only("quantiles", "device")],
    reading: Reading,
    output: Output,
) -> None:
    """Rank the symbols by their latest forecasts, or give the orders that follow from them."""
    from tapecast.io.writing import write_table

    if out:
        check_file(out, *TABLES, overwrite=output.overwrite)
    forecaster = tapecast.Forecaster.load(model, device=running.device)
    spec, chosen = forecaster.fitted.spec, trading.keywords()
    chosen.update(holdings=holdings, quantiles=running.quantiles)
    with work_folder(None) as work:
        tables = [holdings, trading.weights] if reading.columns else None
        market = read_source(work, data, reading, spec, carry=trading.named_columns, other_tables=tables)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            table = forecaster.predict(market, all=every_row, columns=reading.columns, **chosen)
        note(*forecaster.cautions(market), *(warning.message for warning in caught))
    if out:
        write_table(table, out, overwrite=output.overwrite)
        written = f"Wrote {len(table):,} {'orders' if holdings else 'forecasts'} to {out}"
        output.print({"out": out, "rows": len(table)}, written)
    elif output.as_json:
        typer.echo(table.write_json())
    elif holdings and table.is_empty():
        typer.echo("No orders: no trade is due, worth its cost, and covered by --cash.")
    elif holdings:
        _print_rows(filled(table.to_dicts(), _ORDERS))
    elif every_row and len(table) > _MOST_ROWS_SHOWN:
        _print_forecasts(table.tail(20), daily=spec.clock.daily)
        note(f"These are the last 20 of {len(table):,} forecasts. --out FILE or --json gives all.")
    else:
        _print_forecasts(table, daily=spec.clock.daily)


def stream(
    model: ModelFolder,
    *,
    history: list[str] | None = flag("DATA", "Warm up on these files, folders or globs. May be repeated."),
    expect: list[str] | None = flag("A,B", "All the feed's symbols. A step is complete once each has a row."),
    state: Path | None = flag(
        "FILE", "Save the stream here. If it exists, go on from it, not from --history."
    ),
    engine: str = flag("auto|onnx|torch", "What runs a network. auto: the fastest it has.", default="auto"),
    device: str = flag("auto|cpu|cuda", "Where networks run.", default="cpu"),
    ranges: Annotated[FitOptions, Only("quantiles")],
    reading: Reading,
) -> None:
    """Read canonical rows as JSON Lines, and write each step's forecasts as soon as it is complete.

    A step is complete when a row of a later step comes, at the line {"complete": true}, or at the end.
    """
    from tapecast.live.journal import holds_state
    from tapecast.live.lines import serve
    from tapecast.live.stream import ROW_OPTIONS, Stream

    with suppress(OSError):  # the state is new, or the output is no file
        if state and os.path.samestat(state.stat(), os.fstat(1)):
            raise InputError(f"{state} is both the --state and the output. Give each a file of its own.")
    forecaster = tapecast.Forecaster.load(model, device=device)
    fitted, given = forecaster.fitted.with_quantiles(ranges.quantiles), reading.keywords()
    resumes = holds_state(state)
    market = read_market(history, reading, fitted.spec) if history and not resumes else None
    for_rows = {name: given.pop(name) for name in ROW_OPTIONS if name in given}
    if given and not history:
        raise InputError("Options such as --column and --symbol describe --history files. Give some.")
    live = Stream(fitted, market, expect=name_list(expect), engine=engine, state=state, **for_rows)
    live.on_note = note
    if market is not None:
        note(*forecaster.cautions(market))
    del market  # The stream keeps what it needs of it.
    if resumes:
        note(f"Going on from {state}" + (", so --history is not read." if history else "."))
    note(f"Ready: {fitted.spec.name}" + (f", run by {live.engine}." if live.engine else "."))
    with live:
        if refused := serve(live, sys.stdin.buffer, sys.stdout):
            note(f"{refused:,} of the lines got an error record.")


def export(
    model: ModelFolder, *, out: Path = flag("FILE.onnx", "The file to write.", default=...), output: Output
) -> None:
    """Write a model's network as ONNX. A model with a network per stock gets a file for each."""
    files = tapecast.Forecaster.load(model, device="cpu").export(out, overwrite=output.overwrite)
    output.print({"out": files}, *(f"Wrote {file}" for file in files))


def _print_forecasts(table: "pl.DataFrame", *, daily: bool) -> None:
    rows = [
        {
            "Symbol": row["symbol"],
            "As of": str(row["timestamp"].date()) if daily else str(row["timestamp"]).removesuffix("000"),
            "Steps": str(row["horizon"]),
            **({"Tradable": f"{row['tradable']:+.3%}"} if "tradable" in row else {}),
            "Forecast": f"{row['forecast']:+.3%}",
            "Interval": f"{row['lower']:+.2%} to {row['upper']:+.2%}",
            **{name: f"{row[name]:.2%}" for name in row if name.startswith(("q0.", "volatility"))},
            "Price": number(row["price"], ".6g"),
            **{name[2:].title(): f"{row[name]:.0%}" for name in row if name.startswith("p_")},
        }
        for row in table.iter_rows(named=True)
    ]
    _print_rows(rows)


def _print_rows(rows: list[dict[str, str]]) -> None:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for symbol, *cells in lines:
        typer.echo("  ".join([symbol.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
