"""`forecast`: the range of prices ahead for any daily bars, with no training step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtr

from tapecast import pretrained
from tapecast.errors import InputError, option
from tapecast.evaluation.panel import shifted
from tapecast.evaluation.records import Comparison
from tapecast.evaluation.scoring.metrics import plain
from tapecast.evaluation.scoring.outcomes import Outcome
from tapecast.evaluation.scoring.significance import LEVEL, Evidence
from tapecast.experiments.price_ranges import FAN_LEVELS, Fan, PriceRanges
from tapecast.features.featurizer import Featurizer
from tapecast.features.pretrained_network import outputs_for
from tapecast.fit_options import FitOptions, quantile_levels
from tapecast.forecaster.ranges.bars import BarRanges
from tapecast.forecaster.ranges.levels import MEDIAN, SCORES, deviation, interpolation, to_levels
from tapecast.labels import ReturnLabel
from tapecast.market.exchanges import indexes_among
from tapecast.market.market import Array, Market, last_true
from tapecast.market.price_limits import at_price_limit
from tapecast.market.reading import as_market
from tapecast.market.time.calendars import next_trading_day
from tapecast.market.time.durations import format_step, parse_steps
from tapecast.names import Names, listed, name_list

FEWEST_BARS, LONGEST_HORIZON = 30, 250
_STALE_STEPS = 5


def forecast(
    data: Any,
    horizon: int | str = "30d",
    *,
    interval: float = 0.8,
    quantiles: str | Sequence[float] = (),
    target: Names = None,
    **reading: Any,
) -> PriceRanges:
    """The range of each symbol's price on every trading day ahead, and how such forecasts did on this data.

    Args:
        data: Daily bars: a `Market`, or anything that `tapecast.read` takes.
        horizon: How many trading days ahead, up to 250.
        interval: The share of outcomes that should fall between `lower` and `upper`.
        quantiles: Further quantiles of the return, such as `[0.01, 0.99]`.
        target: Forecast only these symbols. They are still ranked among all.
        reading: The keywords of `tapecast.read`.
    """
    levels = [(1 - interval) / 2, (1 + interval) / 2, *quantile_levels(quantiles)]
    FitOptions(interval=interval)  # refuses one that is no share
    market = as_market(data, **reading)
    days = _checked_horizon(market, horizon)
    symbols, notes = _forecastable(market)
    chosen = [symbol for symbol in symbols if not target or symbol in name_list(target)]
    market.columns(name_list(target))
    if not chosen:
        raise InputError(" ".join(notes))
    learned = bool(market.days[-1] > pretrained.CUT_OFF)
    if not learned:
        notes.append(
            f"The data ends on {market.days[-1]}, and the pretrained weights have seen days up to "
            f"{pretrained.CUT_OFF}. So the ranges come from running volatility, with no direction or rank."
        )
    weights = pretrained.weights("ranges") if learned else {}
    horizons = np.unique(np.minimum([1, 5, days], days))
    tables, pasts, fans = [], [], {}
    for symbol in chosen:
        own = _own_bars(market, symbol)
        no_change = np.zeros((len(own), 1, len(horizons)))
        logs = BarRanges(weights, horizons.tolist()).advance(own, no_change)[:, 0]
        ahead, shown = _every_day(logs[-1], horizons), slice(-max(3 * days, 60), None)
        tables.append(table := _table(own, ahead, levels))
        prices = own.price[-1, 0] * np.exp(np.vstack([0 * ahead[0], ahead]) @ to_levels(FAN_LEVELS))
        dates = np.append(own.days[-1], table["date"].to_numpy())
        fans[symbol] = Fan(own.days[shown], own.price[shown, 0], dates, prices)
        pasts += [_past(own, logs[:, at], int(steps), learned) for at, steps in enumerate(horizons)]
    table, past = pl.concat(tables), pl.concat(pasts)
    record = [_record(rows) for rows in past.sort("horizon").partition_by("horizon")]
    stocks = np.isin(market.symbols, symbols) & ~indexes_among(market.symbols)
    if learned and stocks.sum() > 1:
        ranks, skill = _ranks(replace(market, members=market.eligible & stocks), horizons)
        table = table.join(ranks, ["symbol", "horizon"], "left", maintain_order="left").sort(
            pl.col("rank").last().over("symbol"), "symbol", "horizon", nulls_last=True
        )
        record = [one | skill[one["horizon"]] for one in record]
    return PriceRanges(table, record, fans, interval, notes, bool(market.notes.get("simulated")))


def _checked_horizon(market: Market, horizon: int | str) -> int:
    if market.kind == "book" or not pretrained.suits(market.clock):
        kind = "order books" if market.kind == "book" else f"bars of {format_step(market.clock)}"
        raise InputError(
            f"forecast takes daily bars, and this data holds {kind}. For their range, `train` a model with "
            f"{option('--quantiles')} and `predict` with it."
        )
    if (days := parse_steps(horizon, market.clock)) > LONGEST_HORIZON:
        raise InputError(f"{option('--horizon')} can be up to {LONGEST_HORIZON} trading days, not {days:,}.")
    return days


def _forecastable(market: Market) -> tuple[list[str], list[str]]:
    """The symbols that get a forecast, and why any others do not."""
    asked, last = np.ones(len(market.symbols), bool), last_true(market.present)
    reasons = {
        f"no bar in the last {_STALE_STEPS} trading days": last < len(market) - _STALE_STEPS,
        f"too little history. A range needs {FEWEST_BARS} daily bars": market.present.sum(0) < FEWEST_BARS,
        "the last close is a jump that no later bar confirms": market.unconfirmed[last, np.arange(len(last))],
    }
    notes = []
    for reason, holds in reasons.items():
        if (asked & holds).any():
            notes.append(
                f"No forecast for {listed(np.array(market.symbols)[asked & holds].tolist())}: {reason}."
            )
        asked &= ~holds
    return np.array(market.symbols)[asked].tolist(), notes


def _ranks(market: Market, horizons: Array) -> tuple[pl.DataFrame, dict[int, dict[str, Any]]]:
    """The pretrained crossflow's order of the stocks for each day ahead, and its rank IC by horizon."""
    featurizer, parts = Featurizer("bars", "wide", pretrained=pretrained.weights("crossflow")), []
    for _, piece in market.pieces(20_000):
        values = featurizer.advance(piece).values
        parts.append([outputs_for("next-close", steps, values, featurizer.schema) for steps in horizons])
    scores: Array = np.concatenate(parts, axis=1)
    skill, last = {}, last_true(market.eligible)
    stakes, at_limit = shifted(market.price, 1) / market.price, shifted(at_price_limit(market, "close"), 1)
    scored = market.eligible & (at_limit == 0) & (market.days > pretrained.CUT_OFF)[:, None]
    for steps, score in zip(horizons.tolist(), scores, strict=True):
        outcome = Outcome(np.where(scored, ReturnLabel(steps, "next-close").outcomes(market), np.nan), stakes)
        order = outcome.ranked(score)  # a rank IC alone would credit lottery stocks' poor medians
        figures = outcome.rank_ic(order), outcome.long_short(order)
        ic, earned = (Evidence.of_cross_sections(figure, outcome.counts) for figure in figures)
        skill[steps] = {"rank_ic": plain(ic.estimate), "rank_earns": _is_clear(earned.test(steps))}
    ranked, ahead = np.flatnonzero(market.eligible[-_STALE_STEPS:].any(0)), np.arange(1, horizons[-1] + 1)
    latest = scores[:, last[ranked], ranked][np.searchsorted(horizons, ahead)]
    rows = {
        "symbol": np.tile(np.array(market.symbols)[ranked], len(ahead)),
        "horizon": ahead.repeat(len(ranked)).astype(np.int32),
        "rank": 1 + (-latest).argsort(1).argsort(1).ravel(),
    }
    return pl.DataFrame(rows), skill


