"""Time the rebuilding of books from simulated level updates: python -m benchmarks.updates

The files are Tardis's gzipped CSV, of a book 1,000 levels deep on each side. Each is read in a new process,
from its bytes to a `Market`. Times are processor time.
"""

import argparse
import gzip
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from tapecast.market import read

LEVELS, PER_MESSAGE, MESSAGE_US, ROWS_AT_ONCE = 1000, 20, 20_000, 500_000
TARGET = 1_000_000  # updates a second


def write_updates(path: Path, rows: int) -> None:
    """A snapshot opens each part. A third of the updates remove a level, and most are near the best price."""
    rng, row = np.random.default_rng(0), np.arange(min(rows, ROWS_AT_ONCE))
    snapshot, message = row < 2 * LEVELS, np.maximum(row - 2 * LEVELS + PER_MESSAGE, 0) // PER_MESSAGE
    with gzip.open(path, "wb", compresslevel=1) as file:
        for first in range(0, rows, len(row)):
            is_bid = np.where(snapshot, row % 2 == 0, rng.random(len(row)) < 0.5)
            away = np.where(snapshot, row // 2 + 1, rng.geometric(0.02, len(row)))
            mid = 300_000 + rng.choice([-1, 0, 1], len(row), p=[0.05, 0.9, 0.05]).cumsum()[message]
            times = 1_700_000_000_000_000 + (first // PER_MESSAGE + message) * MESSAGE_US
            table = {
                "exchange": "simulated",
                "symbol": "SIM",
                "timestamp": times - 3000,
                "local_timestamp": times,
                "is_snapshot": snapshot,
                "side": np.where(is_bid, "bid", "ask"),
                "price": (mid + np.where(is_bid, -away, away)) / 10,
                "amount": rng.integers(1, 9000, len(row))
                * (snapshot | (rng.random(len(row)) > 1 / 3))
                / 1000,
            }
            file.write(pl.DataFrame(table).write_csv(include_header=not first).encode())


def measure(warm_up: Path, path: Path) -> tuple[int, float, float]:
    """Rows, seconds, and the process's peak in MiB."""
    read(warm_up)
    start = time.process_time()
    rows = read(path).notes["rows_read"]
    return rows, time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="the larger file has five times as many")
    rows = parser.parse_args().rows
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process,
    ):
        warm_up, path = Path(folder, "small.csv.gz"), Path(folder, "large.csv.gz")
        write_updates(warm_up, 10_000)
        for count in (rows, 5 * rows):
            process.submit(write_updates, path, count).result()
            updates, seconds, peak = process.submit(measure, warm_up, path).result()
            verdict = "met" if updates / seconds >= TARGET else "MISSED"
            print(
                f"{updates:12,} updates: {updates / seconds:10,.0f} a second ({verdict}), peak {peak:.0f} MiB"
            )


if __name__ == "__main__":
    main()
