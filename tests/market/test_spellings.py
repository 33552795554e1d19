"""One small table, saved in the ways that people save it."""

import datetime
import gzip
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import zstandard
from hypothesis import example, given
from hypothesis import strategies as st

from tapecast.errors import InputError
from tapecast.market import read

DAYS = [datetime.date(2024, 1, day) for day in (11, 12, 15, 16)]
CLOSES = [1203.5, 1210.25, 1198.0, 1221.75]
VOLUMES = [1_250_000, 980, 2_400_000, 15_000]
NAMES = ["date", "symbol", "open", "high", "low", "close", "volume"]


def lines(separator=",", day=str, number=str, names=NAMES):
    rows = [
        [day(date), "000042", *map(number, (close - 1, close + 5, close - 5, close, volume))]
        for date, close, volume in zip(DAYS, CLOSES, VOLUMES, strict=True)
    ]
    quoted = [[f'"{cell}"' if separator in cell else cell for cell in row] for row in [names, *rows]]
    return [separator.join(row) for row in quoted]


def check(market, symbol="000042"):
    assert market.symbols == (symbol,)
    assert market.times.astype("datetime64[D]").tolist() == market.days.tolist() == DAYS
    assert market.clock.daily
    assert (market.price.ravel().tolist(), market.fields["volume"].ravel().tolist()) == (CLOSES, VOLUMES)


def european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


