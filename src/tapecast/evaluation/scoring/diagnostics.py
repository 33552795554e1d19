"""How a forecast ranks stocks: decay, years, groups, quantiles and turnover, as alphalens defines them."""

from collections.abc import Iterator

import numpy as np

from tapecast.evaluation.panel import NO_CHANGE, Panel, shifted
from tapecast.evaluation.quotes import coded
from tapecast.evaluation.records import Diagnostics, Figures
from tapecast.evaluation.scoring.metrics import BASIS_POINTS, mean_of_known, plain
from tapecast.evaluation.scoring.outcomes import Outcome
from tapecast.evaluation.scoring.significance import Evidence
from tapecast.evaluation.scoring.tallies import Tallies
from tapecast.evaluation.scoring.tradable import TradableReturns
from tapecast.market.market import Array
from tapecast.ranking import ranks
from tapecast.trading.signals import traded_forecast

DECAY = (1, 2, 5, 10, 20)  # steps held
QUANTILES = 5


def rank_diagnostics(tallies: Tallies, tradable: TradableReturns) -> Iterator[tuple[str, Diagnostics]]:
    """For the first seed of each model but no-change."""
    horizon, lag, rows = tallies.horizon, tallies.overlap, tallies.forecasts.filter(model=NO_CHANGE)
    panel = Panel.of(rows)
    offered = ~np.isnan(panel.arrays(rows, "forecast")[0])
    returns = {
        held: np.where(offered, tradable.over(held, panel), np.nan) for held in sorted({*DECAY, horizon})
    }
    outcomes = {held: Outcome(values) for held, values in returns.items()}
    outcome, years = outcomes[horizon], tradable.days(panel).astype("datetime64[Y]")
    excess, others = BASIS_POINTS * outcome.demeaned(outcome.values), offered.sum(1, keepdims=True) - 1
    groups = list(_groups(tallies, panel, returns[horizon])) if tallies.settings["groups"] else []

    for model in (model for model in tallies.seeds if model != NO_CHANGE):
        rows = tallies.forecasts.filter(model=tallies.seeds[model][0])
        forecast = np.nan_to_num(panel.arrays(rows, traded_forecast(rows))[0])
        ics = {str(held): mean_rank_ic(forecast, one) for held, one in outcomes.items()}
        rank = np.where(offered, ranks(forecast, offered), np.nan)
        # As pandas' qcut: a quantile's upper edge belongs to it. Equal forecasts stay together.
        quantile = np.ceil(QUANTILES * (rank - 1) / np.where(others >= QUANTILES - 1, others, np.nan))
        held_in = [quantile.clip(min=1) == number + 1 for number in range(QUANTILES)]
        earlier = Outcome(np.where(offered, shifted(rank, -lag), np.nan))
        persistence = Evidence.of_cross_sections(earlier.ic(np.nan_to_num(rank)), earlier.counts)
        found = Diagnostics(
            decay=_means(ics),
            by_year=_means({str(year): ics[str(horizon)][years == year] for year in np.unique(years)}),
            by_group=_means({name: mean_rank_ic(forecast[:, own], one) for name, own, one in groups}),
            quantile_returns_bp=[daily_mean(excess, held & outcome.known) for held in held_in],
            quantile_turnover=[daily_mean(~held[:-lag], held[lag:]) for held in held_in],
            rank_autocorrelation=plain(persistence.estimate),
        )
        yield model, found


def _groups(tallies: Tallies, panel: Panel, returns: Array) -> Iterator[tuple[str, Array, Outcome]]:
    """Each group's name, the symbols that are ever in it, and their returns while they are."""
    names, column = coded(tallies.quotes, str(tallies.settings["groups"]))
    (codes,) = panel.arrays(tallies.quotes, column)
    for code, name in enumerate(names):
        inside = codes == code
        if len(columns := np.flatnonzero(inside.any(0))) > 1:
            yield name, columns, Outcome(np.where(inside[:, columns], returns[:, columns], np.nan))


def mean_rank_ic(forecast: Array, outcome: Outcome) -> Evidence:
    return Evidence.of_cross_sections(outcome.rank_ic(outcome.ranked(forecast)), outcome.counts)


def _means(series: dict[str, Evidence]) -> Figures:
    return {name: plain(evidence.estimate) for name, evidence in series.items()}


def daily_mean(values: Array, chosen: Array) -> float | None:
    """The mean of the chosen cells on each step, and then over steps."""
    counts = chosen.sum(1)
    return plain(mean_of_known((values * chosen).sum(1)[counts > 0] / counts[counts > 0]))
