"""The section on what was read and how the run was made."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from tapecast.evaluation.records import Reading
from tapecast.evaluation.run import Run
from tapecast.report.parts import Section, Table

MAX_LISTED = 20


def provenance_section(run: Run) -> Section:
    reading, settings = run.details["reading"], run.settings
    suspects = [
        {"Stock": one["symbol"], "Date": one["date"], "Return": f"{one['return']:.1%}"}
        for one in reading.get("suspects", [])
    ]
    fits = [
        {"Model": fit["model"], "Trained on": f"{fit['train_from']} to {fit['train_to']}"}
        | {"Tested on": f"{fit['test_from']} to {fit['test_to']}"}
        for fit in run.details["fits"]
    ]
    made = {name: value for name, value in settings.items() if name != "models"} | settings["models"]
    made = {name: value for name, value in made.items() if value not in (None, [], {})}
    return Section(
        "Data and settings",
        [
            _facts("What was read", _reading(reading)),
            Table(f"Jumps that are not counted as returns ({len(suspects)})", suspects, folded=True),
            Table(f"Fits ({len(fits)})", fits, folded=True),
            _facts("Settings and versions", made, folded=True),
        ],
        points=[*reading.get("warnings", []), *reading.get("adjustments", [])],
    )


def _reading(reading: Reading) -> dict[str, Any]:
    if reading.get("simulated"):
        return {"Source": "A simulated market. Its scores say nothing about real ones."}
    facts = {
        # Names only: the page is made to be forwarded, and its reader has no use for the sender's folders.
        "Files": [PurePath(file).name for file in reading.get("files", [])],
        "Rows read": f"{reading['rows_read']:,}" if "rows_read" in reading else None,
        "Set aside": [f"{rows:,} {why}" for why, rows in reading.get("set_aside", {}).items()] or "Nothing",
        "Columns renamed": {
            ours: theirs for ours, theirs in reading.get("columns", {}).items() if ours != theirs
        },
    }
    return {name: value for name, value in facts.items() if value}


def _facts(title: str, facts: Mapping[str, Any], *, folded: bool = False) -> Table:
    rows = [{"Name": name, "Value": _text(value)} for name, value in facts.items()]
    return Table(title, rows, folded=folded, prose=True)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {_text(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        more = f" and {len(value) - MAX_LISTED:,} more" if len(value) > MAX_LISTED else ""
        return ", ".join(map(_text, value[:MAX_LISTED])) + more
    return value if isinstance(value, str) else json.dumps(value)
