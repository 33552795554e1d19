"""What the pipeline asks of any way to learn."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from threadpoolctl import threadpool_limits
from typing_extensions import TypedDict

from tapecast.errors import InputError, option
from tapecast.features.inputs import Inputs, Schema
from tapecast.labels import Label
from tapecast.market.market import Array, Kind
from tapecast.models.settings import Settings


@dataclass(frozen=True)
class Task:
    """What an estimator is built for."""

    name: str
    kind: Kind
    schema: Schema
    symbols: tuple[str, ...]  # seen in training
    labels: tuple[Label, ...]  # those that it may learn
    asked: tuple[int, ...]  # the places, among those, of the labels that it forecasts

    @property
    def mirror_signs(self) -> Array:
        """Of each label that it may learn."""
        return np.array([label.mirror_sign for label in self.labels], np.float32)


@dataclass(frozen=True, eq=False)
class TrainValSplit:
    """One member's data. Labels are `[step, symbol, label]`, encoded, and NaN where there is none."""

    inputs: Inputs
    weights: Array  # (steps, symbols), about 1
    labels: Array  # for training; none begins or ends in the held-out steps
    held_out: slice
    held_out_labels: Array  # for those steps alone; none ends after them
    seed: int


class Checkpoint(TypedDict):
    step: int
    train_loss: float
    validation_loss: float


class Fit(NamedTuple):
    member: Any
    curve: Sequence[Checkpoint] = ()


class InferenceSession(Protocol):
    """Forecasts consecutive pieces of a market, and keeps between them whatever history it needs."""

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        """Outputs `[step, symbol, asked label]`. Only the wanted rows need to mean anything."""
        ...


class Estimator:
    """An ensemble, with a member for each split of the training days. Class attributes say what it can do."""

    learns: ClassVar[bool] = True
    cost: ClassVar[float] = 1  # the rough time of a fit beside ridge's
    windowed: ClassVar[bool] = False  # it reads the last `window` steps at once
    cross_sectional: ClassVar[bool] = False  # it reads all stocks at once
    best_quotes_only: ClassVar[bool] = False  # of all its inputs, it reads only its stock's best bid and ask
    saved_as: ClassVar[str | None] = None  # its key in `registry.UNREGISTERED`, if it loads unregistered
    held_out_rows: ClassVar[dict[Kind, int]] = {"book": 10_000, "bars": 10_000}  # calibration forecasts these

    def __init__(self, task: Task, settings: Any, prototype: Any = None, device: str = "cpu") -> None:
        self.task, self.settings, self.prototype = task, settings, prototype
        self.members: list[Any] = []

    @classmethod
    def seconds(cls, rows: int) -> float:
        """The rough time of a fit, which orders jobs, and decides whether workers are worth starting."""
        return 1e-5 * cls.cost * max(rows, 1)

    @classmethod
    def check_device(cls, device: str) -> None:
        """Refuse one that it would need and this machine lacks."""

    @classmethod
    def fixed_threads(cls, count: int) -> AbstractContextManager[Any]:
        """Sums depend on how they are split, so a fixed count makes results the same on any machine."""
        return threadpool_limits(count)

    @classmethod
    def history(cls, settings: Any, kind: Kind) -> int:
        """The unbroken steps that one forecast must have behind it."""
        return 1

    @classmethod
    def library_parameters(cls, prototype: Any) -> Collection[str]:
        """The parameters of an underlying library, which users may set beside the settings."""
        return ()

    def fit(self, split: TrainValSplit) -> Fit:
        """One new member. It leaves the estimator as it is, so that members can be fitted anywhere."""
        raise NotImplementedError

    def session(self, members: Sequence[Any] | None = None) -> InferenceSession:
        """For the mean of these members; by default, of all."""
        raise NotImplementedError

    def live_session(self, engine: str) -> tuple[InferenceSession, str | None]:
        """A session for single steps, and the engine that runs it if there is a choice."""
        return self.session(), None

    def state(self) -> dict[str, Array | bytes]:
        """The fitted members, in forms that cannot run code."""
        raise NotImplementedError

    def restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    @property
    def stateless(self) -> bool:
        """Whether a forecast needs only its own step's inputs."""
        return not self.learns

    @property
    def learns_graph(self) -> bool:
        return False

    def graph(self, inputs: Inputs, steps: Array) -> Array:
        """Who reads whom among the training symbols, `(steps, reader, source)`, if it learns that."""
        raise NotImplementedError

    def onnx(self) -> tuple[Any, dict[str, Any]]:
        """The ensemble as an ONNX graph, and what a caller needs to know of its inputs."""
        raise InputError(f"{self.task.name} is not a network, so it has no ONNX form. It does stream.")


@dataclass(frozen=True)
class Model:
    """What the registry knows of a model."""

    name: str
    settings: Mapping[Kind, type[Settings]]  # for each kind of data that it takes
    estimator: type[Estimator]
    prototype: Any = None  # what the estimator makes members from: a network's class, or a regressor
    paper: Mapping[str, Any] = field(default_factory=dict)  # the settings of `--recipe paper`
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # settings, by name
    seeded: bool = True  # another seed gives another fit
    baseline: bool = False  # other models are tested against it
    pretrained: str | None = None  # the weights in `tapecast.pretrained` that it starts from, on daily bars
    reads_features: bool = True  # it can take a user's own columns


def has_label(labels: Array) -> Array:
    """Which `[step, symbol]` rows have any label."""
    return np.asarray(~np.isnan(labels).all(-1))


def thinned(rows: Array, most: int) -> tuple[Array, Array]:
    """The steps and symbols of at most about `most` of these rows, evenly spaced in time."""
    stride = max(-(-int(rows.sum()) // most), 1)
    steps, symbols = np.nonzero(rows[::stride])
    return steps * stride, symbols


def too_few_rows(detail: str) -> InputError:
    return InputError(
        f"Too few rows to fit a model: {detail}. Give more data or a shorter {option('--horizon')}."
    )
