"""The options of fitting. A new field reaches `Forecaster`, `evaluate` and every command that fits.

One that a fitted model must remember also gets a field of the same name in `ModelSpec`.
"""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from tapecast.errors import InputError, option
from tapecast.flags import Options, flag
from tapecast.names import Names, name_list
from tapecast.outputs import protect

Horizon = int | str | Sequence[int | str] | None

_MOST_QUANTILES = 99
_flag = partial(flag, panel="What to forecast, and how to train")
_days = partial(flag, panel="Training and test days")
_where = partial(flag, panel="Where jobs run")


def key_values(changes: list[str], flag: str = "--set", example: str = "steps=500") -> dict[str, str]:
    settings = {}
    for change in changes:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not (key and equals):
            raise InputError(f"{flag} {change} is not KEY=VALUE. Write it like {flag} {example}.")
        scope, dot, name = key.rpartition(".")
        settings[scope + dot + name.replace("-", "_")] = text
    return settings


def _input_file(path: str) -> str:
    protect([Path(path)])
    return path


@dataclass(frozen=True)
class FitOptions(Options):
    synonyms: ClassVar = {"targets": "target", "index": "market", "set": "settings"}

    horizon: Horizon = _flag(
        "H",
        "How far ahead: steps (100) or a duration (5m); several with commas.",
        "bars one bar; books up to 5m",
        many=True,
    )
    warm_up: int | str | None = _flag(
        "N|DURATION", "Books: unbroken steps before a first forecast.", "32 to 130"
    )
    entry: str = _flag(
        "PRICE", "Bars: the outcome starts at close, next-open, next-vwap or next-close.", default="close"
    )
    label: str = _flag(
        "NAME", "Books: direction, mean-ahead or smoothed adds p_down, p_flat and p_up.", default="return"
    )
    threshold: Any = _flag("1tick|2bp", "The least move that is not flat.", "a third of the rows are flat")
    target: Names = _flag("SYMBOL", "Forecast only these; the others remain inputs.", many=True)
    market: Names = _flag("SYMBOL", "An index: an input and the benchmark, never a target.", many=True)
    recipe: str = _flag("default|paper", "paper: train as the model's paper says.", default="default")
    settings: Mapping[str, Any] | None = _flag(
        "KEY=VALUE",
        "A setting from `tapecast models NAME`; as MODEL.KEY for one model of several.",
        name="--set",
        many=True,
        parse=key_values,
    )
    config: str | Path | None = _flag(
        "FILE.toml", "Settings from a file, under those that you set.", parse=_input_file
    )
    interval: float = _flag(
        "SHARE", "The share of outcomes that intervals should cover.", default=0.8, type=float
    )
    quantiles: str | Sequence[float] = _flag(
        "0.01,0.99", "Add these quantiles of the return, and its volatility.", default=()
    )
    seed: int = _flag("N", "The same seed gives the same forecasts.", default=0, type=int)
    device: str = _flag("auto|cpu|cuda", "Where networks run.", default="auto")
    # The first day that the model will be tested on. By default, the trading day after the training data.
    first_test_day: str | None = None

    def __post_init__(self) -> None:
        """Check what needs no data, and give equal options one spelling, by which a finished fit is found."""
        if not 0 < self.interval < 1:
            raise InputError(
                f"{option('--interval')} is a share between 0 and 1, such as 0.8, not {self.interval}."
            )
        if self.seed < 0:
            raise InputError(f"{option('--seed')} cannot be negative, as {self.seed} is.")
        if self.device not in ("auto", "cpu", "cuda"):
            raise InputError(f"There is no {option('--device')} {self.device!r}. Choose auto, cpu or cuda.")
        vars(self).update(
            label=self.label.strip().lower(),
            target=tuple(name_list(self.target)) or None,
            market=tuple(name_list(self.market)) or None,
            settings=_with_config(self.config, self.settings or {}) or None,
            config=None,
            quantiles=quantile_levels(self.quantiles),
        )


@dataclass(frozen=True)
class EvaluationOptions(Options):
    """Which fits an evaluation makes, and where they run."""

    test_from: Any = _days("DATE|TIME", "The first test day or time.", "the last 30% of days")
    test_to: Any = _days("DATE|TIME", "The last test day or time.")
    train_days: Any = _days("N|DURATION", "Trading days per fit, or time such as 2h.", "all")
    refit_every: Any = _days("N|DURATION", "Walk forward: fit again every N test days, or 30m.", "one fit")
    seeds: int = _days("N", "Average the scores of this many seeds.", default=1, type=int)
    jobs: int | None = _where("N", "Run this many fits at once.", "as cores and memory allow", type=int)
    cluster: str | None = _where("ADDRESS", "Run the fits on this Dask scheduler's workers.")

    def __post_init__(self) -> None:
        if self.cluster and (self.jobs or 1) > 1:
            raise InputError(
                f"{option('--jobs')} and {option('--cluster')} both say where jobs run. Give one of them."
            )


@dataclass(frozen=True)
class ScoreOptions(Options):
    """What forecasts from elsewhere are for. Their file, or their run, may say so itself."""

    synonyms: ClassVar = {"targets": "target", "index": "market"}

    horizon: Horizon = flag("H", "Steps or durations.", "the file's, else books 5m, bars one bar", many=True)
    entry: str | None = flag("PRICE", "Bars: close, next-vwap, next-open, next-close.", "the file's or close")
    label: str | None = flag(
        "NAME", "Books: direction scores p_down, p_flat and p_up.", "the run's or return"
    )
    threshold: Any = flag("1tick|2bp", "The least move that is not flat.", "the run's or from the past")
    test_from: Any = flag("DATE|TIME", "The first day to score.")
    test_to: Any = flag("DATE|TIME", "The last; no outcome reaches past it.")
    target: Names = flag("SYMBOL", "Score only these.", many=True)
    market: Names = flag("SYMBOL", "An index: the benchmark, never scored.", many=True)


def quantile_levels(given: str | Sequence[float] | None) -> tuple[float, ...]:
    with suppress(ValueError):
        parts = (
            given
            if isinstance(given, Iterable) and not isinstance(given, str)
            else str(given or "").split(",")
        )
        levels = sorted({round(float(part), 6) for part in parts if part != ""})
        if all(0.001 <= level <= 0.999 for level in levels) and len(levels) <= _MOST_QUANTILES:
            return tuple(levels)
    raise InputError(
        f"{option('--quantiles')} takes up to {_MOST_QUANTILES} shares from 0.001 to 0.999, such as "
        f"0.01,0.99, not {given}."
    )


def _with_config(config: str | Path | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The file's settings, and `settings` over them. A table in the file holds one model's."""
    written: dict[str, Any] = {}
    if config:
        try:
            document = tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"{option('--config')} {config} cannot be read as TOML: {error}") from None
        for key, value in document.items():
            written |= (
                {f"{key}.{name}": value[name] for name in value} if isinstance(value, dict) else {key: value}
            )
    return {key: value for key, value in written.items() if key.rpartition(".")[2] not in settings} | {
        **settings
    }
