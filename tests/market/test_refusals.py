import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapecast.errors import InputError
from tapecast.market import read

HEADER = "date,open,high,low,close"
GOOD = "2024-01-02,9,11,9,10"
BOOK = ["time,symbol,bid1,bsize1,ask1,asize1", "2024-01-02 10:00:00,A,9.5,100,11,1"]


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (b"", {}, "ACME.csv is empty"),
        ([HEADER], {}, "ACME.csv has column names but no rows"),
        (["date,open,high,low", "2024-01-02,9,11,9"], {}, "no column for close.*--column close=THEIRS"),
        (["open,high,low,close", "9,11,9,10"], {}, "no column for timestamp"),
        ([GOOD, GOOD], {}, "fit two readings.*open=2.*close=5 or .*open=5"),
        ([f"{HEADER},Close", f"{GOOD},10"], {}, "both 'close' and 'Close' could be close"),
        (["A title", HEADER, GOOD, "", "2024-01-03,9,11,9,ten"], {}, "row 5, column 'close': 'ten' is not a"),
        (["date;close", "2024-01-02;1,234"], {}, "'1,234' has either a decimal comma or a thousands"),
        ([HEADER, "2024-01-02,9,11,9,9.5", '2024-01-03,9,11,9,"9,5"'], {}, "row 3.*'9,5' is not a number"),
        ([HEADER, GOOD, "2024-01-03,9,1,234.5,9,10"], {}, "row 3 has 6 cells, but the header names 5"),
        ([HEADER, GOOD, '2024-01-03,"9,11,9,10', GOOD], {}, "row 3: a quotation mark"),
        (f"{HEADER}\n{GOOD}\n2024-01-03,9,1", {}, "row 3: the file ends in mid-row"),
        ([HEADER, GOOD, "2024-02-30,9,11,9,10"], {}, "row 3, column 'date': '2024-02-30' is not a date"),
        ([HEADER, ",9,11,9,10", GOOD], {}, "row 2, column 'date': an empty cell is not a date"),
        ([HEADER, "13/01/2024,9,11,9,10", "01/14/2024,9,11,9,10"], {}, "row 2.*'13/01/2024' is not a date"),
        ([HEADER, "01/02/2024,9,11,9,10"], {}, "row 2.*2 January 2024 or 1 February 2024.*--date-format"),
        (
            [HEADER, "01/22/2024,9,11,9,10"],
            {"date_format": "%d/%m/%Y"},
            "does not fit --date-format %d/%m/%Y",
        ),
        ([HEADER, "01/22/2024,9,11,9,10"], {"date_format": "%Q"}, "--date-format %Q"),
        ([HEADER, GOOD], {"date": "2024-01-02"}, "has dates of its own"),
        ([HEADER, GOOD], {"date": "soon"}, "--date soon is not a date"),
        ([HEADER, GOOD], {"columns": {"settle": "close"}}, "'settle' is not a name that tapecast uses"),
        ([HEADER, GOOD], {"columns": {"close": "Settle"}}, "has no such column. It has date, open"),
        ([BOOK[0], "10:00:00,A,9,1,11,1"], {}, "no dates that.*--date YYYY-MM-DD"),
        ([*BOOK, "2024-01-02 10:00:03,,9,1,11,1"], {}, "row 3, column 'symbol': an empty cell names no"),
        (BOOK, {"symbol": "B"}, "--symbol is for files that do not"),
        ([HEADER + ",x" * 20_000, GOOD], {}, "20,005 columns, and the limit is 20,000"),
        (b"PAR1 and no more", {}, "damaged Parquet"),
        (b"ARROW1 and no more", {}, "damaged Feather"),
        ([HEADER, "1970-01-01,9,11,9,10"], {}, "every row was set aside .1 with a time of 0"),
        (b"PK\x03\x04 and no more", {}, "not a zip file"),
        (b"\x89PNG\r\n\x1a\n\x81\x00\x8d\xff", {}, "is not text"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(save, contents, options, message):
    with pytest.raises(InputError, match=message):
        read(save(contents), **options)


def test_bad_sources(save, tmp_path):
    (tmp_path / "empty").mkdir()
    listed = pl.DataFrame({"date": ["2024-01-02"], "open": [[1]], "high": 1, "low": 1, "close": 1})
    for source, message in [
        (tmp_path / "*.csv", "No file or folder matches"),
        (tmp_path / "empty", "holds no data files"),
        ([], "No data was named"),
        ({"close": [1]}, "Cannot read a dict"),
        (listed, "column 'open' holds List"),
    ]:
        with pytest.raises(InputError, match=message):
            read(source)
    with pytest.raises(InputError, match=r"b.csv holds order books and .*a.csv bars"):
        read([save([HEADER, GOOD], "a.csv"), save(BOOK, "b.csv")])


@settings(max_examples=150)
@given(
    st.sampled_from(["\n".join([HEADER, GOOD, "2024-01-03,9,11,9,10"]), "\n".join([*BOOK, BOOK[1]])]),
    st.lists(
        st.tuples(st.integers(0, 110), st.integers(0, 12), st.text(',;\n"-.:0 19eT/\x00é', max_size=9)),
        max_size=3,
    ),
)
def test_damage_never_ends_in_a_traceback(tmp_path_factory, text, edits):
    for place, length, insert in edits:
        text = text[:place] + insert + text[place + length :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(text.encode())
    try:
        market = read(path)
    except InputError:
        return
    assert (market.price[market.present] > 0).all()
