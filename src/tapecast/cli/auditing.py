"""The `audit` command."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

from tapecast import progress
from tapecast.cli import options, reading


def audit(
    data: reading.Data,
    model: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Models, with commas.", show_default="crossflow")
    ] = None,
    cuts: Annotated[int, typer.Option(metavar="N", help="How many times to cut the data after.")] = 3,
    test_from: options.TestFrom = None,
    horizon: options.Horizon = None,
    target: options.Targets = None,
    index: options.Index = None,
    recipe: options.Recipe = "default",
    changes: options.Changes = None,
    config: options.Config = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    columns: reading.Columns = None,
    symbol: reading.Symbol = None,
    date: reading.Date = None,
    date_format: reading.DateFormat = None,
    every: reading.Every = None,
    as_json: options.Json = False,
) -> None:
    """Look for look-ahead: change the later rows, read and fit again, and compare. Exits 1 on a leak."""
    from tapecast.experiments.audit import audit
    from tapecast.market import read
    from tapecast.models.registry import share_out

    how: dict[str, Any] = {
        "columns": reading.column_names(columns),
        "symbol": symbol,
        "date": date,
        "date_format": date_format,
        "every": every,
    }
    names = [name.lower() for name in options.symbols(model) or ["crossflow"]]
    settings = share_out(names, read(data, **how).kind, options.settings(config, changes))
    with progress.shown():
        results = {
            name: audit(
                data,
                name,
                cuts=cuts,
                test_from=test_from,
                seed=seed,
                reading=how,
                horizon=horizon,
                targets=options.symbols(target),
                index=options.symbols(index),
                recipe=recipe,
                settings=settings[name],
                device=device,
            )
            for name in names
        }
    if as_json:
        documents = {name: {"passed": result.passed, **asdict(result)} for name, result in results.items()}
        typer.echo(json.dumps(documents, indent=2, default=str))
    else:
        typer.echo(reading.printable("\n".join(f"{name}: {result}" for name, result in results.items())))
    if not all(result.passed for result in results.values()):
        raise typer.Exit(1)
