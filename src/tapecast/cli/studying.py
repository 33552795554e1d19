"""`study`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tapecast import progress
from tapecast.cli import options, reading
from tapecast.cli.evaluating import exit_if_failed, save_run, working_on

if TYPE_CHECKING:
    from tapecast.evaluation.run import Run


def study(
    paper: Annotated[
        str, typer.Argument(help="fdg-trans for order books, or agkn for bars.", show_default=False)
    ],
    data: reading.Data,
    out: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="A folder for the forecasts, the metrics and the report."),
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Further rows, such as tlob.")
    ] = None,
    test_from: options.TestFrom = None,
    test_to: options.TestTo = None,
    train_days: options.TrainDays = None,
    refit_every: options.RefitEvery = None,
    horizon: options.Horizon = None,
    target: options.Targets = None,
    index: options.Index = None,
    recipe: options.Recipe = "default",
    changes: options.Changes = None,
    config: options.Config = None,
    interval: options.Interval = 0.8,
    seed: options.Seed = 0,
    seeds: options.Seeds = 1,
    device: options.Device = "auto",
    jobs: options.Jobs = 1,
    cluster: options.Cluster = None,
    columns: reading.Columns = None,
    symbol: reading.Symbol = None,
    date: reading.Date = None,
    date_format: reading.DateFormat = None,
    every: reading.Every = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Run a paper's whole experiment on your data, and see which of its claims hold."""
    from tapecast.experiments.study import find_paper, study

    find_paper(paper)
    settings = options.settings(config, changes)
    with working_on(out, overwrite=overwrite) as work:
        market = reading.read_market(data, columns, symbol, date, date_format, every)
        with progress.shown():
            run = study(
                paper,
                market,
                models=model or (),
                horizon=horizon,
                test_from=test_from,
                test_to=test_to,
                train_days=train_days,
                refit_every=refit_every,
                targets=options.symbols(target),
                index=options.symbols(index),
                recipe=recipe,
                settings=settings,
                interval=interval,
                seed=seed,
                seeds=seeds,
                device=device,
                jobs=jobs,
                cluster=cluster,
                resume=work,
            )
        if out:
            save_run(run, out, overwrite=overwrite)
        if as_json:
            typer.echo(json.dumps(run.metrics, indent=2))
        else:
            _show(run, out)
        exit_if_failed(run)


def _show(run: "Run", folder: Path | None) -> None:
    from rich.console import Console

    from tapecast.cli.scores import print_table
    from tapecast.report.studies import doubt_notes, study_tables

    study, console = run.metrics["study"], Console(highlight=False)
    for table in study_tables(study, brief=True):
        print_table(console, table.title, [{name: str(row[name]) for name in row} for row in table.rows])
    notes = doubt_notes(study["rows"].values())
    lines = [*notes, ""] if notes else []
    lines += [f"{claim['finding']:14}{claim['claim']}" for claim in study["claims"]]
    lines += ["", run.metrics["verdict"]["text"]]
    if folder:
        lines += ["", f"Report: {folder / 'report.html'}"]
    typer.echo(reading.printable("\n".join(lines)))
