"""Every model of the registry and a user's regressor, at a size that trains in a moment."""

from sklearn.ensemble import ExtraTreesRegressor

from tapecast.models.registry import MODELS, register, settings_class

register("forest", ExtraTreesRegressor(8, max_depth=5, min_samples_leaf=20, max_features=0.5))

EVERY_MODEL = [(name, kind) for name, model in MODELS.items() for kind in model.settings]
LEARNING_MODELS = [(name, kind) for name, kind in EVERY_MODEL if name != "no-change"]
EVERY_RECIPE = [
    (name, kind, recipe)
    for name, kind in EVERY_MODEL
    for recipe in (["default", "paper"] if MODELS[name].paper else ["default"])
]

_SMALL = {"steps": 4, "rounds": 4, "members": 1, "width": 8, "trials": 4}


def small(name, kind, **changes):
    known = settings_class(name, kind).model_fields
    sizes = _SMALL | ({} if name.startswith("crossflow") else {"window": 16, "batch": 32})
    return {key: value for key, value in (sizes | changes).items() if key in known}
