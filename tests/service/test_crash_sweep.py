"""Crash the real runner at each of its steps, and again while it recovers.

The broker is scripted: it redelivers what was not acknowledged, and a crash loses whatever the
service had not flushed to it. The state file is real.
"""

import json
import random
from collections import Counter
from contextlib import asynccontextmanager, closing, contextmanager
from itertools import count

import msgspec
import pytest

import streamlabel as sl
from streamlabel.service.runner import Service
from streamlabel.service.settings import ServiceSettings
from streamlabel.service.storage import journal
from streamlabel.service.storage.store import Store
from streamlabel.wire import entries, presence, topics
from tests.markets import as_frame, assert_identical, by_start, random_bars
from tests.service.helpers import expected_labels, minute
from tests.service.offline import NOW, message, records

CONFIGS = [
    sl.Config(min_periods=2, horizon=3, weights=True),
    sl.Config(name="bets", volatility=0.01, horizon=2, events="signal"),
]
BARS = random_bars(11, 16).drop(columns="side")


class Crash(BaseException):
    pass


def script():
    """Bars, numbered bars, equal trades, signals, and a symbol that closes and returns."""
    rows, messages = records(BARS), []
    for step in range(8):
        place = topics.Numbering("sender", step + 1, 1)
        own = [row for row in rows if row["symbol"] == "A"][2 * step :][:2]
        other = [row for row in rows if row["symbol"] == "B"][2 * step :][:2]
        trade = {"time": minute(step), "price": 100 + 3 * step, "size": 1}
        messages += [
            message("bars/A", own),
            message("signals/A", {"time": own[1]["time"], "side": -1, "features": {"n": step}}),
            message(topics.numbered("", "bars", place), other),
            *(message("trades/T", trade) for _ in range(2)),
            message("bars/C", {"time": minute(step), "close": 100, "side": 1}),
            *[message("close/C", {})] * (step % 3 == 1),
        ]
    for symbol in "AB":  # so that no bar is left waiting
        messages.append(message(f"clock/{symbol}", {"time": rows[-1]["time"]}))
    return [msgspec.structs.replace(m, packet=n) for n, m in enumerate(messages, 1)]


class World:
    """The broker and the clock, which outlive each crash. It also stands in for a connection."""

    resumed = version5 = True
    packet_bytes = 2000

    def __init__(self, seed, crashes):
        self.random, self.crashes = random.Random(seed), crashes
        self.unacknowledged = script()
        self.received, self.steps, self.seconds, self.packets = [], [], 0.0, count(1)

    def step(self, name):
        self.steps.append(name)
        if len(self.steps) in self.crashes:
            raise Crash

    def time_ns(self):
        return NOW

    def monotonic(self):
        return self.seconds

    @asynccontextmanager
    async def connect(self, _, session):
        self.delivered, self.queued, self.answers, self.is_probe = set(), [], [], session is None
        yield self

    async def subscribe(self, filters, qos):
        self.step("subscribe")

    async def unsubscribe(self, filters):
        pass

    async def wait(self, timeout):
        self.seconds += 0.4
        if not self.unacknowledged and not self.is_probe:
            self.service.stop()

    def wake(self):
        pass

    def take(self):
        self.step("receive")
        fresh = [m for m in self.unacknowledged if m.packet not in self.delivered]
        some = fresh[: self.random.randint(5, 12)]
        self.delivered.update(m.packet for m in some)
        copies = [msgspec.structs.replace(m) for m in some]
        for sent in some:
            sent.redelivered = True
        return copies

    def take_answers(self):
        answers, self.answers = self.answers, []
        return answers

    def publish(self, topic, payload, qos=1, retain=False):
        self.queued.append(("publish", topic, payload, packet := next(self.packets)))
        return packet

    def acknowledge(self, messages):
        self.queued += [("acknowledge", None, None, m.packet) for m in messages]

    def flush(self):
        queued, self.queued = self.queued, []
        for action, topic, payload, packet in queued:
            self.step(action)
            if action == "publish":
                self.received.append((topic, payload))
                self.answers.append((packet, None))
            else:
                self.unacknowledged = [m for m in self.unacknowledged if m.packet != packet]

    def heard(self, prefix):
        """Each distinct entry, by offset."""
        found = {}
        for topic, payload in self.received:
            for entry in json.loads(payload) if topic.startswith(prefix) else []:
                entry.pop("log")
                assert found.setdefault(entry["offset"], entry) == entry
        return found


class FragileStore(Store):
    def __init__(self, path, world):
        self.world = world
        super().__init__(path)
        # A process crash loses nothing that the system has, so there is no need to sync.
        self._pragma("synchronous = OFF")

    @contextmanager
    def transaction(self):
        with super().transaction():
            yield
            self.world.step("before commit")
        self.world.step("after commit")

    def journal(self, kind):
        for entry in super().journal(kind):
            self.world.step("recover")
            yield entry


async def live_through(world, path):
    settings = ServiceSettings(state=path, trade_bars="tick:3")
    while True:
        try:
            with closing(FragileStore(path, world)) as store:
                world.service = Service(settings, CONFIGS, store, world.connect, world)
                await world.service.run()
            break
        except Crash:
            continue
    assert not any(topic == topics.refused("main") for topic, _ in world.received)
    return [world.heard(p) for p in ("labels/", topics.censored("main"), topics.windows("main"))]


@pytest.fixture(autouse=True)
def quick_and_with_checkpoints(monkeypatch):
    monkeypatch.setattr(presence, "SETTLE", 0)
    monkeypatch.setattr(journal, "JOURNAL_BYTES", 4000)


@pytest.mark.slow
async def test_every_crash_leaves_the_labels_of_an_uninterrupted_run(tmp_path):
    calm = World(0, ())
    wanted = await live_through(calm, tmp_path / "calm.db")
    assert all(wanted) and calm.service.status().counts.trades == 16
    labels = entries.read_labels(json.dumps(list(wanted[0].values())).encode())
    own = [label for label in labels if label.name == "default" and label.symbol in "AB"]
    assert_identical(by_start(as_frame(own)), expected_labels(BARS, CONFIGS[0]))

    hit = Counter()
    for first in range(1, len(calm.steps) + 1):
        again = first + random.Random(first).randint(1, 8)
        world = World(0, (first, again) if first % 2 else (first,))
        assert await live_through(world, tmp_path / f"{first}.db") == wanted, world.crashes
        hit.update(world.steps[n - 1] for n in world.crashes if n <= len(world.steps))
    assert set(hit) == {*calm.steps, "recover"}
    assert {"receive", "before commit", "after commit", "acknowledge", "publish"} < set(hit)


@pytest.mark.parametrize("seed", range(10))
async def test_so_does_a_long_run_of_crashes(tmp_path, seed):
    wanted = await live_through(World(0, ()), tmp_path / "calm.db")
    world = World(seed, set(random.Random(seed).sample(range(1, 500), 50)))
    assert await live_through(world, tmp_path / "stormy.db") == wanted