HEAD, *ROWS = lines()
LAYOUTS = {
    "semicolons": lines(";"),
    "tabs": lines("\t"),
    "bars": lines("|"),
    "aligned with spaces": ["  " + line.replace(",", "    ") for line in lines()],
    "spaces after commas": [line.replace(",", ", ") for line in lines()],
    "all quoted, with spaces": ['"' + line.replace(",", '", "') + '"' for line in lines()],
    "capitals and units": lines(names=[" DATE", "<Ticker>", "Open ", "HIGH", "Low", "Close (USD)", "Vol."]),
    "one-letter names": lines(names=["t", "symbol", "o", "h", "l", "c", "v"]),
    "titles and totals": [
        "Daily prices",
        "Source: open data, close of day",
        "",
        *lines(),
        "",
        "Total,,1,2,3,4,5",
    ],
    "separator line": ["sep=;", *lines(";")],
    "units and empty rows": [HEAD, ",,USD,USD,USD,USD,shares", ROWS[0], "", "   ", *ROWS[1:], ",,,,,,"],
    "files joined": [HEAD, *ROWS[:2], HEAD, *ROWS[2:]],
    "index column": [f",{HEAD}", *(f"{number},{row}" for number, row in enumerate(ROWS))],
    "dates as the index": [HEAD.removeprefix("date"), *ROWS],
    "trailing separators": [HEAD, *(f"{row},," for row in ROWS)],
    "newest first": [HEAD, *ROWS[::-1]],
    "codes kept as text": [HEAD, *(row.replace("000042", "'000042") for row in ROWS)],
    "codes as formulas": [HEAD, *(row.replace("000042", '"=""000042"""') for row in ROWS)],
    "dollars and thousands": lines(number=lambda value: f"${value:,}"),
    "decimal commas": lines(";", number=lambda value: str(value).replace(".", ",")),
    "thousands points": lines(";", number=european),
    "thousands spaces": lines(";", number=lambda value: european(value).replace(".", "\u202f")),
    "millions": lines(number=lambda value: f"{value / 1e6}M" if value > 1e6 else str(value)),
    "ten thousands": lines(number=lambda value: f"{value / 1e4}万" if value > 1e4 else str(value)),
    "exponents": lines(number=lambda value: f"{value:.6E}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(save, layout):
    check(read(save(LAYOUTS[layout])))


@pytest.mark.parametrize(
    "form",
    [
        *("%Y%m%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y"),
        *("%d/%m/%y", "%y/%m/%d", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%A, %B %d, %Y"),
        *("%Y-%m-%d 15:00", "%m/%d/%Y 4:00:00 PM", "%Y-%m-%dT00:00:00+09:00", "%Y-%m-%d 23:00:00-05:00"),
    ],
)
def test_date_spellings(save, form):
    check(read(save(lines(day=lambda date: date.strftime(form)))))


@pytest.mark.parametrize("zone", [0, -5, 8])
@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_an_epoch_of_local_midnight_keeps_its_date(save, zone, unit):
    def epoch(date):
        return str(((date - datetime.date(1970, 1, 1)).days * 86_400 - zone * 3600) * unit)

    check(read(save(lines(day=epoch))))


def test_spreadsheet_serials(save):
    check(read(save(lines(day=lambda date: str((date - datetime.date(1899, 12, 30)).days)))))


@given(
    st.lists(
        st.dates(datetime.date(1995, 1, 1), datetime.date(2014, 1, 1)), min_size=1, max_size=5, unique=True
    ),
    st.booleans(),
)
@example([datetime.date(2000, 1, 1), datetime.date(1999, 1, 2)], False)
def test_day_and_month_are_read_rightly_or_refused(dates, day_first):
    form = "%d/%m/%Y" if day_first else "%m/%d/%Y"
    frame = pl.DataFrame(
        {"date": [date.strftime(form) for date in dates], "open": 1, "high": 1, "low": 1, "close": 1}
    )
    if any(date.day > 12 for date in dates) or all(date.day == date.month for date in dates):
        assert read(frame).days.tolist() == sorted(dates)
    else:
        with pytest.raises(InputError, match="--date-format %m/%d/%Y or %d/%m/%Y"):
            read(frame)
    assert read(frame, date_format=form).days.tolist() == sorted(dates)


@pytest.mark.parametrize(
    ("names", "cells", "options"),
    [
        ("timestamp", "2024-03-04T13:05:0{}.500", {}),
        ("timestamp", "2024-03-04T13:05:0{}.500000000Z", {}),
        ("timestamp", "2024-03-04 13:05:0{}.5+08:00", {}),
        ("timestamp", "2024030413050{}500", {}),
        ("timestamp", "170955750{}.5", {}),
        ("timestamp", "170955750{}500000000", {}),
        ("timestamp", "04/03/2024 1:05:0{}.5 PM", {"date_format": "%d/%m/%Y"}),
        ("timestamp", "04/03/2024 13.05.0{}.500", {"date_format": "%d/%m/%Y %H.%M.%S.%f"}),
        ("date,time", "04/03/2024,13:05:0{}.5", {"date_format": "%d/%m/%Y"}),
        ("date,time", "04/03/2024,13050{}500", {"date_format": "%d/%m/%Y"}),
        ("date,time", "20240304,13050{}500", {}),
        ("date,time", "2024-03-04,2024-03-04 13:05:0{}.5", {}),
        ("time", "4710{}.5", {"date": "2024-03-04"}),
        ("time", "13:05:0{}.500", {"date": datetime.date(2024, 3, 4)}),
    ],
)
def test_time_spellings(save, names, cells, options):
    rows = [f"{cells.format(second)},9,1,11,1" for second in (0, 1)]
    market = read(save([f"{names},bid1,bsize1,ask1,asize1", *rows]), every="100ms", **options)
    assert [str(time) for time in market.times[[0, -1]]] == [
        "2024-03-04T13:05:00.500",
        "2024-03-04T13:05:01.500",
    ]


CHINESE = ["日期", "股票代码", "开盘", "最高", "最低", "收盘", "成交量"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_encodings_and_line_ends(save, encoding, line_end):
    check(read(save(line_end.join(lines(names=CHINESE)), encoding=encoding)))


@pytest.mark.parametrize("symbol", ["Guë Bänä-Biçtâsî", "Nestlé", "瑰跌"])
def test_what_is_valid_as_utf8_is_read_so(save, symbol):
    check(read(save([line.replace("000042", symbol) for line in lines()])), symbol)


def test_the_only_name_in_gbk_may_stand_anywhere(save):
    days = np.arange("1990-01-01", "2012-01-01", dtype="datetime64[D]")
    rows = [f"{day},10,11,9,10,{'停牌一小时' * (place == 4000)}" for place, day in enumerate(days)]
    assert len(read(save(["date,open,high,low,close,note", *rows], encoding="gbk"))) == len(days)


@pytest.mark.parametrize("stray", [b"\xe9x", b"\xb9"])
@pytest.mark.parametrize(
    ("symbol", "encoding"), [("贵州茅台", "utf-8"), ("Société", "utf-8-sig"), ("贵州茅台", "gbk")]
)
def test_one_bad_byte_garbles_no_name(save, symbol, encoding, stray):
    days = np.arange("2000-01-01", "2000-02-01", dtype="datetime64[D]")
    text = "date,symbol,close,note\n" + "".join(f"{day},{symbol},10,\n" for day in days)
    damaged = save(text.encode(encoding).replace(b"\n2000-01-09", stray + b"\n2000-01-09"))
    if (encoding, stray) == ("gbk", b"\xe9x"):  # which is one more character
        assert read(damaged).symbols == (symbol,)
    else:
        with pytest.raises(InputError, match=r"row 9 is not (UTF-8|GB2312) like the other rows"):
            read(damaged)


@pytest.mark.parametrize(
    ("symbol", "encoding"), [("Münchener Rück", "cp1252"), ("トヨタ", "cp932"), ("平安银行", "gbk")]
)
def test_a_sound_file_is_not_called_damaged(save, symbol, encoding):
    check(read(save([line.replace("000042", symbol) for line in lines()], encoding=encoding)), symbol)


def test_western_encoding(save):
    check(read(save(["Cours de clôture", *lines(";", number=lambda value: f"{value} €")], encoding="cp1252")))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_long_file_in_each_encoding(save, encoding):
    days = np.arange("2000-01-01", "2012-01-01", dtype="datetime64[D]")
    rows = [f"{day},上海甲,10,11,9,10,500" for day in days]
    market = read(save([",".join(CHINESE), *rows], encoding=encoding))
    assert (market.symbols, len(market)) == (("上海甲",), len(days))


@pytest.mark.parametrize(("suffix", "pack"), [("gz", gzip.compress), ("zst", zstandard.compress)])
def test_compressed_files(save, suffix, pack):
    text = "\n".join(lines()).encode()
    check(read(save(pack(text[:50]) + pack(text[50:]), f"a.csv.{suffix}")))
    with pytest.raises(InputError, match="cannot be read"):
        read(save(pack(text)[:-9], f"b.csv.{suffix}"))


def typed():
    close = pl.Series(CLOSES)
    return pl.DataFrame(
        {"date": DAYS, "open": close, "high": close, "low": close, "close": close, "volume": VOLUMES}
    )


def test_a_workbook_with_a_sheet_per_stock(tmp_path):
    import xlsxwriter

    with xlsxwriter.Workbook(tmp_path / "prices.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Simulated prices")
        for sheet in ("AAA", "BBB"):
            typed().write_excel(book, sheet, position="B3")
    market = read(tmp_path / "prices.xlsx")
    assert market.symbols == ("AAA", "BBB")
    check(market.select(["BBB"]), "BBB")


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "America/New_York"])
def test_frames(zone):
    frame = typed().with_columns(pl.col("date").cast(pl.Datetime).dt.replace_time_zone(zone))
    indexed = frame.to_pandas().set_index("date")
    stacked = pd.concat({"X": indexed}, axis=1).swaplevel(axis=1)
    for source in (
        frame,
        frame.lazy(),
        indexed,
        indexed.rename_axis(None),
        indexed.astype("Float64"),
        stacked,
    ):
        check(read(source, symbol="X"), "X")


def test_columns_by_name_and_by_position(save):
    mapping = {"date": "Quand", "close": "fin", "symbol": "Titre"}
    check(
        read(save(lines(names=["Quand", "Titre", "open", "high", "low", "Fin", "volume"])), columns=mapping)
    )
    check(read(save(ROWS), columns={name: str(place + 1) for place, name in enumerate(NAMES)}))


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("AAPL Historical Data.csv", "AAPL"),
        ("BRK-B_2019-01-02_2020-01-02.csv", "BRK-B"),
        ("BRK_A.CSV", "BRK_A"),
        ("msft_us_d.csv", "MSFT"),
        ("SZ#000001.txt", "SZ000001"),
        ("daily_600000.SH_202401.csv", "600000.SH"),
        ("7203.csv", "7203"),
        ("200012.csv", "200012"),
        ("IBM/2024.csv", "IBM"),
        ("IBM/20240111.csv", "IBM"),
        ("symbol=IBM/part-0.csv", "IBM"),
        ("old [copy]/IBM.csv", "IBM"),
    ],
)
def test_the_symbol_comes_from_the_name(save, name, symbol):
    check(read(save([re.sub(",(symbol|000042)", "", line) for line in lines()], name)), symbol)


