"""Any scikit-learn regressor or pipeline."""

import sys
import zipfile
from collections.abc import Collection
from importlib import import_module
from typing import Any

import numpy as np
import skops.io
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from tapecast.errors import InputError
from tapecast.market.market import Array
from tapecast.models.base import Model
from tapecast.models.settings import LibrarySettings, Members
from tapecast.models.tabular import Sample, TabularEstimator


class ScikitSettings(LibrarySettings):
    members: Members = 3


class ScikitRegressor(TabularEstimator):
    saved_as = "scikit"
    cost = 10

    @classmethod
    def library_parameters(cls, prototype: Any) -> Collection[str]:
        return () if prototype is None else prototype.get_params()

    def fit_regressor(self, training: Sample, held_out: Sample, seed: int) -> Any:
        if self.prototype is None:
            raise InputError(f"Register {self.task.name} before you fit it again.")
        regressor = clone(self.prototype).set_params(**self.settings.parameters)
        # A seed of the user's own is mixed in, so that members and --seeds still differ.
        for name, own in _seeds(regressor).items():
            regressor.set_params(**{name: (seed + (own if isinstance(own, int) else 0)) % 2**31})
        last, prefix = regressor, ""
        while isinstance(last, Pipeline):
            name, last = last.steps[-1]
            prefix += f"{name}__"
        weights = (
            {f"{prefix}sample_weight": training.weights} if has_fit_parameter(last, "sample_weight") else {}
        )
        return regressor.fit(training.values, training.labels, **weights)

    def predict_rows(self, regressor: Any, values: Array) -> Array:
        return np.ravel(regressor.predict(values))

    def state(self) -> dict[str, Array | bytes]:
        content = skops.io.dumps(self.members, compression=zipfile.ZIP_DEFLATED)
        self._loaded(content)  # a model that could not be opened again must not be saved
        return {"regressors": content}

    def restore(self, state: dict[str, Any]) -> None:
        self.members = self._loaded(state["regressors"])

    def _loaded(self, content: bytes) -> Any:
        """Beyond what skops trusts: the registered regressor's parts, and classes from the same packages."""
        parts = skops.io.get_untrusted_types(data=skops.io.dumps(self.prototype))
        packages = {"sklearn", *(name.partition(".")[0] for name in parts if _is_class(name))}
        found = skops.io.get_untrusted_types(data=content)
        for name in found:
            if name not in parts and not (name.partition(".")[0] in packages and _is_class(name)):
                raise InputError(
                    f"{self.task.name} holds {name}, which is no part of scikit-learn and may run any code. "
                    "Register a regressor that holds it, under the same name, before you save or load."
                )
            if "<" in name:
                raise InputError(
                    f"{self.task.name} holds {name}, which cannot be saved. Define it in a module."
                )
        return skops.io.loads(content, trusted=found)


def regressor_model(name: str, regressor: Any = None) -> Model:
    """With no regressor, the model can only be loaded."""
    if hasattr(regressor, "__sklearn_tags__") and is_classifier(regressor):
        raise InputError(f"{name} is a classifier, and returns are numbers. Register a regressor.")
    return Model(
        name,
        {"book": ScikitSettings, "bars": ScikitSettings},
        ScikitRegressor,
        None if regressor is None else clone(regressor),
        seeded=regressor is None or bool(_seeds(regressor)),
    )


def _seeds(regressor: Any) -> dict[str, Any]:
    parameters = regressor.get_params().items()
    return {name: value for name, value in parameters if name.rpartition("__")[2] == "random_state"}


def _is_class(name: str) -> bool:
    module, _, attribute = name.rpartition(".")
    if module.startswith("sklearn.") and "test" not in module and "__main__" not in module:
        import_module(module)
    return isinstance(getattr(sys.modules.get(module), attribute, None), type)
