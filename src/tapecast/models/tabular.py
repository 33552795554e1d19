"""The base of estimators that read one row of inputs at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tapecast.features.inputs import Inputs
from tapecast.market.market import Array, Kind
from tapecast.models.estimator import Estimator, Fit, InferenceSession, TrainValSplit, thinned

# Neighbouring book rows share most of their outcome, so thinning them loses little.
_MOST_ROWS = {"book": 150_000, "bars": 2_000_000}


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

    def fit(self, split: TrainValSplit) -> Fit:
        values, block, member = split.inputs.values, split.held_out, []
        for column in self.task.asked:
            training = self._sample(values, split.labels[..., column], split.weights)
            held_out = self._sample(values[block], split.held_out_labels[..., column], split.weights[block])
            member.append(self.fit_regressor(training, held_out, split.seed))
        return Fit(member)

    def session(self, members: Sequence[Any] | None = None) -> InferenceSession:
        return _RowSession(self, members or self.members)

    def outputs(self, members: Sequence[Any], rows: Array) -> Array:
        views = self._with_mirror_image(rows)
        mean = np.mean([[self.predict_rows(one, views) for one in member] for member in members], axis=0).T
        return mean if self._mirror is None else (mean[: len(rows)] - mean[len(rows) :]) / 2

    @cached_property
    def _mirror(self) -> tuple[Array, Array] | None:
        return self.task.schema.mirror() if self.settings.mirror and self.task.schema.symmetric else None

    def _sample(self, values: Array, labels: Array, weights: Array) -> Sample:
        rows = thinned(~np.isnan(labels), _MOST_ROWS[self.task.kind])
        x, y, weights = values[rows], labels[rows], weights[rows]
        if self._mirror is None:
            return Sample(x, y, weights)
        return Sample(self._with_mirror_image(x), np.concatenate([y, -y]), np.tile(weights, 2))

    def _with_mirror_image(self, rows: Array) -> Array:
        if self._mirror is None:
            return rows
        sources, signs = self._mirror
        return np.vstack([rows, rows[:, sources] * signs])


@dataclass(frozen=True)
class _RowSession:
    estimator: TabularEstimator
    members: Sequence[Any]

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        outputs = np.full((*wanted.shape, len(self.estimator.task.asked)), np.nan)
        if wanted.any():
            outputs[wanted] = self.estimator.outputs(self.members, inputs.values[wanted])
        return outputs
