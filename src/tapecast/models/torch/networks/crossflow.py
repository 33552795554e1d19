"""crossflow: one recurrent encoder for all stocks, forecasting at every step, joined by a learned graph."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from tapecast.models.estimator import Fit, Model, TrainValSplit, has_label
from tapecast.models.linear import Ridge, RidgeSettings, by_input
from tapecast.models.settings import Count, Members, Method, NetworkSettings, Penalty, Rate, Share, Width
from tapecast.models.torch.ensemble import Engine, Ensemble
from tapecast.models.torch.estimator import Shape
from tapecast.models.torch.networks.crossflow_kernel import CompiledCrossflow
from tapecast.models.torch.sequence import SequenceEstimator

_LOGIT_LIMIT, _ALONE_SHARE = 6.0, 0.05
_NETWORK_ALONE_FROM = 500_000  # training rows
_SHORT_HORIZON = 10  # steps
Chunk = Annotated[int, Field(ge=1, le=2048)]


class CrossflowSettings(NetworkSettings):
    members: Members = 4
    validation: Share = 0.1
    recent_days: Count | None = 8
    online: bool = True
    window: Chunk = 32
    """Steps in a training chunk. In use, the state runs on until a break."""
    batch: Count = 160
    """The most chunks of the whole market per optimiser step; fewer for many stocks or little data."""
    epochs: Rate | None = 3
    """Passes over the training chunks, which overlap by three quarters."""
    steps: Count | None = 500
    optimiser: Method = "muon"
    learning_rate: Rate = 0.01
    weight_decay: Penalty = 0.3
    # The held-out days judge a checkpoint worse than the short schedule does.
    keep_best: bool = False
    patience: Count | None = None
    width: Width = 32
    """Units of the LSTM and of the layers around it."""
    graph_rank: Width = 8
    """The length of the two vectors per stock whose products make the graph."""
    graph: bool = True
    """Learn whom each stock reads. Otherwise it reads all others alike."""
    others: bool = True
    """Let stocks read each other at all."""
    identity: bool = True
    """Learn a vector per stock."""
    recurrent: bool = True
    """Use the LSTM."""
    deep: bool = False
    """Add a second gated layer before stocks read each other."""
    linear: bool = True
    """Average the network with a ridge regression, which counts more for few rows and long horizons."""
    gated: bool = True
    """False, as in models saved by version 0.1, makes the first layer a tanh that cannot bypass the LSTM."""
    read_inputs: bool = False
    """True, as in those models, also reads the other books' signed inputs before the first layer."""


class CrossflowBarSettings(CrossflowSettings):
    # Among many stocks, lagged inputs do better than the LSTM, and their mean as well as a learned graph.
    wide: ClassVar[Mapping[str, Any]] = {
        **CrossflowSettings.wide,
        "hold": (5, 20),
        "graph": False,
        "recurrent": False,
        "deep": True,
        "window": 1,
        "batch": 8,
        "members": 6,
        "validation": 0.1,
        "epochs": 5,
        "steps": 3000,
    }

    members: Members = 6
    validation: Share = 0.15
    recent_days: Count | None = None
    online: bool = False
    window: Chunk = 4
    batch: Count = 4
    epochs: Rate | None = 2
    steps: Count | None = 400
    optimiser: Method = "adamw"
    learning_rate: Rate = 0.006
    identity: bool = False


