"""What a `Forecaster` asks of any way to learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tapecast.features.inputs import Columns, Inputs
from tapecast.market.market import Array, Kind
from tapecast.models.splits import Lesson


@dataclass(frozen=True)
class Task:
    """What a learner is built for."""

    name: str
    kind: Kind
    columns: Columns
    symbols: tuple[str, ...]  # seen in training
    horizons: tuple[int, ...]  # learned, shortest first
    asked: tuple[int, ...]  # the places, among those, of the horizons that are forecast


class Runner(Protocol):
    """Forecasts consecutive pieces of a market, and keeps between them whatever history it needs."""

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        """Outputs `[step, symbol, asked horizon]`. Only the wanted rows need to mean anything."""
        ...


class Learner(Protocol):
    """An ensemble that grows by a member per lesson."""

    def learn(self, lesson: Lesson) -> tuple[Array, list[dict[str, Any]]]:
        """Add a member. Returns its outputs on the held-out steps (NaN for none) and its training curve."""
        ...

    def runner(self) -> Runner: ...

    def state(self) -> dict[str, Array | str]:
        """The fitted members, as named arrays or texts."""
        ...

    def restore(self, state: dict[str, Any], members: int) -> None: ...
