"""What `forecast` returns: the days ahead as a table, in words and as charts."""

import math
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from tapecast.io.writing import write_table
from tapecast.market.market import Array, places_of
from tapecast.outputs import write_text
from tapecast.presentation import MISSING, Chart, Row, Section, Table, filled

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FAN_LEVELS = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
LEGEND = "Volatility is over the days ahead. VaR is the loss that 1 outcome in 20 exceeds."
_MOST_CHARTS = 24
_FEW_PERIODS = 20
_FINDINGS = {
    "beats_coin": (
        "Direction was better than a coin",
        "Direction was no better than a coin, allowing for luck and the price's drift.",
    ),
    "rank_earns": (
        "Higher ranks earned more than lower ones",
        "Higher ranks earned no more than lower ones, allowing for luck.",
    ),
}
_RECORD = {
    "Days": "{horizon}",
    "Forecasts": "{forecasts:,}",
    "Inside 80%": "{inside_80:.0%}",
    "Inside 98%": "{inside_98:.0%}",
    "Beyond VaR": "{beyond_value_at_risk:.0%}",
    "Price rose": "{rose:.0%}",
    "Direction right": "{direction_right:.0%}",
}


class Fan(NamedTuple):
    days: Array  # the recent ones
    closes: Array
    dates: Array  # the last of those days, then the days ahead
    prices: Array  # [date, level of `FAN_LEVELS`]


@dataclass(frozen=True, eq=False)
class PriceRanges:
    """`table` has a row for each symbol and day ahead, and `record` how such forecasts did, by horizon."""

    table: pl.DataFrame
    record: list[dict[str, Any]]
    fans: dict[str, Fan]
    interval: float
    notes: list[str]
    simulated: bool

    def __repr__(self) -> str:
        return " ".join([self.headline, *self.verdict])

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self._page())}" style="width:100%;height:720px;border:0"></iframe>'

    @property
    def last_day(self) -> pl.DataFrame:
        return self.table.filter(pl.col("horizon") == pl.max("horizon"))

    @cached_property
    def _dates_differ(self) -> bool:
        return self.table["timestamp"].n_unique() > 1

    @property
    def headline(self) -> str:
        row = self.last_day.row(0, named=True)
        ahead = _days(row["horizon"], "trading ")
        if len(self.fans) > 1:
            last = self.table["timestamp"].dt.date().max()
            return f"The range of {len(self.fans):,} symbols' prices, up to {ahead} after {last!s}."
        return (
            f"{row['symbol']} closed at {price_text(row['close'])} on {row['timestamp'].date()}. "
            f"Its {100 * self.interval:g}% range in {ahead} is {self._range(row)}."
        )

    @property
    def verdict(self) -> list[str]:
        """How such forecasts did on this data."""
        if not self.record:
            return ["No earlier forecast has an outcome yet, so take direction as no better than a coin."]
        longest = self.record[-1]
        lines = [
            f"Since {longest['first_day']}, the 80% range {_days(longest['horizon'])} ahead has held "
            f"{longest['inside_80']:.0%} of this data's outcomes."
        ]
        if longest["independent_periods"] < _FEW_PERIODS:
            lines[0] += " That is a rough guide, since the data holds few separate periods of that length."
        for key, (passed, failed) in _FINDINGS.items():
            if clear := [one["horizon"] for one in self.record if one.get(key)]:
                earlier = ", ".join(map(str, clear[:-1])) + " and " * (len(clear) > 1)
                lines.append(f"{passed} at {earlier}{_days(clear[-1])}, before costs.")
            elif key in longest:
                lines.append(failed)
        return lines

    def tables(self, *, every_day: bool = False) -> dict[str, list[Row]]:
        """By title, as they are shown."""
        days, last = pl.col("horizon"), self.last_day["horizon"][0]
        rows = self.table if every_day else self.last_day
        if len(self.fans) == 1 and not every_day:
            rows = self.table.filter(days.is_in([1, 5, 10, 20, 60, 120, last]))
        title = f"In {_days(last, 'trading ')}" if len(rows) == len(self.fans) else "Trading days ahead"
        found = {
            title: [self._shown(row, by_day=len(rows) > len(self.fans)) for row in rows.iter_rows(named=True)]
        }
        if self.record:
            shown = _RECORD | ({"Rank IC": "{rank_ic:.3f}"} if "rank_ic" in self.record[0] else {})
            title = f"How such forecasts did on this data since {self.record[0]['first_day']}"
            found[title] = filled(self.record, shown)
        return found

    def figure(self, symbol: str | None = None) -> "Figure":
        """A symbol's fan chart, as a Plotly figure. By default the first symbol's."""
        from tapecast.report.style import fan_chart  # Plotly is slow to import

        fans = list(self.fans.values())
        return fan_chart(*fans[places_of([symbol or self.table["symbol"][0]], list(self.fans))[0]])

    def write(self, path: str | Path, *, overwrite: bool = False) -> None:
        """The charts as an .html page that opens offline, or the table as .csv or .parquet."""
        if Path(path).suffix.lower() != ".html":
            return write_table(self.table, path, overwrite=overwrite)
        write_text(self._page(), path, overwrite=overwrite)

    def _page(self) -> str:
        from tapecast.report import page

        symbols = self.last_day["symbol"][:_MOST_CHARTS]
        charts = [Chart(symbol, self.figure(symbol), wide=len(symbols) == 1) for symbol in symbols]
        ahead, *record = (Table(title, rows) for title, rows in self.tables().items())
        every = Table("Every day ahead", next(iter(self.tables(every_day=True).values())), folded=True)
        parts: list[Table | Chart] = [ahead, *charts, every] if len(charts) > 4 else [*charts, ahead, every]
        sections = [Section("The range ahead", parts, points=[*self.notes, LEGEND])]
        sections += [Section("Track record", [table]) for table in record]
        verdict = [self.headline, *self.verdict]
        return page.render(sections, "Forecast from daily bars", verdict, simulated=self.simulated)

    def _shown(self, row: dict[str, Any], *, by_day: bool) -> dict[str, str]:
        return {
            **({"Symbol": row["symbol"]} if len(self.fans) > 1 or not by_day else {}),
            **({"Days": str(row["horizon"]), "About": str(row["date"])} if by_day else {}),
            **({"Rank": str(row["rank"] or MISSING)} if "rank" in row and not by_day else {}),
            **({"As of": str(row["timestamp"].date())} if self._dates_differ and not by_day else {}),
            **({} if by_day else {"Close": price_text(row["close"])}),
            f"{100 * self.interval:g}% range": self._range(row),
            "Rise chance": f"{row['chance_of_rise']:.0%}",
            "Volatility": f"{row['volatility']:.1%}",
            "95% VaR": f"{row['value_at_risk']:.1%}",
            **{name: f"{value:+.1%}" for name, value in row.items() if name.startswith("q0")},
        }

    def _range(self, row: dict[str, Any]) -> str:
        return f"{price_text(row['price_lower'])} to {price_text(row['price_upper'])}"


def price_text(price: float) -> str:
    """To four digits or the cent, whichever says more, but with no cents on thousands."""
    return f"{price:,.{0 if price >= 1000 or price <= 0 else max(2, 3 - math.floor(math.log10(price)))}f}"


def _days(count: int, kind: str = "") -> str:
    return f"{count} {kind}day{'s' * (count != 1)}"
