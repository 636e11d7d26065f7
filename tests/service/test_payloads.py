"""Other programs' messages: keys match as a file's columns do, or as `[[inputs]]` says."""

import json
import re
import tomllib
import tracemalloc
from argparse import Namespace

import pandas as pd
import pytest
from msgspec.structs import asdict

import streamlabel as sl
from streamlabel.cli import broker, options
from streamlabel.service.inputs import Inputs
from streamlabel.wire import json_text
from streamlabel.wire.items import KINDS
from tests.brokers import eventually
from tests.markets import random_bars
from tests.service.helpers import assert_right, expected_labels, plain, service, whole_log
from tests.service.offline import records
from tests.test_project import ROOT, blocks

T = "2024-01-02T09:30:00"
RANGE = {"open": 2, "high": 4, "low": 1, "close": 3}


def read(topic, body, inputs=None):
    inputs = inputs or Inputs(sl.ServiceSettings())
    items, faults = inputs.decode(inputs.route(topic), json.dumps(body).encode())
    own = KINDS[inputs.route(topic).kind].__struct_fields__
    return [{name: getattr(item, name) for name in own} for item in items], [x for _, x in faults]


@pytest.mark.parametrize(
    ("body", "more"),
    [
        ({"time": T, "close": 3, "Open": 2, "High": 4, "Low": 1}, {}),
        ({"t": T, "o": 2, "h": 4, "l": 1, "c": 3, "v": 9, "vw": 0, "n": 0}, {"volume": 9}),
        ({"T": "b", "S": "X", "t": T, "o": "2", "h": "4", "l": "1", "c": "3"}, {"symbol": "X"}),
        ({"timestamp": T, "ticker": "X", **RANGE}, {"symbol": "X"}),
        ({"Date": T, "Open": 2, "High": 4, "Low": 1, "Close": 3, "Adj Close": 1}, {}),
        ({"Date": "2024-01-02", "Time": "9:30:00", **RANGE}, {}),
        ({"datetime": T, "1. open": 2, "2. high": 4, "3. low": 1, "4. close": 3}, {}),
        ({"time": T, "timestamp": 5, "name": "Apple Inc.", "price": 7, **RANGE}, {}),
        ({"time": T, "vwap": 7, **RANGE}, {}),
    ],
    ids=lambda value: ",".join(value),
)
def test_ordinary_payloads_are_taken(body, more):
    inputs = Inputs(sl.ServiceSettings())
    expected = asdict(sl.Bar(time=T, **RANGE, **more))
    assert read("bars/A", body, inputs) == ([expected], [])
    assert read("bars/A", [body, body], inputs) == ([expected, expected], [])


def test_keys_that_were_harmless_do_not_hide_later_ones():
    inputs = Inputs(sl.ServiceSettings())
    usual = {"time": T, "close": 3, "vwap": 7}
    read("bars/A", usual, inputs)
    items, _ = read("bars/A", [usual, {**usual, "High": 4}], inputs)
    assert [item["high"] for item in items] == [None, 4]
    for topic, symbol in [("bars/A", ""), ("bars", "X")]:
        assert read(topic, {**usual, "name": "X"}, inputs)[0][0]["symbol"] == symbol


def test_a_key_that_was_idle_beside_its_field_counts_without_it():
    inputs = Inputs(sl.ServiceSettings())
    read("bars/A", {"time": T, "close": 3, "high": 5, "High": 4}, inputs)
    assert read("bars/A", {"time": T, "close": 3, "High": 4}, inputs)[0][0]["high"] == 4


def test_other_keys_take_one_pass_and_leave_no_trace(offline, monkeypatch):
    bars = random_bars(1).drop(columns="side")
    extra = {"n": 2**70, "venue": "X", "book": {"bid": [2**70]}, "flags": [1, {}]}
    sent = [row | extra for row in records(bars)]
    service = offline(sl.Config())
    service.send("bars", sent[:1])
    monkeypatch.delattr(json_text, "elements")
    assert not service.send("bars", sent[1:5]) + service.send("bars", sent[5:])
    service.restart(checkpoint=True)
    assert_right(service.labels, expected_labels(bars, sl.Config()))


