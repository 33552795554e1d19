"""Learners that read one row of inputs at a time: ridge regression and LightGBM."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from tapecast.features.inputs import Inputs
from tapecast.market.market import Array
from tapecast.models.baselines import LightGBMSettings, RidgeSettings
from tapecast.models.estimator import Task
from tapecast.models.settings import FitSettings
from tapecast.models.splits import Lesson, has_label, linear_design, thinned

# Neighbouring book rows share most of their outcome, so thinning them loses little.
_MOST_ROWS = {"book": 150_000, "bars": 2_000_000}


class Sample(NamedTuple):
    values: Array
    labels: Array
    weights: Array


class _RowLearner:
    """Fits one regressor per member and horizon. Rows need no history, so it is its own runner."""

    def __init__(self, task: Task, settings: FitSettings) -> None:
        self.task = task
        self.mirror = np.array(task.columns.mirror) if settings.mirror and task.columns.mirror else None
        self.members: list[list[Any]] = []

    def _fit(self, training: Sample, held_out: Sample, seed: int) -> Any:
        raise NotImplementedError

    def _predict(self, regressor: Any, values: Array) -> Array:
        raise NotImplementedError

    def learn(self, lesson: Lesson) -> tuple[Array, list[dict[str, Any]]]:
        values, most = lesson.inputs.values, _MOST_ROWS[self.task.kind]
        held_out = values[lesson.held_out]
        member = []
        for column in self.task.asked:
            training = self._sample(values, lesson.labels[..., column], lesson.weights)
            check = self._sample(
                held_out, lesson.held_out_labels[..., column], lesson.weights[lesson.held_out]
            )
            member.append(self._fit(training, check, lesson.seed))
        self.members.append(member)
        wanted = np.zeros(held_out.shape[:2], bool)
        wanted[thinned(has_label(lesson.held_out_labels), most // 5)] = True
        return self._outputs([member], held_out, wanted), []

    def runner(self) -> "_RowLearner":
        return self

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        return self._outputs(self.members, inputs.values, wanted)

    def _sample(self, values: Array, labels: Array, weights: Array) -> Sample:
        rows = thinned(~np.isnan(labels), _MOST_ROWS[self.task.kind])
        x, y, weights = values[rows], labels[rows], weights[rows]
        if self.mirror is None:
            return Sample(x, y, weights)
        return Sample(np.vstack([x, self._mirrored(x)]), np.concatenate([y, -y]), np.tile(weights, 2))

    def _outputs(self, members: list[list[Any]], values: Array, wanted: Array) -> Array:
        outputs = np.full((*wanted.shape, len(self.task.asked)), np.nan)
        if wanted.any():
            rows = values[wanted]
            both = rows if self.mirror is None else np.vstack([rows, self._mirrored(rows)])
            mean = np.mean([[self._predict(one, both) for one in member] for member in members], axis=0).T
            outputs[wanted] = mean if self.mirror is None else (mean[: len(rows)] - mean[len(rows) :]) / 2
        return outputs

    def _mirrored(self, rows: Array) -> Array:
        assert self.mirror is not None
        return rows[:, self.mirror[:, 0]] * self.mirror[:, 1].astype(np.float32)


class RidgeLearner(_RowLearner):
    def __init__(self, task: Task, settings: RidgeSettings) -> None:
        super().__init__(task, settings)
        self.settings = settings

    def _fit(self, training: Sample, held_out: Sample, seed: int) -> Array:
        design = linear_design(training.values, self.task.columns).astype(np.float64)
        # The intercept would be the training days' drift, which only price levels need.
        ridge = Ridge(self.settings.penalty * len(design), fit_intercept=self.settings.inputs == "levels")
        ridge.fit(design, training.labels, training.weights)
        return np.append(ridge.coef_, ridge.intercept_)

    def _predict(self, regressor: Array, values: Array) -> Array:
        return linear_design(values, self.task.columns) @ regressor[:-1] + regressor[-1]

    def state(self) -> dict[str, Array | str]:
        return {"coefficients": np.array(self.members)}

    def restore(self, state: dict[str, Any], members: int) -> None:
        self.members = [list(member) for member in state["coefficients"]]


class LightGBMLearner(_RowLearner):
    def __init__(self, task: Task, settings: LightGBMSettings) -> None:
        super().__init__(task, settings)
        self.settings = settings

    def _fit(self, training: Sample, held_out: Sample, seed: int) -> Any:
        import lightgbm

        parameters = {
            "learning_rate": self.settings.learning_rate,
            "num_leaves": self.settings.leaves,
            "min_data_in_leaf": max(20, round(self.settings.leaf_share * len(training.labels))),
            "feature_fraction": 0.3,
            "max_bin": 31,
            "lambda_l2": 100,
            "early_stopping_round": 60,
            "num_threads": self.settings.threads,
            "seed": seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        rows = lightgbm.Dataset(training.values, training.labels, weight=training.weights)
        checks = [rows.create_valid(held_out.values, held_out.labels, weight=held_out.weights)]
        return lightgbm.train(parameters, rows, self.settings.rounds, valid_sets=checks)

    def _predict(self, regressor: Any, values: Array) -> Array:
        return regressor.predict(values, num_threads=self.settings.threads)

    def state(self) -> dict[str, Array | str]:
        return {
            f"trees.{place}.{column}": booster.model_to_string()
            for place, member in enumerate(self.members)
            for column, booster in enumerate(member)
        }

    def restore(self, state: dict[str, Any], members: int) -> None:
        import lightgbm

        self.members = [
            [
                lightgbm.Booster(model_str=state[f"trees.{place}.{column}"])
                for column in range(len(self.task.asked))
            ]
            for place in range(members)
        ]
