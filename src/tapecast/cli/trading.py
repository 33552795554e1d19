"""The commands that trade: `backtest` and `daily`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

import tapecast
from tapecast.cli.options import Data, Only, Output, Printed, Verbose, Without, argument, note
from tapecast.cli.printing import print_table, print_text
from tapecast.errors import InputError
from tapecast.fit_options import EvaluationOptions, FitOptions
from tapecast.flags import flag
from tapecast.outputs import TABLES, check_file, new_file
from tapecast.read_options import ReadOptions
from tapecast.trading.options import BacktestOptions, TradingOptions

NOTHING_NEW, BAD_FEED = 3, 4  # exit statuses of `daily`


def backtest(
    run: Annotated[Path, argument("RUN", "A folder written by `evaluate` or `score`.")],
    *,
    trading: BacktestOptions,
    fills: Path | None = flag("FILE", "Write every fill to this .csv or .parquet file."),
    positions: Path | None = flag("FILE", "Bars: write each day's holdings to such a file."),
    report: Path | None = flag("FILE.html", "Write the run's report with this backtest."),
    reading: Annotated[ReadOptions, Only("join", "lag", "expire", "columns", "exchange")],
    output: Output,
    verbose: Verbose = False,
) -> None:
    """Trade a run's forecasts, and show what is left after costs."""
    from tapecast.evaluation.backtest.tables import backtest_tables, leak_warning, worth_without_trades
    from tapecast.evaluation.records import horizon_label
    from tapecast.io.writing import write_table

    for file, suffixes in ((fills, TABLES), (positions, TABLES), (report, (".html",))):
        if file:
            check_file(file, *suffixes, overwrite=output.overwrite)
    if fills and positions and fills.resolve() == positions.resolve():
        raise InputError("--fills and --positions name the same file.")
    loaded = tapecast.Run.load(run)
    if positions and loaded.settings["kind"] != "bars":
        raise InputError("--positions is for bars. On books, --fills has every trade.")
    result = tapecast.backtest(loaded, **trading.keywords(), **reading.keywords())
    with ExitStack() as drafts:  # no file appears until all are written
        for file, table in ((fills, result.fills), (positions, result.positions)):
            if file and table is not None:
                draft = drafts.enter_context(new_file(file, overwrite=output.overwrite))
                write_table(table, draft, overwrite=False)
        if report:
            tapecast.write_report(loaded, report, traded=result, overwrite=output.overwrite)
    summary = result.summary
    if output.as_json:
        return output.print(summary)
    if warning := leak_warning(summary):
        print_text(f"{warning}\n", style="bold red")
    title = f"Backtest at {horizon_label(summary['horizon'], loaded.settings)}, {summary['days']} day"
    title += "s" * (summary["days"] != 1)
    simulated = ", on simulated data" if loaded.settings["simulated"] else ""
    print_text(f"{title}, {summary['rules']}{simulated}\n", style="bold")
    for shown in backtest_tables(summary, full=verbose):
        if shown.rows:
            print_table(shown.title, shown.rows)
    print_text(*filter(None, [worth_without_trades(summary), *summary["cautions"]]), style="bold")
    print_text(*(f"- {assumption}" for assumption in summary["assumptions"][: None if verbose else 2]))
    if not verbose:
        print_text("--verbose shows every table and assumption.", style="dim")


def daily(
    folder: Annotated[Path, argument("FOLDER", "Where all is kept.")],
    data: Data,
    *,
    model: str | None = flag("NAME", "One of `tapecast models`.", "crossflow"),
    capital: float | None = flag("AMOUNT", "The account's size.", "1,000,000"),
    refit_every: int | None = flag("N", "Retrain every N trading days.", "21"),
    test_from: str | None = flag("DATE", "The first test day.", "up to a year ago"),
    holdings: Path | None = flag("FILE", "The broker's positions, to replace the paper ones."),
    cash: float | None = flag("AMOUNT", "The broker's cash, likewise."),
    force: bool = flag("", "Trust a last day that seems faulty.", default=False),
    fits: Annotated[EvaluationOptions, Only("train_days", "jobs")],
    training: Annotated[FitOptions, Without("warm_up", "label", "threshold")],
    trading: TradingOptions,
    reading: Annotated[ReadOptions, Without("every", "break_after", "trades", "flows")],
    output: Printed,
) -> None:
    """Every evening: retrain when due, write orders, and check that the model still works."""
    from tapecast.experiments.daily.feed import FeedError

    chosen = fits.keywords() | training.keywords() | trading.keywords() | reading.keywords()
    chosen.update(model=model, capital=capital, refit_every=refit_every, test_from=test_from)
    try:
        evening = tapecast.daily(folder, data, holdings=holdings, cash=cash, force=force, **chosen)
    except FeedError as error:
        note(f"Error: {error}")
        raise typer.Exit(BAD_FEED) from None
    if not evening.new:
        note(f"No new day: the orders after {evening.days[-1]} were written before.")
        raise typer.Exit(NOTHING_NEW)
    if output.as_json:
        facts = {"day": evening.days[-1], "alarm": evening.alarm, "worth": evening.worth}
        tables = {"orders": evening.orders.to_dicts(), "differences": evening.differences.to_dicts()}
        output.print({**facts, "notes": evening.notes, **tables})
    else:
        print_text(evening.headline, style="bold")
        for title, rows in (evening.tables() | {"Live record": evening.record()}).items():
            if rows:
                print_table(title, rows)
    note(*evening.notes, f"Wrote orders.csv and report.html in {folder}")
