"""The one training loop, and the losses."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from tapecast import progress
from tapecast.errors import InputError, option
from tapecast.market.market import Array
from tapecast.models.estimator import Checkpoint
from tapecast.models.settings import Loss, NetworkSettings
from tapecast.models.torch.optimiser import Optimiser

CHECKS = 10
_EPOCH_DECAY = 0.9
_NORM_BATCHES = 40
_CHECK_COST = 0.03  # a check sees at most this share of the examples that the whole training does
_CHECK_ROWS = 25_000  # and at most this many rows

# A network's arguments, labels with NaN where there is none, and the weight of each row of labels.
Batch = tuple[tuple[Tensor, ...], Tensor, Tensor]


@dataclass(frozen=True)
class Examples:
    """Windows or chunks, gathered on demand."""

    count: int
    per_batch: int
    gather: Callable[[Array], Batch]
    rows_each: int = 1


class _AsTrained(nn.Module):
    """A network behind the call that trains it, which may mirror its inputs."""

    def __init__(self, network: nn.Module, call: Callable[[Array], Tensor]) -> None:
        super().__init__()
        self.network, self.forward = network, call


def loss_of(kind: Loss, outputs: Tensor, labels: Tensor, weights: Tensor, spread: Tensor) -> Tensor:
    """The mean over known labels. `spread` is each horizon's standard deviation; noisier ones weigh less."""
    known = ~labels.isnan()
    errors = (outputs - labels.nan_to_num()) * known
    if kind == "mae":
        each = errors.abs()
    elif kind == "huber":
        # The paper's Huber loss is twice PyTorch's, so that it equals the squared error near zero.
        each = 2 * spread**2 * functional.huber_loss(errors / spread, torch.zeros_like(errors), "none")
    else:
        each = errors.square()
    mean = (each * weights[..., None] / spread / spread.reciprocal().mean()).sum() / known.sum().clamp(min=1)
    return (mean + 1e-12).sqrt() if kind == "rmse" else mean


def train(
    name: str,
    network: nn.Module,
    forward: Callable[..., Tensor],
    training: Examples,
    held_out: Examples,
    spread: Tensor,
    settings: NetworkSettings,
    seed: int,
) -> list[Checkpoint]:
    """Fit the network, which `forward` calls, and return its curve: the losses at each check."""
    per_epoch = math.ceil(training.count / training.per_batch)
    steps = math.ceil(min(settings.steps or math.inf, (settings.epochs or math.inf) * per_epoch))
    optimiser = Optimiser(network, settings)
    checked = min(held_out.count, max(4, round(steps * _CHECK_COST)) * held_out.per_batch)
    checked = min(checked, max(_CHECK_ROWS // held_out.rows_each, held_out.per_batch))
    sample = np.linspace(0, held_out.count - 1, checked).astype(int)
    check_batches = np.array_split(sample, math.ceil(checked / held_out.per_batch))

    curve: list[Checkpoint] = []
    losses: list[float] = []
    kept, best_check = network.state_dict(), 0
    mean = copy.deepcopy(network.state_dict()) if settings.schedule == "averaged" else None
    batches = _shuffled_batches(training, np.random.default_rng(seed))
    for step in progress.track(range(steps), f"Training {name}"):
        network.train()
        arguments, labels, weights = training.gather(next(batches))
        loss = loss_of(settings.loss, forward(*arguments), labels, weights, spread)
        loss.backward()
        optimiser.step(settings.learning_rate * _rate(settings, step, steps, per_epoch))
        losses.append(_finite(loss.item(), name, step))
        if mean:
            _add_to_mean(mean, network.state_dict(), len(losses))
        if (step + 1) * CHECKS // steps == step * CHECKS // steps:
            continue
        if mean:
            latest = copy.deepcopy(network.state_dict())
            network.load_state_dict(mean)
            # Batch normalisation's statistics belong to the weights that made them.
            again = islice(_shuffled_batches(training, np.random.default_rng([seed, step])), _NORM_BATCHES)
            update_bn(again, _AsTrained(network, lambda at: forward(*training.gather(at)[0])))
        network.eval()
        with torch.no_grad():
            results = [  # as rows, since batches may differ in their number of stocks
                (forward(*arguments).flatten(0, -2), labels.flatten(0, -2), weights.flatten())
                for arguments, labels, weights in map(held_out.gather, check_batches)
            ]
            outputs, labels, weights = (torch.cat(parts) for parts in zip(*results, strict=True))
            checked_loss = _finite(
                loss_of(settings.loss, outputs, labels, weights, spread).item(), name, step
            )
        curve.append(
            {"step": step + 1, "train_loss": float(np.mean(losses)), "validation_loss": checked_loss}
        )
        losses.clear()
        if is_best := checked_loss <= curve[best_check]["validation_loss"]:
            best_check = len(curve) - 1
        if is_best or not settings.keep_best:
            kept = copy.deepcopy(network.state_dict())
        if len(curve) - 1 - best_check == settings.patience:
            break
        if mean:
            network.load_state_dict(latest)
    network.load_state_dict(kept)
    network.eval()
    return curve


def _add_to_mean(mean: Mapping[str, Tensor], weights: Mapping[str, Tensor], count: int) -> None:
    """`count` includes these weights, so at 1 the mean starts afresh."""
    for name, values in weights.items():
        if values.is_floating_point():
            mean[name].lerp_(values, 1 / count)


def _rate(settings: NetworkSettings, step: int, steps: int, per_epoch: int) -> float:
    if settings.schedule == "decay":
        return _EPOCH_DECAY ** (step // per_epoch)
    if settings.schedule == "constant":
        return 1.0
    done, rise = (step + 0.5) / steps, 0.1
    if settings.schedule == "averaged":
        return min(done / rise, 1.0)
    return done / rise if done < rise else (1 + math.cos(math.pi * (done - rise) / (1 - rise))) / 2


def _shuffled_batches(examples: Examples, rng: np.random.Generator) -> Iterator[Array]:
    while True:
        yield from np.array_split(
            rng.permutation(examples.count), math.ceil(examples.count / examples.per_batch)
        )


def _finite(loss: float, name: str, step: int) -> float:
    # Labels are of the order of 1, so a loss like this is as lost as an infinite one.
    if not loss < 1e9:
        raise InputError(
            f"Training {name} diverged at step {step + 1}. Try a lower "
            f"{option('--set', 'learning_rate=RATE')}."
        )
    return loss
