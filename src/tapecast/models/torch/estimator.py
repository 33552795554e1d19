"""The base of estimators that train a network. A subclass says how its networks are called."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from tapecast.errors import InputError
from tapecast.features.inputs import Inputs, as_float32
from tapecast.market.market import Array
from tapecast.models.estimator import Estimator, Fit, InferenceSession, Task, TrainValSplit, too_few_rows
from tapecast.models.settings import NetworkSettings
from tapecast.models.torch.devices import fixed_threads, torch_device
from tapecast.models.torch.ensemble import Engine, Ensemble, Mirror, torch_engine
from tapecast.models.torch.onnx import Axes, onnx_engine, onnx_graph
from tapecast.models.torch.trainer import Batch, Examples, train


@dataclass(frozen=True)
class Shape:
    """What a network is told of its data."""

    inputs: int  # channels per step: any modes first, the day's constants last
    signed: int  # the first channels after any modes, which change sign in the mirror
    constants: int
    outputs: int  # one per label, the shortest horizon first
    stocks: int  # seen in training; the id `stocks` stands for any other
    names: tuple[str, ...] = ()  # of the channels


class NetworkEstimator(Estimator):
    """The prototype is `(settings, shape) -> nn.Module`."""

    layout: ClassVar[str]  # its name in exported files
    input_axes: ClassVar[Axes]
    output_axes: ClassVar[Axes]
    per_member: ClassVar[tuple[str, ...]] = ()  # the inputs and outputs whose first axis is the member
    settings: NetworkSettings

    @classmethod
    def seconds(cls, rows: int) -> float:
        """Epochs bound a small fit, and steps a large one."""
        return 0.1 * (rows + 1) ** 0.5

    def __init__(self, task: Task, settings: NetworkSettings, prototype: Any, device: str = "cpu") -> None:
        super().__init__(task, settings, prototype)
        self.device, schema = torch_device(device), task.schema
        modes = settings.decomposer.channels if settings.decomposer else 0
        names = (*(f"mode_{place + 1}" for place in range(modes)), *schema.names)
        signed, constants = len(schema.places("signed")), len(schema.places("constant"))
        self.shape = Shape(len(names), signed, constants, len(task.labels), len(task.symbols), names)
        self.mirror = None
        if settings.mirror and schema.symmetric:
            sources, signs = schema.mirror()
            sources, signs = np.r_[:modes, sources + modes], np.r_[-np.ones(modes), signs]
            self.mirror = Mirror(sources, signs, task.mirror_signs).to(self.device)

    def examples(self, inputs: Inputs, labels: Array, weights: Array) -> Examples:
        """What can be trained on, among the rows that have a label."""
        raise NotImplementedError

    def ensemble_of(self, members: Sequence[nn.Module]) -> Ensemble:
        raise NotImplementedError

    def session_on(self, engine: Engine, ensemble: Ensemble) -> InferenceSession:
        raise NotImplementedError

    def example_arguments(self, stocks: int, count: int) -> tuple[Array, ...]:
        """Random arguments of the ensemble, for `count` steps of these many stocks."""
        raise NotImplementedError

    def compiled(self, ensemble: Ensemble) -> Engine | None:
        """An engine of the network's own for the processor, if it has one."""
        return None

    @classmethod
    def check_device(cls, device: str) -> None:
        torch_device(device)

    @classmethod
    def fixed_threads(cls, count: int) -> AbstractContextManager[Any]:
        return fixed_threads(count)

    def fit(self, split: TrainValSplit) -> Fit:
        held_out_labels = np.full_like(split.labels, np.nan)
        held_out_labels[split.held_out] = split.held_out_labels
        training, held_out = (
            self.examples(split.inputs, labels, split.weights) for labels in (split.labels, held_out_labels)
        )
        if not (training.count and held_out.count):
            raise too_few_rows(f"{self.task.name} finds no whole window of {self.settings.window} steps")
        columns = [column[~np.isnan(column)] for column in np.moveaxis(split.labels, -1, 0)]
        spread = [column.std() if len(column) else 1.0 for column in columns]
        spread = [one / label.loss_weight for one, label in zip(spread, self.task.labels, strict=True)]
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(split.seed)
            network = self._new_member()
            forward = self.ensemble_of([network]).forward_in_training
            scales = torch.tensor(spread, dtype=torch.float32, device=self.device).clamp(min=1e-3)
            curve = train(
                self.task.name, network, forward, training, held_out, scales, self.settings, split.seed
            )
        return Fit(network, curve)

    @cached_property
    def untrained_network(self) -> nn.Module:
        """To ask what the network can do."""
        with torch.random.fork_rng(devices=[]):
            return self.prototype(self.settings, self.shape)

    @cached_property
    def ensemble(self) -> Ensemble:
        return self.ensemble_of(self.members).eval()

    def session(self, members: Sequence[Any] | None = None) -> InferenceSession:
        ensemble = self.ensemble_of(members) if members else self.ensemble
        compiled = self.compiled(ensemble) if self.device.type == "cpu" else None
        return self.session_on(compiled or torch_engine(ensemble, self.device), ensemble)

    def live_session(self, engine: str) -> tuple[InferenceSession, str | None]:
        """`auto` takes the network's own engine, or else ONNX Runtime for order books on a processor.

        ONNX Runtime saves a millisecond a step, but takes seconds to start, which bars never win back.
        """
        fastest, threads = engine == "auto" and self.device.type == "cpu", self.settings.threads
        if fastest and (compiled := self.compiled(self.ensemble)):
            return self.session_on(compiled, self.ensemble), "numba"
        if engine == "onnx" or (fastest and self.task.kind == "book"):
            try:
                return self.session_on(onnx_engine(onnx_graph(self), self, threads), self.ensemble), "onnx"
            except InputError as error:
                if engine == "onnx":
                    raise
                warnings.warn(f"PyTorch runs {self.task.name}, which is slower. {error}", stacklevel=2)
        return self.session_on(torch_engine(self.ensemble, self.device, threads), self.ensemble), "torch"

    def state(self) -> dict[str, Array | bytes]:
        weights = nn.ModuleList(self.members).state_dict()
        return {name: values.cpu().numpy() for name, values in weights.items()}

    def restore(self, state: dict[str, Any]) -> None:
        with torch.random.fork_rng(devices=[]):
            self.members = [self._new_member() for _ in range(self.settings.members)]
        weights = {name: torch.tensor(array) for name, array in state.items()}
        nn.ModuleList(self.members).load_state_dict(weights)

    def onnx(self) -> tuple[Any, dict[str, Any]]:
        return onnx_graph(self), {"layout": self.layout, "columns": self.shape.names}

    def batches(self, count: int, per_batch: int, gather: Callable[[Array], tuple[Array, ...]]) -> Examples:
        """`gather` gives the ensemble's arguments for some examples, then their labels and weights."""

        def batch(at: Array) -> Batch:
            *arguments, labels, weights = self.tensors(*gather(at))
            return tuple(arguments), labels, weights

        return Examples(count, max(per_batch, 2), batch)

    def tensors(self, *arrays: Array) -> list[torch.Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]

    def _new_member(self) -> nn.Module:
        return self.prototype(self.settings, self.shape).to(self.device)


def noise(*shape: int) -> Array:
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def stock_ids(symbols: Sequence[str], trained: Sequence[str]) -> Array:
    """Each symbol's place among those seen in training; one past the end for any other."""
    known = {symbol: place for place, symbol in enumerate(trained)}
    return np.array([known.get(symbol, len(trained)) for symbol in symbols], np.int64)


def stocks_first(array: Array) -> Array:
    return np.ascontiguousarray(as_float32(array).swapaxes(1, 2))
