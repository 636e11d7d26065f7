"""The bars that counted come back, and arrays of them are labelled as single ones are."""

import json
import tracemalloc

import msgspec
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.engine.streaming import Engine
from streamlabel.service import inputs
from streamlabel.service.processing import lifecycle, output
from streamlabel.service.storage.reader import StateReader
from tests.brokers import eventually
from tests.markets import (
    as_frame,
    assert_identical,
    by_start,
    random_bars,
    random_config,
    untidy_case,
)
from tests.service.helpers import FIXED, assert_right, bar, expected_labels, minute, plain, service
from tests.service.offline import NOW, Offline, as_sent, message, records


def log_lines(service, stream):
    log = service.journal.logs[stream]
    return [line.replace(log.name.encode(), b"") for line in log.read(0, 2**30)]


def kept_bars(service):
    with StateReader(service.path) as state:
        return [bar for bars in state.bars() for bar in bars]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_exported_bars_give_the_labels_of_the_log(offline, tmp_path, suffix):
    config = sl.Config(min_periods=3)
    service = offline(config)
    sent = records(random_bars(4).drop(columns="side"))
    sent[250]["split"] = 1.01
    service.send("bars", [*sent[:300], sent[299], sent[3], sent[300] | {"close": -1}])
    service.restart()
    service.send("bars", [sent[300] | {"closed": False, "close": 5}, *sent[300:]])
    path = tmp_path / f"bars.{suffix}"
    assert main(["export", "--bars", "--state", str(service.path), "-o", str(path)]) == 0
    exported = sl.read_bars(path)
    assert len(exported) == 600
    assert_right(service.labels, expected_labels(exported, config))


def test_a_bar_without_a_side_is_exported_with_the_side_that_it_had(offline):
    signalled = FIXED.replace(name="signalled", events="signal")
    service = offline(FIXED, signalled)
    service.send("bars/A", [bar(0), bar(1, 101, side=-1), bar(2, side=0), bar(3), bar(4, 110)])
    with StateReader(service.path) as state:
        with pytest.raises(sl.ConfigError, match="--name"):
            next(state.bar_frames())
        for config, count in ((FIXED, 3), (signalled, 1)):
            own = [label for label in service.labels if label.name == config.name]
            assert len(own) == count
            (exported,) = state.bar_frames(config.name)
            assert_identical(by_start(as_frame(own)), expected_labels(exported, config))


async def test_the_bars_that_counted_are_published_though_the_service_died(mosquitto, tmp_path):
    trades = [{"time": minute(n), "price": 100 + n, "size": 1} for n in range(6)]
    with Offline(tmp_path / "state.db", trade_bars="tick:2") as before:
        before.send("trades/T", trades[:2])
        before.journal.checkpoint()
        before.send("trades/T", trades[2:4])
    async with (
        plain(mosquitto.url, "streamlabel/main/bars") as client,
        service(mosquitto.url, tmp_path, trade_bars="tick:2"),
    ):
        await client.send("bars/A", [bar(0), bar(0), bar(1, -1)])
        await client.send("trades/T", trades[4:])
        await eventually(lambda: len(client.items("streamlabel/")) == 4)
    published = [sl.Bar(**fields) for fields in client.items("streamlabel/")]
    assert [(one.symbol, one.close) for one in published] == [
        ("T", 101), ("T", 103), ("A", 100), ("T", 105)
    ]  # fmt: skip
    assert published == kept_bars(before)


@pytest.mark.parametrize("seed", range(12))
def test_indicators_stay_on_columns_and_give_the_lines_of_single_bars(offline, monkeypatch, seed):
    config, bars = untidy_case(seed, 100)
    plain_rules = {"entry": "close", "trail": False, "every": None, "max_idle": None}
    config = config.replace(indicators="standard", events=["every_bar", "cusum"][seed % 2])
    configs = config.replace(**plain_rules), FIXED.replace(name="other")
    sent = as_sent(bars.drop(columns=["split", "dividend", "roll"], errors="ignore"))
    together, singly = offline(*configs), offline(*configs)
    traced = []
    trace = Engine.trace
    monkeypatch.setattr(Engine, "trace", lambda *args: traced.append(1) or trace(*args))
    monkeypatch.setattr(lifecycle, "MIN_COLUMN_BARS", 2)
    assert not together.send("bars", sent)
    assert traced
    monkeypatch.setattr(lifecycle, "MIN_COLUMN_BARS", 10**6)
    assert not singly.send("bars", sent)
    for stream in ("labels", "censored", "windows"):
        assert log_lines(together, stream) == log_lines(singly, stream)


def test_every_field_of_a_bar_comes_back(offline):
    service = offline(FIXED.replace(events="signal"), trade_bars="tick:2")
    full = {"open": 99.0, "high": 101.0, "low": 98.0, "volume": 0.0, "seq": 0, "split": 2.0}
    full |= {"dividend": 0.5, "side": -1, "profit": 3.0, "stop": 1.0, "horizon": "2h"}
    full |= {"features": {"rsi": [1, None]}}
    service.send("bars/A", [bar(0), bar(0, 101, nth=1), bar(1, **full)])
    service.send("trades/T", [{"time": minute(1), "price": p, "size": 1} for p in (5, 6, 7)])
    service.journal.checkpoint()
    zero, one = (pd.Timestamp(minute(n)).value for n in (0, 1))
    assert kept_bars(service) == [
        sl.Bar(symbol="A", time=zero, close=100),
        sl.Bar(symbol="A", time=zero, close=101, nth=1),
        sl.Bar(symbol="A", time=one, close=100, **full),
        sl.Bar(symbol="T", time=one, open=5, high=6, low=5, close=6, volume=2, seq=0),
    ]


