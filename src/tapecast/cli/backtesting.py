"""The `backtest` command."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from tapecast.cli.options import Output, symbols
from tapecast.cli.scores import print_table
from tapecast.errors import InputError
from tapecast.outputs import check_file, new_file
from tapecast.terminal import styled_console

JSON_ONLY_COLUMNS = ("Gross Sharpe", "Fills")


def backtest(
    run: Annotated[Path, typer.Argument(help="A folder written by `tapecast evaluate`.", show_default=False)],
    rules: Annotated[
        str | None, typer.Option(help="a-share, us or none.", show_default="from the symbols")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Models, with commas.", show_default="the first seed of each"),
    ] = None,
    horizon: Annotated[
        str | None, typer.Option(help="One of the run's: steps or a duration.", show_default="the longest")
    ] = None,
    capital: Annotated[
        float | None,
        typer.Option(help="The account's size.", show_default="books 100,000 a stock, bars 1,000,000"),
    ] = None,
    top: Annotated[
        int | None, typer.Option(help="Bars: how many stocks to hold.", show_default="a fifth, 30 at most")
    ] = None,
    commission_bp: Annotated[
        float | None,
        typer.Option(help="Your commission per side, in basis points.", show_default="the rules'"),
    ] = None,
    fills: Annotated[
        Path | None, typer.Option(help="Write every fill to this .csv or .parquet file.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write the run's report with this backtest.")] = None,
    *,
    output: Output,
) -> None:
    """Trade a run's forecasts, and show what is left after costs."""
    from tapecast.evaluation import backtest as trading
    from tapecast.evaluation.backtest.tables import backtest_table
    from tapecast.evaluation.records import horizon_label
    from tapecast.evaluation.run import Run
    from tapecast.market.durations import parse_horizon
    from tapecast.market.tables import write_table
    from tapecast.report import write_report

    for option, file, suffixes in (
        ("--fills", fills, (".csv", ".parquet")),
        ("--report", report, (".html",)),
    ):
        if file:
            if file.suffix not in suffixes:
                raise InputError(f"{option} must name a {' or '.join(suffixes)} file, not {file}.")
            check_file(file, overwrite=output.overwrite)
    loaded = Run.load(run)
    result = trading.backtest(
        loaded,
        rules,
        models=[name.lower() for name in symbols(model)],
        horizon=parse_horizon(horizon, loaded.settings["step_ms"]) if horizon else None,
        capital=capital,
        top=top,
        commission_bp=commission_bp,
    )
    with ExitStack() as drafts:  # neither file appears until both are written
        if fills:
            draft = drafts.enter_context(new_file(fills, overwrite=output.overwrite))
            write_table(result.fills, draft, overwrite=False)
        if report:
            write_report(loaded, report, traded=result, overwrite=output.overwrite)

    summary = result.summary
    if output.as_json:
        print(json.dumps(summary, indent=1, ensure_ascii=False, allow_nan=False))
        return
    console = styled_console()
    title = f"Backtest at {horizon_label(summary['horizon'], loaded.settings)}, {summary['days']} days, "
    title += summary["rules"] + (", on simulated data" if loaded.settings["simulated"] else "")
    rows = [
        {name: cell for name, cell in row.items() if name not in JSON_ONLY_COLUMNS}
        for row in backtest_table(summary)
    ]
    print_table(console, title, rows)
    for assumption in summary["assumptions"]:
        console.print(Text(f"- {assumption}"))
