"""Halts, delistings, holes, stray stamps and trades."""

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from tests.markets import random_bars
from tests.service.helpers import FIXED, assert_right, bar, expected_labels, minute
from tests.service.offline import records

DAY = 1440
SLOW = FIXED.replace(horizon=100)


def reasons(service):
    return [(window.symbol, window.reason) for window in service.censored]


def test_a_jump_in_seq_censors_the_open_windows(offline):
    service = offline(SLOW, reorder=0)
    service.send("bars/A", [bar(0, seq=1), bar(1, seq=2), bar(3, 110, seq=4), bar(4, 120, seq=5)])
    assert reasons(service) == [("A", "gap")] * 2
    assert [label.entry for label in service.labels] == [110]


@pytest.mark.parametrize("checkpoint", [False, True])
def test_old_bars_never_bring_a_closed_symbol_back(offline, checkpoint):
    service = offline(SLOW)
    service.send("bars/A", [bar(0), bar(1)])
    service.send("close/A", {})
    service.restart(checkpoint)
    assert reasons(service) == [("A", "closed")] * 2
    (refused,) = service.send("bars/A", [bar(0), bar(0, 99), bar(1)])
    assert "before the symbol was closed" in refused
    assert not service.table.states and not service.table.labelers.engines["default"].symbols

    assert not service.send("bars/A", [bar(2, 50), bar(3, 60)])
    assert [label.entry for label in service.labels] == [50]


def test_a_close_with_a_time_spares_later_bars_and_one_that_forgets_allows_older(offline):
    service = offline(SLOW)
    service.send("bars/A", [bar(10), bar(11)])
    service.send("close/A", {"time": minute(10)})
    assert not service.censored
    service.send("close/A", {"forget": True})
    service.restart(checkpoint=True)
    assert not service.send("bars/A", [bar(0), bar(1, 110)])
    assert len(service.labels) == 1


def test_an_idle_symbol_is_censored_once_and_leaves_memory(offline):
    service = offline(SLOW.replace(max_idle="10min"))
    service.send("bars/halted", [bar(0), bar(1)])
    service.send("bars/busy", [bar(n) for n in range(12)])
    assert not service.censored
    service.send("bars/busy", bar(12))
    assert reasons(service) == [("halted", "idle")] * 2
    service.restart(checkpoint=True)
    assert list(service.table.states) == ["busy"]
    service.send("bars/halted", [bar(13, 50), bar(14, 60)])
    assert len(service.censored) == 2
    assert [label.entry for label in service.labels] == [50]


