"""The oldest signal in a book: the price tends to move away from the longer of the two best queues."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from tapecast.market.market import Array
from tapecast.models.estimator import Model, Task
from tapecast.models.linear import Ridge, RidgeSettings
from tapecast.models.settings import FitSettings, Settings

_FIXED = RidgeSettings(features=False, extra_horizons=(), smooth_labels=False, penalty=1e-6)


class ImbalanceSettings(Settings):
    """There are none, so that the baseline stays the same whatever is set for the other models."""

    @property
    def shared(self) -> FitSettings:
        return _FIXED


class Imbalance(Ridge):
    """One coefficient, of the best level's imbalance times the spread."""

    best_quotes_only = True

    def __init__(self, task: Task, settings: Settings, prototype: Any = None, device: str = "cpu") -> None:
        super().__init__(task, settings.shared, prototype, device)

    @cached_property
    def _design(self) -> Callable[[Array], Array]:
        place = self.task.schema.names.index("micro_offset")
        return lambda values: values[..., place, None]


MODEL = Model(
    "imbalance", {"book": ImbalanceSettings}, Imbalance, seeded=False, baseline=True, reads_features=False
)
