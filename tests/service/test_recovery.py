"""No input, and no disagreement in recovery, strands a state file."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.engine.streaming import Engine
from streamlabel.service import queries
from streamlabel.service.processing.intake import Intake
from streamlabel.service.processing.warm_start import WarmStart
from streamlabel.wire.protocol import Locate
from tests.markets import random_bars
from tests.service.helpers import FIXED, assert_right, bar, expected_labels, minute
from tests.service.offline import Offline, records

SLOW = FIXED.replace(horizon=100)


def nanoseconds(number):
    return pd.Timestamp(minute(number)).value


def fates(service, symbol):
    """The minutes on which its labelled windows, and its censored ones, started."""
    return [
        sorted((x.start - nanoseconds(0)) // (60 * 10**9) for x in log if x.symbol == symbol)
        for log in (service.labels, service.censored)
    ]


@pytest.mark.parametrize("kind", ["close", "signals", "bars", "trades"])
def test_a_symbol_of_broken_text_is_refused_and_harms_nothing(offline, kind, caplog):
    service = offline(trade_bars="tick:1")
    bodies = {"close": {}, "signals": {"side": 1}, "bars": {"close": 1}, "trades": {"price": 1}}
    service.send("bars/A", bar(0))
    (refused,) = service.send(kind, {"symbol": "\ud800", "time": minute(0), **bodies[kind]})
    assert "printable" in refused
    service.send("bars/A", bar(1, 103))
    service.restart()
    service.send("bars/A", bar(2, 110))
    assert fates(service, "A") == [[0, 1], []]
    assert not caplog.text


@pytest.mark.parametrize("halt", [120, 240, 360])
def test_hourly_bars_from_trades_go_idle_no_sooner_in_recovery(offline, halt, caplog):
    config = SLOW.replace(max_idle="90min")
    steady = offline(config, trade_bars="time:1h")
    killed = offline(config, trade_bars="time:1h")
    for number in range(0, halt + 185, 5):
        for symbol in "BA" if number <= halt else "B":
            trade = {"symbol": symbol, "time": minute(number), "price": 100, "size": 1}
            assert not steady.send("trades", trade) + killed.send("trades", trade)
        if number == halt:
            killed.journal.checkpoint()
    killed.restart()
    assert fates(killed, "A") == fates(steady, "A") == [[], []]
    assert killed.states == steady.states
    assert not caplog.text


def test_recovery_judges_nothing_again(offline, monkeypatch):
    service = offline(SLOW)
    service.send("bars/A", [bar(0), bar(-5, -1), bar(1), bar(200_000)])
    before = service.states
    monkeypatch.delattr(Intake, "take")
    monkeypatch.delattr(Intake, "pass_time")
    service.settings = service.settings.model_copy(update={"max_open_windows": 1})
    service.restart()
    assert service.states == before
    assert (service.table.holding, service.table.labelers.open_count) == ({"A"}, 2)


@pytest.mark.parametrize("fault", ["raises", "misses the touch", "touches too soon"])
def test_the_log_stands_and_only_the_symbol_in_doubt_is_censored(offline, monkeypatch, fault):
    service = offline(SLOW)
    for symbol in "AB":
        service.send(f"bars/{symbol}", [bar(0), bar(1)])
    service.journal.checkpoint()
    for symbol in "AB":
        service.send(f"bars/{symbol}", [bar(2, 103), bar(3, 103), bar(4, 103)])
    logged = service.labels
    update_bar = Engine.update_bar

    def of_another_release(engine, bar, time, *rest):
        if bar.symbol == "A" and fault == "raises":
            raise RuntimeError
        if bar.symbol == "A" and fault == "misses the touch":
            bar.close = 100.0
        if bar.symbol == "A" and fault == "touches too soon" and time == nanoseconds(4):
            bar.close = 200.0
        return update_bar(engine, bar, time, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "update_bar", of_another_release)
        service.restart()
    assert service.labels == logged
    assert fates(service, "A") == [[0, 1], [] if fault == "raises" else [2, 3, 4]]
    service.restart()
    assert service.send("bars/A", bar(3, 104))
    for symbol in "AB":
        assert not service.send(f"bars/{symbol}", [bar(5, 103), bar(6, 110)])
    assert fates(service, "A")[0] == [0, 1, 5]
    assert fates(service, "B") == [[0, 1, 2, 3, 4, 5], []]


def test_a_lost_journal_lets_no_label_come_twice(tmp_path):
    with Offline(tmp_path / "state.db") as service:
        service.send("bars/A", [bar(0), bar(1)])
        service.journal.checkpoint()
        service.send("bars/A", [bar(2), bar(3)])
        service.send("bars/B", [bar(n) for n in range(4)])
    with closing(sqlite3.connect(service.path)) as db, db:
        db.execute("DELETE FROM journal")
    with Offline(service.path) as service:
        for symbol in "AB":
            service.send(f"bars/{symbol}", [bar(n) for n in range(7)])
            assert fates(service, symbol) == [[0, 1, 4], []]


def test_labels_that_have_expired_put_nothing_in_doubt(offline):
    service = offline(retention_mb=0.02)
    for start in range(0, 3000, 100):
        service.send("bars/A", [bar(start + n) for n in range(100)])
    service.journal.note_published(service.journal.published | {"labels": 2998})
    assert service.journal.logs["labels"].first > 0
    service.restart()
    assert not service.censored and service.table.labelers.open_count == 2


@pytest.mark.parametrize("stale", [39, 38, 5])
@pytest.mark.parametrize("sender", ["bars", "bars/$n/feed/1/1"])
def test_a_new_name_labels_each_bar_that_counted_once(tmp_path, stale, sender):
    bars = random_bars(3, 120, "A").drop(columns="side")
    sent = records(bars)
    new = sl.Config(name="new", span=3)
    with Offline(tmp_path / "state.db") as service:
        service.send("bars", sent[:40])
    with Offline(service.path, FIXED, new) as service:
        service.send(sender, [sent[stale], *sent[40:]])
        assert service.journal.intake.counts.bars == 80
        own = [label for label in service.labels if label.name == "new"]
    for offset, label in enumerate(own):
        label.offset = offset
    assert_right(own, expected_labels(bars, new))


def test_a_new_name_starts_warm_on_live_idle_and_closed_symbols_after_a_crash(
    tmp_path, monkeypatch
):
    old = SLOW.replace(max_idle="1h")
    new = old.replace(name="new", profit=3)
    with Offline(tmp_path / "state.db", old) as service:
        for symbol in ("idle", "closed", "reopened"):
            service.send(f"bars/{symbol}", [bar(0), bar(1)])
        service.send("close", [{"symbol": "closed"}, {"symbol": "reopened"}])
        service.send("bars/reopened", [bar(2, 110), bar(3, 120)])
        service.send("bars/live", [bar(n) for n in range(99)])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(WarmStart, "hand_over", lambda *_: 1 / 0)
        Offline(service.path, old, new)
    with Offline(service.path, old, new) as service:
        service.restart()
        assert list(service.table.labelers.engines["new"].symbols) == ["live"]
        assert not service.send("bars", [bar(2, 110, symbol="idle"), bar(99, 110, symbol="live")])
        ids = {"default": [], "new": []}
        for entry in (*service.labels, *service.censored):
            ids[entry.name].append((type(entry).__name__, entry.symbol, entry.start))
    assert len(ids["new"]) > 105 and sorted(ids["new"]) == sorted(ids["default"])


def test_a_symbol_that_is_taken_off_the_list_is_censored_and_disowned(tmp_path):
    with Offline(tmp_path / "state.db", SLOW, symbols="A,B") as service:
        for symbol in "AB":
            service.send(f"bars/{symbol}", [bar(0), bar(1)])
    with Offline(service.path, SLOW, symbols="A") as service:
        assert [(w.symbol, w.reason) for w in service.censored] == [("B", "closed")] * 2
        assert list(service.table.states) == ["A"]
        assert list(queries.locate(service.journal, Locate("c", 1, ["A", "B"])).positions) == ["A"]
    with Offline(service.path, SLOW) as service:
        assert len(service.send("bars/B", [bar(0, 99), bar(7), bar(8, 110)])) == 1
        assert fates(service, "B") == [[7], [0, 1]]


def test_a_restored_file_has_new_logs_and_labels_nothing_across_lost_bars(offline):
    service = offline(SLOW)
    for symbol in ("lost", "replayed"):
        service.send(f"bars/{symbol}", [bar(0), bar(1)])
    service.send("bars/numbered", [bar(0, seq=0), bar(1, seq=1)])
    service.send("bars/other", [bar(0), bar(1, 110)])
    old = service.journal.logs["labels"].name
    with service.store.transaction():
        service.store.put("restored", True)
    service.restart()
    new = service.journal.logs["labels"].name
    service.send("bars/replayed", bar(1))
    service.restart()
    log = service.journal.logs["labels"]
    assert (log.name, log.ancestors) == (new, {old: 1}) and new != old
    for symbol in ("lost", "replayed", "numbered"):
        assert not service.send(f"bars/{symbol}", bar(2, 110, seq=2))
    assert fates(service, "lost") == [[], [0, 1]]
    assert fates(service, "replayed") == fates(service, "numbered") == [[0, 1], []]
