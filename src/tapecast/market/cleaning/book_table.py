"""Apply the rules for order books to whole tables, and keep the account of what they did."""

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.io.notes import MOST_LISTED, Notes
from tapecast.market.cleaning.distortions import check_one_level, earliest_rows
from tapecast.market.cleaning.faults import REASONS, Fault
from tapecast.market.cleaning.quotes import MASKED_JUMP, QUOTE_STATE, judge_quotes, may_be_trade
from tapecast.market.market import Array, Clock
from tapecast.market.time.clock import step_times
from tapecast.names import listed


class QuoteJudge:
    """Takes consecutive tables, whose symbols are positions in `symbols`, and remembers across them."""

    def __init__(self, symbols: list[str], notes: Notes) -> None:
        self._symbols, self._notes = symbols, notes
        self._states = np.zeros(len(symbols), QUOTE_STATE)
        self._venues = pl.DataFrame()
        self._jumps: list[tuple[int, int, float, bool]] = []  # time, symbol, return and whether it is masked

    def usable(self, table: pl.DataFrame) -> Array:
        """The numbers of the rows that are kept, by symbol and time."""
        if "venue" in table:
            self._venues = pl.concat([self._venues, table["symbol", "venue"].drop_nulls()]).unique()
            _check_one_venue(self._venues, self._symbols, self._notes)
        rows, is_new = _in_order(table), self._states["rows"] == 0
        verdicts, changes = judge_quotes(self._states, table, rows)
        priced = rows[(verdicts <= 0) | (verdicts == Fault.IMPLAUSIBLE)]
        for part in earliest_rows(symbol_ids := table["symbol"].to_numpy()[priced]):
            if is_new[symbol := symbol_ids[part.start]]:
                bids, asks = table["bid_price_1", "ask_price_1"][priced[part]].to_numpy().T
                check_one_level(bids, asks, self._symbols[symbol], self._notes.source())
        if not verdicts.any():
            return rows

        for fault, reason in REASONS.items():
            self._notes.count(reason, int(np.count_nonzero(verdicts == fault)))
        known = table.select(pl.col("timestamp").to_physical(), "symbol", "file", "row")
        implausible = known[rows[verdicts == Fault.IMPLAUSIBLE]].sort(pl.all())
        for time, symbol, file, row in implausible.head(MOST_LISTED - len(self._notes.bad_rows)).rows():
            self._notes.list_row(self._symbols[symbol], _date(time), REASONS[Fault.IMPLAUSIBLE], file, row)
        for place in np.flatnonzero(verdicts < 0):
            time, symbol, *_ = known.row(int(rows[place]))
            self._jumps.append((time, symbol, float(changes[place]), verdicts[place] == MASKED_JUMP))
        return rows[verdicts <= 0]

    def masked(self, steps: Array, symbols: Array, clock: Clock) -> Array:
        """Where the last table's masked jumps lie among these steps and symbols. Notes all its jumps."""
        masked = np.zeros((len(steps), len(symbols)), bool)
        for time, symbol, change, is_masked in sorted(self._jumps):
            step = step_times(np.array(-(-time // 1000)), clock)
            at = np.searchsorted(steps, step)  # in event time, the step ends later
            masked[at : at + 1, symbols == symbol] |= is_masked
            self._notes.jump(
                self._symbols[symbol], _date(1000 * step), change, confirmed=True, masked=is_masked
            )
        self._jumps = []
        return masked


def duplicates(table: pl.DataFrame, rows: Array, times: Array, symbol_ids: Array, clock: Clock) -> Array:
    """The positions in `rows` of those that a later one repeats exactly, look-alike trades apart."""
    repeated = (times[1:] == times[:-1]) & (symbol_ids[1:] == symbol_ids[:-1])
    tied = np.flatnonzero(np.append(repeated, False) | np.append(False, repeated))
    if not len(tied):
        return tied
    alternatives, book = table[rows[tied]], pl.struct(pl.exclude("file", "row"))
    if "amount" in table:
        # The second of two look-alike trades differs from the first by its place in their run.
        follows = np.append(False, np.diff(rows[tied]) == 1)
        follows &= may_be_trade(times[tied], alternatives["amount"].to_numpy(), clock)
        alike = ((book == book.shift()) & (pl.col("file").diff() == 0)).fill_null(False)
        follows &= alternatives.select(alike).to_series().to_numpy()
        place = np.arange(len(tied))
        alternatives = alternatives.with_columns(
            in_run=place - np.maximum.accumulate(np.where(follows, 0, place))
        )
    return tied[~alternatives.select(book.is_last_distinct()).to_series().to_numpy()]


def _date(time_us: int | Array) -> str:
    return str(np.datetime64(int(time_us), "us").item())


def _check_one_venue(pairs: pl.DataFrame, symbols: list[str], notes: Notes) -> None:
    if len(mixed := pairs.filter(pl.col("symbol").is_duplicated()).sort("symbol")):
        symbol = mixed["symbol"][0]
        raise InputError(
            f"{notes.source()} has books of {symbols[symbol]} from several venues "
            f"({listed(sorted(mixed.filter(symbol=symbol)['venue']))}), and they are not one book. Keep the "
            "rows of one venue."
        )


def _in_order(table: pl.DataFrame) -> Array:
    """By symbol and time. Rows of one time go by the day's turnover so far, and then as they came."""
    rows = np.arange(len(table), dtype=np.int32)
    for key in ("total_amount", "timestamp", "symbol"):
        if key in table:
            values = table[key].to_physical().to_numpy()[rows]
            if not (values[1:] >= values[:-1]).all():
                rows = rows[np.argsort(values, kind="stable")]
    return rows
