"""The result of `factors`: its verdict, its page and its folder."""

import json
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tapecast.evaluation.leaderboard import entry_price, interval
from tapecast.evaluation.records import Comparison, RunSettings, horizon_label
from tapecast.evaluation.scoring.significance import is_positive
from tapecast.io.writing import write_table
from tapecast.market.market import Array
from tapecast.names import listed
from tapecast.outputs import new_folder
from tapecast.presentation import number
from tapecast.report import Chart, Section, Table, page
from tapecast.report.style import PALETTE, heatmap, new_figure

MARKER = "factors.json"
LEGEND = (
    "Adds is the rank IC beyond the built-in inputs, and New is that beyond the chosen factors too. * marks "
    "a figure that is clear of zero, allowing for the number tried. Only Test IC is from the test days."
)
_STARRED = {"Rank IC": "ic", "Adds": "adds", "New": "adds_to_chosen"}
_CURVES = {
    "Decay": (r"ic_\d+", "Bars held", "Rank IC"),
    "Quantile returns": (r"q\d_bp", "Fifth", "Excess, bp"),
}


@dataclass(frozen=True, eq=False)
class Screening:
    table: pl.DataFrame  # a row for each factor, the chosen first
    chosen: list[str]
    formulas: str  # the text of a file for `--formulas`
    base_ic: float  # on the test days, of a ridge on the built-in inputs
    gain: Comparison  # of that ridge, from the chosen factors
    leaks: list[str]
    correlations: dict[str, Array] = field(repr=False)
    settings: RunSettings = field(repr=False)

    @property
    def gains(self) -> bool:
        return is_positive(self.gain)

    @property
    def verdict(self) -> list[str]:
        """The headline, then its reasons."""
        first, last = self.settings["test_from"], self.settings["test_to"]
        finding = "a gain" if self.gains else "no clear gain" if self.gain["interval"] else "too few days"
        left_out = {
            f"With no value before {first}": self.table.filter(coverage=0)["factor"].to_list(),
            "Left out, as too close to later returns to be honest": self.leaks,
        }
        lines = [
            f"Chose {len(self.chosen)} of {len(self.table)} factors, and the test shows {finding}.",
            f"From {first} to {last}, they change the rank IC of a ridge on the built-in inputs, "
            f"{self.base_ic:.4f}, by {self.gain['estimate']:+.4f} ({interval(self.gain, '+.4f')}).",
        ]
        return [
            *(lines if self.chosen else [f"No factor of {len(self.table)} adds to the built-in inputs."]),
            f"Factors with a clear rank IC before {first}: {self.table['ic_significant'].sum()}. "
            f"Clusters: {self.table['cluster'].max()!s}. Returns run for "
            f"{horizon_label(self.settings['horizons'][0], self.settings)} from "
            f"{entry_price(self.settings['entry'])}, before costs.",
            *(f"{reason}: {listed(names)}." for reason, names in left_out.items() if names),
            *["The data is simulated."] * self.settings["simulated"],
        ]

    def rows(self) -> list[dict[str, str]]:
        return [
            {
                "Factor": row["factor"],
                "Chosen": str(row["chosen"] or ""),
                "Cluster": str(row["cluster"]),
                **{
                    title: number(row[name], ".4f") + ("*" if row[f"{name}_significant"] else " ")
                    for title, name in _STARRED.items()
                },
                "Test IC": number(row["test_ic"], ".4f"),
                "Turnover": number(row["turnover"], ".0%"),
            }
            for row in self.table.to_dicts()
        ]

    def summary(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("verdict", "chosen", "gains", "gain", "leaks")}
        return json.loads(
            json.dumps(figures | {"factors": self.table.to_dicts()}), parse_constant=lambda _: None
        )

    def write(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write chosen.txt, factors.csv, factors.json and report.html."""
        with new_folder(Path(folder), MARKER, overwrite=overwrite) as draft:
            (draft / "chosen.txt").write_text(self.formulas, "utf-8")
            write_table(self.table, draft / "factors.csv", overwrite=False)
            (draft / "report.html").write_text(self._page(), "utf-8")
            summary = {"format": 1, "tapecast": version("tapecast"), **self.summary()}
            (draft / MARKER).write_text(json.dumps(summary, indent=2), "utf-8")

    def _page(self) -> str:
        charts, names = [], list(self.correlations)
        for title, (pattern, *axes) in _CURVES.items():
            leading = self.table.select("factor", f"^{pattern}$")[: len(PALETTE)]
            figure, steps = new_figure(*axes), [int(name.strip("icq_bp")) for name in leading.columns[1:]]
            for name, *values in leading.rows():
                figure.add_scatter(x=steps, y=values, name=name)
            charts.append(Chart(title, figure))
        similar = heatmap(names, names, np.array(list(self.correlations.values())), "%{x} and %{y}")
        charts.append(Chart("Rank correlations, by cluster", similar.update_layout(height=700), wide=True))
        every, simulated = Table("Factors", self.rows(), LEGEND), self.settings["simulated"]
        sections = [Section("The leading factors", charts), Section("All", [every])]
        return page.render(sections, "Factors", self.verdict, skill=self.gains, simulated=simulated)
