"""Delimited text: find the separator and the header among titles and footers, and load the rows."""

import csv
import io
import itertools
import math
import re
from collections.abc import Sequence

import polars as pl
from charset_normalizer import from_bytes

from tapecast.errors import InputError
from tapecast.io.columns import check_width, has_close, is_headerless, is_known, key, named_layout
from tapecast.io.numbers import NO_NUMBER
from tapecast.io.raw import Raw
from tapecast.io.vendors import yfinance
from tapecast.read_options import ReadOptions

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp932", "cp1252"]
_SEPARATORS = ",\t;| "
_HEAD_BYTES, _HEAD_LINES = 2_000_000, 60
_TONGDAXIN = ["date", "time", "open", "high", "low", "close", "volume", "amount"]  # its footer names it
_PLAIN_NUMBERS = re.compile(r"(?:(?:-?\d++(?:\.\d++)?(?:[eE][+-]?\d+)?)?,)*+")  # each before a comma


def read_text(name: str, contents: bytes, options: ReadOptions, rows_above: int = 0) -> Raw:
    """If the contents are a slice of a file, under its header, `rows_above` are those left out."""
    data = as_utf8(name, contents, rows_above)
    if re.search(rb"\r[^\n]", data[:_HEAD_BYTES]):
        data = re.sub(rb"\r+\n|\r", b"\n", data)
    lines = itertools.islice(io.BytesIO(data[:_HEAD_BYTES]), _HEAD_LINES)
    head = [line.decode("utf-8-sig", "replace").rstrip("\r\n") for line in lines]
    separator, names, skip = _header_by_names(head, options) or _header_by_shape(head, options)
    is_tongdaxin = "通达信".encode() in data[-100:]
    if is_tongdaxin and is_headerless(names) and len(names) in (7, 8) and not options.chosen_columns:
        names = [column for column in _TONGDAXIN if len(names) == 8 or column != "time"]
    if separator == " ":
        data = re.sub(rb"(?m)^ +| +(?=\r?$)|(?<= ) +", b"", data)
    if f'{separator} "' in "".join(head):
        data = data.replace(f'{separator} "'.encode(), f'{separator}"'.encode())

    # Rows may end in more separators than the header does.
    rows = [_split(line, separator) for line in head[skip:]]
    spare = max((len(row) - len(names) for row in rows if not any(row[len(names) :])), default=0)
    check_width(name, len(names))
    names = [re.sub(r"^'(?=[=+\-@'\s])", "", name) for name in names]  # which kept a formula from running
    names = _distinct([*names, *[""] * spare])
    schema: dict[str, type[pl.DataType]] = dict.fromkeys(names, pl.String)
    wanted = _number_types(name, names, rows, options, separator)

    # Plain numbers load fastest as numbers. Any other spelling, or a mistake, needs the cells as text.
    for types in (schema | wanted, schema):
        try:
            frame = pl.read_csv(
                data,
                has_header=False,
                separator=separator,
                skip_lines=skip,
                schema=types,
                missing_columns="insert",
                raise_if_empty=False,
            )
        except pl.exceptions.PolarsError:
            continue
        _check_last_row(name, data, separator, rows, rows_above + skip + len(frame))
        return Raw(name, frame, first_row=rows_above + skip + 1, separator=separator)
    raise _malformed(name, data, separator, skip, len(names), rows_above)


def as_utf8(name: str, data: bytes, rows_above: int = 0) -> bytes:
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda one: one.encoding != "utf_8", default=None)  # UTF-8, or else the best
    if match is None or match.encoding not in ("utf_8", "utf_16"):
        _check_undamaged(name, data, rows_above, "utf-8")
    if match is None or match.encoding in ("cp932", "cp1252"):
        _check_undamaged(name, data, rows_above, "gb2312")
    if match is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16, GBK, Shift-JIS or Windows-1252. Use UTF-8.")
    if not re.search(r"\S", str(match)):
        raise InputError(f"{name} is empty. Export it again, or leave it out.")
    return data if match.encoding == "utf_8" else match.output()


def _check_undamaged(name: str, data: bytes, rows_above: int, encoding: str) -> None:
    """One bad byte lets a file pass for another encoding, which would garble all its names."""
    text = data.decode(encoding, "replace")
    if 0 < 10 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore")):
        row = rows_above + text.count("\n", 0, text.index("\ufffd")) + 1
        raise InputError(f"{name}, row {row} is not {encoding.upper()} like the other rows. Mend that row.")


