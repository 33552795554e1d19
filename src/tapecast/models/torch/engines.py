"""What runs a network in a stream."""

import time
from collections.abc import Sequence

import torch

from tapecast.errors import InputError
from tapecast.market.market import Array
from tapecast.models.torch.ensemble import Engine, torch_engine
from tapecast.models.torch.onnx import Network, onnx_engine, onnx_graph

_TIMED_CALLS = 5


def live_engine(network: Network, asked: str, threads: int, stocks: int) -> tuple[Engine, str]:
    """`auto` times both on one step of these many stocks. PyTorch serves wherever ONNX cannot."""
    engines = {} if asked == "onnx" else {"torch": _torch_engine(network, threads)}
    try:
        if asked != "torch":
            engines["onnx"] = onnx_engine(onnx_graph(network), network, threads)
    except InputError:
        if not engines:
            raise
    arguments = network.example(stocks, 1)
    name = min(engines, key=lambda name: _seconds(engines[name], arguments))
    return engines[name], name


def _torch_engine(network: Network, threads: int) -> Engine:
    run = torch_engine(network.ensemble, network.device)

    def on_the_models_threads(*arrays: Array) -> Sequence[Array]:
        # `fixed_threads` also searches the loaded libraries, which takes longer than a tick.
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            return run(*arrays)
        finally:
            torch.set_num_threads(before)

    return on_the_models_threads


def _seconds(engine: Engine, arguments: Sequence[Array]) -> float:
    times = []
    for _ in range(_TIMED_CALLS):
        start = time.perf_counter()
        engine(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)
