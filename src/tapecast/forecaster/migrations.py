"""Bring the `model.json` of an earlier format up to today's."""

from collections.abc import Callable
from typing import Any

from tapecast.features.featurizer import Featurizer
from tapecast.features.inputs import Schema
from tapecast.forecaster.ranges.levels import MEDIAN, unit_shape

Document = dict[str, Any]


def _from_format_1(document: Document) -> Document:
    """It had one record for the spec and the state, one calibration for all estimators, and no schema."""
    fitted, settings = dict(document["fitted"]), document["settings"]
    pairs = zip(fitted.pop("slopes"), fitted.pop("half_widths"), strict=True)
    calibrations = [{"slope": slope, "half_width": half_width} for slope, half_width in pairs]
    estimators = document["learners"] or [""]
    state = {
        "schema": None,
        "calibrations": dict.fromkeys(estimators, calibrations),
        "ranked": fitted.pop("ranked"),
        "curve": fitted.pop("curve"),
    }
    settings = settings and settings | {"tradable": False}
    spec = fitted | document["options"] | {"clock": document["clock"], "settings": settings}
    return {"spec": spec, "state": state, "estimator": None, "files": document["files"]}


def _from_format_2(document: Document) -> Document:
    """crossflow always read the other stocks' inputs."""
    if "graph_rank" in (settings := document["spec"]["settings"] or {}):
        settings["read_inputs"] = True
    return document


def _from_format_3(document: Document) -> Document:
    """A book's table of widths was for one coverage alone, and crossflow had no linear part."""
    if "graph_rank" in (settings := document["spec"]["settings"] or {}):
        settings["linear"] = False
    is_book = document["spec"]["kind"] == "book"
    document["spec"]["warm_up"] = document["spec"].get("warm_up", 130) if is_book else 1
    shape = unit_shape(document["spec"]["interval"])[MEDIAN + 1 :]
    for calibrations in document["state"]["calibrations"].values():
        for interval in filter(None, (one.get("interval") for one in calibrations)):
            interval["activity"] = interval.pop("liveliness")
            interval["multiples"] = [(multiple * shape).tolist() for multiple in interval["multiples"]]
    return document


# Each takes its format to the next.
MIGRATIONS: dict[int, Callable[[Document], Document]] = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
}

# Format 1 knew its inputs by position. These are all that it had, in their order within any input set.
_FORMAT_1_BARS = 51  # the first of today's, which are only ever appended to
_FORMAT_1_BOOKS = [
    *("mid_return", "move", "flow", "deep_flow", "trades", "pressure", "micro_offset", "last_offset"),
    *("depth_slope", *(f"imbalance_{level}" for level in range(1, 6))),
    *(
        f"{name}_{life}"
        for name in ("move", "flow", "deep_flow", "trades", "pressure")
        for life in (3, 12, 48)
    ),
    *("spread", "abs_move", "turnover", "two_sided", "volatility", "recent_volatility", "depth"),
]
_FORMAT_1_PEERS = {
    "bars": "move gap turnover close_offset raw_move move_1.5 move_4 move_12 move_40",
    "book": "move_3 move_12 move_48 flow_12 deep_flow_12 trades_12 imbalance_1 flow_3",
}


def format_1_schema(featurizer: Featurizer) -> Schema:
    today = featurizer.schema
    if featurizer.input_set not in ("own", "market"):
        return today  # the fields of a bar or a book, which are fixed
    names = list(today.names[:_FORMAT_1_BARS]) if featurizer.kind == "bars" else _FORMAT_1_BOOKS
    if featurizer.input_set == "market":
        peers = [f"peers_{name}" for name in _FORMAT_1_PEERS[featurizer.kind].split()]
        relative = [f"relative_{name}" for name in names]
        names = names + relative + peers if featurizer.kind == "bars" else peers + names
    places = [*map(today.names.index, names), *today.places("constant")]
    return Schema(tuple(today.columns[place] for place in places), today.symmetric)
