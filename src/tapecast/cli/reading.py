"""`inspect` and `convert`, and how every command reads its data."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tapecast
from tapecast.cli.options import Data, Output, Printed, note
from tapecast.errors import InputError
from tapecast.flags import flag
from tapecast.outputs import MARKETS, TABLES, check_file
from tapecast.presentation import number
from tapecast.read_options import ReadOptions

if TYPE_CHECKING:
    from tapecast.forecaster.model import ModelSpec
    from tapecast.market import Market
    from tapecast.market.store import Source

_LISTED = 12


def inspect(data: Data, reading: ReadOptions, output: Printed) -> None:
    """Show what was read, and what was set aside and why."""
    summary = _summary(tapecast.read(data, **reading.keywords()))
    output.print(summary, _described(summary))


def convert(
    data: Data,
    *,
    out: Path = flag("FILE", "The .parquet or .csv file to write.", default=...),
    reading: ReadOptions,
    output: Output,
) -> None:
    """Write the data as the canonical table: cleaned, adjusted and on one clock."""
    from tapecast.io.writing import write_table
    from tapecast.market.time.durations import parse_events

    check_file(out, *TABLES, overwrite=output.overwrite)
    if parse_events(reading.every or ""):
        raise InputError(
            "Events are counted in the original rows. Give --every to the command that uses them."
        )
    market = read_market(data, reading)
    table = market.to_polars()
    write_table(table, out, overwrite=output.overwrite)
    written = f"Wrote {_counted(len(table), 'row')} of {_counted(len(market.symbols), 'symbol')} to {out}"
    output.print({"out": out, **_summary(market)}, written)


def read_market(
    data: list[str], reading: ReadOptions, model: "ModelSpec | None" = None, **more: Any
) -> "Market":
    """Read a command's data, with a note on standard error if any of it is set aside or changed."""
    market = tapecast.read(data, **reading.keywords() | (model.reading if model else {}) | more)
    _print_notes(market.notes)
    return market


def read_source(
    work: Path, data: list[str], reading: ReadOptions, model: "ModelSpec | None" = None, **more: Any
) -> "Source":
    """As `read_market`, but many order books go to the work folder instead of into memory."""
    from tapecast.market.by_day import read_to_disk

    market = read_to_disk(
        data, work / MARKETS, **reading.keywords() | (model.reading if model else {}) | more
    )
    _print_notes(market.notes)
    return market


def _print_notes(notes: Mapping[str, Any]) -> None:
    remarks = list(notes["warnings"][:3])
    if notes["set_aside"]:
        reasons = ", ".join(f"{rows:,} {reason}" for reason, rows in notes["set_aside"].items())
        remarks.append(f"Of {_counted(notes['rows_read'], 'row')}, some were set aside: {reasons}.")
    for lines in _findings(notes).values():
        if lines:
            remarks.append(lines[0] + (f" There are {len(lines) - 1:,} more such." if len(lines) > 1 else ""))
    if remarks:
        note("\n".join(remarks) + " `tapecast inspect` has the details.")


def _described(summary: dict[str, Any]) -> str:
    kind = f"order books, {_counted(summary['depth'], 'level')}" if summary["kind"] == "book" else "bars"
    renamed = [ours if ours == theirs else f"{ours}={theirs}" for ours, theirs in summary["columns"].items()]
    clock = (
        f"{_counted(summary['steps'], 'step')} of {summary['step']}, {_counted(summary['breaks'], 'break')}"
    )
    width = max(len(symbol["symbol"]) for symbol in summary["symbols"])
    unused = summary["unused_columns"]
    sections = {
        "Data": [kind],
        "Files": summary["files"],
        "Span": [f"{summary['first']} to {summary['last']}, {_counted(summary['days'], 'day')}"],
        "Clock": [clock],
        "Rows": [f"{summary['rows_read']:,} read, {summary['rows']:,} on the clock"],
        "Symbols": [
            f"{row['symbol']:{width}}  {row['rows']:>9,} rows  "
            f"{row['first']} to {row['last']}  last price {number(row['price'], '.8g')}"
            for row in summary["symbols"]
        ],
        "Columns": [", ".join(renamed[first : first + 4]) for first in range(0, len(renamed), 4)],
        "Unused": [", ".join(unused[first : first + 6]) for first in range(0, len(unused), 6)],
        "Changed": summary["adjustments"],
        "Set aside": [f"{rows:,} {reason}" for reason, rows in summary["set_aside"].items()],
        **_findings(summary),
        "Warnings": summary["warnings"],
    }
    if unused:
        sections["Unused"].insert(0, "--features makes inputs of these columns:")
    lines = []
    for title, entries in sections.items():
        shown = entries[:_LISTED] or ["none"]
        if len(entries) > _LISTED:
            shown.append("and more, which --json lists")
        lines += [f"{'' if place else title:11}{entry}" for place, entry in enumerate(shown)]
    return "\n".join(lines)


def _findings(notes: Mapping[str, Any]) -> dict[str, list[str]]:
    from tapecast.io.notes import doubtful_gap, masked_return, split_found

    masked = {(jump["symbol"], jump["date"]) for jump in notes["suspects"]}
    return {
        "Bad rows": [
            f"Set aside: {row['symbol']} on {row['date']}, {row['reason']} ({row['file']}, row {row['row']})."
            for row in notes["bad_rows"]
        ],
        "Splits": [split_found(**split) for split in notes["splits"]],
        "Doubtful": [
            doubtful_gap(gap["symbol"], gap["date"], gap["return"], gap["ratio"])
            for gap in notes["doubtful"]
            if (gap["symbol"], gap["date"]) not in masked
        ],
        "Jumps": [
            f"{jump['symbol']} moved by {jump['return']:+.1%} into {jump['date']}, which is confirmed."
            for jump in notes["jumps"]
            if jump not in notes["suspects"]
        ],
        "Masked": [masked_return(jump["symbol"], jump["date"]) for jump in notes["suspects"]],
    }


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _summary(market: "Market") -> dict[str, Any]:
    """Its span, clock and symbols, together with its notes."""
    from tapecast.market.time.durations import format_step

    unit = "D" if market.clock.daily else "ms" if market.clock.step_ms % 1000 else "s"

    def time(step: int) -> str:
        return str(market.times[step].astype(f"datetime64[{unit}]")).replace("T", " ")

    symbols = []
    for column, symbol in enumerate(market.symbols):
        steps = market.present[:, column].nonzero()[0]
        span = {"first": time(steps[0]), "last": time(steps[-1])}
        symbols.append(
            {"symbol": symbol, "rows": len(steps), **span, "price": float(market.price[steps[-1], column])}
        )
    return {
        "kind": market.kind,
        "depth": market.depth,
        "step": format_step(market.clock),
        "steps": len(market),
        "breaks": int(market.starts.sum()) - 1,
        "days": int((market.days[1:] != market.days[:-1]).sum()) + 1,
        "first": time(0),
        "last": time(-1),
        "rows": int(market.present.sum()),
        "symbols": symbols,
        **market.notes,
    }
