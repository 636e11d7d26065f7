"""No window is labelled across a bar that came too late, conflicted or was refused."""

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.service.storage.reader import StateReader
from tests.markets import as_frame, assert_identical, by_start, random_bars
from tests.service.helpers import FIXED, assert_right, bar, expected_labels, minute
from tests.service.offline import message, records

SLOW = FIXED.replace(horizon=100)
NYSE = "09:30-16:00 America/New_York"


def minutes(size=1000):
    bars = random_bars(1, size, "A").drop(columns="side")
    return bars.assign(time=pd.date_range("2024-01-01", periods=size, freq="min", tz="UTC"))


def starts(entries):
    return [(entry.start - pd.Timestamp(minute(0)).value) // (60 * 10**9) for entry in entries]


@pytest.mark.parametrize("shown_by", ["seq", "interval", "step"])
@pytest.mark.parametrize("size", [1, 500])
def test_thirty_swapped_pairs_cost_nothing(offline, shown_by, size):
    bars = minutes()
    config = sl.Config(interval="1min" if shown_by == "interval" else None)
    if shown_by == "seq":
        bars["seq"] = bars.index
    sent = records(bars)
    for place in np.random.default_rng(0).choice(range(18, 998, 2), 30, replace=False):
        sent[place], sent[place + 1] = sent[place + 1], sent[place]
    service = offline(config)
    for start in range(0, len(sent), size):
        service.journal.take(message("bars", sent[start : start + size]), 2**62)
    service.journal.commit()
    assert not service.journal.intake.refusals and not service.censored
    assert_right(service.labels, expected_labels(bars, config))


@pytest.mark.parametrize("checkpoint", [False, True])
def test_three_bars_wait_for_a_hole_and_a_fourth_does_not(offline, checkpoint):
    service = offline(SLOW)
    for symbol in ("filled", "lost"):
        service.send(f"bars/{symbol}", [bar(n, seq=n) for n in (0, 1, 4, 3, 5, 4)])
    service.restart(checkpoint)
    assert not service.send("bars/filled", bar(2, 110, seq=2))
    assert not service.send("bars/lost", bar(6, seq=6))
    assert [(x.symbol, x.outcome) for x in service.labels[:2]] == [("filled", "profit")] * 2
    assert [(w.symbol, w.reason) for w in service.censored] == [("lost", "gap")] * 2
    assert not service.table.holding


@pytest.mark.parametrize(
    ("topic", "body"),
    [("clock", {"time": minute(3)}), ("bars/A", bar(4, seq=4, final=True)), ("close/A", {})],
)
def test_bars_do_not_wait_for_what_cannot_come(offline, topic, body):
    service = offline(SLOW)
    service.send("bars/A", [bar(n, seq=n) for n in (0, 2, 3)])
    assert not service.send(topic, body)
    assert service.table.find("A").time >= pd.Timestamp(minute(3)).value


def test_a_feed_that_skips_bars_by_nature_waits_two_seconds_at_most(offline):
    service = offline(SLOW)
    for number in np.flatnonzero(np.arange(150) % 7 < 5):
        service.send("bars/A", bar(int(number)))
        assert not service.table.holding


def test_a_stray_stamp_that_looks_like_a_hole_is_dropped(offline):
    service = offline(SLOW.replace(interval="1min"))
    (refused,) = service.send("bars/A", [bar(0), bar(5000, 50), *map(bar, range(1, 20))])
    assert "is dropped" in refused
    assert not (service.table.holding or service.censored or service.labels)


def test_a_weekend_is_no_hole_and_no_leap(offline):
    service = offline(SLOW.replace(session=NYSE, interval="1min"), max_jump="1h")
    stamps = ["01-05T20:58", "01-05T20:59", "01-08T14:30", "01-08T14:32"]
    for stamp in stamps:
        assert not service.table.holding
        service.send("bars/A", {"time": f"2024-{stamp}:00Z", "close": 100})
    assert service.table.holding


@pytest.mark.parametrize("checkpoint", [False, True])
def test_an_older_bar_is_a_repeat_a_revision_or_late(offline, checkpoint):
    service = offline(SLOW)
    service.send("bars/A", [bar(n, high=101.0) for n in (-2, *range(5))])
    service.restart(checkpoint)
    sent = [bar(5), bar(6), bar(5), bar(2, high=101), bar(7), bar(6), bar(0, high="101")]
    assert not service.send("bars/A", sent) and not service.censored
    assert not service.send("bars/A", [bar(3, high=101, volume=7), bar(1, high=110)])
    assert "older" in service.send("bars/A", bar(-1))[0]
    assert [w.reason for w in service.censored] == ["revised"] * 2
    assert not service.send("bars/A", bar(4, 100.5, high=101))
    assert starts(service.censored) == [-2, 0, 4]
    assert service.journal.intake.counts.revisions == 3


@pytest.mark.parametrize(
    "fault",
    [{"close": -1}, {"close": None}, {"low": "x"}, {"side": 7}, {"seq": "x"}, {"seq": 2**70}],
)
@pytest.mark.parametrize("is_sent_again", [False, True])
def test_a_refused_bar_is_a_hole_unless_it_comes_again(offline, fault, is_sent_again):
    service = offline(SLOW)
    assert len(service.send("bars/A", [bar(0), bar(1), bar(2) | fault])) == 1
    service.restart()
    service.send("bars/A", [*[bar(2, 90)] * is_sent_again, bar(3, 110)])
    assert [x.outcome for x in service.labels] == ["stop", "stop", "profit"] * is_sent_again
    assert starts(service.censored) == [0, 1] * (not is_sent_again)


@pytest.mark.parametrize(
    "fault",
    [{"close": 0}, {"close": None}, {"high": 1, "low": 2}, {"volume": "n/a"}, {"features": 3}],
)
@pytest.mark.parametrize("number", [1, 4])
@pytest.mark.parametrize("is_numbered", [False, True])
def test_a_malformed_copy_of_a_bar_that_counted_is_no_hole(offline, fault, number, is_numbered):
    service = offline(SLOW)
    bars = [bar(n, 110 if n == 5 else 100) | ({"seq": n} if is_numbered else {}) for n in range(6)]
    service.send("bars/A", bars[:5])
    assert len(service.send("bars/A", bars[number] | fault)) == 1
    service.restart()
    service.send("bars/A", bars[5])
    assert (starts(service.labels), service.censored) == ([0, 1, 2, 3, 4], [])
    with StateReader(service.path) as state:
        (exported,) = state.bar_frames()
    assert_identical(by_start(as_frame(service.labels)), expected_labels(exported, SLOW))


def test_a_slow_wall_clock_turns_no_stop_into_a_profit(offline):
    service = offline(SLOW)
    now = pd.Timestamp(minute(1 - 1440)).value
    for number, close in enumerate([100, 100, 90]):
        service.journal.take(message("bars/A", bar(number, close)), now)
    service.send("bars/A", [bar(3, 110), bar(4, 120)])
    assert (starts(service.censored), starts(service.labels)) == ([0, 1], [3])
    with StateReader(service.path) as state:
        (exported,) = state.bar_frames()
    assert_identical(by_start(as_frame(service.labels)), expected_labels(exported, SLOW))


def test_a_refused_bar_outside_every_window_censors_none(offline):
    service = offline(SLOW.replace(session=NYSE, overnight="hold"))
    sent = [bar(1258), bar(1259), bar(1300, -1), bar(10**7), bar(1440 + 870, 110)]
    assert len(service.send("bars/A", sent)) == 2
    assert (starts(service.labels), service.censored) == ([1258, 1259], [])


def test_a_bar_that_only_some_rules_refuse_is_a_hole_for_those(offline):
    service = offline(SLOW, SLOW.replace(name="spread", returns="difference", volatility=1))
    service.send("bars/A", [bar(0), bar(1, -1), bar(2, 110)])
    service.restart()
    assert [(w.name, w.reason) for w in service.censored] == [("default", "gap")]
    assert {label.name for label in service.labels} == {"spread"}


def test_a_final_bar_in_a_long_array_ends_its_symbol(offline):
    service = offline(SLOW)
    assert not service.send("bars/A", [*map(bar, range(90)), bar(90, 0, final=True)])
    assert [label.outcome for label in service.labels] == ["stop"] * 90
    assert not service.table.states