class Crossflow(nn.Module):
    linear: Tensor

    def __init__(self, settings: CrossflowSettings, shape: Shape) -> None:
        super().__init__()
        width, slots = settings.width, shape.stocks + 1  # the last slot serves unseen stocks and stays zero
        self.settings, self.state_size, self.on_books = settings, 2 * width, shape.signed > 0
        self.stateless, self.anonymous = not settings.recurrent, not (settings.graph or settings.identity)
        self.readers = nn.Parameter(torch.zeros(slots, settings.graph_rank))
        self.sources = nn.Parameter(
            functional.pad(torch.randn(shape.stocks, settings.graph_rank), (0, 0, 0, 1))
        )
        self.identity = nn.Parameter(torch.zeros(slots, 2 * width), requires_grad=settings.identity)
        self.embed = nn.Linear(shape.inputs, 2 * width)
        self.lstm = nn.LSTM(width, width)
        self.hidden = nn.Linear(2 * width, width)
        self.output = nn.Linear(3 * width, shape.outputs)
        self.second = nn.Linear(width, 2 * width) if settings.deep else None
        # A ridge regression's coefficients, of the inputs and of their products with a book's spread.
        self.register_buffer("linear", torch.zeros(2, shape.inputs, shape.outputs), settings.linear)
        self.spread = shape.names.index("spread") if "spread" in shape.names else 0

    def forward(self, x: Tensor, present: Tensor, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x, present = x.movedim(2, 0).contiguous(), present.movedim(2, 0)  # (steps, batch, stocks, ...)
        if self.training and self.on_books:  # some chunks hide the others, since a book may later come alone
            present = present * (torch.rand_like(present[:1, :, :1]) > _ALONE_SHARE)
        own = self.first_layer(x, present, ids)
        if self.second is not None:
            own = own + gated(self.second(own))
        if self.settings.recurrent:
            own, state = self.recur(own, state)
        joined = torch.cat([own, self.read_others(own, present, ids)], dim=-1)
        outputs = self.output(torch.cat([joined, functional.silu(self.hidden(joined))], dim=-1))
        if not self.training:
            outputs = outputs + x @ self.linear[0] + x @ self.linear[1] * x[..., self.spread, None]
        return outputs.movedim(0, 2), state

    def first_layer(self, x: Tensor, present: Tensor, ids: Tensor) -> Tensor:
        return gated(self.embed(x) + self.identity[ids])

    def recur(self, own: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Add the LSTM's output. The state is its hidden units, and then its cells."""
        hidden, cells = (half.contiguous() for half in state.flatten(0, 1)[None].chunk(2, dim=-1))
        memory, carried = self.lstm(own.flatten(1, 2), (hidden, cells))
        return own + memory.view_as(own), torch.cat(carried, dim=-1).view_as(state)

    def read_others(self, values: Tensor, present: Tensor, ids: Tensor) -> Tensor:
        """Each stock's weighted mean of the other present stocks' values."""
        if self.settings.graph:
            weights = self.affinity(ids) * present[..., None, :]
            return weights / (weights.sum(-1, keepdim=True) + 1e-6) @ values
        weights = present[..., None] * float(self.settings.others)  # all alike, in time linear in the stocks
        values, count = values * weights, weights.sum(2, keepdim=True) - weights
        return (values.sum(2, keepdim=True) - values) / count.clamp(min=1)

    def affinity(self, ids: Tensor) -> Tensor:
        """How much each stock reads each other one, `(reader, source)`, before rows are normalised."""
        logits = self.readers[ids] @ self.sources[ids].T * float(self.settings.graph)
        others = (1 - torch.eye(ids.shape[0], device=ids.device)) * float(self.settings.others)
        return torch.exp(_LOGIT_LIMIT * torch.tanh(logits / _LOGIT_LIMIT)) * others


class EarlierCrossflow(Crossflow):
    """The network of model formats 1 and 2 on books, whose first layer had no gate and read other stocks."""

    def __init__(self, settings: CrossflowSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.signed, units = shape.signed * settings.read_inputs, settings.width * (1 + settings.gated)
        self.identity = nn.Parameter(torch.zeros(shape.stocks + 1, units), requires_grad=settings.identity)
        self.embed = nn.Linear(shape.inputs + self.signed, units)

    def first_layer(self, x: Tensor, present: Tensor, ids: Tensor) -> Tensor:
        if self.signed:
            x = torch.cat([x, 2 * self.read_others(x[..., : self.signed], present, ids)], dim=-1)
        sums = self.embed(x) + self.identity[ids]
        return gated(sums) if self.settings.gated else sums.tanh()

    def recur(self, own: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        added, state = super().recur(own, state)
        return added if self.settings.gated else added - own, state


def gated(x: Tensor) -> Tensor:
    """The first half of the units, times the SiLU of the second."""
    value, gate = x.chunk(2, dim=-1)
    return value * functional.silu(gate)


def crossflow(settings: CrossflowSettings, shape: Shape) -> Crossflow:
    earlier = not settings.gated or (settings.read_inputs and shape.signed)
    return (EarlierCrossflow if earlier else Crossflow)(settings, shape)


def _network_share(rows: int, horizon: int) -> float:
    """Beside ridge's. It is a rule, since held-out rows of the same days flatter the network.

    Long outcomes overlap and are mostly noise, so there the network never has the whole share.
    """
    return min((rows / _NETWORK_ALONE_FROM) ** (1 / 3), (_SHORT_HORIZON / horizon) ** 0.15, 1)


class CrossflowEstimator(SequenceEstimator):
    settings: CrossflowSettings

    def fit(self, split: TrainValSplit) -> Fit:
        fit = super().fit(split)
        if self.settings.linear and self.settings.inputs != "levels":
            self._average_with_ridge(fit.member, split)
        return fit

    @torch.no_grad()
    def _average_with_ridge(self, network: Crossflow, split: TrainValSplit) -> None:
        rows = int(has_label(split.labels).sum())
        for column in set(self.task.asked):
            label = self.task.labels[column]
            share = _network_share(rows, label.horizon if self.task.kind == "book" else 1)
            if share == 1 or label.mirror_sign > 0:  # a book's ridge reads only signed inputs
                continue
            ridge = Ridge(self.task, RidgeSettings(mirror=self.settings.mirror)).regressor(split, column)
            network.output.weight[column] *= share
            network.output.bias[column] *= share
            coefficients = by_input(self.task.schema, ridge[:-1])
            network.linear[..., column] = (1 - share) * torch.from_numpy(coefficients)

    def compiled(self, ensemble: Ensemble) -> Engine | None:
        """The kernel computes `Crossflow` itself, and labels that the mirror negates."""
        serves = type(ensemble.members[0]) is Crossflow and (self.task.mirror_signs < 0).all()
        return CompiledCrossflow(ensemble) if serves else None


MODEL = Model(
    "crossflow",
    {"book": CrossflowSettings, "bars": CrossflowBarSettings},
    CrossflowEstimator,
    crossflow,
    variants={
        "even-graph": {"graph": False},
        "no-others": {"others": False, "inputs": "own", "online": False},
        "no-identity": {"identity": False},
        "no-lstm": {"recurrent": False},
        "no-linear": {"linear": False},
        "no-online": {"online": False},
        "no-mirror": {"mirror": False},
        "one-horizon": {"extra_horizons": (), "online": False},
        "raw-labels": {"smooth_labels": False},
        "all-history": {"recent_days": None},
        "one-member": {"members": 1},
    },
    pretrained="crossflow",
)
