"""A study's sections: the paper's claims, tables and figures, on the user's data."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from tapecast.evaluation.leaderboard import interval
from tapecast.evaluation.panel import NO_CHANGE
from tapecast.evaluation.papers import PAPERS, REFERENCES, Paper
from tapecast.evaluation.records import Fit, Study
from tapecast.evaluation.run import Run
from tapecast.presentation import MISSING, Chart, Row, Section, Table, number
from tapecast.report.forecasts import price_figure
from tapecast.report.internals import decompositions, loss_curves, training_curve
from tapecast.report.style import evenly, heatmap

# What makes a row's comparisons inconclusive: its mark, and the note that explains it.
DOUBTS = {
    "still_falling": ("†", "Still learning, so its comparisons are inconclusive. Train for longer."),
    "other_budget": ("‡", "Trained for another number of steps, so inconclusive. Use --set steps=N."),
}
MEASURES = {
    "r2_percent": ("R² %", ".2f"),
    "mse": ("MSE %", ".4f"),
    "mae": ("MAE %", ".4f"),
    "price_mse": ("Price MSE", ".5g"),
    "rmspe_percent": ("RMSPE %", ".3f"),
}
CURVES = 4
SERIES_LENGTHS = (400, 1000, 400, 400, 130)  # as in the paper's Figure 7


def study_sections(run: Run) -> list[Section]:
    study = run.metrics["study"]
    paper = PAPERS[study["paper"]]
    ours = "over stocks" if paper.kind == "book" else "over seeds"
    reading = (
        f"± is the standard deviation {ours}. The lead is how much less squared error {paper.model} has than "
        "a row, in per cent of no-change's on each stock, so that all stocks count alike, with geometric "
        "means over seeds. Its interval allows for the test days and the seeds; a row with one seed is taken "
        f"to vary as much as {paper.model}. Ahead and behind also allow for the number of rows."
    )
    if paper.published:
        reading += " The paper's figures come from other stocks, so compare orders, not sizes."
    figures = (
        [*_training_curves(run, paper), *decompositions(run, SERIES_LENGTHS, "Figure 7")]
        if paper.kind == "book"
        else [*_prices(run, paper), *_attention(run, paper)]
    )
    return [
        Section("The paper's claims", [claims_table(study)]),
        Section("The paper's tables", study_tables(study), reading),
        Section("The paper's figures", figures),
    ]


def claims_table(study: Study) -> Table:
    rows = [{"Finding": claim["finding"], "Claim": claim["claim"]} for claim in study["claims"]]
    note = "A claim holds if the paper's model is ahead of every row concerned, and fails if behind any."
    return Table("On this data", rows, note, prose=True)


def study_tables(study: Study, *, brief: bool = False) -> list[Table]:
    """The paper's tables. The first also has the rows that are ours. Brief ones fit a terminal."""
    paper, rows = PAPERS[study["paper"]], study["rows"]
    further = [name for name in rows if name not in (*paper.networks, *REFERENCES)]
    tables = []
    for place, (title, rivals) in enumerate(paper.tables.items()):
        listed = [paper.model, *rivals, *([] if place else [*further, *REFERENCES])]
        names = [name for name in listed if name in rows]
        note = " ".join(doubt_notes([rows[name] for name in names]))
        tables.append(Table(title, [_cells(paper, name, rows[name], brief) for name in names], note))
    return [table for table in tables if table.rows]


def doubt_notes(rows: Collection[Mapping[str, Any]]) -> list[str]:
    return [" ".join(DOUBTS[doubt]) for doubt in DOUBTS if any(row.get(doubt) for row in rows)]


