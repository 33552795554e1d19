"""Where a fit runs, on how many threads, and in what precision."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from tapecast.errors import InputError, option


def torch_device(name: str) -> torch.device:
    """Call it where the job runs: the machine that sends a job may have another GPU, or none."""
    fault = None if name == "cpu" else _gpu_fault()
    if name == "cuda" and fault:
        raise InputError(
            f"{option('--device')} cuda needs a GPU that PyTorch can use ({fault}). Use {option('--device')} "
            "cpu."
        )
    return torch.device("cpu" if name == "cpu" or fault else "cuda")


@cache
def _gpu_fault() -> str | None:
    """PyTorch also calls a GPU available if it has no kernels for it, or another process holds it."""
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return "it found none"
        try:
            torch.ones(2, device="cuda").sum().item()
        except (RuntimeError, AssertionError) as error:
            return str(error).partition("\n")[0]
    return None


@contextmanager
def fixed_threads(count: int) -> Iterator[None]:
    """Make results repeatable. Sums depend on how they are split, and the caller may have traded precision
    for speed, as cuDNN does by default."""
    backends: Any = torch.backends
    operations = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    with ExitStack() as undo:
        if torch.cuda.is_initialized():
            operations += [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
            _change(undo, backends.cudnn, "deterministic", True)
            _change(undo, backends.cudnn, "benchmark", False)
        # Operations follow the general setting unless they have their own.
        for scope in (backends, *operations):
            if scope.fp32_precision not in ("none", "ieee"):
                _change(undo, scope, "fp32_precision", "ieee")
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(count)
        undo.enter_context(threadpool_limits(count, "blas"))
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
                raise MemoryError(
                    "PyTorch could not allocate a tensor; a smaller batch needs less"
                ) from error
            raise


def _change(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
