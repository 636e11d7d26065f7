"""The service under untidy input, kills and restarts, against the brute-force reference.

Set STREAMLABEL_TEST_MINUTES to keep it running, with one seed after another, for that long.
"""

import os
import random
import shutil
import tempfile
import time
from itertools import count
from pathlib import Path

import pandas as pd
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import streamlabel as sl
from streamlabel.service.storage.reader import StateReader
from tests import reference
from tests.markets import as_frame, assert_close, assert_identical, by_start
from tests.service.helpers import expected_labels
from tests.service.offline import NOW, Offline, message

START = pd.Timestamp("2015-01-01", tz="UTC").value
MINUTE = 60 * 10**9
RULES = [
    [sl.Config(span=4, horizon=5, max_idle="3h", weights=True)],
    [sl.Config(volatility=0.01, horizon="20min", max_idle="2h")],
    [sl.Config(volatility="atr", span=3, horizon=0, profit=1, stop=3)],
    [
        sl.Config(span=5, events="cusum", cusum=1, returns="log", max_idle="5h"),
        sl.Config(name="closes", volatility=0.02, touch="close", horizon=30, max_idle="1h"),
    ],
]


class Feed:
    """One symbol's bars, with missing values, splits, holes in `seq` and idle spells."""

    def __init__(self, symbol, has_seq):
        self.symbol = symbol
        self.has_seq = has_seq
        self.time = START
        self.price = 100.0
        self.seq = 0
        self.last = None

    def next(self, rng):
        self.time += rng.choices([1, 5, 90, 400], [60, 30, 1, 2])[0] * MINUTE
        self.seq += rng.choices([1, 3], [40, 1])[0]
        bar = {"symbol": self.symbol, "time": self.time}
        if rng.random() < 0.02:
            bar["split"] = rng.choice([2.0, 0.5])
            self.price /= bar["split"]
        first = self.price * (1 + rng.gauss(0, 0.003))
        self.price = first * (1 + rng.gauss(0, 0.01))
        optional = {
            "open": first,
            "high": max(first, self.price) * (1 + rng.random() / 200),
            "low": min(first, self.price) * (1 - rng.random() / 200),
        }
        bar |= {name: value for name, value in optional.items() if rng.random() < 0.9}
        bar["close"] = self.price
        if self.has_seq:
            bar["seq"] = self.seq
        self.last = bar
        return bar


class ServiceMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.service = None
        self.sent = []
        self.packets = count(1)

    @initialize(configs=st.sampled_from(RULES), symbols=st.integers(1, 9), salt=st.integers(0, 999))
    def start(self, configs, symbols, salt):
        self.service = Offline(self.folder / "state.db", *configs)
        self.feeds = [Feed(f"S{n}", has_seq=n % 3 != 1) for n in range(symbols)]
        self.rng = random.Random(salt)

    @rule(
        size=st.sampled_from([3, 150, 0, 1, 20]),
        lagging=st.integers(0, 8),
        repeats=st.booleans(),
        kill=st.sampled_from([None, "before the commit", "before the acknowledgement"]),
    )
    def publish(self, size, lagging, repeats, kill):
        feeds = self.rng.sample(self.feeds, max(len(self.feeds) - lagging, 1))
        bars = []
        for feed in self.rng.choices(feeds, k=size):
            if repeats and feed.last and self.rng.random() < 0.1:
                bars.append(feed.last)
            else:
                bars.append(feed.next(self.rng))
        self.sent += bars
        packet = next(self.packets)
        self.service.journal.take(message("bars", bars, packet=packet), NOW)
        if kill != "before the commit":
            self.service.journal.commit()
        assert not self.service.journal.intake.refusals
        if kill:
            self.service.restart()
            assert not self.service.send("bars", bars, packet=packet, redelivered=True)

    @rule(cleanly=st.booleans())
    def restart(self, cleanly):
        self.service.restart(checkpoint=cleanly)

    @rule()
    def checkpoint(self):
        self.service.journal.checkpoint()

    def teardown(self):
        try:
            if self.sent:
                self.check()
        finally:
            if self.service:
                self.service.store.close()
            shutil.rmtree(self.folder)

    def check(self):
        labels = self.service.labels
        assert [label.offset for label in labels] == list(range(len(labels)))
        sent = pd.DataFrame(self.sent)
        sent["time"] = pd.to_datetime(sent["time"], utc=True)
        with StateReader(self.service.path) as state:
            exported = pd.concat(state.bar_frames(), ignore_index=True)
        assert len(exported) == len(sent.drop_duplicates())
        for config in self.service.configs:
            own = [label for label in labels if label.name == config.name]
            found = by_start(as_frame(own))
            assert_identical(found, expected_labels(exported, config))
            expected = reference.label(sent, config)
            assert len(found) == len(expected)
            if own:
                unasked = [] if config.weights else ["uniqueness", "attribution"]
                assert_close(found, by_start(expected.drop(columns=unasked, errors="ignore")))


def test_kills_and_restarts_leave_the_labels_of_the_reference(caplog):
    deadline = time.monotonic() + 60 * float(os.environ.get("STREAMLABEL_TEST_MINUTES", 0))
    limits = settings(
        max_examples=20,
        stateful_step_count=15,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking takes minutes, and the steps are few
        suppress_health_check=list(HealthCheck),
    )
    for number in count():
        run_state_machine_as_test(seed(number)(ServiceMachine), settings=limits)
        assert "does not lead" not in caplog.text
        if time.monotonic() >= deadline:
            break
