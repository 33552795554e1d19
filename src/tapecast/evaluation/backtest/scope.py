"""What a backtest trades: which models, horizon, symbols and steps, under which rules, and with how much."""

from collections.abc import Sequence

import numpy as np

from tapecast.errors import InputError
from tapecast.evaluation.backtest.periods import Periods
from tapecast.evaluation.panel import NO_CHANGE, Panel, calendar, distinct, rows_of
from tapecast.evaluation.records import horizon_label, run_clock
from tapecast.evaluation.run import Run
from tapecast.market.by_symbol import Spellings
from tapecast.market.time.durations import parse_steps
from tapecast.names import listed, name_list
from tapecast.trading.options import BAR_CAPITAL, BOOK_STAKE, BacktestOptions


class Scope:
    def __init__(self, run: Run, options: BacktestOptions) -> None:
        self.run, self.options, is_book = run, options, run.settings["kind"] == "book"
        self.horizon = _choose_horizon(run, options.horizon)
        self.models = _choose_models(run, name_list(options.model))
        self.forecasts = {
            name: rows_of(run.forecast_source.lazy(), name, self.horizon) for name in self.models
        }
        self.unitless = [name for name in self.models if name.partition("#")[0] in run.settings["unitless"]]

        # From the first forecast to the last one's outcome.
        offered = Panel.of(rows_of(run.forecast_source.lazy(), NO_CHANGE, self.horizon))
        times, days, stretch = (column.to_numpy() for column in calendar(run.quote_source))
        first, last = np.searchsorted(times, offered.times[[0, -1]])
        stop = last + self.horizon + 1
        if is_book:  # quotes may run on into a morning that was not tested
            stop = min(stop, np.searchsorted(days, days[last], side="right"))
        self.panel = Panel(times[first:stop], _choose_symbols(offered.symbols, name_list(options.target)))
        self.days, self.stretch = days[first:stop], stretch[first:stop]
        self.periods = Periods.of(self.days, run.settings["kind"], run.settings["step_ms"])

        self.exchange = options.exchange or run.details.get("reading", {}).get("exchange")
        self.rules = options.rules_of(self.panel.symbols, self.exchange, options.maker_bp)
        self.capital = options.capital or (BOOK_STAKE * len(self.rules) if is_book else BAR_CAPITAL)


def _choose_symbols(known: tuple[str, ...], targets: Sequence[str]) -> tuple[str, ...]:
    matches = Spellings(known).match(targets)
    for target in targets:
        if target not in matches:
            raise InputError(f"The run has no forecasts of {target!r}. It has {listed(known)}.")
    return tuple(sorted(set(matches.values()))) or known


def _choose_horizon(run: Run, asked: int | str | None) -> int:
    horizon = None if asked is None else parse_steps(asked, run_clock(run.settings))
    known = distinct(run.forecast_source, "horizon").sort().to_list()
    if not known:
        raise InputError("The run has no forecasts to trade.")
    if horizon is not None and horizon not in known:
        held = ", ".join(f"{steps} ({horizon_label(steps, run.settings)})" for steps in known)
        raise InputError(f"The run has no horizon of {horizon} steps. It has {held}.")
    verdict = run.metrics["verdict"]
    usual = verdict["lasts_to"] if run.settings["kind"] == "book" else verdict["horizon"]
    return int(horizon or usual or known[-1])


def _choose_models(run: Run, models: Sequence[str]) -> list[str]:
    known = distinct(run.forecast_source, "model").to_list()
    spelled = {name.lower(): name for name in known} | {name: name for name in known}
    chosen = []
    for model in models:
        if not (name := spelled.get(model, spelled.get(model.lower()))):
            raise InputError(f"The run has no model {model!r}. It has {', '.join(known)}.")
        chosen.append(name)
    first_seeds = [model for model in known if model != NO_CHANGE and "#" not in model]
    return list(dict.fromkeys(chosen or first_seeds or [NO_CHANGE]))
