"""Ridge regression."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tapecast.features.inputs import Schema, as_float32
from tapecast.market.market import Array
from tapecast.models.estimator import Fit, Model, TrainValSplit
from tapecast.models.settings import FitSettings, Members, Rate, SearchSpace, Share
from tapecast.models.tabular import Sample, TabularEstimator, in_parts

_SPREAD_SCALE = 0.7


class RidgeSettings(FitSettings):
    search_space: ClassVar[SearchSpace] = {"penalty": (1e-4, 10.0)}

    members: Members = 5
    validation: Share = 0.2
    penalty: Rate = 0.05
    """The ridge penalty, per training row."""


class RidgeBookSettings(RidgeSettings):
    # crossflow's blocks on little data, so that the luck of calibration does not tell the two apart.
    members: Members = 4
    validation: Share = 0.25


class Ridge(TabularEstimator):
    """A regressor is its coefficients, and then its intercept."""

    def fit(self, split: TrainValSplit) -> Fit:
        return Fit([self.regressor(split, column) for column in self.task.asked])

    def outputs(self, members: Sequence[Any], rows: Array) -> Array:
        """The mean of linear models is one, so a single product serves all members and labels."""
        mean, design = np.mean(members, axis=0).T, self._design(self._with_mirror_image(rows))
        return self._mean_of_views(design @ mean[:-1] + mean[-1])

    def state(self) -> dict[str, Array | bytes]:
        return {"coefficients": np.array(self.members)}

    def restore(self, state: dict[str, Any]) -> None:
        self.members = [list(member) for member in state["coefficients"]]

    @cached_property
    def _design(self) -> Callable[[Array], Array]:
        return linear_design(self.task.schema)

    @cached_property
    def _mirror(self) -> tuple[Array, Array] | None:
        """A design of signed inputs is antisymmetric as it stands."""
        return None if self.task.schema.places("signed") else super()._mirror

    def regressor(self, split: TrainValSplit, column: int) -> Array:
        samples = self.sample_in_parts(split.inputs.values, split.labels, split.weights, column)
        parts = (part._replace(values=self._design(part.values)) for part in samples)
        # For a label with a direction, the intercept would be the training days' drift.
        if self.settings.inputs != "levels" and self.task.labels[column].mirror_sign < 0:
            return np.append(_solve(parts, self.settings.penalty), 0.0)
        with_ones = (part._replace(values=np.c_[part.values, np.ones(len(part.values))]) for part in parts)
        width = self._design(split.inputs.values[0]).shape[1]
        return _solve(with_ones, np.append(np.full(width, self.settings.penalty), 0))


def ridge(
    values: Array,
    labels: Array,
    penalty: float,
    rows: tuple[Array, ...],
    design: Callable[[Array], Array] = np.asarray,
) -> Array:
    """The coefficients for `design(values[rows])`, with no intercept. The penalty is per row."""
    parts = (Sample(design(values[at]), labels[at], np.ones(1)) for at in in_parts(rows))
    return _solve(parts, penalty)


def _solve(parts: Iterable[Sample], penalties: Array | float) -> Array:
    """Each part is multiplied in its own precision, and the parts are summed in float64."""
    count, gram, moments = 0, np.zeros(()), np.zeros(())
    for design, labels, weights in parts:
        root = np.sqrt(weights).astype(design.dtype)
        rows = design * root[:, None]
        count, gram = count + len(rows), gram + (rows.T @ rows).astype(np.float64)
        moments = moments + ((labels * root).astype(rows.dtype) @ rows).astype(np.float64)
    return np.linalg.solve(gram + penalties * count * np.eye(len(moments)), moments)


def linear_design(schema: Schema) -> Callable[[Array], Array]:
    """Rows for a linear model. A book's signed inputs also enter times the spread, which sets their worth."""
    if not schema.places("signed"):
        return lambda values: values
    signed, spread, features = _book_places(schema)

    def design(values: Array) -> Array:
        values = as_float32(values)
        plain = values[..., :signed]
        scaled = plain * values[..., spread, None] * _SPREAD_SCALE
        return np.concatenate([plain, scaled, values[..., features]], axis=-1)

    return design


def linear_forecasts(schema: Schema, values: Array, coefficients: Array) -> Array:
    """For books, `linear_design(schema)(values) @ coefficients` without making the design."""
    (plain, scaled), spread = by_input(schema, coefficients), schema.names.index("spread")
    parts = map(as_float32, np.array_split(values.reshape(-1, len(plain)), 256))
    forecasts = [rows @ plain + rows @ scaled * rows[:, spread] for rows in parts]
    return np.concatenate(forecasts).reshape(values.shape[:-1])


def by_input(schema: Schema, coefficients: Array) -> Array:
    """A design's coefficients as two rows: of each input, and of its product with a book's spread."""
    rows = np.zeros((2, len(schema.columns)), np.float32)
    if schema.places("signed"):
        signed, _, features = _book_places(schema)
        rows[0, :signed], rows[1, :signed], rows[0, features] = np.split(coefficients, [signed, 2 * signed])
        rows[1] *= _SPREAD_SCALE
    else:
        rows[0] = coefficients
    return rows


def _book_places(schema: Schema) -> tuple[int, int, list[int]]:
    """The number of signed inputs, the place of the spread, and those of the user's signed columns."""
    features = [place for place in schema.places("feature") if schema.columns[place].sign < 0]
    return len(schema.places("signed")), schema.names.index("spread"), features


MODEL = Model(
    "ridge",
    {"book": RidgeBookSettings, "bars": RidgeSettings},
    Ridge,
    seeded=False,
    baseline=True,
)
