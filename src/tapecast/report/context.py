"""The horizon and the models that a report looks at closely."""

from collections.abc import Mapping
from functools import cached_property
from itertools import compress

import polars as pl

from tapecast.evaluation.leaderboard import ranked_scores
from tapecast.evaluation.panel import NO_CHANGE, calendar, rows_of
from tapecast.evaluation.records import Figures, horizon_label
from tapecast.evaluation.run import Run
from tapecast.evaluation.scoring.metrics import R2, RANK_IC, TIMING
from tapecast.evaluation.scoring.tallies import Tallies
from tapecast.presentation import Chart
from tapecast.report.style import GREY, PALETTE, new_figure

MAX_NAMED = 30  # stocks or days along one axis


class ReportContext:
    """The verdict's horizon, its model, and the next best models for as long as the colours last."""

    def __init__(self, run: Run, model: str, horizon: int) -> None:
        self.run, self.horizon, self.label = run, horizon, horizon_label(horizon, run.settings)
        scores = [score for score in ranked_scores(run.metrics)[horizon] if score["model"] != NO_CHANGE]
        self.scores = sorted(scores, key=lambda score: score["model"] != model)
        self.shown = self.scores[: len(PALETTE)]
        self.best = self.scores[0]
        self.has_unit = model not in run.settings["unitless"]
        self.daily_metric = RANK_IC if RANK_IC.test_of(self.best) else R2 if self.has_unit else TIMING

    def colour(self, model: str) -> str:
        return dict(zip((score["model"] for score in self.shown), PALETTE, strict=False)).get(model, GREY)

    def bars(
        self, title: str, figures: Mapping[str, Figures], unit: str, note: str = "", *, wide: bool = False
    ) -> list[Chart]:
        """A bar for each shown model and each of its keys, or a dot if they are many. One key is no chart."""
        shown = {one["model"]: figures[one["model"]] for one in self.shown if one["model"] in figures}
        keys = list(dict.fromkeys(key for own in shown.values() for key in own if own[key] is not None))
        named = len(keys) <= MAX_NAMED
        figure = new_figure(
            "", unit, xaxis_type="category", xaxis_showticklabels=named, yaxis_hoverformat=".3~r"
        )
        marks = {"type": "bar"} if named else {"type": "scatter", "mode": "markers"}
        for model, own in shown.items():
            values = [own.get(key) for key in keys]
            figure.add_trace(
                marks | {"x": keys, "y": values, "name": model, "marker_color": self.colour(model)}
            )
        return [Chart(title, figure, note, wide)] * (len(keys) > 1)

    def first_seed(self) -> pl.LazyFrame:
        """The best model's forecasts whose outcome is known."""
        seed = next(iter(self.best["by_seed"]))
        return rows_of(self.run.forecast_source.lazy(), seed, self.horizon).drop_nulls(["actual", "forecast"])

    @cached_property
    def tallies(self) -> Tallies:
        run, seeds = self.run, [seed for score in self.shown for seed in score["by_seed"]]
        rows = run.forecast_source.lazy().filter(pl.col("model").is_in([NO_CHANGE, *seeds]))
        return Tallies(rows, run.quote_source, run.settings, self.horizon, [self.daily_metric])

    @cached_property
    def calendar(self) -> pl.DataFrame:
        return calendar(self.run.quote_source)

    @cached_property
    def r2_by_symbol(self) -> dict[str, float]:
        """The best model's, highest first, for the stocks that count in its mean."""
        counted = set(compress(self.tallies.panel.symbols, self.tallies.counted))
        found = {symbol: R2.of(own) for symbol, own in self.best["by_symbol"].items() if symbol in counted}
        known = [(symbol, r2) for symbol, r2 in found.items() if r2 is not None]
        return dict(sorted(known, key=lambda pair: -pair[1]))
