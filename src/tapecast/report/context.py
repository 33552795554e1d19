"""The horizon and the models that a report looks at closely."""

from functools import cached_property

import polars as pl

from tapecast.evaluation.leaderboard import ranked_scores
from tapecast.evaluation.panel import NO_CHANGE, calendar, rows_of
from tapecast.evaluation.records import horizon_label
from tapecast.evaluation.run import Run
from tapecast.evaluation.scoring import Scoring
from tapecast.report.style import GREY, PALETTE


class ReportContext:
    """The verdict's horizon, its model, and the next best models for as long as the colours last."""

    def __init__(self, run: Run) -> None:
        self.run = run
        verdict = run.metrics["verdict"]
        self.horizon: int = verdict["horizon"]
        self.label = horizon_label(self.horizon, run.settings)
        scores = [score for score in ranked_scores(run.metrics)[self.horizon] if score["model"] != NO_CHANGE]
        self.scores = sorted(scores, key=lambda score: score["model"] != verdict["model"])
        self.shown = self.scores[: len(PALETTE)]
        self.best = self.scores[0]

    def colour(self, model: str) -> str:
        return dict(zip((score["model"] for score in self.shown), PALETTE, strict=False)).get(model, GREY)

    def first_seed(self) -> pl.LazyFrame:
        """The best model's forecasts whose outcome is known."""
        seed = next(iter(self.best["by_seed"]))
        return rows_of(self.run.forecast_source.lazy(), seed, self.horizon).drop_nulls(["actual", "forecast"])

    @cached_property
    def scoring(self) -> Scoring:
        run, seeds = self.run, [seed for score in self.shown for seed in score["by_seed"]]
        return Scoring(run.forecast_source, run.quote_source, run.settings["kind"], self.horizon, seeds)

    @cached_property
    def calendar(self) -> pl.DataFrame:
        return calendar(self.run.quote_source)

    @cached_property
    def typical_symbol(self) -> str:
        """The stock with the best model's median R², so that the example flatters nobody."""
        r2 = {symbol: own["r2_percent"] for symbol, own in self.best["by_symbol"].items()}
        ranked = sorted((symbol for symbol in r2 if r2[symbol] is not None), key=r2.__getitem__)
        return ranked[(len(ranked) - 1) // 2]
