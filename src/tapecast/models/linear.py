"""Ridge regression."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tapecast.features.schema import Schema
from tapecast.market.market import Array
from tapecast.models.base import Model
from tapecast.models.settings import FitSettings, Members, Rate, SearchSpace, Share
from tapecast.models.tabular import Sample, TabularEstimator

_ROWS_AT_ONCE = 20_000


class RidgeSettings(FitSettings):
    search_space: ClassVar[SearchSpace] = {"penalty": (1e-4, 10.0)}

    members: Members = 5
    validation: Share = 0.2
    penalty: Rate = 0.05
    """The ridge penalty, per training row."""


class Ridge(TabularEstimator):
    """A regressor is its coefficients, and then its intercept."""

    def fit_regressor(self, training: Sample, held_out: Sample, seed: int) -> Array:
        design, labels, weights = self._design(training.values), training.labels, training.weights
        # The intercept would be the training days' drift, which only price levels need.
        if self.settings.inputs != "levels":
            return np.append(ridge(design, labels, self.settings.penalty, weights), 0.0)
        centre, level = (np.average(one.astype(float), 0, weights) for one in (design, labels))
        coefficients = ridge(design - centre, labels - level, self.settings.penalty, weights)
        return np.append(coefficients, level - centre @ coefficients)

    def predict_rows(self, regressor: Array, values: Array) -> Array:
        return self._design(values) @ regressor[:-1] + regressor[-1]

    def state(self) -> dict[str, Array | bytes]:
        return {"coefficients": np.array(self.members)}

    def restore(self, state: dict[str, Any]) -> None:
        self.members = [list(member) for member in state["coefficients"]]

    @cached_property
    def _design(self) -> Callable[[Array], Array]:
        return linear_design(self.task.schema)


def ridge(design: Array, labels: Array, penalty: float, weights: Array | None = None) -> Array:
    """The coefficients, with no intercept. The penalty is per row."""
    gram, moments = penalty * len(design) * np.eye(design.shape[1]), np.zeros(design.shape[1])
    for first in range(0, len(design), _ROWS_AT_ONCE):  # so that no copy of the whole is made in float64
        part = slice(first, first + _ROWS_AT_ONCE)
        root = np.ones(1) if weights is None else np.sqrt(weights[part], dtype=np.float64)
        rows = design[part] * root[:, None]
        gram += rows.T @ rows
        moments += rows.T @ (labels[part] * root)
    return np.linalg.solve(gram, moments)


def linear_design(schema: Schema) -> Callable[[Array], Array]:
    """Rows for a linear model. A book's signed inputs also enter times the spread, which sets their worth."""
    if not (signed := schema.places("signed")):
        return lambda values: values
    spread = schema.names.index("spread")
    features = [place for place in schema.places("feature") if schema.columns[place].sign < 0]

    def design(values: Array) -> Array:
        plain = values[..., : len(signed)]
        return np.concatenate(
            [plain, plain * values[..., spread, None] * 0.7, values[..., features]], axis=-1
        )

    return design


MODEL = Model(
    "ridge",
    {"book": RidgeSettings, "bars": RidgeSettings},
    Ridge,
    seeded=False,
    baseline=True,
)
