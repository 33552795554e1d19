"""The `tapecast` command: argument parsing and printing only. Commands import what they need late."""

import atexit
import gc
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tapecast.cli import (
    decomposing,
    evaluating,
    forecasting,
    listing,
    price_ranges,
    reading,
    scoring,
    trading,
)
from tapecast.cli.options import expanded
from tapecast.errors import InputError, explained
from tapecast.terminal import filtered_output

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

for _command in (
    price_ranges.forecast,
    evaluating.demo,
    reading.inspect,
    reading.convert,
    evaluating.evaluate,
    evaluating.tune,
    scoring.score,
    scoring.compare,
    scoring.factors,
    forecasting.train,
    forecasting.predict,
    trading.daily,
    forecasting.stream,
    decomposing.decompose,
    evaluating.study,
    trading.backtest,
    evaluating.audit,
    forecasting.export,
    listing.models,
    decomposing.cache,
):
    app.command()(expanded(_command))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tapecast {version('tapecast')}")
        raise typer.Exit


@app.callback()
def _tapecast(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Forecast stock prices from order books and bars, without seeing the future."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake, a full disk or too little memory exits 2 with one message."""
    # Imports make many objects and no garbage. Searching them took a third of a short command's time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    if (out := sys.__stdout__) and out is sys.stdout and out.write_through:
        # Under PYTHONUNBUFFERED, Python drops the rest of a short write, as on a full disk. A buffer raises.
        sys.stdout = os.fdopen(out.fileno(), "w", 1, out.encoding, out.errors, closefd=False)
    try:
        app(arguments, prog_name="tapecast")
    except (InputError, OSError, MemoryError) as error:
        with filtered_output():
            typer.echo(f"Error: {explained(error)}", err=True)
        try:
            sys.stdout.flush()
        except OSError:  # Python would try again as it exits, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(2)
