"""The compiled LSTM and GRU against PyTorch's, in the networks that use them: python -m benchmarks.recurrent

Networks, batches and windows have their default sizes, and run on one thread. Times are the least processor
time of several runs, taken in turn.
"""

import time
from collections.abc import Callable
from unittest.mock import patch

import torch
from torch import Tensor, nn

from tapecast.models.registry import MODELS, resolve
from tapecast.models.torch.devices import fixed_threads
from tapecast.models.torch.networks import recurrent
from tapecast.models.torch.shape import Shape

REPEATS, STOCKS = 7, 14
# The kind of data, and the columns that the network reads of it by default.
NETWORKS = {"fdg-trans": ("book", 50), "agkn": ("bars", 6), "a-bilstm": ("bars", 6), "lstnet": ("bars", 6)}


def jobs(name: str) -> dict[str, Callable[[], object]]:
    kind, columns = NETWORKS[name]
    settings = resolve(name, kind, "default", {})
    network = MODELS[name].network(settings, Shape(columns, 0, 2 * (kind == "book"), 1, STOCKS))
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)

    def arguments(windows: int) -> tuple[Tensor, ...]:
        if name != "agkn":
            return (torch.randn(windows, settings.window, columns),)
        x = torch.randn(max(1, windows // STOCKS), STOCKS, settings.window, columns)
        return x, x[..., 0], torch.ones(x.shape[:2]), torch.arange(STOCKS)

    batch, many, one = arguments(settings.batch), arguments(64), arguments(1)

    def train() -> None:
        optimiser.zero_grad()
        network.train()(*batch).square().mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()

    forecast = torch.inference_mode()(lambda given: network.eval()(*given))
    return {"training step": train, "64 windows": lambda: forecast(many), "1 window": lambda: forecast(one)}


def milliseconds(job: Callable[[], object], *, compiled: bool) -> float:
    with patch.object(recurrent, "_runs_compiled", lambda x: compiled):
        start = time.process_time()
        job()
        return 1e3 * (time.process_time() - start)


def main() -> None:
    print(f"{'':28}{'PyTorch, ms':>12}{'compiled, ms':>14}{'ratio':>7}")
    with fixed_threads(1):
        for name in NETWORKS:
            for label, job in jobs(name).items():
                runs = [[milliseconds(job, compiled=way) for way in (False, True)] for _ in range(REPEATS)]
                theirs, ours = map(min, zip(*runs, strict=True))
                print(f"{name:12}{label:16}{theirs:12.2f}{ours:14.2f}{theirs / ours:7.2f}")


if __name__ == "__main__":
    main()