@pytest.mark.parametrize("order", ["live", "one message", "by symbol", "in slabs"])
def test_idle_closing_gives_the_same_labels_in_any_interleaving(offline, order):
    bars, config = random_bars(7, 300, "ABC"), sl.Config(max_idle="20h", min_periods=3)
    halted = (bars["symbol"] == "B") & bars["time"].between("2021-03-15", "2021-03-20")
    delisted = (bars["symbol"] == "C") & (bars["time"] > "2021-04-01")
    bars = bars[~halted & ~delisted]
    groups = {
        "live": bars.index // 3,
        "one message": bars.index * 0,
        "by symbol": "symbol",
        "in slabs": [bars.index // 200, "symbol"],
    }
    service = offline(config)
    for _, some in bars.groupby(groups[order]):
        assert not service.send("bars", records(some))
    assert_right(service.labels, expected_labels(bars, config))
    assert ("B", "idle") in reasons(service)
    if order == "live":
        assert "C" not in service.table.states
    if order in ("live", "one message"):
        assert not {w.id for w in service.censored} & {label.id for label in service.labels}


@pytest.mark.parametrize("place", [0, 1, 2, 150])
def test_a_stray_stamp_in_history_costs_only_its_own_bar(offline, place):
    bars, config = random_bars(8), sl.Config(horizon="2D", max_idle="2D")
    service, sent, refused = offline(config), records(bars), []
    place = bars.index[bars["symbol"] == "A"][place]
    sent.insert(place, {**sent[place], "time": "2024-06-01"})
    for start in range(0, len(sent), 7):
        refused += service.send("bars", sent[start : start + 7])
        if start <= place < start + 7:
            service.restart(checkpoint=True)
    assert len(refused) == 1 and "2024-06-01T00:00:00Z is dropped" in refused[0]
    assert_right(service.labels, expected_labels(bars, config))
    assert not any(symbol == "B" for symbol, _ in reasons(service)[:1])


@pytest.mark.parametrize("days", [31, 200])
def test_a_stray_second_stamp_is_held_and_costs_only_its_own_bar(offline, days):
    service = offline()
    (refused,) = service.send("bars/A", [bar(0), bar(days * DAY, 50), *map(bar, range(1, 5))])
    assert "is dropped" in refused
    assert [label.outcome for label in service.labels] == ["timeout"] * 3
    assert not service.censored


@pytest.mark.parametrize("place", [0, 1, 5])
@pytest.mark.parametrize("ahead", [10, 29 * DAY])
@pytest.mark.parametrize("is_live", [False, True])
def test_a_stray_stamp_blocks_no_later_bar(offline, place, ahead, is_live):
    """A live one is ahead of the wall clock. In a fast stream the next bars overtake it."""
    service = offline(SLOW, max_ahead="30D")
    if is_live:
        service.now = pd.Timestamp(minute(1)).value
    refused = []
    for number in range(10):
        if number == place:
            refused += service.send("bars/A", bar(place + ahead, 90), pause=30 * is_live)
        refused += service.send("bars/A", bar(number, 100 + 10 * (number == 9)), pause=60 * is_live)
        service.restart(checkpoint=number % 2)
    assert len(refused) == 1 and "is dropped" in refused[0]
    starts = [pd.Timestamp(minute(n)).value for n in range(9)]
    assert [(x.start, x.outcome) for x in service.labels] == [(n, "profit") for n in starts]
    assert reasons(service) == [("A", "revised")] * (place == 0 and not is_live)


def test_a_late_bar_does_not_discredit_the_last(offline):
    service = offline(SLOW)
    service.send("bars/A", [bar(0), bar(1), bar(600)])
    (refused,) = service.send("bars/A", [bar(2), bar(601, 110)])
    assert "00:02:00Z is refused: it is older" in refused
    assert [label.start for label in service.labels] == [pd.Timestamp(minute(600)).value]
    assert reasons(service) == [("A", "gap")] * 2


def test_bars_whose_seq_says_that_they_are_late_do_not_discredit_the_last(offline):
    service = offline(SLOW, reorder=0)
    assert len(service.send("bars/A", [bar(n, seq=n) for n in (0, 9, 1, 2, 3)])) == 3
    assert service.table.states["A"].last.seq == 9


def test_a_true_leap_counts_once_the_next_bar_confirms_it(offline):
    service = offline(SLOW, max_jump="10D")
    service.send("bars/A", [bar(0), bar(1), bar(20 * DAY, 110)])
    service.restart()
    assert not service.send("bars/A", bar(20 * DAY, 110))
    assert (service.labels, service.table.holding) == ([], {"A"})
    service.send("bars/A", bar(20 * DAY + 1, 110))
    assert [label.end for label in service.labels] == [pd.Timestamp(minute(20 * DAY)).value] * 2


@pytest.mark.parametrize(
    "odd",
    [
        {"features": {"wei": 25 * 10**18}},
        {"side": 2**70},
        {"horizon": 2**70},
        {"horizon": "\ud800"},
        {"close": 0},
    ],
)
def test_an_unfit_bar_is_not_held(offline, odd):
    service = offline(SLOW)
    assert len(service.send("bars/A", [bar(0), bar(1), bar(90 * DAY) | odd])) == 1
    service.restart(checkpoint=True)
    assert not service.table.holding


def test_an_unfit_bar_has_no_say_about_other_bars(offline):
    service = offline(SLOW)
    assert len(service.send("bars/first", [bar(0), {"time": 0, "close": 0}, bar(1, 110)])) == 1
    service.send("bars/held", [bar(0), bar(1), bar(90 * DAY, 50)])
    assert len(service.send("bars/held", [bar(2, -1), bar(91 * DAY, -1)])) == 2
    assert (service.table.holding, len(service.labels)) == ({"held"}, 1)


def test_a_held_bar_counts_once_when_its_symbol_goes_idle_or_is_closed(offline):
    service = offline(SLOW.replace(max_idle="60D"), max_jump="10D")
    for symbol in ("idle", "closed"):
        service.send(f"bars/{symbol}", [bar(0), bar(DAY), bar(25 * DAY, 50)])
    service.send("close/closed", {})
    service.send("bars/busy", [bar(day * DAY) for day in range(110)])
    assert len(service.send("bars/idle", [bar(26 * DAY, 0), bar(27 * DAY, 50)])) == 1
    assert [x.symbol for x in service.labels if x.symbol != "busy"] == ["closed"] * 2 + ["idle"] * 2


def test_an_idle_symbol_still_takes_a_signal_on_its_latest_bar(offline):
    service = offline(SLOW.replace(events="signal", max_idle="10min"))
    service.send("bars/lagging", bar(0))
    service.send("bars/busy", [bar(n) for n in range(20)])
    assert "lagging" not in service.table.states
    assert not service.send("signals/lagging", {"time": minute(0), "side": 1})
    service.send("bars/lagging", bar(1, 110))
    assert [label.outcome for label in service.labels] == ["profit"]


def test_a_signal_cannot_look_ahead_to_a_held_bar_but_can_confirm_it(offline):
    service = offline(SLOW.replace(events="signal"))
    service.send("bars/A", [bar(0), bar(1), bar(90 * DAY, 110)])
    assert "look-ahead" in service.send("signals/A", {"time": minute(1), "side": 1})[0]
    assert not service.send("signals/A", {"time": minute(90 * DAY), "side": 1})
    assert [w.entry for w in service.table.labelers.engines["default"].windows()] == [110]


def test_a_leap_that_the_market_or_its_own_steps_explain_is_not_held(offline):
    service = offline(SLOW)
    service.send("bars/suspended", [bar(0), bar(DAY)])
    service.send("bars/busy", [bar(day * DAY) for day in range(90)])
    service.send("bars/suspended", bar(90 * DAY, 110))
    service.send("bars/yearly", [bar(year * 365 * DAY, 200 + 9 * year) for year in range(-5, 0)])
    assert not service.table.holding
    assert [label.symbol for label in service.labels] == ["yearly"] * 4
    assert reasons(service) == [("suspended", "gap")] * 2


@pytest.mark.parametrize("spec", ["time:5s", "tick:7", "volume:20", "dollar:3000"])
def test_trades_give_the_bars_of_the_file_across_restarts(offline, spec):
    rng = np.random.default_rng(9)
    trades = pd.DataFrame(
        {
            "symbol": rng.choice(["A", "B"], 2000),
            "time": pd.to_datetime(
                1_700_000_000 + np.cumsum(rng.integers(0, 2, 2000)), unit="s", utc=True
            ),
            "price": 100 + np.cumsum(rng.choice([-0.25, 0, 0.25], 2000)),
            "size": rng.integers(1, 5, 2000).astype(float),
        }
    )
    service, sent = offline(sl.Config(), trade_bars=spec), records(trades)
    for packet, start in enumerate(range(0, 2000, 333), 1):
        assert not service.send("trades", sent[start : start + 333], packet=packet)
        service.restart(checkpoint=packet % 2)
        assert not service.send(
            "trades", sent[start : start + 333], packet=packet, redelivered=True
        )
    assert_right(service.labels, expected_labels(sl.build_bars(trades, spec), sl.Config()))


def test_imbalance_bars_and_their_statistics_survive_restarts(offline):
    rng = np.random.default_rng(6)
    trades = pd.DataFrame(
        {
            "symbol": rng.choice(["A", "B"], 900),
            "time": pd.to_datetime(1_700_000_000 + np.arange(900), unit="s", utc=True),
            "price": 100 + np.cumsum(rng.choice([-0.25, 0, 0.25], 900)),
            "size": rng.integers(1, 5, 900).astype(float),
            "taker_side": rng.choice(["buy", "sell", ""], 900),
        }
    )
    spec = "volume_imbalance:5"
    names = ["buy_volume", "trades", "vwap"]
    service = offline(sl.Config(), trade_bars=spec, trade_features=names)
    for packet, start in enumerate(range(0, 900, 111), 1):
        assert not service.send("trades", records(trades[start : start + 111]), packet=packet)
        service.restart(checkpoint=packet % 2)
    known = sl.label(sl.build_bars(trades, spec), features=names)
    labels = sorted(service.labels, key=lambda label: (label.symbol, label.start))
    assert len(labels) > 100
    assert [label.ret for label in labels] == known.ret.tolist()
    assert [label.features for label in labels] == known[names].to_dict("records")


def test_equal_trades_both_count_unless_their_seq_is_equal(offline):
    service, trade = offline(trade_bars="tick:1"), {"time": minute(0), "price": 100, "size": 1}
    for topic, body in (("trades/A", trade), ("trades/B", {**trade, "seq": 5})):
        assert not service.send(topic, body, packet=1) + service.send(topic, body, packet=1)
    assert {name: state.bars for name, state in service.table.states.items()} == {"A": 2, "B": 1}


@pytest.mark.parametrize("days", [200, 2])
def test_a_stray_trade_does_not_block_its_symbol(offline, days):
    service = offline(trade_bars="tick:1")
    trades = [{"time": minute(n), "price": 100} for n in (0, 1, days * DAY, 2, 3, 4, 5)]
    assert len(service.send("trades/A", trades)) == 1
    assert service.table.states["A"].bars == 6
