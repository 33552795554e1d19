"""Which columns say when a row is and whose it is, told by their values where the names do not."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.columns import Layout, is_index
from tapecast.io.raw import Raw
from tapecast.io.times import parse_column
from tapecast.read_options import ReadOptions

_SAMPLE_ROWS = 500
_WRAPPED = r"""^'(.*)|^="(.*)"$"""
_MONTH_NAME = "(?i:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)"
_SPELLED_DATE = (
    r"[0-9][^0-9]{1,2}[0-9]{1,2}[^0-9]{1,2}[0-9]|[0-9]:[0-9]|[0-9]{8}[ T_-][0-9]"
    rf"|[0-9].*{_MONTH_NAME}.*[0-9]|{_MONTH_NAME}.*[0-9][^0-9]+[0-9]"
)
_SPELLED_MONTH = rf"{_MONTH_NAME}.*[0-9]{{2}}|^[0-9]{{4}}[-/mM年][0-9]{{1,2}}月?$|^[0-9]{{1,2}}/[0-9]{{4}}$"
_MONTH_AND_DAY = "(0[1-9]|1[0-2])[0-3][0-9]"
_COMPACT_DATE = rf"^(19|20)[0-9]{{2}}{_MONTH_AND_DAY}([0-9]{{4,9}})?(\.0)?$"
_EPOCH = r"^([3-9][0-9]{8}|1[0-9]{9})([0-9]{3})*(\.[0-9]+)?$"
# A spreadsheet's serial, YYMMDD or YYYYMM.
_SHORT_DATE = rf"^([2-5][0-9]{{4}}|[0-9]{{2}}{_MONTH_AND_DAY}|(19|20)[0-9]{{2}}(0[1-9]|1[0-2]))$"
_NO_DATE = r"(?i)^(\W*|na[nt]?|n/a|null|none|present|current)$|^9999|/9999$"
_TIME_OF_DAY = r"^[0-9]{1,2}:[0-9]{2}"
_COMPACT_TIME_OF_DAY = r"^([01]?[0-9]|2[0-4])?[0-5]?[0-9](00)?$"


def with_keys(raw: Raw, layout: Layout, options: ReadOptions) -> Layout:
    """The layout with the columns of dates, times of day and symbols that its names left open."""
    fields, head = dict(layout.fields), replace(raw, frame=raw.frame.head(_SAMPLE_ROWS))

    flat = [name for name, kind in raw.frame.schema.items() if kind.is_numeric() or _is_flat(kind)]

    def unused() -> list[str]:
        used = set(fields.values())
        return [name for name in flat if name not in used]

    if not fields.keys() & {"date", "timestamp"}:
        # Above a wide table's dates, pandas writes what its columns are: Ticker, or Price.
        first = [name for name in flat[:1] if name in (fields.get("symbol"), fields.get("close"))]
        if (dates := _dates(head, first + unused(), options)) is not None:
            fields = {ours: theirs for ours, theirs in fields.items() if theirs != dates} | {"date": dates}
    elif "date" not in fields and unused() and not options.day:
        undated = _share(head.frame[fields["timestamp"]], rf"{_TIME_OF_DAY}|^[0-9]{{1,7}}$") > 0.5
        if undated and (dates := _dates(head, unused(), options)) is not None:
            fields["date"] = dates
    if "timestamp" not in fields and unused():
        known = [fields[ours] for ours in ("date", "symbol") if ours in fields]
        lacks_times = "date" not in fields or _mostly_repeats(head.frame, known)
        if lacks_times and (time := _times_of_day(head.frame, unused(), fields.get("date"))):
            fields["timestamp"] = time
    when = [fields[ours] for ours in ("date", "timestamp", "millisecond") if ours in fields]
    known = [*when, fields.get("symbol", *when[:1])] if when else []
    if "contract" in fields and known and _mostly_repeats(raw.frame, known):  # side by side, not in turn
        fields["symbol"] = fields.pop("contract")
    if "symbol" not in fields and when and (symbol := _symbols(raw.frame, unused(), when, layout)):
        fields["symbol"] = symbol
    return replace(layout, fields=fields)


def holds_dates(values: pl.Series, date_format: str | None = None, *, likely: bool = False) -> bool:
    """By the first cells. Serials, epochs and months count only where dates are `likely`, as by a name."""
    if values.dtype in (pl.Date, pl.Datetime):
        return True
    if not _is_flat(values.dtype) or (values.dtype.is_float() and not (likely or (values > 1e7).any())):
        return False
    cells = values.drop_nulls().head(_SAMPLE_ROWS).cast(pl.String)
    cells = cells.filter(cells.str.contains(r"\d") & ~is_no_date(cells))
    if _share(cells, _COMPACT_DATE) > 0.9:
        return True
    if not likely and _share(cells, _SPELLED_DATE) <= 0.5:
        return False
    try:
        times = parse_column(Raw("", cells.to_frame()), cells.name, ReadOptions(date_format=date_format))
    except InputError:  # day and month, which later rows may tell apart
        return True
    return times.dated and 2 * times.wall.count() > len(cells)


def is_no_date(cells: pl.Series) -> pl.Series:
    """An empty cell, or one that stands for no end, as the year 9999 does."""
    return cells.cast(pl.String).str.contains(_NO_DATE).fill_null(True)


