"""Trades, flows and plain prices beside order books."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import tapecast
from tapecast.errors import InputError
from tapecast.market import by_day
from tapecast.report.context import ReportContext
from tapecast.report.internals import lead_lag_section

OPEN = datetime(2024, 3, 4, 10)


def at(*seconds):
    return [OPEN + timedelta(seconds=one) for one in seconds]


def quotes_at(times, mid=10.0, symbol="A"):
    book = {"bid_price_1": mid - 0.01, "ask_price_1": mid + 0.01, "bid_size_1": 5.0, "ask_size_1": 5.0}
    return pl.DataFrame({"timestamp": times, "symbol": symbol, **book})


QUOTES = quotes_at(at(0, 1, 4, 600, 601))
TRADES = pl.DataFrame(
    {
        "timestamp": at(-5, 0.5, 0.5, 0.5, 1, 1.001, 300, 601),
        "price": [10.0, 10.01, 10.01, 9.99, 9.99, 10.01, 10, 10],
        "size": [7, 100, 100, 50, 10, 30, 7, 2],
        "side": ["buy", "buy", "buy", "sell", "sell", "buy", "buy", None],
    }
)


def check_sums(market):
    """Tied and identical trades all count. Those before the data and in the break do not."""
    np.testing.assert_allclose(market.fields["amount"][:, 0], [0, 2601.4, 300.3, 0, 0, 0, 20])
    np.testing.assert_allclose(market.extras["signed_amount"][:, 0], [0, 1402.6, 300.3, 0, 0, 0, 0])
    np.testing.assert_allclose(market.fields["last"][:, 0], [np.nan, 9.99, 10.01, 10.01, 10.01, np.nan, 10])
    assert market.features == ("signed_amount",)


BUYS = pl.col("side") == "buy"
SPELLINGS = {
    "plain": TRADES,
    "letters": TRADES.with_columns(pl.col("side").str.to_uppercase().str.head(1), sym=pl.lit("A")),
    "tardis": TRADES.rename({"size": "amount", "timestamp": "local_timestamp"}).with_row_index("id"),
    "binance": TRADES.select(time="timestamp", price="price", qty="size", is_buyer_maker=~BUYS),
    "numbers": TRADES.with_columns(side=2 * BUYS.cast(int) - 1),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_trades_are_summed_over_their_step_from_a_file_or_a_folder(spelling, tmp_path):
    QUOTES.write_csv(tmp_path / "quotes.csv")
    SPELLINGS[spelling].write_csv(tmp_path / "executions.csv")
    check_sums(tapecast.read(tmp_path / "quotes.csv", trades=tmp_path / "executions.csv", every="1s"))
    check_sums(tapecast.read(tmp_path, every="1s"))
    check_sums(tapecast.read(tmp_path, trades=tmp_path / "executions.csv", every="1s"))


def test_other_names_a_converted_table_and_reading_by_day_give_the_same_sums(tmp_path, monkeypatch):
    market = tapecast.read(QUOTES, trades=TRADES.rename({"size": "n"}), columns={"size": "n"}, every="1s")
    check_sums(market)
    check_sums(tapecast.read(market.to_polars(), flows="signed_amount"))
    monkeypatch.setattr(by_day, "ROWS_AT_ONCE", 2)
    check_sums(by_day.read_to_disk([TRADES, QUOTES], tmp_path, every="1s").steps(0, 7))


def test_files_that_are_named_for_their_symbols_find_each_other(tmp_path):
    for symbol, trades in (("AA", TRADES), ("BB", TRADES.tail(1))):
        QUOTES.drop("symbol").write_csv(tmp_path / f"{symbol}_quotes.csv")
        trades.write_csv(tmp_path / f"{symbol}_trades.csv")
    market = tapecast.read(tmp_path, every="1s")
    check_sums(market)
    assert market.fields["amount"][:, 1].sum() == 20


def test_flows_are_summed_and_not_carried():
    quotes = quotes_at(at(0, 0.5, 1, 4)).with_columns(cancelled=pl.Series([1, 2, 3, None]))
    news = pl.DataFrame({"timestamp": at(2, 2), "news": [1, 1]})
    market = tapecast.read(quotes, trades=news, flows="cancelled,news", every="1s")
    assert market.extras["cancelled"][:, 0].tolist() == [1, 5, 0, 0, 0]
    assert market.extras["news"][:, 0].tolist() == [0, 0, 2, 0, 0]


@pytest.mark.parametrize(
    ("trades", "cause"),
    [
        (TRADES.with_columns(pl.col("price") * 1e4), "one unit"),
        (TRADES.with_columns(side=pl.lit("left")), "row 0, column 'side'"),
        (TRADES.with_columns(pl.col("timestamp") + timedelta(hours=5)), "no quotes"),
        (TRADES.drop("side").with_columns(size=TRADES["size"] * pl.Series([1, -1] * 4)), "sizes below 0"),
        (TRADES.drop("size"), "price and size"),
        (TRADES.with_columns(symbol=pl.lit("B")), "no trade in A"),
    ],
)
def test_trades_that_do_not_fit_are_refused(trades, cause):
    with pytest.raises(InputError, match=cause):
        tapecast.read(QUOTES, trades=trades)


@pytest.fixture(scope="module")
def feed():
    """Simulated: A follows the index by two seconds, and its trades' sides by one."""
    rng, count = np.random.default_rng(0), 1500
    seconds = np.arange(count) + 600 * (np.arange(count) >= 1300)
    lead, sides = rng.normal(0, 1e-4, count), rng.choice([-1, 1], count)
    mid = 100 * np.exp(np.cumsum(np.roll(lead, 2) + 1e-4 * np.roll(sides, 1) + rng.normal(0, 1e-4, count)))
    events = seconds - np.random.default_rng(1).uniform(0.25, 0.99, count)
    quotes = quotes_at(at(*events.tolist()), mid).with_columns(mine=rng.normal(size=count))
    times = {"timestamp": at(*(seconds - 0.25).tolist())}
    trades = pl.DataFrame(times | {"symbol": "A", "price": mid, "size": 10, "side": sides})
    index = pl.DataFrame(times | {"symbol": "IDX", "price": 4000 * np.exp(lead.cumsum())})
    return [quotes.filter(rng.random(count) > 0.1), pl.concat([trades, trades[::3]]).sort("timestamp"), index]


