"""The section on how the forecasts rank stocks."""

from collections.abc import Mapping

from tapecast.evaluation.leaderboard import entry_price, number
from tapecast.evaluation.records import Figures, horizon_label
from tapecast.report.context import ReportContext
from tapecast.report.parts import Chart, Section, Table
from tapecast.report.style import new_figure

MAX_GROUPS_DRAWN = 30


def diagnostics_section(context: ReportContext) -> Section:
    found = {score["model"]: score["diagnostics"] for score in context.scores if "diagnostics" in score}
    if not found:
        return Section("Ranking")
    settings = context.run.settings
    quantiles = {
        model: dict(zip("12345", one["quantile_returns_bp"], strict=False)) for model, one in found.items()
    }
    decay = {
        model: {horizon_label(int(held), settings): ic for held, ic in one["decay"].items()}
        for model, one in found.items()
    }
    groups = {model: one["by_group"] for model, one in found.items()}
    in_quantiles = (
        f"Each step's stocks in fifths, lowest forecast first, over {context.label}, less their mean."
    )
    parts: list[Chart | Table] = [
        *_bars(context, "Return by quantile", quantiles, "Return, bp", in_quantiles),
        *_bars(
            context, "Rank IC by holding period", decay, "Rank IC", "A signal that lasts needs less trading."
        ),
        *_bars(
            context, "Rank IC by year", {model: one["by_year"] for model, one in found.items()}, "Rank IC"
        ),
        *_bars(context, f"Rank IC within each {settings['groups']}", groups, "Rank IC"),
    ]
    turnover = [
        {
            "Model": model,
            "Rank autocorrelation": number(one["rank_autocorrelation"], ".3f"),
            "Top fifth replaced": number(one["quantile_turnover"][-1], ".1%"),
            "Bottom fifth replaced": number(one["quantile_turnover"][0], ".1%"),
        }
        for model, one in found.items()
    ]
    by_group = [
        {"Group": group} | {model: number(own.get(group), ".3f") for model, own in groups.items()}
        for group in next(iter(groups.values()))
    ]
    parts += [
        Table(f"Turnover after {context.label}", turnover),
        Table("Rank IC by group", by_group, folded=True),
    ]
    entry = entry_price(context.run.metrics["tradable_entry"])
    return Section("Ranking", parts, f"Returns start at {entry}, and are before costs.")


def _bars(
    context: ReportContext, title: str, figures: Mapping[str, Figures], unit: str, note: str = ""
) -> list[Chart]:
    """One bar per model and key. One key makes no chart, and nor do too many to read."""
    keys = [key for key, value in next(iter(figures.values())).items() if value is not None]
    if not 1 < len(keys) <= MAX_GROUPS_DRAWN:
        return []
    figure = new_figure(y_title=unit, xaxis_type="category", yaxis_hoverformat=".3~g")
    for model in (score["model"] for score in context.shown if score["model"] in figures):
        values = [figures[model].get(key) for key in keys]
        figure.add_bar(x=keys, y=values, name=model, marker_color=context.colour(model))
    return [Chart(title, figure, note)]
