"""Where a fit runs, and on how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from tapecast.errors import InputError


def torch_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"There is no device {name!r}. Choose auto, cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "--device cuda needs a GPU and a CUDA build of PyTorch, and found none. Use --device cpu."
        )
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def fixed_threads(count: int) -> Iterator[None]:
    """Sums depend on how they are split, so a fixed count makes results the same on any number of cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        # On a GPU, cuDNN is by default neither repeatable nor in full single precision.
        exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        with threadpool_limits(count, "blas"), exact:
            yield
    finally:
        torch.set_num_threads(before)
