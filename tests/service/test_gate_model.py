"""The gate against a small model of its rules, which has no journal and is never killed.

After every message both must have the same bars waiting, and at the end the same labels.
"""

import random
from dataclasses import dataclass

import numpy as np
import pytest

import streamlabel as sl
from streamlabel.bars.builder import BarBuilder
from streamlabel.engine.streaming import Engine
from streamlabel.service.processing import lifecycle
from tests.service.offline import NOW, message

SECOND = 10**9
MINUTE = 60 * SECOND
LONG_AGO = -(2**63)


@dataclass
class Waiting:
    item: dict
    came: int
    passed: int = 0

    @property
    def time(self):
        return self.item["time"]


class Model:
    """One symbol."""

    def __init__(self, symbol, configs, reorder, settle):
        self.symbol, self.reorder, self.settle = symbol, reorder, settle
        self.interval = MINUTE if configs[0].interval else 0
        self.engines = [Engine(config) for config in configs]
        self.labels, self.censored, self.dropped = [], [], []
        for engine in self.engines:
            engine.on_censored = self.censored.extend
        self.builder = BarBuilder("tick:2")
        self.queue, self.counted, self.last = [], {}, None
        self.now = self.shortest = self.forming = 0
        self.overtakers, self.revision = set(), None
        self.revised = self.clock = self.complete = LONG_AGO

    def waits(self, head, *later):
        is_bar = "close" in head.item
        if is_bar and self.now < head.came + self.settle:
            return True
        if head.time <= self.clock:
            return False
        step = head.time - (self.last["time"] if self.last else LONG_AGO)
        leaps = min(step, head.time - head.came) > (self.interval or self.shortest) + MINUTE
        sound = [one for one in later if not one.passed]
        is_ahead = (
            sound and sound[0].time - sound[0].came > (self.interval or self.shortest) + MINUTE
        )
        needed = max(self.reorder, 1) if is_ahead or (leaps and head.passed) else 1
        if (leaps or self.is_forming(head)) and len(sound) < needed:
            return True
        if not self.last or len(later) >= self.reorder:
            return False
        if "seq" in head.item:
            return head.item["seq"] > self.last["seq"] + 1
        if self.interval and is_bar:
            return step > self.interval
        is_longer = step > (self.shortest if is_bar else 60 * MINUTE) and not leaps
        return is_longer and self.now < head.came + 2 * SECOND

    def is_forming(self, one):
        return self.forming and not one.item.get("closed")

    def release(self):
        while self.queue and not self.waits(*self.queue):
            self.count(self.queue.pop(0).item)
        if self.clock > LONG_AGO and not (self.queue and self.queue[0].time <= self.clock):
            time, self.clock = self.clock, LONG_AGO
            is_lost = self.queue and self.queue[0].item.get("seq", 0) > self.last.get("seq", 0) + 1
            if time >= self.last["time"] and time > self.complete and not is_lost:
                self.complete = time
                for engine in self.engines:
                    if min(self.dropped, default=time + 1) <= time:
                        engine.censor(self.symbol, np.int64(min(self.dropped)))
                    self.labels += engine.advance(np.int64(time), self.symbol)

    def count(self, item):
        time = item["time"]
        if "price" in item:
            built = self.builder.update(self.symbol, time, item["price"], 1.0)
            bars = [built.as_bar(())] if built else []
        else:
            is_next = "seq" in item and self.last and item["seq"] == self.last["seq"] + 1
            has_hole = any(stamp < time for stamp in self.dropped) and not is_next
            self.dropped = [stamp for stamp in self.dropped if stamp > time]
            bars = [self.as_bar(item | {"after_gap": has_hole or None})]
            if self.last and time > self.last["time"]:
                self.shortest = min(self.shortest or 2**63, time - self.last["time"])
            self.forming = max(self.forming - 1, 0)
            self.counted[time] = item
            self.overtakers = set()
        self.last = item
        for bar in bars:
            for engine in self.engines:
                self.labels += engine.update_bar(bar, bar.time)

    def as_bar(self, item):
        return sl.Bar(**item)

    def take(self, item, came):
        time = item["time"]
        if item.get("closed") is False:
            return None if time in self.counted else self.miss(time)
        if item.get("close", 0) is None:
            if time in self.counted:
                return None
            self.miss(time)
            self.queue = [one for one in self.queue if one.time != time]
            return self.release()
        if self.overtakes_last(item):
            self.overtakers.add(time)
            assert len(self.overtakers) <= max(self.reorder, 1), "the model never starts afresh"
        if self.last and time <= self.last["time"]:
            is_other = time not in self.counted or item["close"] != self.last["close"]
            if not (len(self.counted) == 1 and is_other and self.may_start_over()):
                return self.take_old(item)
            self.queue.insert(0, Waiting(self.last, came))
            self.counted, self.last, self.forming, self.revised = {}, None, 0, LONG_AGO
            for engine in self.engines:
                self.censored += engine.close(self.symbol, "revised")
        same = [one for one in self.queue if one.time == time]
        if same:
            if same[0] is self.queue[-1] and self.values(same[0].item) != self.values(item):
                self.note_revision(item, same[0].item)
            same[0].item = item
        else:
            for one in [one for one in self.queue if one.time > time]:
                one.passed += one.item.get("seq", 0) <= item.get("seq", 0)
                is_settling = "close" in item and self.now < one.came + self.settle
                is_numbered = one.item.get("seq", 0) > item.get("seq", 0)
                if one.passed > self.reorder and not (is_settling or is_numbered):
                    self.queue.remove(one)
                    self.dropped.append(one.time)
            self.queue = sorted([*self.queue, Waiting(item, came)], key=lambda one: one.time)
        return self.release()

    def miss(self, time):
        if self.last and time <= max(self.last["time"], self.complete):
            for engine in self.engines:
                engine.censor(self.symbol, np.int64(time))
        if self.last or self.queue:
            self.dropped += [time] * (not self.last or time > self.last["time"])

    def overtakes_last(self, item):
        if len(self.counted) < 2 or self.queue or "seq" in item:
            return False
        previous, last = sorted(self.counted)[-2:]
        return max(previous, self.complete) < item["time"] < last

    def may_start_over(self):
        bets = self.engines[-1]
        return self.complete == LONG_AGO and not (bets.open_count or bets.waiting(self.symbol))

    def values(self, item):
        return item["close"], item["volume"]

    def take_old(self, item):
        time = item["time"]
        counted = self.counted.get(time)
        if counted is None:
            for engine in self.engines if "close" in item else ():
                engine.censor(self.symbol, np.int64(time))
        elif self.values(counted) != self.values(item):
            is_last = time == self.last["time"]
            is_suspect = is_last and self.engines[0].suspect(self.symbol)
            if is_suspect or (is_last and not self.queue):
                is_again = self.revision and self.revision["time"] == time
                self.note_revision(item, self.revision if is_again else counted)
            if is_suspect:
                self.count(item)
            for engine in () if is_suspect else self.engines:
                engine.revise(self.as_bar(counted), self.as_bar(item), time)

    def note_revision(self, item, before):
        time, self.revision = item["time"], item
        if item["close"] == before["close"] and not self.forming:
            return
        stamps = [*self.counted, *(one.time for one in self.queue)]
        if self.forming or self.revised >= max([t for t in stamps if t < time], default=LONG_AGO):
            self.forming = 11
        self.revised = time

    def tell_clock(self, time):
        if self.last or self.queue:
            if self.last and time < self.last["time"]:
                return
            if self.last or self.queue[0].time <= time:
                self.clock = max(self.clock, time)
                self.release()

    def signal(self, time):
        stamps = [one.time for one in self.queue]
        if stamps and self.is_forming(self.queue[-1]):
            stamps.pop()
        seen = [*self.counted, *stamps]
        if len(seen) < 2 or time > seen[-2]:
            self.engines[-1].signal(self.symbol, np.int64(time), 1)
            self.labels += self.engines[-1].take_kept()


