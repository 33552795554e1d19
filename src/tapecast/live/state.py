"""What each symbol shows at the open step. Rows pass the same rules of cleaning as those of files."""

from dataclasses import dataclass, field

import numpy as np

from tapecast.errors import InputError
from tapecast.features.books import LEVELS
from tapecast.live.rows import Rows
from tapecast.market.cleaning.faults import Fault
from tapecast.market.market import Array, Clock, Market

MAX_SYMBOLS = 10_000

NEVER = -(2**62)

_REFUSALS = {
    Fault.SUSPENDED: "Trading is suspended: the row says so, or repeats its last close without volume.",
    Fault.BAD_PRICE: "This model takes bars, with prices above 0, and {lacking} is missing or not one.",
    Fault.OUTSIDE_RANGE: "The open or close lies far outside the high ({high:g}) and low ({low:g}).",
    Fault.EMPTY_BOOK: "The book is empty. This model takes order books, with bid_price_1 and bid_size_1, "
    "ask_price_1 and ask_size_1, or all four.",
    Fault.CROSSED: "The book is crossed or locked: bid_price_1 is {low:g} and ask_price_1 {high:g}.",
    Fault.HALF_QUOTE: "Half of the best {lacking} is missing. Give {lacking}_price_1 and {lacking}_size_1.",
    Fault.IMPLAUSIBLE: "The price is implausible: the row spans {low:g} to {high:g}{after}. "
    'It counts once later rows confirm it, or if it is sent with "confirmed": true.',
}


@dataclass(frozen=True, eq=False)
class Step(Market):
    """A market of one step. Its prices keep the scale of the stream's start, through splits and dividends."""

    price_scale: Array | float = field(default=1.0, kw_only=True)  # (symbols,) a price over the quoted one


class MarketState:
    """Rows go through `check` and `place`, and `close` gives their step. Symbols keep the order they came in.

    `check` refuses rows that cannot all be placed. A refused price still counts towards confirming a jump.
    """

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.columns: dict[str, int] = {}
        self.day = NEVER
        self.notes: list[str] = []  # for the user
        self.unadjusted = False  # as the option of reading
        self.depth = LEVELS  # of the books that the model learned from

    def check_room(self, rows: Rows) -> None:
        room = MAX_SYMBOLS - len(self.columns)
        if len(rows.symbols) > room and (over := [s for s in rows.symbols if s not in self.columns][room:]):
            raise InputError(f"A stream holds at most {MAX_SYMBOLS:,} symbols, and {over[0]} is one more.")

    def resume(self, history: Market) -> None:
        """Stand as after the history's last step."""
        self.columns = {symbol: column for column, symbol in enumerate(history.symbols)}
        self.day = int(history.days[-1].astype(np.int64))

    def mark(self) -> None:
        """The next rows jump in time, so that their date may prove wrong."""

    def rewind(self) -> None:
        """The rows since the last `mark` had a wrong date, and the next come before them."""
        self.day = NEVER


def refusal(fault: int, symbol: str, low: float, high: float, last: float, lacking: str) -> InputError:
    after = f", after {last:g}" if last else ""
    reason = _REFUSALS[Fault(fault)].format(low=low, high=high, after=after, lacking=lacking)
    return InputError(f"{symbol}: {reason}")
