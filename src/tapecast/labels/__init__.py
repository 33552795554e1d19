"""What is forecast. Labels look ahead: they serve training and scores, and never reach the inputs."""

from tapecast.errors import InputError, option
from tapecast.labels.direction import DIRECTION_LABELS
from tapecast.labels.horizons import forecastable, horizon_ladder, horizon_steps
from tapecast.labels.returns import ENTRIES, Label, ReturnLabel, holding_columns
from tapecast.labels.tradable import as_traded

__all__ = [
    "ENTRIES",
    "LABELS",
    "Label",
    "ReturnLabel",
    "as_traded",
    "check_label",
    "forecastable",
    "holding_columns",
    "horizon_ladder",
    "horizon_steps",
]

# The choices of `--label`. Returns are always forecast, and any other label beside them.
LABELS: dict[str, type[Label]] = {"return": ReturnLabel, **DIRECTION_LABELS}


def check_label(name: str) -> None:
    if name not in LABELS:
        raise InputError(f"There is no {option('--label')} {name!r}. Choose from {', '.join(LABELS)}.")
