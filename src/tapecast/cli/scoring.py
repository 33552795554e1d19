"""The commands that judge what was made elsewhere: `score`, `factors` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

import tapecast
from tapecast.cli.evaluating import GROUPS, RUN_FOLDER, save_and_print
from tapecast.cli.options import Data, Only, Output, Printed, Verbose, Without, argument, note
from tapecast.cli.printing import print_table
from tapecast.cli.reading import read_market
from tapecast.fit_options import EvaluationOptions, ScoreOptions
from tapecast.flags import flag
from tapecast.outputs import RUN_MARKER, check_folder
from tapecast.read_options import ReadOptions


def score(
    forecasts: Annotated[str, argument("FORECASTS", "A file, folder or glob of any tool's, or a run.")],
    data: Data,
    *,
    out: Path | None = RUN_FOLDER,
    groups: str | None = GROUPS,
    scoring: ScoreOptions,
    reading: Annotated[ReadOptions, Without("features")],
    output: Output,
    verbose: Verbose = False,
) -> None:
    """Score, test, trade and report forecasts that were made elsewhere."""
    if out:
        check_folder(out, RUN_MARKER, overwrite=output.overwrite)
    prices = read_market(data, reading, carry=groups, other_tables=forecasts)
    run = tapecast.score(forecasts, prices, groups=groups, **scoring.keywords(), **reading.for_tables())
    save_and_print(run, out, output, verbose=verbose)


def factors(
    data: Data,
    *,
    out: Path | None = flag("FOLDER", "For the report, the table and the chosen formulas."),
    horizon: str = flag("H", "Bars or a duration that a return spans.", default="1"),
    entry: str = flag("PRICE", "Or next-open, or next-close.", default="next-vwap"),
    tests: Annotated[EvaluationOptions, Only("test_from", "test_to")],
    reading: Annotated[ReadOptions, Without("every", "break_after")],
    output: Output,
    verbose: Verbose = False,
) -> None:
    """Find which formulas and joined columns work, which repeat each other, and which add something."""
    from tapecast.report.screening import LEGEND, MARKER

    if out:
        check_folder(out, MARKER, overwrite=output.overwrite)
    found = tapecast.factors(read_market(data, reading), horizon=horizon, entry=entry, **tests.keywords())
    if not output.as_json:
        rows = found.rows()[: None if verbose else max(len(found.chosen), 15)]
        print_table(f"{len(rows)} of {len(found.table)} factors", rows)
    output.print(found.summary(), LEGEND, "", *found.verdict)
    if out:
        found.write(out, overwrite=output.overwrite)
        note(f"Wrote {out / 'report.html'}, and {out / 'chosen.txt'} for --formulas.")


def compare(
    runs: Annotated[list[Path], argument("RUN", "Two or more runs. The first is the one to beat.")],
    output: Printed,
) -> None:
    """Test runs against each other, on the rows that they share."""
    from tapecast.evaluation.leaderboard import comparison_row

    table = tapecast.compare(runs)
    if output.as_json:
        return output.print(table.to_dicts())
    pairs = table.partition_by("run", "model", "horizon", maintain_order=True, as_dict=True)
    for (run, model, horizon), tests in pairs.items():
        title = f"{model} of {run} against {runs[0]}, at horizon {horizon}, on {tests['rows'][0]:,} rows"
        print_table(title, [comparison_row(test) for test in tests.to_dicts()])
    typer.echo("Better and worse allow for the number of tests, but not for the luck of a seed.")