def test_a_folder_or_glob_with_a_file_per_day(save, tmp_path):
    for day, row in zip(DAYS, ROWS, strict=True):
        save([HEAD, row], f"days/{day:%Y}/{day}.csv")
    save(["Simulated prices"], "days/README.txt")
    for source in (tmp_path / "days", f"{tmp_path}/**/2024-*.csv", [tmp_path, tmp_path / "days"]):
        market = read(source)
        check(market)
        assert (market.notes["rows_read"], len(market.notes["files"])) == (4, 4)


def test_a_file_per_day_may_have_its_date_in_its_name_only(save, tmp_path):
    for day, row in zip(DAYS, ROWS, strict=True):
        save([HEAD.partition(",")[2], row.partition(",")[2]], f"{day:%Y%m%d}.csv")
    check(read(tmp_path))


def test_a_workbook_with_dates_and_times_in_cells_of_their_own(tmp_path):
    when = datetime.datetime(2024, 3, 4, 9, 30, 3)
    row = {"date": when.date(), "time": when.time(), "bid1": 9, "bsize1": 1, "ask1": 11, "asize1": 1}
    pl.DataFrame([row]).write_excel(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx").times.tolist() == [when]


@pytest.mark.parametrize("tickers_first", [False, True])
def test_stacked_columns_as_pandas_saves_them(tmp_path, tickers_first):
    bars = typed().to_pandas().set_index("date")
    frame = pd.concat({"AAA": bars * 2, "BBB": bars}, axis=1)
    frame = frame if tickers_first else frame.swaplevel(axis=1).sort_index(axis=1)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_excel(tmp_path / "b.xlsx")
    frame.to_parquet(tmp_path / "c.parquet")
    if not tickers_first:
        frame.reset_index().to_csv(tmp_path / "d.csv")
    for path in tmp_path.iterdir():
        check(read(path).select(["BBB"]), "BBB")