def symbols_of(raw: Raw, name: str) -> pl.Series:
    """The column as text, or null. Spreadsheets keep a code as text with '600276 or ="600276"."""
    column = raw.frame[name]
    if not _is_flat(column.dtype):
        raise InputError(f"{raw.name}: column {name!r} holds {column.dtype}. It must hold symbols.")
    symbols = (column.cast(pl.Int64, strict=False) if column.dtype.is_float() else column).cast(pl.String)
    written = symbols.drop_nulls().unique()
    plain = (
        written.str.normalize("NFKC").str.strip_chars().str.replace(_WRAPPED, "${1}${2}").replace("", None)
    )
    return symbols if plain.equals(written) else symbols.replace(written, plain)


def _is_flat(kind: pl.DataType) -> bool:
    return not kind.is_nested() and kind not in (pl.Binary, pl.Object, pl.Duration)


def _share(values: pl.Series, pattern: str) -> float:
    """The share of the filled cells that match."""
    if not _is_flat(values.dtype):
        return 0
    matches = values.cast(pl.String).str.strip_chars().str.contains(pattern)
    return float(matches.sum()) / max(1, matches.count())


def _mostly_repeats(frame: pl.DataFrame, names: Sequence[str]) -> bool:
    return 2 * int(frame.select(*set(names)).is_duplicated().sum()) > len(frame)


def _dates(head: Raw, names: Sequence[str], options: ReadOptions) -> str | None:
    """The column of dates that varies most. Of a candle's two epochs, it is the earlier."""
    frame = head.frame
    names = [name for name in names if not frame[name].dtype.is_float() or (frame[name] > 1e7).any()]
    months = {name: _share(frame[name], _SPELLED_MONTH) > 0.5 for name in names}
    found = [name for name in names if holds_dates(frame[name], options.date_format, likely=months[name])]
    if not found:
        # These look like any number, so they count only if they run in order.
        epochs = [name for name in names if _runs_in_order(frame[name], _EPOCH)]
        days = (name for name in names[:2] if _runs_in_order(frame[name], _SHORT_DATE))
        return min(epochs, key=lambda name: str(frame[name].drop_nulls()[0])) if epochs else next(days, None)
    best, *others = sorted(found, key=lambda name: -frame[name].n_unique())
    for other in others:
        if 2 * frame[other].n_unique() > frame[best].n_unique() and not frame[other].equals(frame[best]):
            raise InputError(
                f"{head.name}: both {best!r} and {other!r} hold dates. Choose the one on which a row was "
                f"known, with {option('--column', 'date=THEIRS')}."
            )
    return best


def _runs_in_order(values: pl.Series, pattern: str) -> bool:
    if _share(values, pattern) <= 0.9:
        return False
    change = values.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False).drop_nulls().diff()
    rises, falls = float((change > 0).sum()), float((change < 0).sum())
    return min(rises, falls) <= 0.1 * max(rises, falls)


def _times_of_day(frame: pl.DataFrame, names: Sequence[str], date: str | None) -> str | None:
    names = [name for name in names if not frame[name].dtype.is_float()]
    spelled = (name for name in names if _share(frame[name], _TIME_OF_DAY) > 0.5)
    # Numbers such as 930 count only beside the date, and only if they are too many to be a few stocks' codes.
    beside = frame.columns[frame.get_column_index(date) + 1 :][:1] if date is not None else []
    compact = (
        name
        for name in beside
        if name in names and _share(frame[name], _COMPACT_TIME_OF_DAY) > 0.99 and frame[name].n_unique() > 3
    )
    return next(spelled, None) or next(compact, None)


def _symbols(frame: pl.DataFrame, names: Sequence[str], when: Sequence[str], layout: Layout) -> str | None:
    """The column that tells apart the rows of one time or, in a book, prices that run at different levels."""
    names = [name for name in names if not frame[name].dtype.is_float()]
    crowded = bool(names) and _mostly_repeats(frame, when)
    if not crowded and layout.kind == "bars":
        return None
    head = frame.head(_SAMPLE_ROWS)
    words = [name for name in names if _share(head[name], r"^[^0-9+-]|[A-Za-z]{2}|\.[A-Z]") > 0.5]
    names = [name for name in names if not is_index(name)]  # only words there can be symbols
    codes = [name for name in names if crowded and _share(head[name], "^[0-9]{3,}$") > 0.9]
    counts = {name: frame[name].drop_nulls().n_unique() for name in words + codes}
    most_at_once = frame.group_by(*set(when)).len()["len"].to_numpy().max() if codes else 0
    for name in sorted(counts, key=lambda name: (counts[name], len(str(head[name][0])))):
        if counts[name] < 2 or (name in codes and counts[name] > 3 * most_at_once):
            continue
        tells_apart = crowded and frame.select(*{*when, name}).n_unique() > 0.9 * len(frame)
        if layout.kind == "bars" and tells_apart:
            return name
        if layout.kind == "book" and (tells_apart or name in words) and _separates(frame, name, when, layout):
            return name
    return None


def _separates(frame: pl.DataFrame, label: str, when: Sequence[str], layout: Layout) -> bool:
    """Whether the best bid jumps from row to row far more than it moves among the rows of one label."""
    if not (price := layout.fields.get("bid_price_1") or layout.fields.get("price")):
        return False
    bid = pl.col(price).cast(pl.String).str.replace(",", ".")
    rows = frame.select(label=label, time=pl.struct(*dict.fromkeys(when)), bid=bid.cast(float, strict=False))
    rows = rows.filter(pl.col("bid").is_between(0, 1e15, closed="none")).sort("time", maintain_order=True)
    change = pl.col("bid").diff().abs()
    across, within, pairs = rows.select(
        across=change.mean(), within=change.over("label").mean(), pairs=change.over("label").count()
    ).row(0)
    return 2 * pairs >= len(rows) > 0 and bool(across > 3 * within)