def _is_clear(test: Comparison) -> bool:
    return test["p_value"] is not None and test["p_value"] < LEVEL / 3  # for the three horizons


def _own_bars(market: Market, symbol: str) -> Market:
    """Without the days on which it did not trade, so that horizons count its own trading days."""
    own = market.select([symbol])
    kept = own.present[:, 0]
    return replace(own.indexed(kept), times=own.times[kept], days=own.days[kept], starts=own.starts[kept])


def _every_day(logs: Array, horizons: Array) -> Array:
    """Quantiles `[day, level]` of the log return, from those at a few horizons."""
    if len(horizons) == 1:
        return logs
    ahead = np.arange(1, horizons[-1] + 1)
    mix = interpolation(np.log(ahead), np.log(horizons)) * np.sqrt(ahead / horizons[:, None])
    return mix.T @ logs


def _table(own: Market, logs: Array, levels: list[float]) -> pl.DataFrame:
    ahead, close = np.arange(1, len(logs) + 1), own.price[-1, 0]
    lower, upper, *others = np.expm1(logs @ to_levels(levels)).T
    return pl.DataFrame(
        {
            "timestamp": own.times[-1:].repeat(len(ahead)),
            "horizon": ahead.astype(np.int32),
            "date": next_trading_day(own.days, ahead),
            "close": close,
            "price": close * np.exp(logs[:, MEDIAN]),
            "price_lower": close * (1 + lower),
            "price_upper": close * (1 + upper),
            "lower": lower,
            "upper": upper,
            "chance_of_rise": ndtr([-np.interp(0, row, SCORES) for row in logs]),
            "volatility": deviation(logs),
            "value_at_risk": -np.expm1(logs @ to_levels([0.05]))[:, 0],
            **{f"q{level:g}": values for level, values in zip(levels[2:], others, strict=True)},
        }
    ).select(pl.lit(own.symbols[0]).alias("symbol"), pl.all())