def _split(line: str, separator: str) -> list[str]:
    line = line.strip(" ") if separator == " " else line
    try:
        return list(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
    except csv.Error:
        return []


def _header_by_names(head: list[str], options: ReadOptions) -> tuple[str, list[str], int] | None:
    """The separator, the column names and the lines above the data, from the row with most known names."""
    chosen = {key(theirs) for theirs in options.chosen_columns.values() if not theirs.isdigit()}
    best, most = None, 1
    for separators in (_SEPARATORS[:-1], " "):
        for line, text in enumerate(head):
            for separator in separators:
                cells = _split(text, separator) if separator in text and re.search(r"[^\W\d]", text) else []
                if separator == " " and 2 < len(_split(text, ",")) == len(_split(_usual(head[line:]), ",")):
                    continue  # its spaces lie within names
                known = sum(is_known(cell) or key(cell) in chosen for cell in cells if not cell[:1].isdigit())
                known += {"o", "h", "l", "c"} <= set(cells) and 4
                # A title may hold a few such words too, but does not split as the rows below it do.
                if known > most and (known > 3 or len(cells) <= len(_split(_usual(head[line:]), separator))):
                    best, most = (separator, line), known
        if best:
            separator, line = best
            names, last = yfinance.header([_split(text, separator) for text in head[: line + 3]], line)
            return separator, names, last + 1
    return None


def _header_by_shape(head: list[str], options: ReadOptions) -> tuple[str, list[str], int]:
    """The header is the fullest row above the first that has digits where the rest do. It may be absent."""
    usual = _usual(head)
    # A comma beside another separator is a decimal one, and a space beside any is part of a date.
    separator = next((mark for mark in "\t;|, " if len(_split(usual, mark)) > 1), ",")
    rows, model = [_split(text, separator) for text in head], _split(usual, separator)
    places = [place for place, cell in enumerate(model) if _has_digit(cell)]

    def is_data(row: list[str]) -> bool:
        if not places or len(row) <= places[-1] or row[:3] == ["0", "1", "2"]:
            return False
        alike = [_shape(row[place]) == _shape(model[place]) for place in places]
        empty = [place for place in places if NO_NUMBER.match(row[place])]
        return alike[0] and 2 * (sum(alike) + len(empty)) > len(places)

    first = next((line for line, row in enumerate(rows) if is_data(row)), len(rows))
    above = [line for line in range(first) if any(rows[line][max(places, default=0) :])]
    named = [line for line in above if any(map(is_known, rows[line]))]
    by_position = any(one.isdigit() and int(one) <= len(model) for one in options.chosen_columns.values())
    if by_position or not above or not (places or named or len(model) > 1):
        return separator, [str(place + 1) for place in range(len(model))], first if places else 0
    line = max(named or above, key=lambda line: (len(set(rows[line])), line if places else -line))
    names, line = yfinance.header(rows[: line + 3], line)
    return separator, names, line + 1


def _usual(head: list[str]) -> str:
    """A row of data, since titles and footers are fewer."""
    lines = [line for line in head if line.strip(" \t,;|")] or [""]
    numbered = list(filter(_has_digit, lines))
    lines = numbered if 4 * len(numbered) >= len(lines) else lines
    return lines[len(lines) // 2]


def _has_digit(text: str) -> bool:
    return bool(re.search(r"\d", text))


def _shape(cell: str) -> tuple[bool, bool]:
    """Whether it has a digit, and whether it begins with one."""
    return _has_digit(cell), bool(re.match(r"\W*\d", cell))


def _number_types(
    source: str, names: list[str], rows: list[list[str]], options: ReadOptions, separator: str
) -> dict[str, type[pl.DataType]]:
    """The columns that are named as numbers or, where no prices are, those that begin with plain decimals."""
    if any(re.search(r"\d,\d", cell) for row in rows if "," in "".join(row) for cell in row):
        return {}  # beside 0,5, even 1.234 is no plain number
    try:
        layout = named_layout(source, names, options.chosen_columns)
    except InputError:  # which matters only if the table is read for its prices
        return {}
    if layout.kind == "book" or has_close(names) or separator == ";":  # where 1.000 may be a thousand
        return layout.number_types
    columns = zip(names, map(",".join, itertools.zip_longest(*rows, fillvalue="")), strict=False)
    decimals = [name for name, cells in columns if "." in cells and _PLAIN_NUMBERS.fullmatch(cells + ",")]
    return layout.number_types | {name: pl.Float64 for name in decimals if name not in layout.fields.values()}


def _distinct(names: Sequence[str]) -> list[str]:
    """Spaces tell repeated names apart, so that they still clash if they name a field."""
    seen: dict[str, int] = {}
    distinct = []
    for name in names:
        distinct.append(name + " " * seen.get(name, 0))
        seen[name] = seen.get(name, 0) + 1
    return distinct


def _check_last_row(name: str, data: bytes, separator: str, rows: list[list[str]], number: int) -> None:
    """A download that broke off may end in part of a number."""
    last = _split(data[data.rfind(b"\n") + 1 :].decode(errors="replace"), separator)
    widths = [len(row) for row in rows[:-1] if len(row) > 1]
    if widths and 1 < len(last) < min(widths) and all(_shape(cell)[1] for cell in last[-2:] if cell):
        raise InputError(
            f"{name}, row {number}: the file ends in mid-row. Fetch it again, or remove the row."
        )


def _malformed(name: str, data: bytes, separator: str, skip: int, width: int, rows_above: int) -> InputError:
    for number, line in itertools.islice(enumerate(io.BytesIO(data), rows_above + 1), skip, None):
        text = line.decode()
        if text.count('"') % 2:
            return InputError(f"{name}, row {number}: a quotation mark is never closed. Mend the row.")
        if text.count(separator) >= width and len(cells := _split(text, separator)) > width:
            return InputError(
                f"{name}, row {number} has {len(cells)} cells, but the header names {width}. "
                f"Mend the row; a cell that holds {separator!r} needs quotation marks."
            )
    return InputError(f"{name} is not well-formed CSV. Check its quotation marks, or save it again.")
