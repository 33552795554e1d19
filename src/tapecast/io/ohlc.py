"""Which columns of numbers are a bar's prices, volume and turnover, told by how they behave."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from tapecast.errors import InputError, option
from tapecast.io.raw import Array

PRICES = ("open", "high", "low", "close")
MOST_COLUMNS = 40  # a table with more unnamed columns of numbers is wide
_MAX_OUTSIDE_SHARE = 0.05  # the share of bars whose open or close may lie outside their range
_MIN_STANDARD_ERRORS = 3

Reading = dict[str, str]  # their column for each of `PRICES`


@dataclass(frozen=True)
class Sample:
    """Some rows of a table's columns of numbers, in order of symbol and time."""

    times: Array
    values: Mapping[str, Array]
    logs: Mapping[str, Array]  # NaN where a value is not above 0
    follows: Array  # for each row but the first, whether the row before is of the same symbol

    def gaps(self, after: str, before: str) -> Array:
        """How far each value of one column is from the other column's value a row earlier."""
        return np.abs(self.logs[after][1:] - self.logs[before][:-1])[self.follows]

    def usual_move(self, name: str) -> float:
        return _median(self.gaps(name, name))

    def is_whole(self, name: str) -> bool:
        return not (self.values[name] % 1 > 0).any()

    def counts_rows(self, name: str) -> bool:
        values = self.values[name]
        return len(values) > 2 and values.min() <= 1 and bool((np.abs(np.diff(values)) == 1).all())

    def is_change(self, name: str, close: str) -> bool:
        """Whether the column is the close's change without its sign."""
        same = np.isclose(self.values[name][1:], np.abs(np.diff(self.values[close])))
        return 2 * same[self.follows].sum() > self.follows.sum()

    def are_one_price(self, names: Sequence[str]) -> bool:
        """Whether several columns stay as near each other as the prices of one bar do."""
        if len(names) < 3 or len(self.follows) < 30:
            return False
        spread = np.ptp([self.logs[name] for name in names], axis=0)
        return _median(spread) < 4 * self.usual_move(names[0])

    def share_below_zero(self, name: str) -> float:
        return float((self.values[name] < 0).sum() / max(1, np.isfinite(self.values[name]).sum()))


def find_prices(
    source: str, sample: Sample, named: Reading, others: Sequence[str], earlier: Mapping[str, str]
) -> Reading | None:
    """The open, high, low and close, or None if no four columns behave as bars.

    High and low bound the other two, and the open is the one that follows the last close. If too few rows
    show that, the reading of an `earlier` file settles it.
    """
    if len(others) > MOST_COLUMNS or not sample.logs.keys() >= set(named.values()):
        return None
    fits = [reading for reading in _bounded(sample, named, others) if _behaves_as_bars(sample, reading)]
    if not fits:
        return None
    # Price limits bound the others too, but more loosely.
    tightest = min(_range(sample, reading) for reading in fits)
    fits = [reading for reading in fits if _range(sample, reading) == tightest]
    best = min(fits, key=lambda reading: _mean(sample.gaps(reading["open"], reading["close"])))
    alternatives = [
        reading
        for reading in fits
        if _advantage(sample, best, reading)[1] < _MIN_STANDARD_ERRORS and not _same(sample, best, reading)
    ]
    if not alternatives:
        return best
    if settled := [reading for reading in (best, *alternatives) if reading.items() <= earlier.items()]:
        return settled[0]
    first, second = (
        " ".join(option("--column", f"{ours}={shlex.quote(one[ours])}") for ours in PRICES)
        for one in (best, alternatives[0])
    )
    raise InputError(
        f"{source} seems to hold bars, but its values fit two readings. Pass either {first} or {second}."
    )


def find_open_and_close(sample: Sample, names: Sequence[str]) -> Reading | None:
    """Two columns are no two stocks if one follows the other's last value."""
    if len(names) != 2 or not sample.logs.keys() >= set(names):
        return None
    readings = ({"open": first, "close": last} for first, last in permutations(names))
    return next((reading for reading in readings if _follows(sample, reading) > 0), None)


def find_adjusted(sample: Sample, close: str, others: Sequence[str]) -> dict[str, str]:
    """The adjusted close's ratio to the close is constant, but for a few steps towards 1."""
    for name in others:
        ratio = sample.logs[name] - sample.logs[close]
        changes = np.diff(ratio)[sample.follows]
        steps = changes[np.abs(changes) > 0.002]
        one_way = abs(steps.sum()) > np.abs(steps).sum() / 2
        if one_way and len(steps) < len(changes) / 10 and (np.abs(ratio) < 1e-6).any():
            return {"adj_close": name}
    return {}


