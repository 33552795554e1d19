"""A table under its owner's column names."""

import datetime
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import polars as pl
from numpy.typing import NDArray

from tapecast.errors import InputError

Kind = Literal["book", "bars"]
Array = NDArray[Any]
LEVEL_FIELDS = ("bid_price", "bid_size", "ask_price", "ask_size")


@dataclass(frozen=True)
class Raw:
    name: str  # for messages
    frame: pl.DataFrame
    first_row: int = 1  # the number that the user's editor shows beside the frame's first row
    symbol: str | None = None  # what the file's name says
    date: datetime.date | None = None
    year: int | None = None  # the file's name; the symbol after all if its rows start in another year
    separator: str | None = None  # of a text file
    at_start: bool = False  # its layout is that of a vendor who stamps bars at their start
    broken_lines: int = 0  # of JSON Lines, which stand as empty rows

    def without_patterns(self) -> "Raw":
        """Polars takes the names `*` and `^...$` for patterns, unless a space follows."""
        names = {name: f"{name} " for name in self.frame.columns if re.fullmatch(r"(?s)\*|\^.*\$", name)}
        return replace(self, frame=self.frame.rename(names)) if names else self

    def refuse(self, values: pl.Series, wrong: pl.Series, complaint: str) -> None:
        """Raise an error about the first of the values that is wrong, if any is."""
        if wrong.any():
            row = wrong.arg_true()[0]
            value = "an empty cell" if values[row] is None else repr(str(values[row])[:60])
            raise InputError(
                f"{self.name}, row {self.first_row + row}, column {values.name!r}: {value} {complaint}"
            )

    def check_has_rows(self) -> None:
        if self.frame.is_empty():
            raise InputError(f"{self.name} has column names but no rows. Export it again, or leave it out.")
