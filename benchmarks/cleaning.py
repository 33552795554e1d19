"""What the cleaning rules touch in real data that is adjusted already, and how many planted splits they find.

Run `python -m benchmarks.cleaning`, with TAPECAST_DATA naming the folder of real data.
"""

import os
from pathlib import Path

import polars as pl
from rich.console import Console
from rich.table import Table

from tapecast import read

DAILY = ("daily/csi300.parquet", "daily/csi300_2007_2020/bars.parquet", "daily/sp500_2004_2012/bars.parquet")
OTHERS = ("crypto_5m.parquet", "book", "futures.parquet")
RATIOS = {"6:5": 1.2, "5:4": 1.25, "3:2": 1.5, "2:1": 2.0, "1:5": 0.2}
PERIOD = 250


def share_found(bars: pl.DataFrame, ratio: float) -> float:
    """Plant a split in each symbol every `PERIOD` bars. It is found if its ratio is right within 5%."""
    planted = (pl.int_range(pl.len()) % PERIOD == PERIOD // 2).over("symbol")
    bars = bars.select("timestamp", "symbol", "open", "high", "low", "close", "volume", planted=planted)
    shares = ratio ** pl.col("planted").cum_sum().over("symbol").cast(pl.Float64)
    quoted = bars.with_columns(pl.col("open", "high", "low", "close") / shares, pl.col("volume") * shares)
    splits = read(quoted.drop("planted")).notes["splits"]
    found = {(one["symbol"], one["date"]) for one in splits if abs(one["ratio"] / ratio - 1) < 0.05}
    # A large one may wait up to three bars for confirmation.
    dates = (pl.col("timestamp").dt.to_string("%F").shift(-wait).over("symbol") for wait in range(4))
    wanted = bars.select("symbol", pl.concat_list(dates), "planted").filter("planted").rows()
    return sum(any((symbol, date) in found for date in dates) for symbol, dates, _ in wanted) / len(wanted)


def main() -> None:
    folder = Path(os.environ["TAPECAST_DATA"])
    table = Table("Data", "Rows", "Set aside", "Splits", "Masked", *RATIOS)
    for name in (*DAILY, *OTHERS):
        market = read(folder / name)
        notes = market.notes
        counts = (
            notes["rows_read"],
            sum(notes["set_aside"].values()),
            len(notes["splits"]),
            len(notes["suspects"]),
        )
        bars = market.to_polars() if name in DAILY else None
        shares = [] if bars is None else [f"{share_found(bars, ratio):.0%}" for ratio in RATIOS.values()]
        table.add_row(name, *(f"{count:,}" for count in counts), *shares)
    Console(width=130).print(table)


if __name__ == "__main__":
    main()
