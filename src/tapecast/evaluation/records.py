"""A run's settings, scores and details. They are plain dictionaries, so they are their own JSON.

`Run.load` checks a saved run against them. A field that earlier runs lack needs a default.
"""

from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, ConfigDict, Field, PositiveInt, with_config
from typing_extensions import TypedDict

from tapecast.evaluation.papers import PAPERS
from tapecast.labels import ENTRIES, LABELS
from tapecast.labels.direction import Threshold
from tapecast.market.market import DAY_MS, Clock, Kind
from tapecast.market.time.clock import clock_of

Figures = dict[str, float | None]  # by metric's name; None where undefined
_OF_THREE = Field(min_length=3, max_length=3)
_Three = Annotated[list[int], _OF_THREE]  # down, flat, up
_OPEN = with_config(ConfigDict(extra="allow"))  # further keys are kept


@_OPEN
class RunSettings(TypedDict):
    """The content of `run.json`."""

    kind: Kind
    step_ms: PositiveInt
    events: Annotated[int, Field(default=0, ge=0)]  # per step, in event time
    warm_up: Annotated[PositiveInt, Field(default=130)]  # books: the unbroken steps behind each forecast
    horizons: list[PositiveInt]
    entry: Annotated[str, Field(default="close"), AfterValidator(lambda entry: _one_of(entry, ENTRIES))]
    label: Annotated[str, Field(default="return"), AfterValidator(lambda label: _one_of(label, LABELS))]
    thresholds: Annotated[list[Threshold], Field(default=[])]  # of a label with classes, one per horizon
    targets: list[str]
    market: list[str]  # the indices
    simulated: bool
    test_from: str
    test_to: str
    models: dict[str, dict[str, Any]]  # each one's resolved settings
    baselines: Annotated[list[str], Field(default=[])]  # the models that the others are tested against
    outside: Annotated[list[str], Field(default=[])]  # those that were made by other tools
    unseeded: Annotated[list[str], Field(default=[])]  # those with no randomness
    unitless: Annotated[list[str], Field(default=[])]  # those whose forecasts are scores, not returns
    twins: Annotated[dict[str, str], Field(default={})]  # a model to the same one without the user's inputs
    features: Annotated[list[str], Field(default=[])]  # those inputs
    groups: Annotated[str | None, Field(default=None)]  # the column of the quotes that holds each sector
    versions: dict[str, str]
    fingerprint: str
    # A run of outside forecasts alone has fitted nothing, and lacks the rest.
    train_days: NotRequired[int | str | None]  # trading days, or a duration
    refit_every: NotRequired[int | str | None]
    recipe: NotRequired[str]
    seed: NotRequired[int]
    seeds: NotRequired[int]
    interval: NotRequired[float]


class Fading(TypedDict):
    """A figure before the last third of the test period, and in it."""

    since: str
    before: float
    after: float


class Comparison(TypedDict):
    """An estimate and the test of whether it is above zero. With too little data, the rest is None."""

    estimate: float
    interval: Annotated[list[float], Field(min_length=2, max_length=2)] | None
    statistic: Annotated[float | None, Field(default=None)]
    p_value: float | None
    p_adjusted: float | None
    significant: bool | None
    baseline: NotRequired[str]  # the other model of a paired test
    faded: NotRequired[Fading]


class Diagnostics(TypedDict):
    """How a forecast ranks stocks, on returns from the first price that can be traded."""

    decay: Figures  # rank IC by the number of steps held
    by_year: Figures
    by_group: Figures
    quantile_returns_bp: list[float | None]  # over the step's mean, lowest forecasts first
    quantile_turnover: list[float | None]
    rank_autocorrelation: float | None


@_OPEN
class Score(TypedDict):
    """One model at one horizon. Each metric adds its figure and its tests, under their own names."""

    model: str
    horizon: PositiveInt
    seeds: int
    rows: int
    unscored_rows: NotRequired[int]  # the targets' other rows in the test period
    seldom_scored: NotRequired[list[str]]
    too_few_moves: NotRequired[bool]
    by_seed: Annotated[dict[str, Figures], Field(min_length=1)]
    by_symbol: dict[str, dict[str, int | float | None]]
    diagnostics: NotRequired[Diagnostics]
    confusion: NotRequired[Annotated[list[_Three], _OF_THREE]]  # the first seed's, [actual][chosen]


