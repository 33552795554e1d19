"""An option with a value for all symbols, or `SYMBOL=VALUE` for some."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import ClassVar

from tapecast.errors import InputError
from tapecast.market.exchanges import canonical_symbol
from tapecast.names import listed
from tapecast.read_options import PerSymbol as PerSymbol


class BySymbol:
    """`parse` checks a value and gives its usual spelling. Names match if their `spelling` does."""

    stream_state: ClassVar = {"values": "_values"}

    def __init__(
        self,
        option: str,
        given: PerSymbol,
        parse: Callable[[str], str],
        spelling: Callable[[str], str] = canonical_symbol,
    ) -> None:
        if isinstance(given, Mapping):
            given = [f"{symbol}={value}" for symbol, value in given.items()]
        self._option, self._spelling = option, spelling
        self._values: dict[str, str] = {}  # the empty symbol stands for all others
        for text in [given] if isinstance(given, str) else given or []:
            waiting: list[str] = []  # A,B=VALUE names two symbols
            for part in str(text).split(","):
                symbol, equals, value = (piece.strip() for piece in part.rpartition("="))
                if not equals and "=" in text.partition(part)[2]:
                    waiting.append(value)
                    continue
                for name in map(spelling, [*waiting, symbol]):
                    if self._values.setdefault(name, parse(value)) != parse(value):
                        raise InputError(f"{option} has two values for {name or 'all symbols'}. Keep one.")
                waiting = []

    def __bool__(self) -> bool:
        return bool(self._values)

    def get(self, symbol: str) -> str | None:
        return self.named(symbol) or self.named("")

    def named(self, symbol: str) -> str | None:
        return self._values.get(self._spelling(symbol)) if self._values else None

    def of(self, symbols: Collection[str]) -> dict[str, str]:
        return {symbol: value for symbol in symbols if (value := self.get(symbol))}

    def check(self, symbols: Collection[str]) -> None:
        if unknown := self._values.keys() - {"", *map(self._spelling, symbols)}:
            known = listed(sorted(symbols), 12)
            raise InputError(f"{self._option} names {min(unknown)}, which the data lacks. It has {known}.")


class Spellings:
    """Finds a market's symbols however they are written: `SH600000` finds `600000.SH`."""

    def __init__(self, symbols: Collection[str]) -> None:
        self.count = len(symbols)
        self._known = {canonical_symbol(s.upper()): s for s in symbols} | {s: s for s in symbols}

    def match(self, written: Iterable[str]) -> dict[str, str]:
        """A spreadsheet may have wrapped a code, as in `'000001`, or dropped its leading zeros."""
        matches = {}
        for text in written:
            plain = unicodedata.normalize("NFKC", text).strip().strip("'=\"")
            padded = [plain.zfill(6), f"{plain}.HK"] if plain.isdigit() else []
            spellings = [text, plain, *(canonical_symbol(one.upper()) for one in (plain, *padded))]
            if match := next((self._known[one] for one in spellings if one in self._known), None):
                matches[text] = match
        return matches
