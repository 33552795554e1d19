"""Print a run's verdict and leaderboard."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tapecast.terminal import styled_console

MAX_STOCKS_LISTED = 15
MAX_MODELS_ACROSS = 5
WIDEST_FIGURES = 18
WIDEST_MODEL = 30
GUTTER = 2
COLUMNS = {
    "book": ("Model", "R² %", "95% interval", "Seed sd", "Rank IC", "Direction", "Coverage"),
    "bars": ("Model", "R² %", "95% interval", "MSE ratio", "Rank IC", "Tradable IC", "Coverage"),
}


def print_scores(metrics: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """Print a leaderboard per horizon, R² per stock where stocks are few, and last the verdict."""
    from tapecast.evaluation.leaderboard import leaderboard, number, ranked_scores
    from tapecast.evaluation.panel import NO_CHANGE
    from tapecast.evaluation.records import horizon_label

    console = styled_console()
    verdict, starred = metrics["verdict"], False
    for horizon, scores in ranked_scores(metrics).items():
        label = horizon_label(horizon, settings)
        columns = COLUMNS[settings["kind"]]
        rows = [{name: row[name] for name in columns if name in row} for row in leaderboard(scores)]
        starred |= any(cell.endswith("*") for row in rows for cell in row.values())
        print_table(console, f"Horizon {label}, {scores[0]['rows']:,} scored rows", rows)

        shown = [score for score in scores if score["model"] != NO_CHANGE]
        symbols = scores[0]["by_symbol"]
        if shown and horizon == verdict["horizon"] and 1 < len(symbols) <= MAX_STOCKS_LISTED:
            rows = [
                {"Stock": symbol}
                | {score["model"]: number(score["by_symbol"][symbol]["r2_percent"], ".2f") for score in shown}
                for symbol in symbols
            ]
            names = _fitting(rows, console.width)[: 1 + MAX_MODELS_ACROSS]
            title = f"R² % per stock at {label}"
            if len(names) <= len(shown):
                title += f", best {len(names) - 1} of {len(shown)} models"
            print_table(console, title, [{name: row[name] for name in names} for row in rows], WIDEST_MODEL)
    if starred:
        console.print(Text("* Above no-change, allowing for every model and horizon tried.\n", style="dim"))
    colour = {True: "green", False: "red", None: "yellow"}[verdict["skill"]]
    console.print(Text(verdict["headline"], style=f"bold {colour}"))
    for note in verdict["notes"]:
        console.print(Text(note))


def print_table(
    console: Console, title: str, rows: Sequence[Mapping[str, str]], widest: int = WIDEST_FIGURES
) -> None:
    """Print rows whose first column is a name. Names and symbols are never read as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(rows[0]):
        # A long name folds, so that no figure is ever cut short.
        table.add_column(
            Text(name),
            justify="right" if place else "left",
            overflow="fold",
            width=_width(rows, name, widest) if place else None,
        )
    for row in rows:
        table.add_row(*(Text(cell.replace(" ", "\N{NO-BREAK SPACE}")) for cell in row.values()))
    console.print(Text(title, style="bold"), table, "", sep="\n")


def _fitting(rows: Sequence[Mapping[str, str]], room: int) -> list[str]:
    """The first two columns, and as many more as leave the first one whole."""
    names = list(rows[0])
    room -= max(cell_len(names[0]), *(cell_len(row[names[0]]) for row in rows))
    needed = accumulate(GUTTER + _width(rows, name, WIDEST_MODEL) for name in names[1:])
    return names[: 1 + max(1, sum(width <= room for width in needed))]


def _width(rows: Sequence[Mapping[str, str]], name: str, widest: int) -> int:
    return min(max(*(len(row[name]) for row in rows), *map(len, name.split())), widest)
