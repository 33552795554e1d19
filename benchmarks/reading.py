"""Time `tapecast.read` on simulated CSVs against `polars.read_csv`: python -m benchmarks.reading"""

import argparse
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from tapecast import read, simulate_bars

SYMBOLS, DEPTH, STEPS_PER_DAY = 10, 5, 5000


def write_book(path: Path, rows: int) -> None:
    """Snapshots every 3 s, written a day at a time."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for day, first in enumerate(range(0, rows, SYMBOLS * STEPS_PER_DAY)):
            row = np.arange(min(SYMBOLS * STEPS_PER_DAY, rows - first))
            seconds = day * 86_400 + 3 * (row // SYMBOLS)
            cents = 3000 + rng.integers(-1, 2, len(row)).cumsum()
            table = {
                "timestamp": np.datetime64("2024-01-01T09:30", "ms") + seconds * 1000,
                "symbol": np.array([f"S{number}" for number in range(SYMBOLS)])[row % SYMBOLS],
                "last": cents / 100,
                "amount": cents * rng.integers(0, 500, len(row)),
            }
            for level in range(1, DEPTH + 1):
                for side, ticks in (("bid", 1 - level), ("ask", level)):
                    table[f"{side}_price_{level}"] = (cents + ticks) / 100
                    table[f"{side}_size_{level}"] = 100 * rng.integers(1, 900, len(row))
            pl.DataFrame(table).write_csv(file, include_header=day == 0)


def write_bars(path: Path, rows: int) -> None:
    table = simulate_bars(stocks=499, days=rows // 500).market.to_polars()
    table.with_columns(pl.col("timestamp").dt.date()).write_csv(path, float_precision=4)


def write_closes(path: Path, rows: int) -> None:
    """The closes of those bars, with a column per symbol."""
    write_bars(path, rows)
    pl.read_csv(path).pivot("symbol", index="timestamp", values="close").write_csv(path)


def best_seconds(work: Callable[[Path], object], path: Path, repeats: int) -> float:
    """The least processor time."""
    return min(timeit.repeat(lambda: work(path), timer=time.process_time, repeat=repeats, number=1))


def best_first_seconds(path: Path, repeats: int) -> float:
    """The same for a process's first read, as in a command. A small repeated read reuses warm memory."""
    times = []
    for _ in range(repeats):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            times.append(process.submit(best_seconds, read, path, 1).result())
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true", help="also time ten times as many books")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        books, large = Path(folder, "books.csv"), Path(folder, "large.csv")
        for name, write in (("books", write_book), ("bars", write_bars), ("closes", write_closes)):
            path = Path(folder, f"{name}.csv")
            write(path, args.rows)
            if read(path).present.sum() < 0.999 * args.rows:
                raise SystemExit(f"Some {path.stem} were not read.")
            ours, bare = (best_seconds(work, path, args.repeats) for work in (read, pl.read_csv))
            print(f"{args.rows:,} {path.stem}: {ours:.2f} s, {ours / bare:.1f} times polars.read_csv")
        print("The target is at most 3 times.")
        if args.tenfold:
            write_book(large, 10 * args.rows)
            first, tenfold = (best_first_seconds(path, args.repeats) for path in (books, large))
            print(f"Ten times the books, each in a new process: {tenfold / first:.1f} times (at most 12)")


if __name__ == "__main__":
    main()