def test_an_index_is_read_and_not_forecast_and_the_report_finds_its_lead(feed):
    run = tapecast.evaluate(feed, "ridge", horizon=1, every="1s", jobs=1)
    assert run.forecasts["symbol"].unique().to_list() == ["A"]
    assert run.leaderboard.filter(model="ridge")["r2_percent"].item() > 25
    (row,) = lead_lag_section(ReportContext(run, "ridge", 1)).parts[0].rows
    assert (row["Leader"], row["Follower"]) == ("IDX", "A")
    assert float(row["2 s"]) > 0.4 > 0.15 > abs(float(row["1 s"]))


@pytest.mark.parametrize("to_disk", [False, True])
def test_an_index_that_runs_for_longer_sets_neither_the_step_nor_the_days(to_disk, tmp_path, monkeypatch):
    quotes, day = quotes_at(at(*range(0, 300, 3))), 86_400
    seconds = [*range(-day, 900 - day, 5), *range(-5000, 5000, 5), *range(day, day + 900, 5)]
    index = pl.DataFrame({"timestamp": at(*seconds), "symbol": "IDX", "price": 4000.0})
    monkeypatch.setattr(by_day, "ROWS_AT_ONCE", 2)
    source = by_day.read_to_disk([quotes, index], tmp_path) if to_disk else tapecast.read([quotes, index])
    market = source.steps(0, len(source))
    assert market.clock.step_ms == 3000
    assert market.times[[0, -1]].tolist() == at(-3600, 417)  # an hour to warm up, and then until a break
    assert market.present.sum(0).tolist() == [140, len(market)]


@pytest.mark.parametrize(("flows", "helped"), [(None, None), ("mine", False)])
def test_the_skill_in_the_trades_sides_is_not_credited_to_the_users_inputs(feed, flows, helped):
    run = tapecast.evaluate(feed[:2], "ridge", horizon=1, every="1s", flows=flows, jobs=1)
    assert run.metrics["verdict"]["skill"]
    assert run.metrics["verdict"]["features_help"] is helped


def test_trades_never_reach_an_earlier_forecast(feed):
    assert tapecast.audit(feed, "ridge", horizon=1, every="1s", flows="mine", cuts=2).leak is None


@pytest.mark.parametrize(("seconds", "leak"), [(0, False), (5, False), (-0.75, True), (-30, True)])
def test_trades_that_are_stamped_early_show_no_skill(feed, seconds, leak):
    trades = feed[1].with_columns(pl.col("timestamp") + timedelta(seconds=seconds))
    verdict = tapecast.evaluate([feed[0], trades], "ridge", horizon=2, every="1s", jobs=1).metrics["verdict"]
    assert verdict["leak"] == leak == ("the trades seem" in verdict["headline"])


