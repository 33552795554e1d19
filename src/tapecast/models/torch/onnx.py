"""A fitted network as an ONNX graph, and ONNX Runtime as its engine."""

import io
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from tapecast.errors import InputError
from tapecast.market.market import Array
from tapecast.models.torch.ensemble import Engine, SequenceEnsemble, torch_engine
from tapecast.models.torch.estimator import NetworkLearner

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18

# For each layout, the graph's inputs and outputs, with the axes that take any size.
_BATCH, _PANEL, _STEPS = {0: "batch"}, {0: "batch", 1: "stocks"}, {1: "stocks", 2: "steps"}
_INPUTS = {
    "window": {"x": _BATCH},
    "panel": {"x": _PANEL, "returns": _PANEL, "present": _PANEL, "ids": {0: "stocks"}},
    "sequence": {"x": _STEPS, "present": _STEPS, "ids": {0: "stocks"}, "state": {2: "stocks"}},
}
_OUTPUTS = {
    "window": {"outputs": _BATCH},
    "panel": {"outputs": _PANEL},
    "sequence": {"outputs": _STEPS, "next_state": {2: "stocks"}},
}


def check_installed() -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("ONNX is not installed. Add it with: pip install onnx onnxruntime onnxscript")


def onnx_graph(learner: NetworkLearner) -> "ModelProto":
    """The whole ensemble. A trace can freeze a size, so it is checked on sizes other than those traced."""
    check_installed()
    try:
        graph = _traced(learner)
        arguments = example_arguments(learner, stocks=4, count=3)
        found = onnx_engine(graph, learner.layout, threads=1)(*arguments)
    except Exception as error:  # The exporter and the runtime share no narrower class.
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{learner.task.name} cannot be written as ONNX: {reason}") from error
    expected = torch_engine(learner.ensemble, learner.device)(*arguments)
    for ours, theirs in zip(found, expected, strict=True):
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-3, atol=1e-3):
            raise InputError(f"{learner.task.name} cannot be written as ONNX: its results would differ.")
    return graph


def onnx_engine(graph: "ModelProto", layout: str, threads: int) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4  # Errors are raised, not logged.
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
    # An input that a network never reads is not in its graph.
    places = {one.name: list(_INPUTS[layout]).index(one.name) for one in session.get_inputs()}
    return lambda *arrays: session.run(None, {name: arrays[place] for name, place in places.items()})


def example_arguments(learner: NetworkLearner, stocks: int, count: int) -> tuple[Array, ...]:
    """Random arguments for `count` steps of these many stocks."""
    generator, window, inputs = np.random.default_rng(0), learner.settings.window, learner.shape.inputs
    ids = np.arange(stocks, dtype=np.int64) % (learner.shape.stocks + 1)

    def noise(*shape: int) -> Array:
        return generator.uniform(-1, 1, shape).astype(np.float32)

    if isinstance(learner.ensemble, SequenceEnsemble):
        state = noise(*learner.ensemble.state_shape(1, stocks))
        return noise(1, stocks, count, inputs), np.ones((1, stocks, count), np.float32), ids, state
    if learner.layout == "panel":
        present = np.ones((count, stocks), np.float32)
        return noise(count, stocks, window, inputs), noise(count, stocks, window), present, ids
    return (noise(count * stocks, window, inputs),)


def _traced(learner: NetworkLearner) -> "ModelProto":
    """PyTorch's tracing exporter takes a tenth of a second where its newer one takes half a minute."""
    import onnx

    inputs, outputs, file = _INPUTS[learner.layout], _OUTPUTS[learner.layout], io.BytesIO()
    arguments = example_arguments(learner, stocks=3, count=2)
    with warnings.catch_warnings(), _PlainViews():
        warnings.simplefilter("ignore")  # It warns of what `onnx_graph` then checks.
        torch.onnx.export(
            learner.ensemble,
            tuple(torch.from_numpy(array).to(learner.device) for array in arguments),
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