def bar_feed(rng, symbol, size):
    """Each item with the time at which it comes. Some feeds are numbered, and some form."""
    is_numbered, forms_from = rng.random() < 0.3, rng.choice([0, 20, size, size])
    is_marked = rng.random() < 0.3
    close = 100.0
    for number in range(size):
        if rng.random() < 0.08:
            continue
        time = NOW + number * MINUTE
        close *= 1 + rng.gauss(0, 0.01)
        bar = {"symbol": symbol, "time": time, "close": close, "volume": 9.0}
        bar |= {"seq": number} if is_numbered else {}
        came = time + MINUTE
        if number >= forms_from:
            for early in range(rng.randrange(3)):
                version = bar | {"close": close * (1 + rng.gauss(0, 0.01)), "volume": early + 1.0}
                version |= {"closed": False} if is_marked else {}
                version |= {"close": None} if rng.random() < 0.05 else {}
                yield time + (10 + 20 * early) * SECOND, "bars", version
            bar |= {"closed": True} if rng.random() < 0.2 else {}
        came += rng.choices([0, MINUTE + SECOND, MINUTE + 3 * SECOND, 6 * MINUTE], [30, 3, 1, 1])[0]
        if number > 2 and rng.random() < 0.03:
            yield came - 2, "bars", bar | {"close": close / 10}
        if rng.random() < 0.97:
            yield came, "bars", bar | ({"close": None} if rng.random() < 0.03 else {})
        if rng.random() < 0.05:
            yield came + SECOND, "bars", bar
        if rng.random() < 0.1:
            other = rng.choice([{"close": close * 1.004}, {"volume": 10.0}])
            yield came + rng.choice([30, 200]) * SECOND, "bars", bar | other
        if rng.random() < 0.02 and number < size - 20:
            yield came + 5, "bars", bar | {"time": time + 500 * MINUTE}
            if rng.random() < 0.5:
                yield came + MINUTE + 5, "bars", bar | {"time": time + 900 * MINUTE}
        if rng.random() < 0.2:
            yield (
                came + rng.choice([-40, 1, 61]) * SECOND,
                "signals",
                {
                    "symbol": symbol,
                    "time": time,
                    "side": 1,
                },
            )


