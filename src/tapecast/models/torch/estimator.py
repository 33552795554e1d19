"""The learner for every network: it draws examples for the network's layout, and calls the trainer."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from tapecast.errors import InputError
from tapecast.features.inputs import Inputs
from tapecast.features.modes import window_modes
from tapecast.market.market import Array
from tapecast.models.base import Model, Shape
from tapecast.models.estimator import Task
from tapecast.models.settings import NetworkSettings
from tapecast.models.splits import Lesson, has_label, thinned, too_few_rows
from tapecast.models.torch.batching import chunks, panel_windows, stock_windows
from tapecast.models.torch.ensemble import Engine, Mirror, SequenceEnsemble, WindowEnsemble, torch_engine
from tapecast.models.torch.sessions import SequenceRunner, WindowRunner
from tapecast.models.torch.trainer import Batch, Examples, train

_HELD_OUT_WINDOWS = 10_000
_ROWS_PER_BATCH = 12_000


class NetworkLearner:
    def __init__(self, task: Task, settings: NetworkSettings, model: Model, device: torch.device) -> None:
        self.task, self.settings, self.model, self.device = task, settings, model, device
        self.layout, self.members = model.layout, list[nn.Module]()
        modes, columns = settings.decomposer.channels if settings.decomposer else 0, task.columns
        self.shape = Shape(
            modes + len(columns.names),
            columns.signed,
            columns.constants,
            len(task.horizons),
            len(task.symbols),
        )
        self.mirror = None
        if settings.mirror and columns.mirror:
            shifted = [(source + modes, sign) for source, sign in columns.mirror]
            self.mirror = Mirror([(channel, -1) for channel in range(modes)] + shifted).to(device)

    def learn(self, lesson: Lesson) -> tuple[Array, list[dict[str, Any]]]:
        held_out_labels = np.full_like(lesson.labels, np.nan)
        held_out_labels[lesson.held_out] = lesson.held_out_labels
        draw = {"window": self._windows, "panel": self._panels, "sequence": self._chunks}[self.layout]
        training, held_out = (
            draw(lesson.inputs, labels, lesson.weights) for labels in (lesson.labels, held_out_labels)
        )
        if not (training.count and held_out.count):
            raise too_few_rows(f"{self.task.name} finds no whole window of {self.settings.window} steps")
        known = ~np.isnan(lesson.labels)
        spread = [
            lesson.labels[..., at][known[..., at]].std() if known[..., at].any() else 1.0
            for at in range(known.shape[-1])
        ]
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(lesson.seed)
            network = self._new_member()
            alone = self._ensemble_of([network])
            scales = torch.tensor(spread, dtype=torch.float32, device=self.device).clamp(min=1e-3)
            forward = alone.forward_in_training
            curve = train(
                self.task.name, network, forward, training, held_out, scales, self.settings, lesson.seed
            )
        self.members.append(network)

        # The steps before the block only warm the history up.
        lead = min(lesson.held_out.start, self.settings.window)
        inputs = lesson.inputs.steps(lesson.held_out.start - lead, lesson.held_out.stop)
        wanted = np.zeros(inputs.age.shape, bool)
        wanted[lead:][thinned(has_label(lesson.held_out_labels), _HELD_OUT_WINDOWS)] = True
        if self.task.kind == "book" and self.layout == "window":
            wanted &= inputs.age >= self.settings.window
        runner = self._runner_of(alone, torch_engine(alone, self.device))
        return runner.advance(inputs, self.task.symbols, wanted)[lead:], curve

    @cached_property
    def ensemble(self) -> WindowEnsemble | SequenceEnsemble:
        return self._ensemble_of(self.members).eval()

    def runner(self, engine: Engine | None = None) -> WindowRunner | SequenceRunner:
        return self._runner_of(self.ensemble, engine or torch_engine(self.ensemble, self.device))

    def state(self) -> dict[str, Array | str]:
        return {
            name: values.cpu().numpy() for name, values in nn.ModuleList(self.members).state_dict().items()
        }

    def restore(self, state: dict[str, Any], members: int) -> None:
        with torch.random.fork_rng(devices=[]):
            self.members = [self._new_member() for _ in range(members)]
        nn.ModuleList(self.members).load_state_dict(
            {name: torch.tensor(array) for name, array in state.items()}
        )

    def graph(self, inputs: Inputs, steps: Array) -> Array | None:
        """Who reads whom among the training symbols, `(steps, reader, source)`, if that is learned."""
        ids = torch.arange(len(self.task.symbols), device=self.device)
        members: list[Any] = self.members
        with torch.inference_mode():
            if hasattr(members[0], "affinity"):
                affinities = [member.affinity(ids) for member in members]
                graphs = [
                    (one / (one.sum(1, keepdim=True) + 1e-6)).expand(len(steps), -1, -1) for one in affinities
                ]
            elif hasattr(members[0], "graph"):
                windows = self._tensors(*panel_windows(inputs, steps, self.settings.window))
                graphs = [member.graph(*windows, ids) for member in members]
            else:
                return None
        return None if graphs[0] is None else torch.stack(graphs).mean(0).cpu().numpy()

    def modes(self, inputs: Inputs, steps: Array, columns: Array) -> Array:
        """The mode channels of these windows; none for a network that reads none."""
        window, decomposer = self.settings.window, self.settings.decomposer
        if decomposer is None:
            return np.empty((len(steps), window, 0), np.float32)
        return window_modes(
            inputs, steps, columns, window, decomposer, relative=self.settings.inputs != "levels"
        )

    def _windows(self, inputs: Inputs, labels: Array, weights: Array) -> Examples:
        rows = has_label(labels)
        if self.task.kind == "book":
            rows &= inputs.age >= self.settings.window  # whole, whereas bars before the first count as absent
            usable = self.settings.batch * (self.settings.steps or np.inf)
            stride = max(self.settings.stride, int(rows.sum() / usable))
            strided = rows & (inputs.age % stride == 0)
            if not strided.any():  # the stride is longer than any stretch
                strided[tuple(index[::stride] for index in np.nonzero(rows))] = True
            rows = strided
        steps, columns = np.nonzero(rows)
        modes = self.modes(inputs, steps, columns)

        def gather(at: Array) -> tuple[Array, ...]:
            x = stock_windows(inputs, steps[at], columns[at], self.settings.window, modes[at])
            return x, labels[steps[at], columns[at]], weights[steps[at], columns[at]]

        return self._examples(len(steps), self.settings.batch, gather)

    def _panels(self, inputs: Inputs, labels: Array, weights: Array) -> Examples:
        steps, ids = np.flatnonzero(has_label(labels).any(1)), np.arange(labels.shape[1])

        def gather(at: Array) -> tuple[Array, ...]:
            return (
                *panel_windows(inputs, steps[at], self.settings.window),
                ids,
                labels[steps[at]],
                weights[steps[at]],
            )

        return self._examples(len(steps), self.settings.batch // len(ids), gather)

    def _chunks(self, inputs: Inputs, labels: Array, weights: Array) -> Examples:
        length, ids = self.settings.window, np.arange(labels.shape[1])
        # Overlapping by three quarters. A chunk holds a label, and no step but its first opens a stretch.
        steps = np.arange(0, len(inputs) - length + 1, max(1, length // 4))[:, None] + np.arange(length)
        labelled, goes_on = has_label(labels).sum(1) > 0, inputs.age.max(1) > 1
        steps = steps[labelled[steps].any(1) & goes_on[steps[:, 1:]].all(1)]

        def gather(at: Array) -> tuple[Array, ...]:
            return (
                *chunks(inputs, steps[at]),
                ids,
                labels[steps[at]].swapaxes(1, 2),
                weights[steps[at]].swapaxes(1, 2),
            )

        return self._examples(
            len(steps), min(self.settings.batch, _ROWS_PER_BATCH // (len(ids) * length)), gather
        )

    def _examples(self, count: int, per_batch: int, gather: Callable[[Array], tuple[Array, ...]]) -> Examples:
        def batch(at: Array) -> Batch:
            *arguments, labels, weights = self._tensors(*gather(at))
            return tuple(arguments), labels, weights

        return Examples(count, max(per_batch, 2), batch)

    def _tensors(self, *arrays: Array) -> list[torch.Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]

    def _new_member(self) -> nn.Module:
        if self.model.network is None:
            raise InputError(f"{self.model.name} was registered without a network.")
        return self.model.network(self.settings, self.shape).to(self.device)

    def _ensemble_of(self, members: list[nn.Module]) -> WindowEnsemble | SequenceEnsemble:
        return (SequenceEnsemble if self.layout == "sequence" else WindowEnsemble)(members, self.mirror)

    def _runner_of(self, ensemble: nn.Module, engine: Engine) -> WindowRunner | SequenceRunner:
        if isinstance(ensemble, SequenceEnsemble):
            return SequenceRunner(self, engine, ensemble)
        return WindowRunner(self, engine)