def _cells(paper: Paper, name: str, row: Mapping[str, Any], brief: bool) -> Row:
    marks = [mark for doubt, (mark, _) in DOUBTS.items() if row.get(doubt)]
    label = {"Row": " ".join([name.removeprefix(f"{paper.model}/"), *marks])}
    measures = []
    for place, measure in enumerate(paper.measures):
        (title, style), figures, short = MEASURES[measure], row[measure], brief and place > 0
        spread = figures["sd_over_stocks" if paper.kind == "book" else "sd_over_seeds"]
        cells = {title: _spread_out(figures["mean"], None if short else spread, style)}
        if paper.published and not short:
            mean, spread = figures["paper"] or (None, None)
            column = "Paper" if brief else f"Paper's {title}"
            cells[column] = _spread_out(mean, None if brief else spread, style)
        measures.append(cells)
    first, others = measures[0], {column: one[column] for one in measures[1:] for column in one}
    finding, lead = {f"{paper.model} is": row["finding"] or MISSING}, row["lead"]
    if brief:
        return label | first | others | finding
    # The finding comes early, since a wide table scrolls.
    evidence = {"Lead %": number(lead and lead["estimate"], "+.2f"), "95% interval": interval(lead, ".2f")}
    return label | first | finding | evidence | others | {"Steps": number(row["steps"], ",")}


def _spread_out(mean: float | None, spread: float | None, style: str) -> str:
    return number(mean, style) + ("" if spread is None else f" ± {number(spread, style.replace('5g', '3g'))}")


def _first_seed_fits(run: Run, model: str) -> list[Fit]:
    return [fit for fit in run.details["fits"] if fit["model"] == model]


def _training_curves(run: Run, paper: Paper) -> list[Chart]:
    """Figure 6, and beside it each row's validation loss, by which it is called settled or not."""
    own = _first_seed_fits(run, paper.model)[:CURVES]
    charts = [training_curve(f"Figure 6: training on {fit.get('symbol', 'all stocks')}", fit) for fit in own]
    for title, rivals in paper.tables.items():
        fits = {name.rpartition("/")[2]: _first_seed_fits(run, name) for name in (paper.model, *rivals)}
        lines = {name: (own[0]["curve"], "validation_loss") for name, own in fits.items() if own}
        charts.append(
            loss_curves(f"{title}, in training", lines, "Each row's own loss on the held-out days.")
        )
    return charts


def _prices(run: Run, paper: Paper) -> list[Chart]:
    """Figure 4, for the first target. A forecast stands at the time that it is for."""
    steps = run.quotes.select(pl.col("timestamp").unique().sort())
    outcomes = steps.with_columns(due=pl.col("timestamp").shift(-run.settings["horizons"][0]))
    known = run.forecasts.drop_nulls("actual").join(outcomes, on="timestamp")
    symbol = known["symbol"].min()
    known = known.filter(symbol=symbol).with_columns(timestamp="due").sort("timestamp")
    notes = {NO_CHANGE: "This one repeats the last price. A close fit here shows no skill."}
    return [
        Chart(
            f"Figure 4: {name} on {symbol!s}",
            price_figure(rows, run.settings),
            notes.get(name, "First seed."),
        )
        for name in (*paper.networks, NO_CHANGE)
        if len(rows := known.filter(model=name))
    ]


def _attention(run: Run, paper: Paper) -> list[Chart]:
    """Figure 5, for each target."""
    records = [fit["attention"] for fit in _first_seed_fits(run, paper.model) if "attention" in fit]
    # A stock that is listed later joins the graph at a refit, so folds can differ in their columns.
    sources = sorted({symbol for record in records for symbol in record["symbols"]})
    charts = []
    for target in sorted({target for record in records for target in record["rows"]}):
        steps = [
            (time, dict(zip(record["symbols"], row, strict=True)))
            for record in records
            for time, row in zip(record["times"], record["rows"].get(target, []), strict=False)
        ]
        kept = [steps[place] for place in evenly(len(steps))]
        weights = np.array([[row.get(source, 0) for _, row in kept] for source in sources])
        figure = heatmap([time for time, _ in kept], sources, weights, "%{y} on %{x}")
        note = f"First seed. Each column adds up to 1, and an even share is {1 / len(sources):.3f}."
        charts.append(Chart(f"Figure 5: whom {target} attends to", figure, note, wide=True))
    return charts
