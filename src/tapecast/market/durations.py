"""Lengths of time as people type them: 500ms, 3s, 5m, 1h, 1d."""

import re
from fractions import Fraction

from tapecast.errors import InputError
from tapecast.market.market import DAY_MS

_UNIT_MS = {"d": DAY_MS, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|m|min|h|d)")


def parse_duration(text: str) -> int:
    """The duration in milliseconds."""
    match = _DURATION.fullmatch(text.strip().lower())
    ms = Fraction(match[1]) * _UNIT_MS[match[2].removesuffix("in")] if match else Fraction(0)
    if ms <= 0 or ms.denominator != 1:
        raise InputError(f"{text!r} is not a duration. Write one such as 500ms, 3s, 5m, 1h or 1d.")
    return int(ms)


def parse_horizon(text: str, step_ms: int) -> int:
    """A number of steps or a duration, in steps of this length."""
    text = text.strip()
    if text.isascii() and text.isdigit() and len(text) < 10 and int(text) > 0:
        return int(text)
    try:
        steps, rest = divmod(parse_duration(text), step_ms)
    except InputError:
        raise InputError(
            f"--horizon {text!r} is neither a number of steps, such as 100, nor a duration, such as 5m."
        ) from None
    if rest:
        step = format_duration(step_ms)
        raise InputError(f"--horizon {text} is not a whole number of this data's {step} steps.")
    return steps


def format_duration(ms: int) -> str:
    """The duration in the largest unit that divides it."""
    return next(f"{ms // size}{unit}" for unit, size in _UNIT_MS.items() if ms % size == 0)