def trade_feed(rng, size):
    time = NOW - 10_000 * MINUTE
    for number in range(size):
        time += rng.choices([SECOND, 90 * MINUTE], [8, 1])[0]
        trade = {"symbol": "T", "time": time, "price": 100 + rng.gauss(0, 2), "size": 1}
        came = NOW + number * MINUTE
        yield came + (MINUTE + SECOND) * (rng.random() < 0.1), "trades", trade
        if rng.random() < 0.03:
            yield came + 5, "trades", trade | {"time": came + 500 * MINUTE}


def story(rng, symbols, size):
    """Messages in order of arrival, with clocks that are true of the first version of each bar."""
    events = [event for symbol in symbols for event in bar_feed(rng, symbol, size)]
    events = sorted([*events, *trade_feed(rng, size)], key=lambda event: event[0])
    messages = []
    for place, (came, topic, item) in enumerate(events):
        if messages and messages[-1][:2] == (came, topic):
            messages[-1][2].append(item)
        else:
            messages.append((came, topic, [item]))
        if topic == "bars" and rng.random() < 0.05:
            coming = [x["time"] for _, _, x in events[place:] if x["symbol"] == item["symbol"]]
            clock = {"symbol": item["symbol"], "time": min(*coming, came) - rng.choice([0, 1])}
            if not any(time == clock["time"] for time in coming[1:]):
                messages.append((came, "clock", [clock]))
    return messages


def fates(entries):
    return sorted(
        (x.symbol, x.start, x.entry, x.bars, getattr(x, "ret", None) or getattr(x, "reason", ""))
        for x in entries
        if x.entry == x.entry
    )


@pytest.mark.parametrize("seed", [*range(10), 31, 49])
def test_the_gate_does_what_the_model_does(offline, monkeypatch, caplog, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(lifecycle, "MIN_COLUMN_BARS", rng.choice([1, 64]))
    reorder, settle = rng.choice([3, 3, 1, 0]), rng.choice([0, 0, 45, 250])
    interval = rng.choice([None, None, "1min"])
    configs = [
        sl.Config(span=5, min_periods=3, horizon=rng.choice([4, "4min"]), interval=interval),
        sl.Config(name="bets", volatility=0.01, horizon=6, events="signal"),
    ]
    settings = {"reorder": reorder, "settle": f"{settle}s" if settle else None}
    service = offline(*configs, trade_bars="tick:2", **settings)
    models = {symbol: Model(symbol, configs, reorder, settle * SECOND) for symbol in "ABCT"}

    for packet, (came, topic, items) in enumerate(story(rng, "ABC", 50), 1):
        service.now = came
        service.journal.pass_time(came)
        service.journal.take(message(topic, items, packet=packet), came)
        kill = rng.choices(["", "before the commit", "after it", "checkpoint"], [90, 2, 2, 1])[0]
        if kill != "before the commit":
            service.journal.commit()
        if kill:
            service.restart(checkpoint=kill == "checkpoint")
            service.wait(0)
            service.send(topic, items, pause=0, packet=packet, redelivered=True)

        for model in models.values():
            model.now = came
            model.release()
        for item in items:
            model = models[item["symbol"]]
            if topic == "clock":
                model.tell_clock(item["time"])
            elif topic == "signals":
                model.signal(item["time"])
            else:
                model.take(item, came)
        for symbol, model in models.items():
            waiting = [held.time for held in service.table.find(symbol).held]
            assert waiting == [one.time for one in model.queue], (packet, topic, items)

    labels = [label for model in models.values() for label in model.labels]
    assert len(labels) > 20
    assert fates(service.labels) == fates(labels)
    censored = [window for model in models.values() for window in model.censored]
    assert fates(service.censored) == fates(censored)
    assert "does not lead" not in caplog.text
