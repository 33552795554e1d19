"""What an evening comes to, in words, tables and a page."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from tapecast.experiments.daily.record import COVERAGE, EXCESS, RANK_IC, Promise, Scores
from tapecast.market.market import Array
from tapecast.outputs import write_text
from tapecast.presentation import Chart, Section, Table, number
from tapecast.report.page import render
from tapecast.report.style import PALETTE, add_dated_line, new_figure

_FORMATS = {RANK_IC: ".3f", COVERAGE: ".1%", EXCESS: "+.2%"}
_BANDS = "Each figure is over all evenings so far. The test predicts the band, with 95% confidence."
_SHADE = "#dfe9f8"


@dataclass(frozen=True, eq=False, repr=False)
class Evening:
    days: Array  # of all evenings so far
    new: bool  # False if an earlier call has written these orders
    orders: pl.DataFrame
    differences: pl.DataFrame  # symbol, paper, broker
    worth: float
    scores: Scores
    promise: Promise
    subject: str
    simulated: bool
    notes: list[str]

    def __repr__(self) -> str:
        return f"Evening({self.headline})"

    @cached_property
    def alarm(self) -> date | None:
        """The day of the forecasts that showed the signal to have faded, while it has not come back."""
        name = self.promise.watched
        step = self.promise.expected[name].alarm(self.scores[name]) if name else None
        return None if step is None else self.days[step].item()

    @property
    def headline(self) -> str:
        status = "No alarm." if self.promise.watched else "The test found no clear signal to watch."
        if self.promise.leak:
            status = self.promise.verdict
        elif self.alarm:
            status = f"ALARM: the signal has faded, which has been clear since {self.alarm}."
        return f"{len(self.orders):,} order{'s' * (len(self.orders) != 1)} after {self.days[-1]}. {status}"

    def record(self) -> list[dict[str, str]]:
        rows = []
        for name, (days, figures) in self._running.items():
            live, *ends = (format(one, _FORMATS[name]) for one in figures[:, -1])
            rows.append({"Score": name, "Days": str(len(days)), "Live": live, "Expected": " to ".join(ends)})
        return rows

    def tables(self) -> dict[str, list[dict[str, str]]]:
        orders = self.orders.select("symbol", "action", "shares", "position")
        return {
            title: [{name.title(): _text(cell) for name, cell in row.items()} for row in table.to_dicts()]
            for title, table in (("Positions that differed", self.differences), ("For the next bar", orders))
        }

    def write_report(self, path: Path) -> None:
        charts = []
        for name, (days, (live, low, high)) in self._running.items():
            figure, band = new_figure(yaxis_tickformat=_FORMATS[name]), {"name": "Expected", "line_width": 0}
            add_dated_line(figure, days, low, showlegend=False, **band)
            add_dated_line(figure, days, high, fill="tonexty", fillcolor=_SHADE, **band)
            add_dated_line(figure, days, live, name="Live", line={"color": PALETTE[0]})
            charts += [Chart(name, figure)] * (len(days) > 1)
        tables = [Table(title, rows) for title, rows in self.tables().items()]
        sections = [Section("Live record", charts, _BANDS), Section("Orders", tables)]
        tiles = [(row["Score"], row["Live"], f"expected {row['Expected']}") for row in self.record()]
        page = render(
            sections,
            f"{self.subject} · live since {self.days[0]}",
            [self.headline, *self.notes],
            skill=False if self.alarm else self.promise.skill,
            note=f"The test: {self.promise.verdict}",
            simulated=self.simulated,
            tiles=[*tiles, ("Account", f"{self.worth:,.0f}", "at the last close")],
        )
        write_text(page, path, overwrite=True)

    @cached_property
    def _running(self) -> dict[str, tuple[Array, Array]]:
        """For each score, its days, and up to each of them its live figure and the ends of its band."""
        running = {}
        for name, expected in self.promise.expected.items():
            if (known := ~np.isnan(self.scores[name])).any():
                counts = np.arange(1, known.sum() + 1)
                means = np.vstack([self.scores[name][known].cumsum() / counts, expected.band(counts)])
                means = np.expm1(means * counts) if name == EXCESS else means.clip(-(name == RANK_IC), 1)
                running[name] = self.days[known], means
        return running


def _text(cell: str | float) -> str:
    return cell if isinstance(cell, str) else number(cell, ",.10g")
