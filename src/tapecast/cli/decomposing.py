"""`decompose`, and the `cache` of decompositions."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast, get_args

import typer

from tapecast.cli.options import Output, Printed, argument
from tapecast.cli.reading import read_market
from tapecast.errors import InputError
from tapecast.flags import flag
from tapecast.names import name_list
from tapecast.outputs import TABLES, check_file, new_file
from tapecast.read_options import ReadOptions

if TYPE_CHECKING:
    import polars as pl

    from tapecast.market import Market

PICTURES = (".svg", ".html")
MOST_PICTURED = 16  # symbols
WHOLE = "For looking at only: each value depends on later prices. To forecast, use --window."


def decompose(
    data: Annotated[list[str], argument("DATA", "Order books, bars, closes, or one series without times.")],
    *,
    out: Path = flag("FILE", "A table (.parquet, .csv) or a picture (.svg, .html).", default=...),
    window: int | None = typer.Option(
        None, metavar="N", min=2, help="Decompose the N prices up to each row alone, so none sees the future."
    ),
    method: str = flag(
        "NAME",
        "ceemdan, ceemdan-original, eemd, emd, wavelet, wavelet-denoised or fourier.",
        default="ceemdan",
    ),
    modes: int = typer.Option(3, metavar="N", min=1, max=32, help="Modes beside the trend."),
    trials: int = flag("N", "Noisy copies in CEEMDAN and EEMD.", default=100),
    noise: float = flag("SHARE", "Their noise, as a share of the standard deviation.", default=0.2),
    target: list[str] | None = flag("SYMBOL", "Decompose only these."),
    reading: ReadOptions,
    output: Output,
) -> None:
    """Split prices into oscillating modes and a trend, as a table or a picture."""
    from tapecast.features.mode_table import mode_table, price_table, rebased
    from tapecast.features.modes import Decomposition, Method
    from tapecast.io.writing import write_table
    from tapecast.market.market import Market, places_of

    suffix, methods = out.suffix.lower(), [name for name in get_args(Method) if name != "none"]
    if method not in methods:
        raise InputError(f"There is no --method {method!r}. Choose from {', '.join(methods)}.")
    check_file(out, *TABLES, *PICTURES, overwrite=output.overwrite)
    source = _read(data, reading)
    prices = price_table(source) if isinstance(source, Market) else source
    if targets := name_list(target):
        places_of(targets, prices["symbol"].unique().sort().to_list())  # refuses one that the data lacks
        prices = prices.filter(prices["symbol"].is_in(targets))
    remark = f"Each value is from the {window:,} prices up to it, and no later one." if window else WHOLE
    if window and isinstance(source, Market) and _may_be_adjusted(source):
        prices, remark = rebased(prices), f"{remark} The first close is 100."
    if suffix in PICTURES and (count := prices["symbol"].n_unique()) > MOST_PICTURED:
        raise InputError(
            f"A picture holds {MOST_PICTURED} symbols, and the data has {count:,}. Choose some with --target."
        )
    table = mode_table(prices, Decomposition(cast(Method, method), modes, trials, noise), window)

    if suffix in TABLES:
        write_table(table, out, overwrite=output.overwrite)
    else:
        from tapecast.report.mode_picture import draw_modes

        with new_file(out, overwrite=output.overwrite) as draft:
            picture = draw_modes(table, f"Modes by {method}. {remark}", page=suffix == ".html")
            draft.write_text(picture, encoding="utf-8")
    summary = {"out": out, "rows": len(table), "window": window, "sees_future": not window}
    output.print(summary, f"Wrote the modes of {len(table):,} prices to {out}", remark)


def cache(*, clear: bool = flag("", "Delete every entry.", default=False), output: Printed) -> None:
    """Show or clear the disk cache of decompositions."""
    from tapecast.features import cache

    folder, capacity = cache.folder(), cache.capacity()
    if clear:
        cache.clear()
    sizes = [status.st_size for status in cache.entries().values()]
    output.print(
        {"folder": folder, "entries": len(sizes), "bytes": sum(sizes), "capacity": capacity},
        f"Folder:  {folder} (set by TAPECAST_CACHE)",
        f"Entries: {len(sizes):,}",
        f"Size:    {sum(sizes) / 1e9:.2f} of {capacity / 1e9:g} GB (set by TAPECAST_CACHE_GB)",
    )


def _read(data: list[str], reading: ReadOptions) -> "Market | pl.DataFrame":
    from tapecast.market.series import read_series

    try:
        return read_market(data, reading)
    except InputError:
        if (series := read_series(data, reading)) is None:
            raise
    if reading.every:
        raise InputError("--every sets the clock of order books, and this is a bare series. Leave it out.")
    return series


def _may_be_adjusted(market: "Market") -> bool:
    adjusting = market.notes["columns"].keys() & {"high", "adj_close", "adj_factor", "prev_close"}
    return market.kind == "bars" and bool(adjusting)
