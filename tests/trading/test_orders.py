import polars as pl
import pytest
from typer.testing import CliRunner

from tapecast import Forecaster, InputError, backtest, read, simulate_bars
from tapecast.cli import app
from tapecast.evaluation.backtest import Rules
from tapecast.evaluation.panel import Panel
from tapecast.trading.holdings import held_shares
from tests.evaluation.cheap_runs import make_run

SIMULATED = simulate_bars(stocks=24, days=212).market
# Each open is the last close but for a trace, so that orders sized at the close are those that fill.
OPENS = pl.col("close").shift().over("symbol").fill_null(pl.col("open")) * (1 + 1e-5)
CODES = {symbol: f"{place:06}.SZ" for place, symbol in enumerate(SIMULATED.symbols, 1)}
BARS = SIMULATED.to_polars().select(
    "timestamp", pl.col("symbol").replace(CODES), "close", "volume", open=OPENS
)
BARS = BARS.with_columns(high=pl.max_horizontal("open", "close"), low=pl.min_horizontal("open", "close"))
MARKET = read(BARS)


@pytest.fixture(scope="module", autouse=True)
def _opens_can_be_traded():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tapecast.labels.tradable._ROUNDING", 1e-9)
        yield


@pytest.fixture(scope="module")
def model():
    return Forecaster("ridge", [1, 5], settings={"members": 1}).fit(MARKET.steps(0, 200))


@pytest.mark.parametrize(
    "options",
    [{"horizon": 1}, {"horizon": 5}, {"horizon": 1, "replace": 1}, {"horizon": 1, "portfolio": "long-short"}],
    ids=str,
)
def test_following_the_orders_day_by_day_gives_the_backtests_positions(model, options):
    options = options | {"top": 4, "rules": Rules("mine", commission=5e-4, lot=100)}
    rows = model.predict(MARKET, all=True).filter(horizon=options["horizon"])
    (forecast,) = Panel(MARKET.times, MARKET.symbols).arrays(rows, "tradable")
    run = make_run(MARKET, {("ridge", options["horizon"]): forecast}, 200)
    fills = backtest(run, capital=1e9, **options).fills
    assert fills["timestamp"].n_unique() > 5
    held, cash = {}, 1e9
    for step in range(201, len(MARKET)):
        for order in model.predict(MARKET.steps(0, step), holdings=held, cash=cash, **options).to_dicts():
            assert order["shares"] % 100 == 0
            cash -= (order["position"] - held.get(order["symbol"], 0)) * order["price"] + order["fee"]
            held[order["symbol"]] = order["position"]
        done = (
            fills.filter(pl.col("timestamp") <= MARKET.times[step]).group_by("symbol").agg(pl.sum("shares"))
        )
        assert held == pytest.approx(dict(done.rows()), rel=1e-3, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Left out")
def test_the_list_is_ranked_and_leaves_out_stocks_whose_data_has_ended(model, tmp_path):
    BARS.filter((pl.col("symbol") != "000003.SZ") | (pl.col("timestamp") < MARKET.times[-2])).write_csv(
        tmp_path / "bars.csv"
    )
    table = model.predict(tmp_path / "bars.csv")
    assert "000003.SZ" not in table["symbol"]
    assert table.equals(table.sort("horizon", -pl.col("tradable")))
    assert model.predict(tmp_path / "bars.csv", top=2).equals(table[[0, 1, 24, 25]])

    model.save(tmp_path / "model")
    (tmp_path / "held.csv").write_text(f"symbol,shares\n{table.filter(horizon=1)['symbol'][-1]},1050\n")
    command = ["predict", str(tmp_path / "model"), str(tmp_path / "bars.csv"), "--top", "1"]
    result = CliRunner().invoke(
        app, [*command, "--holdings", str(tmp_path / "held.csv")], catch_exceptions=False
    )
    assert "000003.SZ" in result.stderr
    sale, purchase = (line.split() for line in result.stdout.splitlines()[1:])
    assert (sale[1:3], purchase[:2]) == (["sell", "1,050"], [table["symbol"][0], "buy"])
    assert purchase[2].endswith("00")


def test_holdings_beyond_top_are_sold_from_the_worst(model):
    best = model.predict(MARKET, top=5).filter(horizon=1)["symbol"].to_list()
    orders = model.predict(MARKET, top=3, holdings=dict.fromkeys(best, 1000))
    assert orders.select("symbol", "action", "position").rows() == [
        (best[4], "sell", 0),
        (best[3], "sell", 0),
    ]


def test_a_stock_whose_lot_costs_more_than_a_position_is_passed_over(model):
    price = dict(zip(MARKET.symbols, MARKET.price[-1], strict=True))
    cash = 99 * price[model.predict(MARKET, top=1)["symbol"][0]]
    orders = model.predict(MARKET, top=1, holdings={}, cash=cash)
    assert len(orders) == 1
    assert 0 < orders["shares"][0] * orders["price"][0] < cash


@pytest.mark.parametrize(
    "text",
    [
        "symbol,shares\n000001.SZ,1200\n600000.SH,300\n",
        'My account\n\nCode;Name;Quantity\n1;Ping An;"1200"\n\nsh600000;Pudong;100\nSH600000;Pudong;200\n',
        "证券代码\t股票余额\n'000001\t1200\n600000\t300\n",
    ],
)
def test_holdings_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "held.csv").write_text(text, encoding="gbk")
    assert held_shares(tmp_path / "held.csv", ("000001.SZ", "000002.SZ", "600000.SH")).tolist() == [
        1200,
        0,
        300,
    ]


def test_a_header_alone_holds_nothing(tmp_path):
    (tmp_path / "held.csv").write_text("symbol,shares\n")
    assert held_shares(tmp_path / "held.csv", ("A",)).tolist() == [0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"holdings": {}}, "needs --top"),
        ({"cash": 5}, "need --holdings"),
        ({"top": 2, "holdings": {}}, "worth nothing"),
        ({"top": 2, "holdings": {"cash": 5}}, "goes in --cash"),
        ({"top": 2, "holdings": {"000001": -100}}, "short position"),
        ({"top": 2, "holdings": {}, "horizon": 3}, "1, 5"),
        ({"top": 2, "holdings": pl.DataFrame({"symbol": ["000001"], "weight": [1]})}, "no 'shares'"),
        ({"top": 2, "all": True}, "--all"),
    ],
)
def test_mistakes_are_named(model, mistake, message):
    with pytest.raises(InputError, match=message):
        model.predict(MARKET, **mistake)