def test_a_stream_gives_the_forecasts_of_the_files(feed, tmp_path):
    tapecast.Forecaster("ridge", 2).fit(feed, every="1s", flows="mine").save(tmp_path / "model")
    model = tapecast.Forecaster.load(tmp_path / "model")
    cut = OPEN + timedelta(seconds=1200)
    later = [row for table in feed for row in table.filter(pl.col("timestamp") > cut).to_dicts()]
    later.sort(key=lambda row: row["timestamp"])
    history, found = [table.filter(pl.col("timestamp") <= cut) for table in feed], []
    for rows in (later[:151], later[151:]):
        with model.stream(history, state=tmp_path / "state") as stream:
            for row in rows:
                found += stream.push(json.loads(json.dumps(row, default=str)))
            found += stream.complete() if rows[-1] is later[-1] else []
            with pytest.raises(InputError, match="side"):
                stream.push({"timestamp": cut, "symbol": "A", "price": 100, "size": 1})
            with pytest.raises(InputError, match="late"):
                stream.push({"timestamp": cut, "symbol": "A", "price": 100, "size": 1, "side": "buy"})
    expected = model.predict(feed, all=True).filter(pl.col("timestamp") > cut)
    assert [one["timestamp"] for one in found] == expected["timestamp"].to_list()
    np.testing.assert_allclose(
        [one["forecast"] for one in found], expected["forecast"], rtol=1e-4, atol=1e-10
    )
    with pytest.raises(InputError, match="trades with their side"):
        model.predict([feed[0], feed[2]])


@pytest.mark.parametrize(("offset", "every"), [(1, None), (2, None), (0, "1s"), (1, "6s")])
def test_a_trade_waits_for_the_snapshot_that_shows_its_effect(offset, every, tmp_path):
    """Simulated: a random walk that each trade moves, with a break, and a snapshot every three seconds."""
    rng, seconds = np.random.default_rng(0), np.arange(3000) + 600 * (np.arange(3000) >= 1500)
    sides = rng.choice([-1, 1], len(seconds))
    mid, times = 100 + 0.01 * sides.cumsum(), at(*(seconds - 0.5).tolist())
    trades = pl.DataFrame({"timestamp": times, "symbol": "A", "price": mid, "size": 1, "side": sides})
    quotes = quotes_at(at(*seconds.tolist()), mid)[offset::3]
    market = tapecast.read(quotes, trades=trades, every=every)
    signed = market.extras["signed_amount"][1:, 0] / market.price[1:, 0]
    within = ~market.starts[1:]
    np.testing.assert_allclose(signed[within], 100 * np.diff(market.price[:, 0])[within], atol=0.01)
    run = tapecast.evaluate(market, "ridge", horizon=1, jobs=1)
    assert run.leaderboard["r2_percent"].max() < 1
    assert not run.metrics["verdict"]["leak"]

    model = tapecast.Forecaster("ridge", 2, settings={"calibrate": False}).fit(market)
    rows, found = sorted(quotes.to_dicts() + trades.to_dicts(), key=lambda row: row["timestamp"]), []
    for part in (rows[1800:2202], rows[2202:2400]):
        with model.stream(state=tmp_path / "state") as stream:
            found += [one for row in part for one in stream.push(row)]
    live = pl.DataFrame(found).filter(pl.col("timestamp") > at(2100)[0])
    expected = model.predict(market, all=True).filter(pl.col("timestamp") > at(2100)[0]).head(len(live))
    assert len(live) > 10
    np.testing.assert_allclose(live["forecast"], expected["forecast"], rtol=1e-4, atol=1e-10)


def test_a_live_trade_with_a_wrong_date_never_counts(feed):
    model = tapecast.Forecaster("ridge", 2).fit(feed, every="1s", flows="mine")
    rows = sorted((row for table in feed for row in table.to_dicts()), key=lambda row: row["timestamp"])
    rows = [row for row in rows if row["timestamp"] < at(300)[0]]
    wrong = {"timestamp": at(200)[0], "symbol": "A", "price": 100, "size": 1e6, "side": "buy"}
    found, strays = [], []
    for sent in (rows, [*rows[:20], wrong, *rows[20:]]):
        stream = model.stream()
        stream.on_stray = strays.append
        found.append([forecast for row in sent for forecast in stream.push(row)])
    assert found[0] == found[1] != []
    assert strays == ["The trade in A for 2024-03-04 10:03:20 was dropped: it jumped ahead of the quotes."]


def test_lobsters_day_as_two_files_scores_as_the_pair_does(real_data):
    (messages,) = (real_data / "formats" / "book").glob("AMZN*message*")
    events = pl.read_csv(
        messages, has_header=False, new_columns=["seconds", "kind", "id", "size", "price", "rests"]
    )
    time = pl.datetime(2012, 6, 21) + pl.duration(microseconds=(pl.col("seconds") * 1e6).ceil().cast(int))
    trades = events.filter(pl.col("kind").is_in([4, 5])).select(
        "size", timestamp=time, price=pl.col("price") / 1e4, side=-pl.col("rests")
    )
    quotes = tapecast.read(messages).to_polars().drop("last", "amount")
    run = tapecast.evaluate(quotes, "ridge", horizon="2s", trades=trades, jobs=1)
    assert run.leaderboard.filter(model="ridge")["r2_percent"].item() > 3.8
