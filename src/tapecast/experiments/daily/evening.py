"""One call of `daily`.

The forecasts are logged first, then the account that follows from them, and the orders come last. Each file
is replaced in one step, so the next call goes on from wherever one was cut short.
"""

import shutil
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tapecast import parallel
from tapecast.errors import InputError, option
from tapecast.evaluation.backtest import backtest
from tapecast.evaluation.backtest.bars import benchmark_of
from tapecast.evaluation.panel import rows_of
from tapecast.experiments.daily.account import PaperAccount, reconcile
from tapecast.experiments.daily.feed import FeedError, fault_of, is_current, symbols_quoted
from tapecast.experiments.daily.folder import LOG, ORDERS, Setup, State, kept_options, locked
from tapecast.experiments.daily.record import YEAR, Expected, Promise, daily_scores
from tapecast.experiments.daily.result import Evening
from tapecast.experiments.daily.retraining import forecast_from, noting_failure, reviewed
from tapecast.experiments.evaluate import evaluate
from tapecast.io.writing import write_table
from tapecast.labels import ReturnLabel
from tapecast.market.market import DAY_MS, Market
from tapecast.market.reading import as_market
from tapecast.names import listed
from tapecast.outputs import new_file, work_folder
from tapecast.trading.orders import check_account, order_notes, order_table
from tapecast.trading.portfolios import Infeasible
from tapecast.trading.risk import HISTORY
from tapecast.trading.strategy import Strategy
from tapecast.trading.tape import Tape


def daily(
    folder: str | Path,
    data: Any,
    *,
    holdings: Any = None,
    cash: float | None = None,
    force: bool = False,
    jobs: int | None = None,
    **options: Any,
) -> Evening:
    """Catch up to the data's last day: retrain when due, log the forecasts, and write orders and a report.

    Data that is stale, incomplete or unfinished raises an `InputError`, and leaves no `orders.csv`.

    Args:
        folder: Where all is kept from one evening to the next.
        data: Daily bars with their whole history: a `Market`, or anything that `tapecast.read` takes.
        holdings, cash: The broker's, to replace the paper account's. By default cash pays the difference.
        force: Take the last day as it is, though it seems stale, incomplete or unfinished.
        jobs: How many fits run at once. By default all cores work.
        options: For the first call: `model`, `capital`, `refit_every`, `train_days`, `test_from`, and the
            keywords of `Forecaster`, `backtest` and `read`.
    """
    folder, notes = Path(folder), list[str]()
    with locked(folder), parallel.cores(jobs):
        state = State.load(folder)
        setup = kept_options(folder, options, begun=state is not None)
        tables = {"other_tables": [holdings, setup.trading.weights]} if setup.reading.columns else {}
        market = as_market(data, **setup.reading.keywords() | tables)
        if market.kind != "bars" or market.clock.step_ms != DAY_MS or len(market) < 2:
            raise InputError("`daily` takes daily bars, with their whole history.")
        log = [pl.read_parquet(folder / LOG, glob=False)] if (folder / LOG).exists() else []
        reached = log[0]["timestamp"][-1].date() if log else state.first_day if state else market.days[-1]
        if reached not in market.days:
            raise FeedError(f"The data is stale: it lacks {reached}, which was seen before. No orders.")
        issued = folder / "orders" / f"{market.days[-1]}.csv"
        if not force and (fault := fault_of(market, setup, state, issued, holdings)):
            raise FeedError(f"{fault} No orders were written; {option('--force')} takes the data as it is.")

        first = int((market.days < reached).sum()) + len(log)
        if not state or state.tested != setup.kept:
            with noting_failure(notes, "The edited options failed their test.", fatal=not state):
                state = _tested(folder, market, setup, state, first)
        assert state
        state.live |= is_current(market)
        if not is_current(market):
            notes.append(f"This is a replay: the data ends on {market.days[-1]}. Do not place these orders.")
        new = list(forecast_from(first, market, folder / "models", setup, state.earliest_model, notes))
        if new:
            write_table(pl.concat(log + new, how="diagonal"), folder / LOG, overwrite=True)
        evening = _traded(folder, market, setup, state, holdings, cash, issued, notes)
        if evening.new:
            evening.write_report(folder / "report.html")
            write_table(evening.orders, folder / ORDERS, overwrite=True)
        # The dated copy comes last, since it tells the next call that these orders have gone out.
        source, copy = (folder / ORDERS, issued) if evening.new else (issued, folder / ORDERS)
        with new_file(copy, overwrite=True) as draft:
            shutil.copy2(source, draft)
        return evening


