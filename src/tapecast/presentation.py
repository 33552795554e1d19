"""What the terminal and the report show. All text, in figures too, is shown as written, never as markup."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from string import Formatter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MISSING = "–"
Row = dict[str, str]


@dataclass(frozen=True)
class Table:
    """Rows of column name to cell, such as `frame.to_dicts()`. Floats get four significant digits."""

    title: str
    rows: Sequence[Mapping[str, object]]
    note: str = ""
    folded: bool = False  # hidden until its title is clicked
    prose: bool = False  # cells are sentences, so they wrap and align left


@dataclass(frozen=True)
class Chart:
    title: str
    figure: "Figure"
    note: str = ""
    wide: bool = False  # otherwise two charts share a row where there is room


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Table | Chart] = ()
    text: str = ""
    points: Sequence[str] = ()  # a list that closes the section


def number(value: Any, style: str) -> str:
    """As `format`, but None is a dash, a list is an interval, and a style such as `.4g` has no exponent."""
    if value is None:
        return MISSING
    if isinstance(value, list):
        return " to ".join(number(end, style) for end in value)
    if style.endswith("g"):
        return format(Decimal(format(value, style.lstrip(","))), ",f" if "," in style else "f")
    return format(value, style)


def filled(records: Iterable[Mapping[str, Any]], columns: Row) -> list[Row]:
    """A row for each record. `columns` gives each heading a format string, such as `{net[sharpe]:.2f}`."""
    return [{name: _Cells().vformat(cell, (), one) for name, cell in columns.items()} for one in records]


class _Cells(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return number(value, format_spec)
