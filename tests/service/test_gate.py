"""What a real feed's corrections, swaps and bad ticks cost, from a plain publisher."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.engine.streaming import Engine
from streamlabel.service.processing import gate
from streamlabel.wire import topics
from streamlabel.wire.protocol import CONFIRM
from tests.markets import as_frame, assert_identical, by_start
from tests.service.helpers import FIXED, assert_right, bar, expected_labels, minute
from tests.service.offline import Offline, message, records
from tests.test_project import ROOT

HOUR_LONG = sl.Config(horizon=60, profit=7, stop=7)
SLOW = FIXED.replace(horizon=100)
#: How far a late trade moves a close: a cent in a hundred dollars.
LATE_TRADE = 0.0001
OPENS = pd.Timestamp(minute(0)).value


def market(size, seed=0):
    """Minute bars, each of six steps of a walk."""
    rng = np.random.default_rng(seed)
    walk = 100 * np.exp(np.cumsum(rng.normal(0, 0.0004, 6 * size))).reshape(size, 6)
    prices = {"open": walk[:, 0], "high": walk.max(1), "low": walk.min(1), "close": walk[:, -1]}
    time = pd.date_range(minute(0), periods=size, freq="min")
    return pd.DataFrame({"symbol": "A", "time": time, **prices, "volume": 100.0})


def play(service, events):
    """Each is the second at which it comes, its topic and its body. Returns what was refused."""
    for second, topic, body in sorted(events, key=lambda event: event[0]):
        service.now = OPENS + round(second * 10**9)
        service.journal.pass_time(service.now)
        service.journal.take(message(topic, body), service.now)
    return service.wait(3600)


def on_time(rows):
    return [(60 * n + 60, "bars", row) for n, row in enumerate(rows)]


def with_corrections(bars, of_prices, latest=30):
    """The corrected bars, and a feed in which 2% first lack a trade, for up to `latest` seconds."""
    rng = np.random.default_rng(1)
    chosen = rng.random(len(bars)) < 0.02
    right = bars.assign(volume=bars["volume"] + chosen)
    if of_prices:
        right["close"] *= 1 + chosen * rng.choice([-1, 1], len(bars)) * LATE_TRADE
        right["high"] = right[["high", "close"]].max(axis=1)
        right["low"] = right[["low", "close"]].min(axis=1)
    resent = [
        (second + rng.uniform(30, latest), topic, row)
        for (second, topic, row), is_chosen in zip(on_time(records(right)), chosen, strict=True)
        if is_chosen
    ]
    return right, on_time(records(bars)) + resent


def as_polygon(events):
    def translated(row):
        prices = {name[0]: row[name] for name in ("open", "high", "low", "close", "volume")}
        return [{"ev": "AM", "sym": "A", "s": pd.Timestamp(row["time"]).value // 10**6, **prices}]

    return [(second, "polygon/stocks", translated(row)) for second, _, row in events]


def corrected_feed(offline, vendor, bars, of_prices, **settings):
    right, events = with_corrections(bars, of_prices, 900 if vendor == "polygon" else 30)
    if vendor == "polygon":
        settings["inputs"] = tomllib.loads((ROOT / "configs/inputs/polygon.toml").read_text())[
            "inputs"
        ]
        events = as_polygon(events)
    service = offline(HOUR_LONG, **settings)
    assert not play(service, events)
    assert service.journal.intake.counts.revisions == len(events) - len(bars)
    return service, expected_labels(right, HOUR_LONG)


def lost_and_wrong(service, expected):
    """As shares of the expected labels."""
    found = by_start(as_frame(service.labels))
    both = expected.merge(found, on="start")
    wrong = (both["label_x"] != both["label_y"]).sum()
    return 1 - len(both) / len(expected), wrong / len(expected)


@pytest.mark.parametrize("vendor", ["plain", "polygon"])
def test_corrections_cost_only_the_windows_that_they_change(offline, vendor):
    service, expected = corrected_feed(offline, vendor, market(4000), of_prices=True)
    lost, wrong = lost_and_wrong(service, expected)
    assert 0 < lost <= 0.035 and wrong < 0.005
    assert {window.reason for window in service.censored} == {"revised"}


@pytest.mark.parametrize("vendor", ["plain", "polygon"])
def test_corrections_of_the_volume_cost_nothing(offline, vendor):
    service, expected = corrected_feed(offline, vendor, market(1000), of_prices=False)
    assert_right(service.labels, expected)


@pytest.mark.parametrize(("vendor", "settle"), [("plain", "35s"), ("polygon", "15min")])
def test_settle_gives_the_labels_of_the_corrected_bars(offline, vendor, settle):
    service, expected = corrected_feed(offline, vendor, market(1000), True, settle=settle)
    assert_right(service.labels, expected)


def test_a_correction_of_the_quotes_alone_is_one_of_the_prices(offline):
    """The mean stays as it was, but the longs have entered at an ask that is no more."""
    rows = [{"time": minute(n), "bid_close": 99.5, "ask_close": 100.5} for n in range(9)]
    wider = rows[5] | {"bid_close": 99.25, "ask_close": 100.75}
    service = offline(SLOW.replace(stop=5))
    assert not play(
        service, [(at, "bars/A", row) for at, _, row in [*on_time(rows), (390, 0, wider)]]
    )
    assert [(w.start, w.reason) for w in service.censored] == [(OPENS + 300 * 10**9, "revised")]


def forming(row, number, updates=3):
    """Its versions, two seconds or more apart."""
    early = dict.fromkeys(["high", "low", "close"], row["open"])
    versions = [row | early | {"volume": n} for n in range(1, updates)] + [row]
    return [(60 * number + 20 * n + 1, "bars", version) for n, version in enumerate(versions)]


@pytest.mark.parametrize("config", [sl.Config(), FIXED.replace(volatility=0.001, horizon=5)])
def test_unmarked_forming_candles_give_the_finished_labels_a_bar_later(offline, config):
    bars = market(300)
    updates = np.random.default_rng(2).choice([1, 2, 3], 300)
    updates[0] = 2
    events = [x for n, row in enumerate(records(bars)) for x in forming(row, n, updates[n])]
    service = offline(config)
    assert not play(service, events)
    assert_right(service.labels, expected_labels(bars[:-1], config))


@pytest.mark.parametrize(
    ("topic", "body"),
    [("bars/A", bar(3)), ("bars/A", bar(2, 110, closed=True)), ("clock", {"time": minute(2)})],
)
def test_a_forming_candle_waits_for_word_that_it_is_finished(offline, topic, body):
    service = offline(SLOW)
    for number, close in [(0, 99.9), (0, 100), (1, 90), (1, 100), (2, 90), (2, 110)]:
        assert not service.send("bars/A", bar(number, close), pause=20)
        service.restart(checkpoint=number % 2)
    assert not service.labels
    service.send(topic, body, pause=0)
    assert [label.outcome for label in service.labels] == ["profit"] * 2


def test_a_feed_that_starts_to_form_loses_one_candle_and_may_stop_again(offline):
    service = offline(SLOW)
    service.send("bars/A", [bar(0), bar(1), bar(2)])
    for number in (3, 4, 5):
        for close in (100.1, 100.2, 100.3):
            service.send("bars/A", bar(number, close))
    assert [(w.entry, w.reason) for w in service.censored] == [(100.1, "revised")]
    waited = []
    for number in range(6, 20):
        service.send("bars/A", bar(number))
        waited.append(service.table.held_count)
    assert waited == [1] * 10 + [0] * 4


@pytest.mark.parametrize("place", [1, 200])
@pytest.mark.parametrize("beside", [(), (HOUR_LONG.replace(name="trusting", misprint=0),)])
def test_a_close_divided_by_ten_and_then_the_true_bar_cost_nothing(offline, place, beside):
    bars = market(400)
    events = on_time(rows := records(bars))
    tick = {"close": rows[place]["close"] / 10, "low": rows[place]["close"] / 10}
    events.append((60 * place + 50, "bars", rows[place] | tick))
    service = offline(HOUR_LONG, *beside)
    assert not play(service, events)
    service.restart()
    own = by_start(as_frame([label for label in service.labels if label.name == "default"]))
    assert_identical(own, expected_labels(bars, HOUR_LONG))
    assert {window.name for window in service.censored} <= {"trusting"}


@pytest.mark.parametrize(
    ("missing", "swapped"), [(None, 0), (None, 1), (None, 10), (40, 41), (40, 45)]
)
def test_two_swapped_bars_cost_nothing(offline, missing, swapped):
    bars = market(100)
    events = on_time(records(bars))
    events[swapped] = (events[swapped + 1][0] + 1, *events[swapped][1:])
    if missing:
        del events[missing]
        bars = bars.drop(missing)
    service = offline(config := sl.Config(min_periods=2, horizon=3))
    assert not play(service, events)
    assert_right(service.labels, expected_labels(bars, config))


def test_after_a_quiet_minute_a_symbol_waits_two_seconds(offline):
    service = offline(SLOW)
    service.send("bars/A", [bar(n) for n in range(30)])
    service.send("bars/A", bar(31, 110), pause=1.999)
    service.restart()
    service.wait(0)
    assert not service.labels
    service.wait(0.001)
    assert len(service.labels) == 30
    service.restart()
    service.send("bars/A", bar(32, 120), pause=0)
    assert len(service.labels) == 31 and not service.censored


@pytest.mark.parametrize("count", [1, 70])
def test_a_clock_waits_for_the_bars_that_settle(offline, count):
    def send(number, close, pause):
        sent = [bar(number, close, symbol=f"S{n}") for n in range(count)]
        assert not service.send("bars", sent, pause=pause)

    service = offline(FIXED.replace(horizon="5min"), settle="1min")
    send(0, 100, 60)
    send(1, 110, 2)
    service.send("clock", {"time": minute(5)})
    service.restart()
    send(1, 100.5, 55)
    assert not service.labels
    service.wait(1)
    assert [(x.outcome, x.exit) for x in service.labels] == [("timeout", 100.5)] * count


def test_a_backlog_is_read_before_a_wait_runs_out(offline):
    service = offline(SLOW, settle="1min")
    service.send("bars/A", [bar(0), bar(1, 90)])
    service.now += 3600 * 10**9
    service.restart()
    service.send("bars/A", [bar(2, 110), bar(1, 110)])
    assert [label.outcome for label in service.labels] == ["profit"]


def test_a_publisher_is_told_what_the_wall_clock_let_count_and_can_end_the_wait(offline):
    service = offline(SLOW, settle="1min")

    def send(number, body, pause):
        topic = topics.numbered("", "bars", topics.Numbering("me", number, 1))
        service.send(topic, body, pause=pause)
        service.restart()
        progress = service.journal.intake.progress("me")
        return progress.counted, progress.skipped, progress.held

    assert send(1, [bar(n, symbol="A") for n in (0, 1, 1)], 30) == (0, 1, 2)
    assert send(2, [bar(2, symbol="A")], 30) == (2, 1, 1)
    assert send(3, CONFIRM, 0) == (3, 1, 0)


@pytest.mark.parametrize(("limit", "held"), [("MAX_SETTLING", 10), ("MAX_SETTLING_IN_ALL", 7)])
def test_waiting_bars_are_bounded_and_the_oldest_count(offline, monkeypatch, limit, held):
    monkeypatch.setattr(gate, limit, 5)
    service = offline(settle="1h")
    for number in range(20):
        service.send("bars", [bar(number, symbol=symbol) for symbol in "AB"])
        assert service.table.held_count <= held
    service.wait(3600)
    assert len(service.labels) == 2 * 18


@pytest.mark.parametrize("settle", [None, "1s"])
def test_bars_that_wait_are_still_labelled_as_columns(offline, monkeypatch, settle):
    symbols = [f"S{n}" for n in range(70)]
    service = offline(settle=settle)
    service.send("bars", [bar(0, symbol=symbol) for symbol in symbols])
    monkeypatch.setattr(Engine, "update_bar", None)
    for numbers in ([1], [2], [4], [5, 9, 11, 12, 20, 30]):
        service.send("bars", [bar(n, symbol=symbol) for n in numbers for symbol in symbols])
    assert len(service.labels) == 70 * 8


@pytest.mark.parametrize("reorder", [0, 3, 20])
def test_a_long_array_with_irregular_stamps_counts_as_its_single_bars_do(tmp_path, reorder):
    rng = np.random.default_rng(reorder)
    minutes = np.cumsum(rng.choice([1, 1, 1, 2, 7], 150)).tolist()
    symbols = np.repeat(["A", "B", "A", "B", "A"], [70, 1, 30, 24, 25]).tolist()
    bars = [bar(n, symbol=symbol) for n, symbol in zip(minutes, symbols, strict=True)]
    with (
        Offline(tmp_path / "array.db", reorder=reorder) as array,
        Offline(tmp_path / "singly.db", reorder=reorder) as singly,
    ):
        array.send("bars", bars, pause=0)
        for one in bars:
            singly.send("bars", one, pause=0)
        assert array.states == singly.states
        assert [label.id for label in array.labels] == [label.id for label in singly.labels]
        assert len(array.labels) > 100


def test_an_unfit_bar_among_many_does_not_wait(offline):
    service = offline(SLOW)
    symbols = [f"S{n}" for n in range(70)]
    service.send("bars", [bar(0, symbol=symbol) for symbol in symbols])
    sent = [bar(1, n, symbol=symbol) for n, symbol in enumerate(symbols)]
    (refused,) = service.send("bars", sent, pause=0)
    assert "'S0'" in refused and service.table.held_count == 69


@pytest.mark.parametrize("fault", [{"close": "x"}, {"close": -1}, {"time": "soon"}, {"time": None}])
def test_a_refusal_in_a_whole_market_message_names_its_symbol(offline, fault):
    bad = [f"S{n}" for n in range(20)]
    service = offline(symbols=["A", *bad])
    sent = [bar(0, symbol="A"), *(bar(0, symbol=symbol) | fault for symbol in [*bad, "other's"])]
    assert "'S0'" in service.send("bars", sent)[0]
    refused = service.journal.intake.activity.refused
    assert list(refused) == bad
    assert all(repr(symbol) in refused[symbol].reason for symbol in bad)


def outcomes(service):
    """By the minute of the start: each label's outcome, or why the window was censored."""
    found = [(x.start, x.reason) for x in service.censored]
    found += [(x.start, x.outcome) for x in service.labels]
    return {(start - OPENS) // (60 * 10**9): fate for start, fate in found}


@pytest.mark.parametrize("fault", [None, -1])
@pytest.mark.parametrize("settle", [None, "1s"])
@pytest.mark.parametrize("is_mended", [False, True])
def test_a_refused_version_of_a_waiting_bar_is_a_hole(offline, fault, settle, is_mended):
    service = offline(SLOW, settle=settle)
    for number, closes in enumerate([[100], [100], [fault, *[90] * is_mended], [110], [110]]):
        service.send("bars/A", [bar(number, close) for close in (100.1, *closes)])
        service.restart(checkpoint=number % 2)
    fate = "stop" if is_mended else "gap"
    assert [outcomes(service)[n] for n in (0, 1)] == [fate] * 2


@pytest.mark.parametrize("count", [1, 70])
@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("finishes", [False, True])
def test_a_candle_that_is_never_finished_is_a_hole(offline, count, checkpoint, finishes):
    def send(number, close, **more):
        sent = [bar(number, close, symbol=f"S{n}", **more) for n in range(count)]
        assert not service.send("bars", sent)

    service = offline(SLOW)
    for number, close in enumerate([100, 100, 100, 90, 110]):
        send(number, close, closed=False)
        service.restart(checkpoint)
        if number != 3 or finishes:
            send(number, close)
            send(max(number - 1, 0), 100, closed=False)  # out of date, and harmless
    assert [outcomes(service)[n] for n in range(3)] == ["stop" if finishes else "gap"] * 3
    assert len(service.censored) == 3 * count * (not finishes)


def test_marked_candles_are_labelled_as_columns_and_their_updates_need_no_commit(
    offline, monkeypatch
):
    symbols = [f"S{n}" for n in range(70)]
    service = offline()
    service.send("bars", [bar(n, symbol=symbol) for n in (0, 1) for symbol in symbols])
    monkeypatch.setattr(Engine, "update_bar", None)
    for number in (2, 3, 4):
        pair = [(number, True), (number + 1, False)]
        service.send("bars", [bar(n, symbol=x, closed=c) for x in symbols for n, c in pair])
    assert len(service.labels) == 70 * 3 and not service.censored
    commits = service.journal.intake.counts.commits
    service.send("bars/S0", bar(5, 101, closed=False), packet=1)
    assert service.journal.intake.counts.commits == commits


@pytest.mark.parametrize("strays", [{2: [240], 3: [241]}, {2: [240], 3: [720]}, {2: [240, 241]}])
@pytest.mark.parametrize("is_forming", [False, True])
def test_strays_ahead_of_the_wall_clock_bear_nothing_out(offline, strays, is_forming):
    rows = [bar(n, 100 + 10 * (n >= 9), symbol="A") for n in range(11)]
    events = on_time(rows)
    events += [(second - 30, "bars", row | {"close": 90}) for second, _, row in events * is_forming]
    events += [(60 * n + 40, "bars/A", bar(x, 90)) for n in strays for x in strays[n]]
    service = offline(SLOW)
    assert all("is dropped" in reason for reason in play(service, events))
    assert outcomes(service) == dict.fromkeys(range(9), "profit")


def test_a_feed_that_is_wholly_ahead_of_the_wall_clock_counts(offline):
    service = offline(SLOW)
    service.now = OPENS - 7200 * 10**9
    for number in range(6):
        assert not service.send("bars/A", bar(number, 100 + 10 * (number == 5)))
    assert outcomes(service) == dict.fromkeys(range(5), "profit")


@pytest.mark.parametrize("entry", ["close", "next_open"])
def test_a_symbol_recovers_from_a_stray_stamp_that_has_counted(offline, entry):
    service = offline(SLOW.replace(entry=entry))
    refused = []
    for number in (0, 1, 2, 20, *range(3, 30)):
        is_stray = number == 20 and not refused
        sent = bar(number, 110 if number == 29 else 100, open=100, high=110 if is_stray else None)
        refused += service.send("bars/A", sent, pause=60)
        service.restart(checkpoint=number % 2)
    assert len(refused) == 3 and "last, at 2024-01-01T00:20:00Z" in refused[0]
    assert [outcomes(service)[n] for n in range(7, 28)] == ["profit"] * 21
    assert len({label.id for label in service.labels}) == len(service.labels)


def test_corrections_of_the_volume_are_no_sign_of_forming_candles(offline):
    service = offline(SLOW)
    for number in range(5):
        for volume in (1, 2, 3):
            service.send("bars/A", bar(number, volume=volume))
            assert not service.table.holding