def test_the_oldest_bars_expire_by_size(offline):
    service = offline(bar_retention_mb=0.02, publish_bars=False)
    for start in range(0, 12_000, 2000):
        service.send("bars/A", [bar(n, 100 + n % 89 / 97) for n in range(start, start + 2000)])
    service.journal.checkpoint()
    ((size,),) = service.store.rows("SELECT total(length(value)) FROM bars")
    kept = kept_bars(service)
    with StateReader(service.path) as state:
        assert 0 < state.expired_bars == 12_000 - len(kept)
    assert size <= 0.02 * 2**20
    assert kept[-1].time == pd.Timestamp(minute(11_999)).value


@pytest.mark.parametrize("seed", range(8))
def test_an_array_gives_the_very_lines_of_single_bars(offline, monkeypatch, seed):
    config = random_config(seed).replace(weights=bool(seed % 2), max_idle="14h")
    sent = records(random_bars(seed, 150, ["A", 'B"\\', "Ç"]))
    other = random_config(seed + 8).replace(name="other")
    together = offline(config, other)
    singly = offline(config, other)
    calls = []
    update_columns = Engine.update_columns

    def noting(engine, *args, **options):
        calls.append(engine)
        return update_columns(engine, *args, **options)

    monkeypatch.setattr(Engine, "update_columns", noting)
    assert not together.send("bars", sent)
    assert len(calls) == 2
    monkeypatch.setattr(lifecycle, "MIN_COLUMN_BARS", 10**6)
    assert not singly.send("bars", sent)
    assert len(calls) == 2

    assert log_lines(together, "labels") == log_lines(singly, "labels")
    assert sorted(w.id for w in together.censored) == sorted(w.id for w in singly.censored)
    assert repr(together.table.states) == repr(singly.table.states)


@pytest.mark.parametrize("has_fault", [False, True])
def test_messages_that_are_labelled_together_keep_their_own_verdicts(offline, has_fault):
    service = offline()
    service.send("bars/A", bar(0))
    for n in range(1, 200):
        sender = "first" if n < 100 else "second"
        close = -1 if has_fault and n == 150 else 100
        topic = f"bars/$n/{sender}/{n}/{n}"
        service.journal.take(message(topic, bar(n, close, symbol="A")), NOW)
    service.journal.take(message("close/A", {}), NOW)
    service.journal.commit()
    refusals = service.journal.intake.refusals
    assert [refusal.topic for refusal in refusals] == ["bars/$n/second/150/150"] * has_fault
    service.restart()
    counted = [service.journal.intake.progress(sender).counted for sender in ("first", "second")]
    assert counted == [99, 100 - has_fault]
    assert (len(service.labels), len(service.censored)) == (198 - 3 * has_fault, 2 + 2 * has_fault)


def test_a_whole_market_is_logged_and_published_as_columns(offline):
    bars = random_bars(6, 12, [f"S{n}" for n in range(100)]).assign(volume=None)
    bars.loc[::3, "volume"] = 5
    service = offline()
    assert not service.send("bars", records(bars))
    assert_right(service.labels, expected_labels(bars.drop(columns="volume"), FIXED))
    lines, _ = service.journal.bar_log.read_addressed(7)
    assert lines == [msgspec.json.encode(one) for one in kept_bars(service)[7:]]


def test_a_bad_bar_in_a_long_array_costs_only_itself(offline):
    bars = random_bars(5)
    sent = records(bars)
    for place, fault in ((500, {"side": 2**70}), (300, {"horizon": "x"}), (100, {"close": 0})):
        sent.insert(place, sent[place] | fault)
    service = offline()
    assert len(service.send("bars", sent[:200]) + service.send("bars", sent[200:])) == 3
    assert_right(service.labels, expected_labels(bars, FIXED))


def test_a_large_message_does_not_keep_all_of_its_labels_in_memory(offline, monkeypatch):
    monkeypatch.setattr(output, "_MAX_LINES", 500)
    monkeypatch.setattr(lifecycle, "MAX_RUN_BARS", 500)
    monkeypatch.setattr(inputs, "SLICE_ITEMS", 500)
    monkeypatch.setattr(inputs, "SLICE_BYTES", 10_000)
    service = offline()
    service.send("bars/warm", [bar(n) for n in range(100)])
    bars = [{"time": 1_600_000_000 + n, "close": 100} for n in range(20_000)]
    bars.insert(12_345, {"time": 1})
    payload = json.dumps(bars).encode()
    tracemalloc.start()
    (refused,) = service.send("bars/A", payload)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    log = service.journal.logs["labels"]
    lines = [line for lines in log.chunks(0) for line in lines]
    assert [json.loads(line)["offset"] for line in lines] == list(range(98 + 19_998))
    assert refused.startswith("item 12345 at 1970-01-01T00:00:01Z: ")
    assert peak < sum(map(len, lines))
