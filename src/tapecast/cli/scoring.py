"""`score` and `compare`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tapecast.cli import options
from tapecast.cli.evaluating import save_run, show_run
from tapecast.cli.groups import Without
from tapecast.cli.reading import read_market
from tapecast.cli.scores import print_table
from tapecast.outputs import check_folder
from tapecast.terminal import styled_console

_FOR_FITS = Without("recipe", "changes", "config", "interval", "seed", "device", "entry")


def score(
    forecasts: Annotated[
        str,
        typer.Argument(
            help="A file, folder or glob of forecasts from any tool, or a run.", show_default=False
        ),
    ],
    data: options.Data,
    out: options.RunFolder = None,
    entry: Annotated[
        str | None,
        typer.Option(
            metavar="close|next-open|next-close",
            help="Bars: the price at which the outcome starts.",
            show_default="close, or the run's",
        ),
    ] = None,
    groups: options.Groups = None,
    test_from: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The first day to score.")
    ] = None,
    *,
    split: Annotated[options.Split, Without("test_from", "train_days", "refit_every", "seeds")],
    outcome: Annotated[options.Training, _FOR_FITS],
    reading: Annotated[options.Reading, Without("features")],
    output: options.Output,
) -> None:
    """Score, test, trade and report forecasts that were made elsewhere."""
    from tapecast.evaluation.run import RUN_MARKER
    from tapecast.experiments.score import score

    if out:
        check_folder(out, RUN_MARKER, overwrite=output.overwrite)
    chosen = split.keywords() | outcome.keywords()
    del chosen["settings"]
    market = read_market(data, reading, carry=groups)
    run = score(forecasts, market, entry=entry, groups=groups, test_from=test_from, **chosen)
    if out:
        save_run(run, out, overwrite=output.overwrite)
    if output.as_json:
        typer.echo(json.dumps(run.metrics, indent=2))
    else:
        show_run(run, out)


def compare(
    runs: Annotated[
        list[Path], typer.Argument(help="Two or more runs. The first is the one to beat.", show_default=False)
    ],
    as_json: options.Json = False,
) -> None:
    """Test runs against each other, on the rows that they share."""
    from tapecast.evaluation.comparing import compare
    from tapecast.evaluation.leaderboard import MISSING
    from tapecast.evaluation.scoring.metrics import METRICS

    table = compare(runs)
    if as_json:
        typer.echo(json.dumps(table.to_dicts(), indent=2))
        return
    metrics, console = {metric.name: metric for metric in METRICS}, styled_console()
    pairs = table.partition_by("run", "model", "horizon", maintain_order=True, as_dict=True)
    for (run, model, horizon), tests in pairs.items():
        rows = [
            {
                "Measure": metric.title,
                "Value": f"{row['value']:{style}}",
                "Against": f"{row['against']} {row['other']:{style}}",
                "Difference": f"{row['difference']:+{style}}",
                "95% interval": MISSING
                if row["low"] is None
                else f"{row['low']:{style}} to {row['high']:{style}}",
                "Finding": row["finding"],
            }
            for row in tests.to_dicts()
            for metric in [metrics[row["metric"]]]
            for style in [metric.style]
        ]
        title = f"{model} of {run} against {runs[0]}, at horizon {horizon}, on {tests['rows'][0]:,} rows"
        print_table(console, title, rows, widest=40)
    typer.echo("Better and worse allow for the number of tests, but not for the luck of a seed.")
