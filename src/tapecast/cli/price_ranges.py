"""`forecast`, and its fan chart in the terminal."""

import json
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.text import Text

import tapecast
from tapecast.cli.options import Data, Output, Verbose, Without, note
from tapecast.cli.printing import print_table, print_text
from tapecast.cli.reading import read_market
from tapecast.flags import flag
from tapecast.outputs import TABLES, check_file
from tapecast.read_options import ReadOptions
from tapecast.terminal import styled_console

if TYPE_CHECKING:
    from tapecast.experiments.price_ranges import Fan

_LABELS, _WIDEST_CHART, _MOST_CHARTS = 9, 100, 3
_SHADES = "░▒▓"  # of the 98%, 80% and 50% ranges


def forecast(
    data: Data,
    *,
    horizon: str = flag("DAYS", "How many trading days ahead.", default="30d"),
    out: Path | None = flag("FILE", "The charts as .html, or the table as .csv or .parquet."),
    interval: float = flag("SHARE", "What the range should cover.", default=0.8),
    quantiles: str | None = flag("0.01,0.99", "Add these quantiles."),
    target: list[str] | None = flag("SYMBOL", "Forecast only these."),
    reading: Annotated[
        ReadOptions,
        Without("break_after", "features", "trades", "flows", "formula", "formulas", "join", "lag", "expire"),
    ],
    output: Output,
    verbose: Verbose = False,
) -> None:
    """Show the range of prices ahead for daily bars. It needs no training."""
    from tapecast.experiments.price_ranges import LEGEND

    if out:
        check_file(out, ".html", *TABLES, overwrite=output.overwrite)
    market = read_market(data, reading)
    ranges = tapecast.forecast(market, horizon, interval=interval, quantiles=quantiles or (), target=target)
    if out:
        ranges.write(out, overwrite=output.overwrite)
    if output.as_json:
        rows = json.loads(ranges.table.write_json())
        output.print({"forecasts": rows, "record": ranges.record, "verdict": ranges.verdict})
    else:
        console, symbols = styled_console(), ranges.last_day["symbol"]
        print_text(ranges.headline + " The data is simulated." * ranges.simulated + "\n", style="bold")
        for symbol in symbols[: len(symbols) if verbose or len(symbols) <= _MOST_CHARTS else 1]:
            chart = _chart(symbol, ranges.fans[symbol], min(console.width, _WIDEST_CHART))
            console.print(chart, no_wrap=True, overflow="crop")
        for title, shown in ranges.tables(every_day=verbose).items():
            print_table(title, shown)
        print_text(LEGEND + "\n", style="dim")
        print_text(*ranges.verdict)
    hint = f"Wrote {out}" if out else "--out forecast.html saves the chart, and --verbose lists every day."
    note(*ranges.notes, hint)


def _chart(symbol: str, fan: "Fan", width: int) -> Text:
    import numpy as np

    from tapecast.experiments.price_ranges import price_text

    margin = max(9, len(price_text(fan.prices.min())))
    ahead = max(width - margin - 3, 33) // 3
    past = 2 * ahead
    closes = np.interp(np.linspace(0, 1, past), np.linspace(0, 1, len(fan.closes)), fan.closes)
    bands = fan.prices[np.ceil(np.linspace(0, len(fan.prices) - 1, ahead + 1)[1:]).astype(int)]
    top, bottom = max(closes.max(), bands.max()), min(closes.min(), bands.min())
    least = (top - bottom) / _LABELS  # labels are round prices, on every second row
    rounds = np.array([1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10]) * 10 ** np.floor(np.log10(least))
    step = rounds[rounds >= least][0] / 2
    rows, band_rows = (round(top / step) - np.rint(prices / step).astype(int) for prices in (closes, bands))
    cells = np.full((max(rows.max(), band_rows.max()) + 1, past + ahead), " ")
    for column, (before, row) in enumerate(zip([rows[0], *rows], rows, strict=False)):
        cells[min(before, row) : max(before, row), column] = "│"
        cells[[before, row], column] = list("──" if row == before else "╯╭" if row < before else "╮╰")
    for column, ends in enumerate(band_rows, past):
        for at, shade in enumerate(_SHADES):
            cells[ends[-1 - at] : ends[at] + 1, column] = shade
    chart = Text(f"{symbol:<{margin + 2}} ranges: ▓ 50%  ▒ 80%  ░ 98%\n")
    for level, line in zip(count(round(top / step), -1), cells):
        chart.append(f"{'' if level % 2 else price_text(level * step):>{margin}} │ ", "dim")
        chart.append("".join(line[:past])).append("".join(line[past:]).rstrip() + "\n", "blue")
    dates = f"{fan.days[0]!s:<{past - 10}}{fan.days[-1]}{fan.dates[-1]!s:>{ahead}}"
    return chart.append(f"{'':{margin + 3}}{dates}\n", "dim")
