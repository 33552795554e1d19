"""What each paper ran, reported and claimed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tapecast.market.market import Kind

REFERENCES = ("no-change", "ridge", "crossflow")  # ours, at their own settings


@dataclass(frozen=True)
class Claim:
    text: str
    rivals: tuple[str, ...]  # the rows that the paper's model must beat
    superlative: bool = False  # being the best cannot hold in part


@dataclass(frozen=True)
class Paper:
    """Rows are named as `evaluate` names models and variants."""

    model: str
    kind: Kind
    measures: tuple[str, ...]  # rows are compared on the first
    tables: Mapping[str, tuple[str, ...]]  # the rows that each sets against the paper's model
    claims: tuple[Claim, ...]
    budget: Mapping[str, Any]  # what all its networks share in the default recipe
    published: Mapping[str, tuple[tuple[float, float], ...]] = field(default_factory=dict)  # mean and ±

    @property
    def networks(self) -> list[str]:
        return list(dict.fromkeys([self.model, *(row for rows in self.tables.values() for row in rows)]))


def _variants(model: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{model}/{name}" for name in names)


# No row stops early or is an ensemble, and all read the same inputs.
# Under a falling rate every loss falls at the end, so only a level one shows whether more steps would help.
_EVEN = {"inputs": "fields", "members": 1, "epochs": None, "patience": None, "schedule": "averaged"}

_BOOK_RIVALS = ("deeplob", "deepatt", "mhf")
_BANDS = _variants("fdg-trans", "wavelet", "fourier")
_UNDECOMPOSED = _variants("fdg-trans", "no-decomposition")
_BOOK_ABLATIONS = _variants("fdg-trans", "no-lstm", "no-gru", "no-transformer", "no-concatenation")
_LOSSES = _variants("fdg-trans", "mae", "rmse", "huber")

FDG_TRANS = Paper(
    "fdg-trans",
    "book",
    ("r2_percent", "mse", "mae"),
    tables={
        "Table 2: models": _BOOK_RIVALS,
        "Table 3: decompositions": _UNDECOMPOSED + _BANDS,
        "Table 4: ablations": _BOOK_ABLATIONS + _UNDECOMPOSED,
        "Table 5: losses": _LOSSES,
    },
    claims=(
        Claim("FDG-Trans beats DeepLOB, DeepAtt and MHF", _BOOK_RIVALS),
        Claim("CEEMDAN beats no decomposition", _UNDECOMPOSED),
        Claim("CEEMDAN beats wavelets and Fourier bands", _BANDS),
        Claim("The LSTM, the GRU, the transformer and the concatenation each help", _BOOK_ABLATIONS),
        Claim("MSE is the best loss", _LOSSES, superlative=True),
    ),
    budget=_EVEN | {"batch": 64, "steps": 7000, "learning_rate": 0.001},
    published={
        "fdg-trans": ((2.88, 0.168), (0.0291, 0.00217), (0.0917, 0.00446)),
        "deeplob": ((2.36, 0.214), (0.0302, 0.00219), (0.0945, 0.00450)),
        "deepatt": ((1.75, 0.157), (0.0317, 0.00218), (0.0932, 0.00451)),
        "mhf": ((1.29, 0.104), (0.0337, 0.00219), (0.0896, 0.00460)),
        "fdg-trans/no-decomposition": ((2.79, 0.617), (0.0295, 0.00222), (0.0932, 0.00447)),
        "fdg-trans/wavelet": ((2.80, 0.159), (0.0291, 0.00218), (0.0946, 0.00450)),
        "fdg-trans/fourier": ((2.27, 0.176), (0.0307, 0.00220), (0.0954, 0.00443)),
        "fdg-trans/no-lstm": ((2.66, 0.594), (0.0298, 0.00213), (0.101, 0.00434)),
        "fdg-trans/no-gru": ((2.65, 0.524), (0.0299, 0.00216), (0.0992, 0.00434)),
        "fdg-trans/no-transformer": ((2.78, 0.281), (0.0294, 0.00228), (0.0960, 0.00467)),
        "fdg-trans/no-concatenation": ((2.74, 0.589), (0.0308, 0.00218), (0.0964, 0.00448)),
        "fdg-trans/mae": ((0.181, 0.468), (0.0295, 0.00218), (0.0884, 0.00471)),
        "fdg-trans/rmse": ((2.71, 0.501), (0.0292, 0.00217), (0.0953, 0.00451)),
        "fdg-trans/huber": ((2.28, 0.479), (0.0292, 0.00219), (0.0950, 0.00447)),
    },
)

_BAR_RIVALS = ("kervolution", "a-bilstm", "lstnet")
_BAR_ABLATIONS = _variants("agkn", "no-kernel", "no-graph", "no-stock-axis", "no-time-axis")

AGKN = Paper(
    "agkn",
    "bars",
    ("price_mse", "rmspe_percent"),
    tables={"Table 3: models and ablations": _BAR_ABLATIONS + _BAR_RIVALS},
    claims=(
        Claim("AGKN has less error than its best rival", _BAR_RIVALS, superlative=True),
        Claim("The learned graph and the stock axis help", _variants("agkn", "no-graph", "no-stock-axis")),
        Claim("The kernel layer and the time axis help", _variants("agkn", "no-kernel", "no-time-axis")),
    ),
    # On daily bars, calibration would shrink every row to no-change and leave nothing to compare.
    # The paper forecasts the next close alone.
    budget=_EVEN | {"batch": 256, "steps": 600, "learning_rate": 0.01, "calibrate": False, "tradable": False},
)

PAPERS = {paper.model: paper for paper in (FDG_TRANS, AGKN)}
