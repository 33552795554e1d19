"""A study's sections: the paper's claims, tables and figures, on the user's data."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from tapecast.evaluation.leaderboard import MISSING, Row, interval, number
from tapecast.evaluation.panel import NO_CHANGE
from tapecast.evaluation.papers import PAPERS, REFERENCES, Paper
from tapecast.evaluation.records import Fit, Study
from tapecast.evaluation.run import Run
from tapecast.report.internals import modes_figure
from tapecast.report.parts import Chart, Section, Table
from tapecast.report.style import GREY, PALETTE, add_line, evenly, new_figure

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
        [*_training_curves(run, paper), *_decompositions(run)]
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
    if style.endswith("g") and (mean or 0) >= 1000:  # a row that blew up reads better without exponents
        style = ",.0f"
    return number(mean, style) + ("" if spread is None else f" ± {spread:{style.replace('5g', '3g')}}")


def _first_seed_fits(run: Run, model: str) -> list[Fit]:
    return [fit for fit in run.details["fits"] if fit["model"] == model]


def _training_curves(run: Run, paper: Paper) -> list[Chart]:
    """Figure 6, and beside it each row's validation loss, by which it is called settled or not."""
    charts = []
    for fit in _first_seed_fits(run, paper.model)[:CURVES]:
        lines = {
            name: (fit["curve"], key)
            for name, key in (("Training", "train_loss"), ("Validation", "validation_loss"))
        }
        title = f"Figure 6: training on {fit.get('symbol', 'all stocks')}"
        charts.append(_curves(title, lines, f"{fit['train_from']} to {fit['train_to']}, first seed."))
    for title, rivals in paper.tables.items():
        fits = {name: _first_seed_fits(run, name) for name in (paper.model, *rivals)}
        lines = {name: (own[0]["curve"], "validation_loss") for name, own in fits.items() if own}
        charts.append(_curves(f"{title}, in training", lines, "Each row's own loss on the held-out days."))
    return charts


def _curves(title: str, lines: Mapping[str, tuple[Sequence[Mapping[str, Any]], str]], note: str) -> Chart:
    figure = new_figure("Training step", "Loss")
    for name, (curve, key) in lines.items():
        steps, losses = [check["step"] for check in curve], [check[key] for check in curve]
        figure.add_scatter(x=steps, y=losses, name=name.rpartition("/")[2], mode="lines")
    return Chart(title, figure, note)


def _decompositions(run: Run) -> list[Chart]:
    """Figure 7: the opening of one long stretch each, of as many different stocks as there are."""
    stretches = (
        run.quotes.select("symbol", "timestamp", "stretch", price=pl.mean_horizontal("^(bid|ask)_price_1$"))
        .filter(pl.col("symbol").is_in(run.settings["targets"]), pl.col("price").is_not_null())
        .partition_by("symbol", "stretch", maintain_order=True)
    )
    by_symbol: dict[str, pl.DataFrame] = {}
    for stretch in sorted(stretches, key=len, reverse=True):
        by_symbol.setdefault(stretch["symbol"][0], stretch)
    charts = []
    for (symbol, stretch), length in zip(sorted(by_symbol.items()), SERIES_LENGTHS, strict=False):
        times, prices = (stretch[name].head(length).to_numpy() for name in ("timestamp", "price"))
        figure = modes_figure(times, prices, run.settings)
        note = "Decomposed whole, to look at. The models decompose each trailing window alone."
        charts.append(Chart(f"Figure 7: {len(prices):,} mid-prices of {symbol}", figure, note))
    return charts


def _prices(run: Run, paper: Paper) -> list[Chart]:
    """Figure 4, for the first target. A forecast stands at the time that it is for."""
    steps = run.quotes.select(pl.col("timestamp").unique().sort())
    outcomes = steps.with_columns(due=pl.col("timestamp").shift(-run.settings["horizons"][0]))
    known = run.forecasts.drop_nulls("actual").join(outcomes, on="timestamp")
    symbol = known["symbol"].min()
    known = known.filter(pl.col("symbol") == symbol).sort("timestamp")
    charts = []
    for name in (*paper.networks, NO_CHANGE):
        rows = known.filter(pl.col("model") == name)
        if rows.is_empty():
            continue
        times, price, forecast, actual = (
            rows[column].to_numpy() for column in ("due", "price", "forecast", "actual")
        )
        figure = new_figure(y_title="Price", height=240)
        outcome = price / (1 + forecast) * (1 + actual)
        add_line(figure, times, outcome, run.settings, name="Actual", line={"color": GREY, "width": 1.2})
        add_line(
            figure, times, price, run.settings, name="Forecast", line={"color": PALETTE[0], "width": 1.2}
        )
        note = "This one repeats the last price. A close fit here shows no skill." * (name == NO_CHANGE)
        charts.append(Chart(f"Figure 4: {name} on {symbol!s}", figure, note or "First seed."))
    return charts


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
        figure = new_figure(height=400, yaxis_type="category", yaxis_showgrid=False)
        figure.add_heatmap(
            x=[time for time, _ in kept],
            y=sources,
            z=np.array([[row.get(source, 0) for _, row in kept] for source in sources], np.float32),
            zmin=0,
            colorscale=["#f5f8fd", PALETTE[0], "#0b2550"],
            colorbar={"thickness": 10, "outlinewidth": 0},
            hovertemplate="%{y} on %{x}: %{z:.3f}<extra></extra>",
        )
        note = f"First seed. Each column adds up to 1, and an even share is {1 / len(sources):.3f}."
        charts.append(Chart(f"Figure 5: whom {target} attends to", figure, note, wide=True))
    return charts
