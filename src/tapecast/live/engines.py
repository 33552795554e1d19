"""Choose what runs a network in a stream."""

import time
from collections.abc import Sequence
from typing import Literal

import torch

from tapecast.errors import InputError
from tapecast.market.market import Array
from tapecast.models.torch.ensemble import Engine, torch_engine
from tapecast.models.torch.estimator import NetworkLearner
from tapecast.models.torch.onnx import example_arguments, onnx_engine, onnx_graph

EngineName = Literal["onnx", "torch"]

_TIMED_CALLS = 5


def engine_of(learner: NetworkLearner, name: EngineName) -> Engine:
    threads = learner.settings.threads
    if name == "onnx":
        return onnx_engine(onnx_graph(learner), learner.layout, threads)
    run = torch_engine(learner.ensemble, learner.device)

    def on_the_models_threads(*arrays: Array) -> Sequence[Array]:
        # `fixed_threads` also searches the loaded libraries, which takes longer than a tick.
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            return run(*arrays)
        finally:
            torch.set_num_threads(before)

    return on_the_models_threads


def faster_engine(learner: NetworkLearner, stocks: int) -> EngineName:
    """Times both on one step of these many stocks. PyTorch serves wherever ONNX cannot."""
    try:
        rival = engine_of(learner, "onnx")
    except InputError:
        return "torch"
    arguments = example_arguments(learner, stocks, count=1)
    return (
        "onnx" if _seconds(rival, arguments) < _seconds(engine_of(learner, "torch"), arguments) else "torch"
    )


def _seconds(engine: Engine, arguments: Sequence[Array]) -> float:
    times = []
    for _ in range(_TIMED_CALLS):
        start = time.perf_counter()
        engine(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)