class Verdict(TypedDict):
    text: str  # the headline and the notes
    skill: bool | None  # None where the run cannot tell
    leak: Annotated[bool, Field(default=False)]  # the forecasts may have seen the future
    headline: str
    notes: list[str]  # the findings, most important first, and then the cautions
    cautions: Annotated[list[str], Field(default=[])]  # about the data and how the run was made
    model: str | None  # the one that the headline is about
    horizon: int | None
    lasts_to: Annotated[int | None, Field(default=None)]  # the longest horizon at which any model has skill
    features_help: Annotated[bool | None, Field(default=None)]  # None without the user's own inputs


class Failure(TypedDict):
    model: str
    fold: int
    error: str
    symbol: NotRequired[str]  # of a stock's own model


@_OPEN
class StudyRow(TypedDict):
    """Each of the paper's measures adds a key."""

    steps: int | None
    still_falling: bool
    other_budget: bool
    lead: Comparison | None
    finding: str | None


class StudyClaim(TypedDict):
    claim: str
    rivals: list[str]
    finding: str


class Study(TypedDict):
    paper: Annotated[str, AfterValidator(lambda paper: _one_of(paper, PAPERS))]
    rows: dict[str, StudyRow]
    claims: list[StudyClaim]


@_OPEN
class Metrics(TypedDict):
    """The content of `metrics.json`."""

    verdict: Verdict
    scores: list[Score]
    tradable_entry: Annotated[str, Field(default="next-open")]  # where the tradable figures start
    importance: NotRequired[dict[str, dict[str, float]]]  # each model's, the mean over its fits
    failures: NotRequired[list[Failure]]
    study: NotRequired[Study]


class Graph(TypedDict):
    symbols: list[str]
    weights: list[list[float]]  # [reader][source]


class Attention(TypedDict):
    times: list[str]
    symbols: list[str]
    rows: dict[str, list[list[float]]]  # [target][test step][source]


@_OPEN
class Check(TypedDict):
    """A point of a training curve."""

    step: int
    train_loss: NotRequired[float | None]
    validation_loss: float


@_OPEN
class Fit(TypedDict):
    """One model on one fold."""

    model: str
    fold: int
    train_from: str
    train_to: str
    test_from: str
    test_to: str
    curve: list[Check]
    symbol: NotRequired[str]  # of a stock's own model
    shrunk_at: NotRequired[list[int]]  # the horizons at which calibration cut its forecasts to under half
    graph: NotRequired[Graph]
    attention: NotRequired[Attention]
    importance: NotRequired[dict[str, float]]  # per group of inputs: the rise in held-out loss, in per cent


Suspect = TypedDict("Suspect", {"symbol": str, "date": str, "return": float})


@_OPEN
class Reading(TypedDict, total=False):
    """The market's notes. These are the ones that a report or a backtest reads."""

    simulated: bool
    exchange: str | None
    files: list[str]
    rows_read: int
    columns: dict[str, str]
    set_aside: dict[str, int]
    adjustments: list[str]
    warnings: list[str]
    suspects: list[Suspect]


class Details(TypedDict):
    """The content of `details.json`."""

    reading: Reading
    fits: list[Fit]


def run_clock(settings: RunSettings) -> Clock:
    """For counting steps. The run's breaks are in its quotes."""
    return clock_of(settings["kind"], settings["step_ms"], events=settings["events"])


def thresholds_of(settings: RunSettings) -> dict[int, Threshold]:
    """By horizon. A label without classes has none."""
    return dict(zip(settings["horizons"], settings["thresholds"], strict=False))


def horizon_label(horizon: int, settings: RunSettings) -> str:
    """A horizon as a duration: `5 min`, `1 day`, `50 events`."""
    if events := horizon * settings["events"]:
        return "1 event" if events == 1 else f"{events:,} events"
    span = horizon * settings["step_ms"]
    if span >= DAY_MS and span % DAY_MS == 0:
        return "1 day" if span == DAY_MS else f"{span // DAY_MS} days"
    units = ((3_600_000, "h"), (60_000, "min"), (1_000, "s"), (1, "ms"))
    return next(f"{span // size} {unit}" for size, unit in units if span % size == 0)


def _one_of(name: str, known: Any) -> str:
    if name not in known:
        raise ValueError(f"there is no {name!r}")
    return name