def _past(own: Market, logs: Array, horizon: int, learned: bool) -> pl.DataFrame:
    """The earlier forecasts whose outcomes are known, from days that the weights have not seen."""
    outcomes = ReturnLabel(horizon).outcomes(own)[:, 0]
    ends = np.expm1(logs @ to_levels([0.01, 0.05, 0.1, 0.9, 0.99])).T
    kept = ~np.isnan(outcomes) & (np.arange(len(own)) >= FEWEST_BARS)
    rows = {
        "day": own.days,
        "horizon": horizon,
        "inside_80": (ends[2] <= outcomes) & (outcomes <= ends[3]),
        "inside_98": (ends[0] <= outcomes) & (outcomes <= ends[4]),
        "beyond_value_at_risk": outcomes < ends[1],
        "call": np.sign(logs[:, MEDIAN]),
        "move": np.sign(outcomes),
        "later_move": np.sign(np.nan_to_num(ReturnLabel(horizon, "next-close").outcomes(own)[:, 0])),
    }
    return pl.DataFrame(rows).filter(kept & (own.days > pretrained.CUT_OFF) if learned else kept)


def _record(rows: pl.DataFrame) -> dict[str, Any]:
    """Direction must hold from the next close and beyond the drift, so that no bounce or rally passes."""
    call, move, later, horizon = pl.col("call"), pl.col("move"), pl.col("later_move"), rows["horizon"][0]
    timing = rows.with_columns(gain=(call - call.mean()) * (later - later.mean()))
    daily = timing.group_by("day").agg(pl.sum("gain"), pl.len()).sort("day")
    test = Evidence.of_ratio(daily["gain"].to_numpy(), daily["len"].to_numpy()).test(horizon)
    record = rows.select(
        pl.first("horizon"),
        pl.mean("inside_80", "inside_98", "beyond_value_at_risk"),
        first_day=pl.min("day").cast(pl.String),
        forecasts=pl.len(),
        independent_periods=pl.n_unique("day") // horizon,
        rose=(move > 0).mean(),
        direction_right=(call == move).filter(call * move != 0).mean(),
    ).row(0, named=True)
    return record | {"beats_coin": _is_clear(test) and (record["direction_right"] or 0) > 0.5}
