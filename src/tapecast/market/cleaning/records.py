"""What the rules for bars take, remember and give."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np


class Bar(NamedTuple):
    """A number for each field in a kernel, and elsewhere an array of many bars. An unknown value is 0."""

    open: Any
    high: Any
    low: Any
    close: Any
    volume: Any
    amount: Any
    prev_close: Any
    adj_close: Any
    adj_factor: Any
    suspended: Any
    confirmed: Any
    contract: Any = 0  # any number that stands for its name
    growth: Any = 0  # 1 plus a stated return


# What a symbol's earlier bars leave behind. Moves are logarithms, and times are in milliseconds.
BAR_STATE = np.dtype(
    [
        ("rows", np.int64),  # kept so far
        ("time", np.int64),  # of the last kept
        ("close", np.float64),  # as quoted
        ("move", np.float64),  # how far the last bar's prices and the close before it spread
        ("largest_move", np.float64),  # lately
        ("price_scale", np.float64),  # as in a verdict
        ("volume_scale", np.float64),
        # Running means over each day's first bar, which is where a split shows.
        ("days", np.int64),
        ("usual_gap", np.float64),
        ("usual_range", np.float64),
        ("volume_days", np.int64),
        ("usual_log_volume", np.float64),
        ("has_traded", np.bool_),
        # The implausible bars since the last kept one.
        ("outliers", np.int64),
        ("outlier_time", np.int64),
        ("outlier_close", np.float64),
        ("outlier_split", np.float64),  # the ratio that the first of them suggests
        ("outlier_is_split", np.bool_),  # and whether that leaves little doubt
        # What the data states of splits and dividends.
        ("lost_day", np.bool_),  # a bar was set aside, so the next previous close refers to an unknown one
        ("doubt", np.int64),  # days until a previous close that differs is believed again
        ("adj_ratio", np.float64),  # the adjusted close over the close
        ("adj_factor", np.float64),
        ("contract", np.float64),
        ("factor_doubt", np.int64),
        ("factor_support", np.float64),  # how much applying the factor has shrunk squared gaps
    ]
)


class Evidence(IntEnum):
    """What an adjustment rests on."""

    NONE = 0
    ADJUSTED_CLOSE = 1
    PREVIOUS_CLOSE = 2
    ADJUSTMENT_FACTOR = 3
    GAP = 4
    STATED_RETURN = 5
    CHANGE_OF_CONTRACT = 6


BAR_VERDICT = np.dtype(
    [
        ("fault", np.int8),  # if there is one, the rest is empty
        ("evidence", np.int8),
        ("confirmed", np.bool_),  # a jump that is taken as real
        ("masked", np.bool_),  # the return into this bar is unknown
        ("doubtful", np.bool_),  # the move fits two readings, and is left as quoted
        ("change", np.float32),  # the return into this bar
        ("split", np.float64),  # how many shares one has become by the gap, or would have if it is doubtful
        # These multiply the bar's prices and volume to bring them to the scale of the symbol's first bar.
        ("price_scale", np.float64),
        ("volume_scale", np.float64),
    ]
)
