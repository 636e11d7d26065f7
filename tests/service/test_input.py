"""Bad input is refused with its reason and stops nothing. Limits hold."""

import json
import math
from itertools import pairwise

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import streamlabel as sl
from streamlabel.times import MAX_STAMP, format_stamp
from streamlabel.wire import entries, topics
from streamlabel.wire.stamps import read_time, stamp_text
from tests.service.helpers import FIXED, bar, minute

SIGNALS = FIXED.replace(events="signal")


def nested(depth):
    return {"x": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"time": minute(1)}, "a bar needs a `close`"),
        (bar(1, None), "`$.close`"),
        (bar(1, "cheap"), "`$.close`"),
        (bar(1, math.nan), "not a number"),
        (bar(1, -1), 'returns = "difference"'),
        (bar(1, high=99, low=101), "high is below its low"),
        (bar(1, seq=2**64), "`$.seq`"),
        (bar(1, side=10**400), "must be numbers"),
        (bar(1, time="yesterday"), "not ISO 8601"),
        (bar(1, time="2024-13-01T00:00:00Z"), "'2024-13-01T00:00:00Z' is not ISO 8601"),
        (bar(1, time=20240102), "could be a date"),
        (bar(1, time="202401022100"), "could be a date"),
        (bar(1, time=1e300), "plausible"),
        (bar(1, time="2025-01-03"), "max_ahead"),
        (bar(1, symbol="x" * 201), "up to 200 bytes"),
        (bar(1, symbol="a\nb"), "printable"),
        (bar(1, symbol="\ud800"), "printable"),
        (bar(1, features=nested(12)), "nested"),
        (bar(1, features={"x": "y" * 30_000}), "limit is 20,000"),
        (bar(1, features={"x": 2**70}), "64 bits"),
        (bar(1, features={"x": "\ud800"}), "broken text"),
        (7, "Expected `object`"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_the_bars_beside_a_bad_one_count(offline, bad, reason):
    service = offline()
    (refused,) = service.send("bars/A", [bar(0), bad, bar(1, 103)])
    assert reason in refused
    service.restart()
    assert [(label.bars, label.outcome) for label in service.labels] == [(1, "profit")]
    assert list(service.table.states) == ["A"]


@pytest.mark.parametrize(
    ("topic", "payload", "reason"),
    [
        ("bars/A", b"", "not JSON"),
        ("bars/A", b"\xff\xfe\xfa", "not JSON"),
        ("bars/A", b'{"time": 1, "close": 1', "not JSON"),
        ("bars/A", b"[" * 50_000, "nested too deeply"),
        ("bars/A", b'{"time":1,"close":1,"x":%b}' % (b"[" * 32 + b"]" * 32), "32 levels"),
        ("bars/A", b'["]]]\\"]]",' * 960 + b"1" + b"]" * 960, "32 levels"),
        ("close/A", b'{"\\ud800": 1}', "item 0"),
        ("bars/A", b" " * 100_001, "max_message_bytes"),
        ("bars", b'{"time": 1, "close": 1}', "no symbol"),
        ("trades/A", b'{"time": 1, "price": 1}', "set trade_bars"),
        ("signals/A", b'{"time": 1, "side": 1}', 'events = "signal"'),
        ("close/A", b'{"forgot": true}', "unknown field `forgot`"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_message_is_refused_whole(offline, topic, payload, reason):
    service = offline(max_message_bytes=100_000)
    (refused,) = service.send(topic, payload)
    assert reason in refused
    service.restart()
    assert not service.table.states


def test_unfinished_retained_and_repeated_bars_are_skipped_quietly(offline):
    service = offline()
    assert not service.send("bars/A", [bar(0), bar(0), bar(1, 50, closed=False)])
    assert not service.send("bars/A", bar(1, 50), retained=True)
    assert (service.labels, service.journal.intake.counts.skipped) == ([], 3)


def test_json_as_python_and_windows_write_it(offline):
    service = offline()
    text = json.dumps([bar(0, features={"rsi": math.nan}, vendor="extra"), bar(1, 103)])
    assert not service.send("bars/A", text.encode("utf-8-sig"))
    assert service.labels[0].features == {"rsi": None}


def test_brackets_in_text_are_not_nesting_and_symbols_may_be_numbers_or_null(offline):
    service, note = offline(), '"[{' * 99 + "\\"
    assert not service.send("bars/A", [bar(0, symbol=7203, note=note), bar(0, symbol=None)] * 20)
    assert set(service.table.states) == {"7203", "A"}


def test_numbers_that_overflow_can_still_be_read(offline):
    service = offline(FIXED.replace(stop=0, horizon=70, misprint=0))
    service.send("bars/A", [bar(n, split=1e-6) for n in range(75)])
    assert len(service.labels) == 5 and math.isnan(service.labels[0].entry)


def test_rules_that_can_take_a_bar_do_so(offline):
    spread = sl.Config(name="spread", returns="difference", volatility=1)
    service = offline(FIXED, spread)
    assert len(service.send("bars/A", [bar(0, 1), bar(1, -5)])) == 1
    assert [label.name for label in service.labels] == ["spread"]


def test_symbols_are_limited_and_closing_makes_room(offline):
    service = offline(max_symbols=2)
    (refused,) = service.send("bars", [bar(0, symbol=name) for name in "ABC"])
    assert "max_symbols (2)" in refused
    service.send("close/A", {})
    assert not service.send("bars/C", bar(0))


def test_beyond_the_window_limit_bars_still_resolve_windows(offline):
    service = offline(FIXED.replace(horizon=0), max_open_windows=3)
    refused = service.send("bars/A", [*map(bar, range(5)), bar(5, 110), bar(6, 110)])
    assert len(refused) == 3 and "max_open_windows (3)" in refused[0]
    assert [label.bars for label in service.labels] == [5, 4, 3]
    assert service.table.labelers.open_count == 1


def test_a_signal_brings_its_own_terms_and_a_late_one_is_look_ahead(offline):
    service = offline(SIGNALS, FIXED.replace(name="all"))
    service.send("bars/A", bar(0))
    assert not service.send(
        "signals/A", {"time": minute(0), "side": -1, "stop": 5, "horizon": "3min"}
    )
    service.restart()
    service.send("bars/A", bar(1, 103))
    assert "look-ahead" in service.send("signals/A", {"time": minute(0), "side": 1})[0]
    assert "no rules named" in service.send("signals/A", {"time": 1, "side": 1, "name": "all"})[0]
    service.restart(checkpoint=True)
    service.send("bars/A", [bar(2, 103), bar(3, 104)])
    (label,) = [label for label in service.labels if label.name == "default"]
    assert (label.side, label.upper, label.outcome, label.bars, label.meta) == (
        -1,
        105,
        "timeout",
        3,
        0,
    )


@pytest.mark.parametrize(
    "time",
    [
        *("2024-03-10T07:30:00.25Z", "2024-03-10 02:30:00.250-05:00", "2024-03-10T07:30:00.25"),
        *(1710055800.25, "1710055800.25", 1710055800250, "1710055800250", 1710055800250000000),
    ],
)
def test_times_on_the_wire(time):
    assert read_time(time) == pd.Timestamp("2024-03-10 07:30:00.25").value


@given(st.integers(-MAX_STAMP, MAX_STAMP))
@settings(derandomize=True, deadline=None)
def test_stamps_cross_the_wire_exactly(stamp):
    assert stamp_text(stamp) == format_stamp(stamp)
    assert read_time(stamp_text(stamp)) == stamp


@given(st.text(min_size=1))
@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
def test_any_symbol_is_one_topic_level(symbol):
    level = topics.escape(symbol)
    assert not set(level) & set("/+#$.*> \0")
    assert topics.route(f"bars/{level}", "") == topics.Route("bars", symbol, None)


@given(st.lists(st.binary(min_size=1, max_size=30)), st.integers(20, 100))
@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
def test_arrays_are_as_full_as_their_limit_allows(lines, limit):
    runs = list(entries.runs(lines, limit))
    assert [line for run in runs for line in run] == lines
    assert all(len(entries.as_array(run)) <= limit or len(run) == 1 for run in runs)
    assert all(len(entries.as_array([*a, b[0]])) > limit for a, b in pairwise(runs))


_ANYTHING = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=5),
    st.sampled_from([[1], 2**70, "\ud800"]),
)
_DAYS = st.sampled_from([0, 1, 2, 3, 500, 900]).map(lambda days: 1_600_000_000 + days * 86_400)
_USUAL = {
    "symbol": st.sampled_from("AB"),
    **dict.fromkeys(["seq", "nth", "side", "horizon"], st.integers(0, 2)),
    **dict.fromkeys(["high", "split", "profit"], st.floats(0.5, 2)),
    "features": st.dictionaries(st.text(max_size=2), _ANYTHING, max_size=2),
}
_ITEM = st.builds(
    lambda usual, odd: usual | odd,
    st.fixed_dictionaries(
        {"time": _DAYS, **dict.fromkeys(["close", "price", "size"], st.floats(0.9, 1.1))},
        optional=_USUAL,
    ),
    st.dictionaries(st.sampled_from([*_USUAL, "time", "close", "price"]), _ANYTHING, max_size=1),
)
_MESSAGE = st.one_of(
    st.tuples(st.sampled_from(["bars/A", "trades/A", "signals/A"]), st.lists(_ITEM, max_size=4)),
    st.tuples(st.just("close/A"), st.sampled_from([{}, {"forget": True}])),
)


@given(st.lists(st.tuples(_MESSAGE, st.sampled_from([None, None, False, True])), max_size=12))
@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@pytest.mark.slow
def test_any_input_has_the_same_effect_with_and_without_restarts(offline, script):
    configs = FIXED.replace(max_idle="2D"), SIGNALS.replace(name="bets", max_idle="1D")
    with (
        offline(*configs, trade_bars="tick:2") as steady,
        offline(*configs, trade_bars="tick:2") as shaken,
    ):
        for (topic, body), checkpoint in script:
            assert steady.send(topic, body) == shaken.send(topic, body)
            if checkpoint is not None:
                shaken.restart(checkpoint)
        for stream in ("labels", "censored"):
            ours, theirs = ([e.id for e in getattr(s, stream)] for s in (steady, shaken))
            assert ours == theirs
        assert steady.states == shaken.states


def candle(number, complete=True):
    prices = {"bid": ("99", "99.5", "98.5", "99"), "ask": ("100", "100.5", "99.5", "100")}
    sides = {side: dict(zip("ohlc", own, strict=True)) for side, own in prices.items()}
    return {"time": minute(number), "volume": 3, "complete": complete, **sides}


def test_oandas_candles_count_on_their_quotes_once_complete(offline):
    service = offline(FIXED.replace(profit=0, stop=0, horizon=1))
    for body in (candle(0), candle(1, complete=False)):
        assert not service.send("bars/A", body)
    assert not service.labels
    assert not service.send("bars/A", candle(1))
    assert [(label.entry, label.exit) for label in service.labels] == [(100, 99)]


@pytest.mark.parametrize(
    "inputs", [[], [{"topic": "fx/{symbol}", "fields": {"time": "time", "close": "close"}}]]
)
def test_a_bar_that_is_not_complete_is_skipped(offline, inputs):
    service = offline(inputs=inputs)
    for body in (bar(0, complete=True), bar(1, complete=True), bar(2, 50, complete=False)):
        assert not service.send("fx/A" if inputs else "bars/A", body)
    assert (service.labels, service.journal.intake.counts.skipped) == ([], 1)


@pytest.mark.parametrize(("returns", "exits"), [("simple", [100]), ("difference", [0])])
def test_a_trade_at_0_counts_only_in_differences(offline, returns, exits):
    rules = FIXED.replace(returns=returns, profit=0, stop=0, horizon=1)
    service = offline(rules, trade_bars="tick:2")
    trades = [{"time": minute(n), "price": p} for n, p in enumerate([100, 100, 100, 0, 100])]
    refused = service.send("trades/A", trades)
    assert ["0 is a price only" in reason for reason in refused] == [True] * (returns == "simple")
    assert [label.exit for label in service.labels] == exits
