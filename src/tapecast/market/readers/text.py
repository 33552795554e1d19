"""Delimited text: find the separator and the header among titles and footers, and load the rows."""

import csv
import io
import itertools
import mmap
import re
from collections.abc import Sequence

import polars as pl
from charset_normalizer import from_bytes

from tapecast.errors import InputError
from tapecast.market.readers import yfinance
from tapecast.market.readers.columns import find_layout, is_known, key
from tapecast.market.readers.raw import Hints, Raw

Contents = bytes | mmap.mmap

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
_SEPARATORS = ",\t;| "
_SAMPLE_BYTES, _HEAD_BYTES, _HEAD_LINES = 50_000, 2_000_000, 60
_TONGDAXIN = ["date", "time", "open", "high", "low", "close", "volume", "amount"]


class NoHeader(InputError):
    """No row of the text names its columns."""


def read_text(name: str, contents: Contents, hints: Hints) -> Raw:
    """Mapped contents must be those of the file `name`."""
    data = _as_utf8(name, contents)
    head = [line.decode(errors="replace") for line in data[:_HEAD_BYTES].splitlines()[:_HEAD_LINES]]
    head[0] = head[0].removeprefix("\ufeff")
    separator, names, skip = _find_header(name, head, hints) or _name_by_position(name, head, data, hints)
    if separator == " ":
        data = re.sub(rb"(?m)^ +| +(?=\r?$)|(?<= ) +", b"", data)
    if f'{separator} "' in "".join(head):
        data = data[:].replace(f'{separator} "'.encode(), f'{separator}"'.encode())

    # Rows may end in more separators than the header does.
    rows = [_split(line, separator) for line in head[skip:]]
    spare = max((len(row) - len(names) for row in rows if not any(row[len(names) :])), default=0)
    names = _distinct([*names, *[""] * spare])
    schema: dict[str, type[pl.DataType]] = dict.fromkeys(names, pl.String)
    untyped = hints.series or yfinance.is_stacked(names)
    wanted = {} if untyped else find_layout(name, names, hints.columns).number_types

    # Plain numbers load fastest as numbers. Any other spelling, or a mistake, needs the cells as text.
    for types in (schema | wanted, schema):
        try:
            frame = pl.read_csv(
                data if isinstance(data, bytes) else name,
                has_header=False,
                separator=separator,
                skip_lines=skip,
                schema=types,
                missing_columns="insert",
                raise_if_empty=False,
                glob=False,
            )
        except pl.exceptions.PolarsError:
            continue
        _check_last_row(name, data, separator, rows, skip + len(frame))
        return Raw(name, frame, first_row=skip + 1)
    raise _malformed(name, data[:], separator, skip, len(names))


def _as_utf8(name: str, data: Contents) -> Contents:
    """Large files are judged by their first and last lines, and UTF-8 is not copied."""
    head_end, tail_start = data.find(b"\n", _SAMPLE_BYTES), data.rfind(b"\n", 0, -_SAMPLE_BYTES)
    sample = data[:head_end] + data[tail_start:] if 0 < head_end < tail_start else data[:]
    match = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16, GBK or Windows-1252. Save it as UTF-8 CSV.")
    if not str(match).strip():
        raise InputError(f"{name} is empty. Export it again, or leave it out.")
    if match.encoding != "utf_8":
        data = data[:].decode(match.encoding, errors="replace").encode()
    return re.sub(rb"\r+\n|\r", b"\n", data) if re.search(r"\r[^\n]", str(match)) else data


def _split(line: str, separator: str) -> list[str]:
    line = line.strip(" ") if separator == " " else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _find_header(name: str, head: list[str], hints: Hints) -> tuple[str, list[str], int] | None:
    """The separator, the column names and the lines above the data, from the row with most known names."""
    chosen = {key(theirs) for theirs in hints.columns.values() if not theirs.isdigit()}
    best, most = None, 1
    for separators in (_SEPARATORS[:-1], " "):
        for line, text in enumerate(head):
            for separator in separators:
                cells = _split(text, separator) if separator in text and re.search(r"[^\W\d]", text) else []
                known = sum(is_known(cell) or key(cell) in chosen for cell in cells if not cell[:1].isdigit())
                known += {"o", "h", "l", "c"} <= set(cells) and 4
                if known > most:
                    best, most = (separator, line), known
        if best:
            separator, line = best
            names, last = yfinance.header([_split(text, separator) for text in head[: line + 3]], line)
            return separator, names, last + 1
    return None


def _name_by_position(name: str, head: list[str], data: Contents, hints: Hints) -> tuple[str, list[str], int]:
    middle = head[(len(head) - 1) // 2]
    # In a tie, the comma is a decimal one. In a short row, the spaces of one date can outnumber the commas.
    spaced = not (hints.series and re.search("[\t;|,]", middle))
    separator = max("\t;|," + " " * spaced, key=middle.count)
    width = len(_split(middle, separator))
    skip = next(line for line, text in enumerate(head) if len(_split(text, separator)) == width)
    if hints.series or any(theirs.isdigit() for theirs in hints.columns.values()):
        return separator, [str(column + 1) for column in range(width)], skip
    if "通达信".encode() in data[-100:] and width in (7, 8):
        return separator, [column for column in _TONGDAXIN if width == 8 or column != "time"], skip
    raise NoHeader(
        f"{name} has no row of column names that tapecast knows. It begins {head[0][:80]!r}. "
        "Name each column with --column NAME=THEIRS or, if there is no header, by position: --column close=5."
    )


def _distinct(names: Sequence[str]) -> list[str]:
    """Spaces tell repeated names apart, so that they still clash if they name a field."""
    seen: dict[str, int] = {}
    distinct = []
    for name in names:
        distinct.append(name + " " * seen.get(name, 0))
        seen[name] = seen.get(name, 0) + 1
    return distinct


def _check_last_row(name: str, data: Contents, separator: str, rows: list[list[str]], number: int) -> None:
    """A download that broke off may end in part of a number."""
    last = _split(data[data.rfind(b"\n") + 1 :].decode(errors="replace"), separator)
    widths = [len(row) for row in rows[:-1] if len(row) > 1]
    if widths and 1 < len(last) < min(widths) and all(re.search(r"\d", cell) for cell in last[-2:] if cell):
        raise InputError(
            f"{name}, row {number}: the file ends in mid-row. Fetch it again, or remove the row."
        )


def _malformed(name: str, data: bytes, separator: str, skip: int, width: int) -> InputError:
    for number, line in itertools.islice(enumerate(io.BytesIO(data), start=1), skip, None):
        text = line.decode(errors="replace")
        if "\ufffd" in text:
            return InputError(f"{name}, row {number} is not UTF-8 like the first rows. Save it all as UTF-8.")
        if text.count('"') % 2:
            return InputError(f"{name}, row {number}: a quotation mark is never closed. Mend the row.")
        if text.count(separator) >= width and len(cells := _split(text, separator)) > width:
            return InputError(
                f"{name}, row {number} has {len(cells)} cells, but the header names {width}. "
                f"Mend the row; a cell that holds {separator!r} needs quotation marks."
            )
    return InputError(f"{name} is not well-formed CSV. Check its quotation marks, or save it again.")