def test_trades_and_signals_have_aliases_too():
    trade = sl.Trade(symbol="X", time=T, price=3, size=2)
    assert read("trades", {"ts": T, "Price": 3, "qty": 2, "sym": "X"}) == ([asdict(trade)], [])
    signal = sl.Signal(time=T, side=-1, name="wide")
    assert read("signals", {"Date": T, "Side": -1, "name": "wide"}) == ([asdict(signal)], [])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"time": T, "bid": 1, "mid": 2}, "its keys are 'time', 'bid', 'mid'"),
        ({"e": "kline", "k": {"t": 1, "c": 2}}, "its keys are 'e', 'k.t', 'k.c'"),
        ({"t": 1, "T": 2, "o": 1, "h": 1, "l": 1, "c": 1, "x": False}, "[[inputs]]"),
    ],
)
def test_a_refusal_lists_the_keys(body, words):
    items, (fault,) = read("bars/A", body)
    assert words in fault and not items


def binance(bar):
    def event(close, is_last):
        kline = {"t": bar.ms, "T": bar.ms + 59_999, "s": bar.symbol, "i": "1m", "f": 1, "L": 2}
        prices = {"o": bar.open, "c": close, "h": bar.high, "l": bar.low, "v": 5, "V": 1}
        kline |= {key: repr(value) for key, value in prices.items()}
        return {"e": "kline", "E": bar.ms + 60_000, "s": bar.symbol, "k": kline | {"x": is_last}}

    return [event(bar.open, False), {"stream": "a@kline_1m", "data": event(bar.close, True)}]


def letters(bar):
    return {"o": bar.open, "h": bar.high, "l": bar.low, "c": bar.close, "v": 5, "vw": 1}


def alpaca(bar):
    item = {"T": "b", "S": bar.symbol, "t": bar.time.isoformat(), "n": 2, **letters(bar)}
    return [[{"T": "success", "msg": "connected"}, item, item | {"T": "d", "c": bar.open}]]


def polygon(bar):
    item = {"ev": "AM", "sym": bar.symbol, "s": bar.ms, "e": bar.ms + 60_000, "op": 1, "av": 9}
    return [[{"ev": "status", "status": "connected"}, item | letters(bar)]]


