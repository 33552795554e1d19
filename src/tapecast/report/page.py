"""Put the sections together into one file, which ends with how the run was made."""

import html
import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from plotly.offline import get_plotlyjs

from tapecast.evaluation.backtest import Backtest, backtest
from tapecast.evaluation.leaderboard import verdict_lines
from tapecast.evaluation.panel import distinct
from tapecast.evaluation.records import Reading, horizon_label
from tapecast.evaluation.run import Run, Saved
from tapecast.market.market import DAY_MS
from tapecast.outputs import check_file, write_text
from tapecast.presentation import Chart, Section, Table, filled, number
from tapecast.report.context import ReportContext
from tapecast.report.forecasts import classes_section, forecast_section
from tapecast.report.internals import importance_section, internals_section, lead_lag_section
from tapecast.report.skill import breakdown_section, leaderboard_section, ranking_section
from tapecast.report.studies import study_sections
from tapecast.report.style import CHART_HEIGHT, TEMPLATE
from tapecast.report.trading import backtest_section, backtest_tiles

Tile = tuple[str, str, str]  # a name, a figure and a remark

MAX_LISTED = 20


def write_report(
    run: Saved,
    path: str | Path,
    *,
    sections: Sequence[Section] = (),
    traded: Backtest | None = None,
    overwrite: bool = False,
) -> None:
    """Write a run's report, as one HTML page that opens offline.

    Args:
        run: A `Run`, or its folder.
        path: The file to write.
        sections: Sections of your own, which follow the leaderboard.
        traded: A result of `backtest`, in place of the default one.
        overwrite: Replace an earlier file.
    """
    run = Run.of(run)
    check_file(Path(path), overwrite=overwrite)
    tiles, sections = _contents(run, sections, traded)
    verdict, lines = run.metrics["verdict"], verdict_lines(run.metrics["verdict"])
    note = " ".join(note for note in verdict["notes"] if note not in lines)
    header = {"simulated": run.settings["simulated"], "skill": verdict["skill"], "note": note, "tiles": tiles}
    write_text(render(sections, _subject(run), lines, **header), path, overwrite=overwrite)


def render(sections: Sequence[Section], subject: str, verdict: Sequence[str], **header: Any) -> str:
    """A page. The verdict opens with its headline. `header` has `simulated`, and may replace the defaults."""
    header = {"subject": subject, "verdict": verdict, "skill": None, "note": "", "tiles": ()} | header
    return _template().render(
        header, sections=sections, template=TEMPLATE, chart_height=CHART_HEIGHT, plotly=get_plotlyjs()
    )


@cache
def _template() -> Template:
    assets = PackageLoader("tapecast.report", "assets")
    environment = Environment(
        loader=assets, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(cell=_cell, plain_figure=_plain_figure)
    environment.tests["chart"] = lambda part: isinstance(part, Chart)
    return environment.get_template("report.html")


def figures(run: Saved, *, traded: Backtest | None = None) -> dict[str, go.Figure]:
    """The report's charts by title, as Plotly figures. `traded` replaces the default backtest."""
    parts = (part for section in _contents(Run.of(run), (), traded)[1] for part in section.parts)
    style = {"template": TEMPLATE, "margin_t": 70}
    return {
        part.title: part.figure.update_layout(title_text=_escaped(part.title), **style)
        for part in parts
        if isinstance(part, Chart)
    }


def _contents(run: Run, own: Sequence[Section], traded: Backtest | None) -> tuple[list[Tile], list[Section]]:
    tiles, sections = [], [*(study_sections(run) if "study" in run.metrics else ()), *own]
    model, horizon = run.metrics["verdict"]["model"], run.metrics["verdict"]["horizon"]
    if model and horizon:
        context = ReportContext(run, model, horizon)
        first_seeds = [next(iter(score["by_seed"])) for score in context.shown]
        traded = traded or backtest(run, models=first_seeds)
        if results := [one for one in traded.summary["results"] if one["model"] in context.best["by_seed"]]:
            tiles = backtest_tiles(results[0], traded.summary, run.settings)
        sections = [
            leaderboard_section(context),
            *sections,
            classes_section(context),
            importance_section(context),
            breakdown_section(context),
            ranking_section(context),
            lead_lag_section(context),
            forecast_section(context),
            backtest_section(context, traded),
            internals_section(context),
        ]
    return tiles, [one for one in (*sections, provenance_section(run)) if one.parts or one.text or one.points]


def _subject(run: Run) -> str:
    settings, stocks = run.settings, len(distinct(run.forecast_source, "symbol"))
    kind = "Order books" if settings["kind"] == "book" else "Bars"
    source = "Daily bars" if settings["step_ms"] == DAY_MS else f"{kind} every {horizon_label(1, settings)}"
    tested = "tested out of sample" if settings["models"] else "scored"  # only of fits made here
    return (
        f"{source} · {stocks} {'stock' if stocks == 1 else 'stocks'} · "
        f"{tested} from {settings['test_from']} to {settings['test_to']}"
    )


def _cell(value: object) -> str:
    return number(value, ".4g") if isinstance(value, float | None) else str(value)


def _plain_figure(figure: go.Figure) -> dict[str, Any]:
    """The figure as JSON values, in the page's own style."""
    content = json.loads(figure.to_json())
    content["layout"].pop("template", None)
    return _escaped(content)


def _escaped(value: Any) -> Any:
    """Plotly reads tags and links in any label, so symbols and names are escaped wherever they stand."""
    if isinstance(value, dict):
        return {key: item if key == "hovertemplate" else _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return html.escape(value, quote=False) if isinstance(value, str) else value


def provenance_section(run: Run) -> Section:
    reading, settings = run.details["reading"], run.settings
    jump = {"Stock": "{symbol}", "Date": "{date}", "Return": "{return:.1%}"}
    days = {"Trained on": "{train_from} to {train_to}", "Tested on": "{test_from} to {test_to}"}
    suspects = filled(reading.get("suspects", []), jump)
    fits = filled(run.details["fits"], {"Model": "{model}"} | days)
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
