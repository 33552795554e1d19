"""Print text, tables, and a run's leaderboard and verdict."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from tapecast.cli.options import note
from tapecast.terminal import styled_console

if TYPE_CHECKING:
    from tapecast.evaluation.records import Metrics, RunSettings

WIDEST_NAME = 30  # a longer one folds


def print_scores(metrics: "Metrics", settings: "RunSettings", *, verbose: bool = False) -> None:
    """Print the tables that this kind of run needs, or a paper's tables and claims, and last the verdict."""
    from tapecast.evaluation.leaderboard import score_tables, verdict_lines

    verdict = metrics["verdict"]
    note(*verdict["cautions"])
    if study := metrics.get("study"):
        from tapecast.report.studies import doubt_notes, study_tables

        for table in study_tables(study, brief=not verbose):
            print_table(table.title, table.rows)
        claims = [f"{claim['finding']:14}{claim['claim']}" for claim in study["claims"]]
        for lines in filter(None, (doubt_notes(study["rows"].values()), claims)):
            print_text(*lines, "", wrap=False)
    else:
        for title, rows in score_tables(metrics, settings, full=verbose):
            print_table(title, rows)
        legend = "* Above zero, allowing for every model and horizon tried."
        print_text(f"{legend}{'' if verbose else ' --verbose shows more.'}\n", style="dim")
    headline, *findings = verdict_lines(verdict, full=verbose)
    colour = {True: "green", False: "red", None: "yellow"}[verdict["skill"]]
    print_text(headline, style=f"bold {colour}", wrap=False)
    print_text(*findings, wrap=False)


def print_text(*lines: str, style: str = "", wrap: bool = True) -> None:
    for line in lines:
        styled_console().print(Text(line, style), soft_wrap=not wrap)


def print_table(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Print rows whose first column is a name. Columns that do not fit go on in a further table."""
    print_text(title, style="bold")
    console = styled_console()
    names = list(dict.fromkeys(name for row in rows for name in row))
    widths = {
        name: max(map(cell_len, [*name.split(), *(row.get(name, "") for row in rows)])) for name in names
    }
    first, left = names[:1], names[1:]
    widths |= {name: min(widths[name], WIDEST_NAME) for name in first}
    while left:
        shown = [*first, left.pop(0)]
        while left and sum(widths[name] + 1 for name in [*shown, left[0]]) <= console.width + 1:
            shown.append(left.pop(0))
        roomy = sum(widths[name] + 2 for name in shown) <= console.width + 2
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, int(roomy)))
        for name in shown:
            table.add_column(
                Text(name), justify="left" if name in first else "right", overflow="fold", width=widths[name]
            )
        for row in rows:
            table.add_row(*(Text(row.get(name, "").replace(" ", "\N{NO-BREAK SPACE}")) for name in shown))
        console.print(table, "", sep="\n")