def find_turnover(
    sample: Sample, close: str, volumes: Sequence[str], amounts: Sequence[str]
) -> dict[str, str]:
    """Turnover is volume times the price, in some unit. Of several such pairs, the largest is the whole."""
    logs, pairs = sample.logs, []
    for volume, amount in product(volumes, amounts):
        if volume == amount or volume not in logs or amount not in logs:
            continue
        ratio = logs[amount] - logs[volume]
        scatter, swapped = _scatter(ratio - logs[close]), _scatter(ratio + logs[close])
        # The unit is a power of ten, which tells the two apart even if the price hardly moves.
        power = _median(ratio - logs[close]) / np.log(10)
        plain = abs(power - np.round(power)) < 0.02
        if scatter < min(2 * sample.usual_move(close) + 0.002, swapped * (1.5 if plain else 0.5) + 1e-4):
            pairs.append((not plain, np.round(abs(power)), -_median(logs[volume]), volume, amount))
    return dict(zip(("volume", "amount"), min(pairs)[3:], strict=True)) if pairs else {}


def _bounded(sample: Sample, named: Reading, others: Sequence[str]) -> list[Reading]:
    """Each pair of columns that others bound, as open and close, with the nearest bounds as high and low."""
    choices = {ours: [named[ours]] if ours in named else others for ours in PRICES}
    pairs = list(permutations([*named.values(), *others], 2))
    above = {}  # by how much, where one column is hardly ever below another
    for upper, lower in pairs:
        lead = sample.logs[upper] - sample.logs[lower]
        if (
            not np.isnan(lead).all()
            and (lead < -1e-7).sum() <= _MAX_OUTSIDE_SHARE * (np.abs(lead) > 1e-7).sum()
        ):
            above[upper, lower] = _mean(lead)
    readings = []
    for first, last in pairs:
        if first in choices["open"] and last in choices["close"]:
            highs = [name for name in choices["high"] if (name, first) in above and (name, last) in above]
            high = min(highs, key=lambda name: above[name, last], default=None)
            lows = [name for name in choices["low"] if (first, name) in above and (last, name) in above]
            low = min(
                (name for name in lows if name != high), key=lambda name: above[last, name], default=None
            )
            if high is not None and low is not None:
                readings.append(dict(zip(PRICES, (first, high, low, last), strict=True)))
    return readings


def _behaves_as_bars(sample: Sample, reading: Reading) -> bool:
    """Four stocks' closes may keep their order too, but they seldom cross, and drift apart and together."""
    if sample.follows.sum() < 10:
        return _range(sample, reading) < 0.25
    first, high, low, last = (sample.logs[reading[ours]] for ours in PRICES)
    body = np.sign(np.nan_to_num(last - first))
    turns = np.diff(body[body != 0]) != 0
    move = _mean(sample.gaps(reading["close"], reading["close"]))
    wicks = (high - np.maximum(first, last), np.minimum(first, last) - low)
    # Wicks are independent from bar to bar or, in made-up data, constant.
    fresh = all(
        _mean(wick) <= 2 * (change := _mean(np.abs(np.diff(wick)))) or change < move / 4 for wick in wicks
    )
    return bool(fresh and turns.sum() >= len(turns) / 5) or _follows(sample, reading) != 0


def _follows(sample: Sample, reading: Reading) -> float:
    """Above 0 if the open plainly follows the last close, below 0 if the reverse holds, and else 0."""
    gain, errors = _advantage(sample, reading, {"open": reading["close"], "close": reading["open"]})
    return gain if abs(gain) > 0.3 and abs(errors) > _MIN_STANDARD_ERRORS + 1 else 0


def _advantage(sample: Sample, reading: Reading, alternative: Reading) -> tuple[float, float]:
    """How much nearer its opens are to the last closes than the other's: -1 to 1, and in standard errors."""
    ours, theirs = (sample.gaps(one["open"], one["close"]) for one in (reading, alternative))
    informative = ours + theirs > 0
    gains = (theirs - ours)[informative] / (ours + theirs)[informative]
    if not len(gains):
        return 0, 0
    return gains.mean(), gains.mean() * np.sqrt(len(gains)) / max(gains.std(), 0.5)


def _same(sample: Sample, one: Reading, other: Reading) -> bool:
    logs = sample.logs
    return all(np.array_equal(logs[one[ours]], logs[other[ours]], equal_nan=True) for ours in PRICES)


def _range(sample: Sample, reading: Reading) -> float:
    return _mean(sample.logs[reading["high"]] - sample.logs[reading["low"]])


def _scatter(values: Array) -> float:
    return _median(np.abs(values - _median(values)))


def _mean(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def _median(values: Array) -> float:
    known = np.sort(values[~np.isnan(values)])  # for short columns, far quicker than np.median
    return float(known[len(known) // 2] + known[(len(known) - 1) // 2]) / 2 if len(known) else np.nan
