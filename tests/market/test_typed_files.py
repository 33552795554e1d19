"""Small imitations of real files, each against the result that its folder's README states."""

import re

import numpy as np
import pytest

from tapecast.errors import InputError
from tapecast.market import read

STATED = re.compile(
    r"\| `(?P<name>[^`]+)` \| (?P<rows>\d+) rows, (?P<symbols>\d+) symbols?, "
    r"(?P<first>[\d: -]+) to (?P<last>[\d: -]+\d)[^,]*, last (close|mids?) (?P<price>[\d.]*\d)"
)


@pytest.fixture
def typed(real_data):
    return lambda name, **options: read(real_data / "formats" / "typed" / name, **options)


def test_rows_span_and_last_price(real_data, typed):
    stated = list(STATED.finditer((real_data / "formats" / "typed" / "README.md").read_text("utf-8")))
    assert len(stated) > 30
    for result in stated:
        name = result["name"]
        market = typed(name, date_format="%y%m%d" if name == "yymmdd.txt" else None)
        assert (market.present.sum(), len(market.symbols)) == (int(result["rows"]), int(result["symbols"])), (
            name
        )
        moved = market.clock.step_ms if market.notes["stamped_at_start"] and not market.clock.daily else 0
        last = result["last"] if "-" in result["last"] else f"{result['first'][:10]} {result['last']}"
        span = np.array([result["first"], last], "datetime64[ms]") + moved
        assert market.times[[0, -1]].tolist() == span.tolist(), name
        assert market.price[market.present[:, 0], 0][-1] == pytest.approx(float(result["price"])), name


@pytest.mark.parametrize(
    ("name", "cause"), [("yymmdd.txt", "--date-format"), ("header_one_short.csv", "7 cells")]
)
def test_refusals(typed, name, cause):
    with pytest.raises(InputError, match=cause):
        typed(name)


def test_nothing_is_adjusted_twice(typed):
    assert typed("adjusted_ohlc_raw_preclose.csv").price[0, 0] == 42
    assert typed("adjusted_ohlc_with_factor.csv").price[0, 0] == 39.62


def test_odd_bars(typed):
    assert [bad["date"] for bad in typed("close_100x.csv").notes["bad_rows"]] == ["2023-01-18", "2023-02-10"]
    weeks = typed("weekly_last_week_split.csv")
    assert (len(weeks), weeks.price[-1, 0]) == (12, 51.62)
    assert typed("reused_ticker.csv").suspect.sum() == 1
    assert typed("mt5_tickvol.csv").fields["volume"][-1, 0] == 41393
    assert typed("offsets_per_file").present.all(1).sum() == 30


def test_odd_books(typed):
    updates = typed("level_updates.csv")
    assert (updates.depth, updates.price.ravel().tolist()) == (3, [10, 10])
    assert np.isnan(typed("ctp_rounded_max.csv").fields["bid_price"][:, 0, 1]).tolist() == [True] * 4
    assert (np.diff(typed("ctp_zhengzhou_night.csv").price[:, 0]) > 0).all()
    assert (np.diff(typed("ctp_zhengzhou_half_seconds.csv").price, axis=0) == 1).all()
    assert str(typed("tardis_receipt_time.csv", every="1ms").times[0]).endswith("01.124")
    halted = typed("X_2012-06-21_34200000_57600000_message_1.csv")
    seconds = (halted.times[halted.present[:, 0]] - np.datetime64("2012-06-21T09:30")).astype(int) / 1000
    assert not ((seconds > 3) & (seconds < 110)).any()