def _tested(folder: Path, market: Market, setup: Setup, earlier: State | None, first: int) -> State:
    """Walk forward up to the first evening. A model of these options is then due at step `first`."""
    day = earlier.first_day if earlier else market.days[-1].item()
    known = market.steps(0, int((market.days <= day).sum()))
    start = setup.test_from or known.days[-min(YEAR, max(len(known) * 3 // 10, 1))]
    chosen = setup.fitting.keywords()
    chosen |= {"train_days": setup.train_days, "refit_every": setup.refit_every}
    with work_folder(folder / "test") as work:
        run = evaluate(known, setup.model, test_from=start, explain=False, resume=work, **chosen)
        traded = backtest(run, model=setup.model, capital=setup.capital, **setup.trading.keywords())
        run.save(folder / "test", overwrite=True)
    horizon, excess = traded.summary["horizon"], traded.curves.filter(model=setup.model)["excess"].to_numpy()
    label = ReturnLabel(horizon, run.settings["entry"])
    scores = daily_scores(known, rows_of(run.forecasts, setup.model, horizon), label, excess)
    usable = {name: own[~np.isnan(own)] for name, own in scores.items()}
    expected = {name: Expected.of(own, horizon) for name, own in usable.items() if len(own) > 1}
    verdict, skill = run.metrics["verdict"]["headline"], run.metrics["verdict"]["skill"]
    promise = Promise(verdict=verdict, skill=skill, leak=bool(run.leak), horizon=horizon, expected=expected)
    account = PaperAccount(cash=setup.capital, worth=setup.capital)
    state = earlier or State(first_day=day, promise=promise, account=account, tested={})
    state.promise, state.tested, state.earliest_model = promise, setup.kept, market.days[first - 1].item()
    state.save(folder)
    return state


def _traded(
    folder: Path,
    market: Market,
    setup: Setup,
    state: State,
    holdings: Any,
    cash: float | None,
    issued: Path,
    notes: list[str],
) -> Evening:
    """Take the account through the evenings that it has not seen."""
    log, paper, horizon = pl.read_parquet(folder / LOG, glob=False), state.account, state.promise.horizon
    spec = reviewed(folder / "models" / str(log["trained_to"][-1]), market, notes)
    recent = market.steps(max(int((market.days < state.first_day).sum()) - HISTORY, 0), len(market))
    tape = Tape(recent, setup.trading, np.array(market.symbols)[spec.is_target(market.symbols)], spec.entry)
    tape.ended[:] = False  # real orders cannot spend what a halted holding is worth
    forecasts = log.filter(pl.col("timestamp").is_in(pl.Series(recent.times).implode()), horizon=horizon)
    strategy, account = Strategy(tape, forecasts, horizon), paper.restored(tape)
    shorts, live = strategy.portfolio(-1).shorts, np.flatnonzero(tape.days >= state.first_day)

    def decide(step: int) -> None:
        account.pending = None
        try:
            account.pending = strategy.orders(step, account)
        except Infeasible as error:
            notes.append(f"The holdings were kept. {error}")

    seen, positions = max(paper.growth, default=date.min), []
    for step in live[tape.days[live] > seen].tolist():
        account.settle(tape, step)
        worth = account.worth(tape.marks[step])
        paper.growth[tape.days[step].item()], paper.worth = worth / paper.worth, worth
        decide(step)
        held = pl.DataFrame({"symbol": market.symbols, "shares": account.shares / tape.multiplier})
        positions.append(held.with_columns(timestamp=pl.lit(tape.days[step].item(), pl.Datetime("ms"))))
    mismatches = paper.mismatches(account, tape, ordered=issued.with_stem(str(seen)).exists())
    if positions and mismatches and holdings is None:
        notes.append(
            f"On paper, {listed(mismatches)} changed in other ways than the written orders say, as after a "
            f"missed evening, a halt or a split. If the broker's differ, give {option('--holdings')}."
        )
    paper_cash, differences = account.cash, reconcile(account, tape, holdings, cash)
    check_account(account, tape, shorts=shorts)
    # Rescaled history makes the same holdings differ from the paper ones, which must not repeat the orders.
    told = cash not in (None, paper.cash) or (
        len(differences) and paper.mismatches(account, tape, ordered=False)
    )
    if changed := (positions or told) and (len(differences) or account.cash != paper_cash):
        notes += ["These orders replace those that were written before."] * issued.exists()
        paper.worth = account.worth(tape.marks[-1])
        decide(int(live[-1]))
        issued.unlink(missing_ok=True)
    if positions or changed:
        if (history := folder / "positions.parquet").exists():  # later rows are of a call that was cut short
            positions.insert(0, pl.read_parquet(history, glob=False).filter(pl.col("timestamp") <= seen))
        write_table(pl.concat(positions).filter(pl.col("shares") != 0), history, overwrite=True)
        paper.keep(account, tape)
        state.steps, state.symbols = len(market), symbols_quoted(market, -1)
        state.save(folder)

    net = np.cumprod([paper.growth.get(day, 1) for day in tape.days[live].tolist()])
    excess = net / benchmark_of(tape, live, list(spec.indices), shorts=shorts).growth
    return Evening(
        days=tape.days[live],
        new=not issued.exists(),
        orders=order_table(account, tape, strategy).with_columns(as_of=tape.days[-1].item()),
        differences=differences,
        worth=paper.worth,
        scores=daily_scores(recent, forecasts, ReturnLabel(horizon, spec.entry), excess),
        promise=state.promise,
        subject=f"{spec.name}, trained to {log['trained_to'][-1]}",
        simulated=bool(market.notes.get("simulated")),
        notes=list(dict.fromkeys(notes + order_notes(account, tape))),
    )
