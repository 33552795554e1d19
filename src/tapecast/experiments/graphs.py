"""What a fit's record keeps of a learned graph over stocks."""

from typing import Any

import numpy as np

from tapecast.experiments.folds import Fold
from tapecast.features.inputs import Inputs
from tapecast.market.market import Array, Market
from tapecast.market.store import Source
from tapecast.models.torch.estimator import NetworkLearner
from tapecast.pipeline.model import Fitted

_MEAN_STEPS = 60
_MOST_TARGETS = 3
_MOST_ATTENTION_STEPS = 5000
_STEPS_AT_ONCE = 16


def mean_graph(fitted: Fitted, market: Source, fold: Fold) -> dict[str, Any]:
    """`graph`: who reads whom, on average over the last training steps."""
    if not (learner := _graph_learner(fitted)):
        return {}
    _, inputs = _inputs(fitted, market, fold, max(fold.test - _MEAN_STEPS, fold.train), fold.test)
    graph = learner.graph(inputs, np.arange(len(inputs))[-_MEAN_STEPS:])
    if graph is None:
        return {}
    return {"graph": {"symbols": fitted.symbols, "weights": _listed(graph.mean(0, dtype=np.float64))}}


def attention(fitted: Fitted, market: Source, fold: Fold) -> dict[str, Any]:
    """`attention`: whom each of a few targets reads, at each of the first 5,000 test steps."""
    learner, readers = _graph_learner(fitted), np.flatnonzero(fitted.is_target(fitted.symbols))
    if not learner or learner.layout != "panel" or not 0 < len(readers) <= _MOST_TARGETS:
        return {}
    stop = min(fold.stop, fold.test + _MOST_ATTENTION_STEPS)
    seen, inputs = _inputs(fitted, market, fold, fold.test, stop)
    steps, batches = np.arange(len(seen))[fold.test - stop :], []
    for first in range(0, len(steps), _STEPS_AT_ONCE):
        graph = learner.graph(inputs, steps[first : first + _STEPS_AT_ONCE])
        if graph is None:
            return {}
        batches.append(graph[:, readers])
    weights = np.concatenate(batches, dtype=np.float64)
    rows = {fitted.symbols[reader]: _listed(weights[:, place]) for place, reader in enumerate(readers)}
    times = seen.times[steps].astype(str).tolist()
    return {"attention": {"times": times, "symbols": fitted.symbols, "rows": rows}}


def _graph_learner(fitted: Fitted) -> NetworkLearner | None:
    learner = fitted.learners.get("")
    if isinstance(learner, NetworkLearner) and learner.layout != "window":
        return learner if any(hasattr(learner.members[0], name) for name in ("graph", "affinity")) else None
    return None


def _inputs(fitted: Fitted, market: Source, fold: Fold, first: int, stop: int) -> tuple[Market, Inputs]:
    """Up to `stop`, with the history that the steps from `first` need: for books, their stretch."""
    history = fold.train
    if market.kind == "book":
        history += int(np.flatnonzero(market.starts[history : first + 1]).max(initial=0))
    seen = market.steps(history, stop).select(fitted.symbols)
    return seen, fitted.input_maker(seen).run(seen)


def _listed(weights: Array) -> list[Any]:
    return weights.round(4).tolist()
