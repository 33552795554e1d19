"""An option with a value for all symbols, or `SYMBOL=VALUE` for some."""

from collections.abc import Callable, Collection, Mapping, Sequence

from tapecast.errors import InputError
from tapecast.market.exchanges import canonical_symbol

PerSymbol = str | Sequence[str] | Mapping[str, str] | None


class BySymbol:
    """`parse` checks a value and gives its usual spelling. Symbols match in any spelling."""

    def __init__(self, option: str, given: PerSymbol, parse: Callable[[str], str]) -> None:
        if isinstance(given, Mapping):
            given = [f"{symbol}={value}" for symbol, value in given.items()]
        self._option = option
        self._values: dict[str, str] = {}  # the empty symbol stands for all others
        for text in [given] if isinstance(given, str) else given or []:
            waiting: list[str] = []  # A,B=VALUE names two symbols
            for part in str(text).split(","):
                symbol, equals, value = (piece.strip() for piece in part.rpartition("="))
                if not equals and "=" in text.partition(part)[2]:
                    waiting.append(value)
                    continue
                for name in map(canonical_symbol, [*waiting, symbol]):
                    if self._values.setdefault(name, parse(value)) != parse(value):
                        raise InputError(f"{option} has two values for {name or 'all symbols'}. Keep one.")
                waiting = []

    def __bool__(self) -> bool:
        return bool(self._values)

    def get(self, symbol: str) -> str | None:
        return self._values.get(canonical_symbol(symbol), self._values.get(""))

    def of(self, symbols: Collection[str]) -> dict[str, str]:
        return {symbol: value for symbol in symbols if (value := self.get(symbol))}

    def check(self, symbols: Collection[str]) -> None:
        if unknown := self._values.keys() - {"", *map(canonical_symbol, symbols)}:
            listed = ", ".join(sorted(symbols)[:12])
            raise InputError(f"{self._option} names {min(unknown)}, which the data lacks. It has {listed}.")
