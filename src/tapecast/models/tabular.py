"""The base of estimators that read one row of inputs at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tapecast.features.inputs import Inputs, as_float32
from tapecast.market.market import Array, Kind
from tapecast.models.estimator import Estimator, Fit, InferenceSession, TrainValSplit, thinned

# Neighbouring book rows share most of their outcome, so thinning them loses little.
_MOST_ROWS = {"book": 150_000, "bars": 2_000_000}
_ROWS_AT_ONCE = 2048  # their copies stay in the processor's cache


class Sample(NamedTuple):
    values: Array
    labels: Array
    weights: Array


class TabularEstimator(Estimator):
    """A member is a list with one regressor for each label that is forecast."""

    held_out_rows: ClassVar[dict[Kind, int]] = {"book": 30_000, "bars": 400_000}

    def fit_regressor(self, training: Sample, held_out: Sample, seed: int) -> Any:
        raise NotImplementedError

    def predict_rows(self, regressor: Any, values: Array) -> Array:
        raise NotImplementedError

    @property
    def stateless(self) -> bool:
        return True

    def fit(self, split: TrainValSplit) -> Fit:
        values, block, member = split.inputs.values, split.held_out, []
        whole = partial(self.sample_in_parts, size=split.weights.size)
        for column in self.task.asked:
            (training,) = whole(values, split.labels, split.weights, column)
            (held_out,) = whole(values[block], split.held_out_labels, split.weights[block], column)
            member.append(self.fit_regressor(training, held_out, split.seed))
        return Fit(member)

    def session(self, members: Sequence[Any] | None = None) -> InferenceSession:
        return _RowSession(self, members or self.members)

    def outputs(self, members: Sequence[Any], rows: Array) -> Array:
        views = self._with_mirror_image(rows)
        mean = np.mean([[self.predict_rows(one, views) for one in member] for member in members], axis=0)
        return self._mean_of_views(mean.T)

    def _mean_of_views(self, outputs: Array) -> Array:
        """From the outputs for `_with_mirror_image`."""
        half, signs = len(outputs) // 2, self.task.mirror_signs[list(self.task.asked)]
        return outputs if self._mirror is None else (outputs[:half] + signs * outputs[half:]) / 2

    @cached_property
    def _mirror(self) -> tuple[Array, Array] | None:
        return self.task.schema.mirror() if self.settings.mirror and self.task.schema.symmetric else None

    def sample_in_parts(
        self, values: Array, labels: Array, weights: Array, column: int, size: int = _ROWS_AT_ONCE
    ) -> Iterator[Sample]:
        """The rows that have this label, and their mirror images."""
        for rows in in_parts(thinned(~np.isnan(labels[..., column]), _MOST_ROWS[self.task.kind]), size):
            x, y, own = as_float32(values[rows]), labels[..., column][rows], weights[rows]
            if self._mirror is not None:
                y, own = np.concatenate([y, self.task.labels[column].mirror_sign * y]), np.tile(own, 2)
            yield Sample(self._with_mirror_image(x), y, own)

    def _with_mirror_image(self, rows: Array) -> Array:
        if self._mirror is None:
            return rows
        sources, signs = self._mirror
        return np.vstack([rows, rows.take(sources, axis=1) * signs])


def in_parts(rows: tuple[Array, ...], size: int = _ROWS_AT_ONCE) -> Iterator[tuple[Array, ...]]:
    """These indices, a few at a time."""
    for first in range(0, len(rows[0]), size):
        yield tuple(axis[first : first + size] for axis in rows)


@dataclass(frozen=True)
class _RowSession:
    estimator: TabularEstimator
    members: Sequence[Any]

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        outputs = np.full((*wanted.shape, len(self.estimator.task.asked)), np.nan)
        for rows in in_parts(np.nonzero(wanted)):
            outputs[rows] = self.estimator.outputs(self.members, as_float32(inputs.values[rows]))
        return outputs
