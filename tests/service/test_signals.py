"""Signals wait for their bar, and each comes back as a label or with the reason why not."""

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.schema import LABEL_COLUMNS
from tests.markets import as_frame, assert_identical, by_start, random_bars
from tests.service.helpers import FIXED, bar, minute
from tests.service.offline import as_sent

SIGNALLED = FIXED.replace(events="signal", horizon=100)


def signal(number, **terms):
    return {"time": minute(number), "side": 1, **terms}


@pytest.mark.parametrize("entry", ["close", "next_open"])
@pytest.mark.parametrize("size", [7, 150])
def test_early_signals_give_the_labels_of_the_table_across_restarts(offline, entry, size):
    rng = np.random.default_rng(size)
    config = sl.Config(events="signal", entry=entry, max_idle="3D")
    bars = random_bars(2).drop(columns="side")
    chosen = bars.sample(150, random_state=0).sort_index()
    signals = chosen[["symbol", "time"]].assign(side=rng.choice([1, -1], 150), p=rng.random(150))
    signals["time"] -= pd.to_timedelta(rng.choice([0, 10], 150), "min")
    signals["stop_price"] = chosen["close"] * rng.choice([0.97, 1.03, np.nan], 150)
    service = offline(config)
    for start in range(0, len(bars), size):
        sent = as_sent(signals.loc[start : start + size - 1])
        sent = [one | {"features": {"p": one.pop("p")}} for one in sent]
        assert not service.send("signals", sent + sent[-1:])
        service.restart(checkpoint=start % 2)
        assert not service.send("bars", as_sent(bars[start : start + size]))

    found = by_start(as_frame(service.labels))
    found["p"] = [features["p"] for features in found["features"]]
    found["signal_time"] = pd.to_datetime(found["signal_time"], utc=True)
    expected = by_start(sl.label(bars, config, signals=signals))
    assert len(expected) > 50
    assert_identical(found, expected[[*LABEL_COLUMNS, "p", "signal_time"]])
    still_open = service.table.labelers.open_count
    assert len(found) + len(service.censored) + still_open == 150
    assert {window.reason for window in service.censored} == {"warmup", "crossed"}


def test_a_signal_that_never_gets_its_bar_is_censored_at_the_close(offline):
    service = offline(SIGNALLED)
    assert not service.send("signals/typo", signal(5))
    service.restart(checkpoint=True)
    service.send("close/typo", {})
    ((reason, time),) = [(window.reason, window.signal_time) for window in service.censored]
    assert (reason, time) == ("closed", pd.Timestamp(minute(5)).value)


def test_a_signal_on_the_latest_bar_that_cannot_open_says_so_at_once(offline):
    service = offline(SIGNALLED)
    service.send("bars/A", bar(0))
    assert not service.send("signals/A", signal(0, profit_price=90))
    assert [window.reason for window in service.censored] == ["crossed"]


@pytest.mark.parametrize("is_held", [False, True])
def test_a_late_signal_is_refused_or_enters_on_the_next_bar(offline, is_held):
    patient = SIGNALLED.replace(name="patient", late_signal="next")
    service = offline(SIGNALLED, patient)
    service.send("bars/A", [bar(0, seq=0), bar(1, seq=1 + is_held)])
    assert "look-ahead" in service.send("signals/A", signal(0, name="default"))[0]
    assert not service.send("signals/A", signal(0, name="patient"))
    service.send("bars/A", [bar(2, 50, seq=2 + is_held), bar(3, 60, seq=3 + is_held)])
    assert [(label.name, label.entry) for label in service.labels] == [("patient", 50)]


def test_waiting_signals_have_limits(offline):
    service = offline(SIGNALLED, max_waiting_signals=3, max_symbols=2)
    for symbol in "AB":
        assert not service.send(f"signals/{symbol}", signal(1))
    assert "max_symbols" in service.send("signals/C", signal(1))[0]
    service.restart()
    (refused,) = service.send("signals/A", [signal(2), signal(3)])
    assert "max_waiting_signals" in refused
    service.send("bars/B", bar(1))
    assert not service.send("signals/A", signal(3))
