"""A fitted network as an ONNX graph, and ONNX Runtime as its engine."""

import io
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from tapecast.errors import InputError
from tapecast.market.market import Array
from tapecast.models.torch.ensemble import Engine, torch_engine

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18

Axes = dict[str, dict[int, str]]  # a graph's inputs or outputs, with the axes that take any size


class Network(NamedTuple):
    name: str
    ensemble: torch.nn.Module
    device: torch.device
    inputs: Axes
    outputs: Axes
    example: Callable[[int, int], tuple[Array, ...]]  # arguments, for these many stocks and steps


def check_installed() -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("ONNX is not installed. Add it with: pip install onnx onnxruntime onnxscript")


def onnx_graph(network: Network) -> "ModelProto":
    """The whole ensemble. A trace can freeze a size, so it is checked on sizes other than those traced."""
    check_installed()
    try:
        graph = _traced(network)
        arguments = network.example(4, 3)
        found = onnx_engine(graph, network, threads=1)(*arguments)
    except Exception as error:  # The exporter and the runtime share no narrower class.
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{network.name} cannot be written as ONNX: {reason}") from error
    expected = torch_engine(network.ensemble, network.device)(*arguments)
    for ours, theirs in zip(found, expected, strict=True):
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-3, atol=1e-3):
            raise InputError(f"{network.name} cannot be written as ONNX: its results would differ.")
    return graph


def onnx_engine(graph: "ModelProto", network: Network, threads: int) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4  # Errors are raised, not logged.
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
    # An input that a network never reads is not in its graph.
    places = {one.name: list(network.inputs).index(one.name) for one in session.get_inputs()}
    return lambda *arrays: session.run(None, {name: arrays[place] for name, place in places.items()})


def _traced(network: Network) -> "ModelProto":
    """PyTorch's tracing exporter takes a tenth of a second where its newer one takes half a minute."""
    import onnx

    inputs, outputs, file = network.inputs, network.outputs, io.BytesIO()
    arguments = network.example(3, 2)
    with warnings.catch_warnings(), _PlainViews():
        warnings.simplefilter("ignore")  # It warns of what `onnx_graph` then checks.
        torch.onnx.export(
            network.ensemble,
            tuple(torch.from_numpy(array).to(network.device) for array in arguments),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


class _PlainViews(TorchFunctionMode):
    """Spells out two views: that exporter lacks `mT`, and freezes sizes after `unflatten`."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.mT.__get__:  # type: ignore[attr-defined]
            return args[0].transpose(-1, -2)
        if function is torch.Tensor.unflatten and not kwargs:
            tensor, axis, sizes = args
            axis %= tensor.dim()
            return tensor.reshape(*tensor.shape[:axis], *sizes, *tensor.shape[axis + 1 :])
        return function(*args, **(kwargs or {}))
