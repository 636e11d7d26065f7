"""The service under untidy input, kills and restarts, against the brute-force reference.

Set STREAMLABEL_TEST_MINUTES to keep each case running, with one seed after another, for that long.
"""

import os
import random
import shutil
import tempfile
import time
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import streamlabel as sl
from streamlabel.service.storage.reader import StateReader
from tests import reference
from tests.markets import as_frame, assert_close, assert_identical, by_start, confirmed, untidy_case
from tests.service.helpers import expected_labels
from tests.service.offline import NOW, Offline, as_sent, message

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


KILLS = st.sampled_from([None, "before the commit", "before the acknowledgement"])


class Machine(RuleBasedStateMachine):
    """A service that is killed and restarted. It must refuse nothing."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.service = None
        self.sent = []
        self.packets = count(1)

    def deliver(self, topic, items, kill):
        packet = next(self.packets)
        self.service.journal.take(message(topic, items, packet=packet), NOW)
        if kill != "before the commit":
            self.service.journal.commit()
        assert not self.service.journal.intake.refusals
        if kill:
            self.service.restart()
            assert not self.service.send(topic, items, packet=packet, redelivered=True)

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

    def compare(self, sent):
        """The log against `sl.label` on the export, to the bit, and against the reference."""
        # Closing lets the held bars count.
        self.service.send("close", [{"symbol": symbol} for symbol in set(sent["symbol"])])
        labels = self.service.labels
        assert [label.offset for label in labels] == list(range(len(labels)))
        with StateReader(self.service.path) as state:
            exported = pd.concat(state.bar_frames(), ignore_index=True)
        assert len(exported) == len(sent)
        for config in self.service.configs:
            own = [label for label in labels if label.name == config.name]
            found = by_start(as_frame(own))
            for name in config.indicator_names:
                found[name] = pd.Series([row[name] for row in found["features"]], dtype=float)
            assert_identical(found, expected_labels(confirmed(exported), config))
            expected = reference.label(sent, config)
            assert len(found) == len(expected)
            if own:
                unasked = [] if config.weights else ["uniqueness", "attribution"]
                assert_close(found, by_start(expected.drop(columns=unasked, errors="ignore")))


class LaggingFeeds(Machine):
    @initialize(configs=st.sampled_from(RULES), symbols=st.integers(1, 9), salt=st.integers(0, 999))
    def start(self, configs, symbols, salt):
        self.service = Offline(self.folder / "state.db", *configs)
        self.feeds = [Feed(f"S{n}", has_seq=n % 3 != 1) for n in range(symbols)]
        self.rng = random.Random(salt)

    @rule(
        size=st.sampled_from([3, 150, 0, 1, 20]),
        lagging=st.integers(0, 8),
        repeats=st.booleans(),
        kill=KILLS,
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
        self.deliver("bars", bars, kill)

    def check(self):
        sent = pd.DataFrame(self.sent).drop_duplicates()
        sent["time"] = pd.to_datetime(sent["time"], utc=True)
        self.compare(sent)


def follows_on(earlier, later):
    """Whether nothing but time lies between two bars of a symbol."""
    is_next = "seq" not in later or later["seq"] == earlier["seq"] + 1
    return is_next and not (earlier.get("final") or later.get("after_gap"))


class AnyRules(Machine):
    """Every setting and field, with clocks, swapped bars, old repeats and a late name."""

    @initialize(case=st.integers(0, 10**6))
    def start(self, case):
        self.rng = random.Random(case)
        config, self.bars = untidy_case(self.rng.randrange(10**9), size=120)
        self.service = Offline(self.folder / "state.db", config)
        self.rows = as_sent(self.bars)

    @rule(size=st.sampled_from([1, 5, 40, 150]), repeats=st.booleans(), kill=KILLS)
    def publish(self, size, repeats, kill):
        earlier = list(self.sent)
        bars = self.rows[len(earlier) :][:size]
        self.sent += bars
        own = [n for n, bar in enumerate(bars) if bar["symbol"] == "A"]
        before = [bar for bar in earlier if bar["symbol"] == "A"][-1:]
        if before and len(own) > 1:
            three = [*before, bars[own[0]], bars[own[1]]]
            if all(
                "seq" in bar and not (bar.get("final") or bar.get("after_gap")) for bar in three
            ):
                bars[own[0]], bars[own[1]] = bars[own[1]], bars[own[0]]
        for old in self.rng.sample(earlier, min(3 * repeats, len(earlier))):
            bars.insert(self.rng.randint(0, len(bars)), old)
        self.deliver("bars", bars, kill)

    @rule(share=st.sampled_from([0, 0.5, 1]), for_all=st.booleans(), kill=KILLS)
    def clock(self, share, for_all, kill):
        latest = {bar["symbol"]: bar for bar in self.sent}
        coming = {bar["symbol"]: bar for bar in reversed(self.rows[len(self.sent) :])}
        clocks = []
        for symbol, last in latest.items():
            # A clock that passes over a lost bar is untrue.
            if symbol in coming and follows_on(last, coming[symbol]):
                since, until = (pd.Timestamp(bar["time"]).value for bar in (last, coming[symbol]))
                clocks.append({"symbol": symbol, "time": until - 1 - int(share * (until - since))})
        if for_all and len(clocks) == 2:
            clocks = [{"time": min(clock["time"] for clock in clocks)}]
        self.deliver("clock", clocks, kill)

    @rule()
    def add_a_name(self):
        first = self.service.configs[0]
        self.service.configs = first, first.replace(name="late", indicators="ret:2,rsi:3,ema:4")
        self.service.restart()

    def check(self):
        self.publish(10**6, False, None)
        self.compare(self.bars)


@pytest.mark.parametrize(("machine", "examples"), [(LaggingFeeds, 10), (AnyRules, 8)])
@pytest.mark.slow
def test_kills_and_restarts_leave_the_labels_of_the_reference(caplog, machine, examples):
    deadline = time.monotonic() + 60 * float(os.environ.get("STREAMLABEL_TEST_MINUTES", 0))
    limits = settings(
        max_examples=examples,
        stateful_step_count=15,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking takes minutes, and the steps are few
        suppress_health_check=list(HealthCheck),
    )
    for number in count():
        run_state_machine_as_test(seed(number)(machine), settings=limits)
        assert "does not lead" not in caplog.text
        if time.monotonic() >= deadline:
            break