def telegraf(bar):
    fields = {name: getattr(bar, name) for name in RANGE}
    metric = {"name": "candles", "tags": {"symbol": bar.symbol}, "timestamp": bar.ms // 1000}
    metric["fields"] = fields
    return [{"metrics": [metric | {"name": "cpu"}, metric]} if bar.Index % 2 else metric]


@pytest.mark.parametrize("vendor", [binance, alpaca, polygon, telegraf])
@pytest.mark.slow
async def test_the_examples_give_the_labels_of_the_bars(tuned, tmp_path, vendor):
    args = Namespace(config=ROOT / f"configs/inputs/{vendor.__name__}.toml")
    config = options.load_config(args)
    bars = random_bars(3, 60, ["A", "B"])[["symbol", "time", *RANGE]]
    rows = bars.assign(ms=bars["time"].dt.as_unit("ms").astype("int64")).itertuples()
    inputs = broker.load_service(args).inputs
    async with service(tuned.url, tmp_path, config, inputs=inputs) as running:
        async with plain(tuned.url) as client:
            for row in rows:
                for message in vendor(row):
                    await client.send(f"{vendor.__name__}/stream", message)
        await eventually(lambda: running.status().counts.bars == len(bars))
        assert running.status().counts.refused == 0
        assert_right(await whole_log(tuned.url), expected_labels(bars, config))


@pytest.mark.parametrize("vendor", [alpaca, polygon])
@pytest.mark.parametrize("settles", [False, True])
def test_the_examples_use_the_vendors_corrections(offline, tmp_path, vendor, settles):
    """Alpaca's come after half a minute, and Polygon's up to 15 minutes later."""
    text = (ROOT / f"configs/inputs/{vendor.__name__}.toml").read_text()
    path = tmp_path / "settings.toml"
    path.write_text(re.sub(r"# (\[service|settle =)", r"\1", text) if settles else text)
    settings = broker.load_service(Namespace(config=path))
    config = sl.Config(horizon=60, profit=8, stop=8)
    running = offline(config, inputs=settings.inputs, settle=settings.settle)

    right = random_bars(5, 500, ["A"])[["symbol", *RANGE]]
    right["time"] = pd.date_range("2024-01-02", periods=len(right), freq="min", tz="UTC")
    right["ms"] = right["time"].dt.as_unit("ms").astype("int64")
    is_corrected = right.index % 50 == 25
    first = right.assign(close=right["close"].mask(is_corrected, right["close"] * 0.9995))
    due = {}
    for bar, corrected in zip(first.itertuples(), right.itertuples(), strict=True):
        if bar != corrected:
            item = vendor(corrected)[0][1]
            if vendor is alpaca:
                due[bar.Index] = item | {"T": "u"}
            else:
                due[bar.Index + bar.Index // 50 + 5] = item
        refusals = running.send(f"{vendor.__name__}/stream", vendor(bar)[0], pause=30)
        refusals += running.send(
            f"{vendor.__name__}/stream", [due[bar.Index]] if bar.Index in due else [], pause=30
        )
        assert not refusals
    running.wait(3600)

    assert running.journal.intake.counts.revisions == is_corrected.sum()
    if settles:
        assert_right(running.labels, expected_labels(right.drop(columns="ms"), config))
        return
    as_first_sent = expected_labels(first.drop(columns="ms"), config)
    censored = pd.to_datetime([window.start for window in running.censored], utc=True)
    assert {window.reason for window in running.censored} == {"revised"}
    assert set(censored) <= set(right["time"][is_corrected])
    assert_right(running.labels, as_first_sent[~as_first_sent["start"].isin(censored)])


def test_the_manuals_example_and_a_wrong_path():
    (text,) = blocks("docs/messages.md", "toml")
    inputs = Inputs(sl.ServiceSettings(**tomllib.loads(text)))
    body = {"type": "candle", "bar": {"start": T, "ohlc": [2, 4, 1, 3]}, "rsi": 61}
    assert inputs.route("market/BRK%2EB/1m").symbol == "BRK.B"
    assert inputs.route("market/A/5m") is None
    expected = asdict(sl.Bar(time=T, **RANGE, features={"rsi": 61}))
    assert read("market/A/1m", body, inputs) == ([expected], [])
    _, (fault,) = read("market/A/1m", {"type": "candle", "bar": {"start": T}}, inputs)
    assert "no `bar.ohlc.0`" in fault and "'bar.start'" in fault


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ([{"topic": "bars/x"}], "overlaps bars/#"),
        ([{"topic": "+/a/b"}], "overlaps"),
        ([{"topic": "a/#"}, {"topic": "a/{symbol}"}], "overlaps a/#"),
        ([{"topic": "a/#/b"}], "each level"),
        ([{"topic": "$share/g/a"}], "shared"),
        ([{"topic": "a", "fields": {"last": "c"}}], "no field 'last'"),
        ([{"topic": "a", "field": {}}], "did you mean 'fields'"),
    ],
)
def test_an_impossible_table_is_named(tables, words):
    with pytest.raises(sl.ConfigError, match=words):
        sl.ServiceSettings(inputs=tables)


@pytest.mark.parametrize(
    "text", ["[]", " [ ] ", "[ 1 , [2] ]\n", "[[]]", "3", "[1,]", "[1 2]", "[1]]", "[", "[1", "[,]"]
)
def test_an_array_read_piecemeal_is_the_one_that_json_reads(text):
    try:
        whole = json.loads(text)
    except ValueError:
        with pytest.raises(sl.InputError, match="not JSON"):
            list(json_text.elements(text.encode()))
    else:
        assert list(json_text.elements(text.encode())) == (whole if "[" in text else [whole])


@pytest.mark.parametrize("key", ["close", "Close", "neither"])
def test_decoding_takes_little_more_memory_than_the_bars(key):
    payload = json.dumps([{"time": 1_700_000_000 + n, key: n + 0.5} for n in range(5000)]).encode()
    inputs = Inputs(sl.ServiceSettings())
    tracemalloc.start()
    decoded = inputs.decode(inputs.route("bars/A"), payload)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(map(len, decoded)) == 5000
    assert peak - kept < 3 * len(payload)
