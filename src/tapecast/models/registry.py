"""The models by name, and their settings for a kind of data."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tapecast.errors import InputError
from tapecast.market.market import Kind
from tapecast.models.base import Model
from tapecast.models.baselines import LIGHTGBM, NO_CHANGE, RIDGE
from tapecast.models.settings import Settings
from tapecast.models.torch.networks.a_bilstm import A_BILSTM
from tapecast.models.torch.networks.agkn import AGKN_MODEL
from tapecast.models.torch.networks.crossflow import CROSSFLOW
from tapecast.models.torch.networks.deepatt import DEEPATT
from tapecast.models.torch.networks.deeplob import DEEPLOB
from tapecast.models.torch.networks.fdg_trans import FDG_TRANS
from tapecast.models.torch.networks.kervolution import KERVOLUTION
from tapecast.models.torch.networks.lstnet import LSTNET
from tapecast.models.torch.networks.mhf import MHF_MODEL
from tapecast.models.torch.networks.tlob import TLOB_MODEL

MODELS = {
    model.name: model
    for model in (
        NO_CHANGE,
        RIDGE,
        LIGHTGBM,
        CROSSFLOW,
        FDG_TRANS,
        DEEPLOB,
        MHF_MODEL,
        DEEPATT,
        TLOB_MODEL,
        AGKN_MODEL,
        KERVOLUTION,
        A_BILSTM,
        LSTNET,
    )
}
DEFAULT_MODEL = "crossflow"
KIND_NAMES = {"book": "order books", "bars": "bars"}


def register(model: Model) -> None:
    """Add a model of your own, or replace one that you added."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", model.name):
        raise InputError(f"A model's name takes small letters, digits, - and _, unlike {model.name!r}.")
    if model.name in _SHIPPED:
        raise InputError(f"{model.name} is one of tapecast's own models. Choose another name.")
    MODELS[model.name] = model


def find(name: str) -> tuple[Model, Mapping[str, Any]]:
    """The model behind a name such as `agkn` or `agkn/no-kernel`, and what its variant changes."""
    base, slash, variant = name.partition("/")
    if base not in MODELS:
        raise InputError(f"There is no model {base!r}. The models are {', '.join(MODELS)}.")
    model = MODELS[base]
    if slash and variant not in model.variants:
        raise InputError(f"{base} has no variant {variant!r}. It has {', '.join(model.variants) or 'none'}.")
    return model, model.variants.get(variant, {})


def settings_class(name: str, kind: Kind) -> type[Settings]:
    model, _ = find(name)
    if kind not in model.settings:
        fitting = ", ".join(other.name for other in MODELS.values() if kind in other.settings)
        raise InputError(
            f"{model.name} takes {KIND_NAMES[next(iter(model.settings))]}, and this data holds "
            f"{KIND_NAMES[kind]}. For {KIND_NAMES[kind]}, choose from {fitting}."
        )
    return model.settings[kind]


def resolve(name: str, kind: Kind, recipe: str, changes: Mapping[str, Any]) -> Settings:
    """The defaults, then the recipe, the user's changes and the variant, each over the one before."""
    if recipe not in ("default", "paper"):
        raise InputError(f"There is no recipe {recipe!r}. Choose default or paper.")
    (model, variant), schema = find(name), settings_class(name, kind)
    for key in changes:
        if key not in schema.model_fields:
            raise InputError(
                f"{model.name} has no setting {key!r}. `tapecast models {model.name}` lists them."
            )
    values = {**(model.paper if recipe == "paper" else {}), **changes, **variant}
    for key, value in values.items():
        if isinstance(value, str) and value.lower() == "none":
            values[key] = None if "None" in str(schema.model_fields[key].annotation) else "none"
    try:
        return schema(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        setting = f"{fault['loc'][0]}={fault['input']}" if fault["loc"] else "its settings"
        reason = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{model.name} cannot take {setting}: {reason[0].lower()}{reason[1:]}.") from None


def share_out(names: list[str], kind: Kind, changes: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each model's part of shared settings: `steps` goes to all that have it, `agkn.steps` to one."""
    shares: dict[str, dict[str, Any]] = {name: {} for name in names}
    known = {name: settings_class(name, kind).model_fields for name in names}
    for scoped in sorted(changes, key=lambda key: ("." in key, "/" in key)):
        scope, _, key = scoped.rpartition(".")
        addressed = [name for name in names if scope in ("", name, name.partition("/")[0])]
        if not addressed:
            raise InputError(f"The setting {scoped} is for {scope}, which is not among the models chosen.")
        takers = [name for name in addressed if key in known[name]]
        if not takers:
            raise InputError(
                f"There is no setting {key!r} in {', '.join(addressed)}. `tapecast models NAME` lists them."
            )
        for name in takers:
            shares[name][key] = changes[scoped]
    return shares


_SHIPPED = frozenset(MODELS)
