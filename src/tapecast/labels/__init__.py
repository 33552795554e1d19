"""What is forecast. Labels look ahead: they serve training and scores, and never reach the inputs."""

from tapecast.labels.horizons import BOOK_HISTORY, Horizon, check_reach, forecastable, horizon_steps
from tapecast.labels.returns import ENTRIES, BlendedLabel, ReturnLabel, check_entry
from tapecast.labels.tradable import tradable_entry, traded_entry

__all__ = [
    "BOOK_HISTORY",
    "ENTRIES",
    "BlendedLabel",
    "Horizon",
    "ReturnLabel",
    "check_entry",
    "check_reach",
    "forecastable",
    "horizon_steps",
    "tradable_entry",
    "traded_entry",
]
