"""No symbol goes without labels in silence, and one that does leaves the service healthy."""

import asyncio
import logging
import random
import subprocess

import aiohttp
import pytest

from streamlabel.schema import CENSOR_REASONS
from streamlabel.service import losses, queries
from streamlabel.service.health import InputHealth
from streamlabel.service.monitor import monitoring
from tests.brokers import eventually, free_port
from tests.service.helpers import COMMAND, FIXED, bar, plain, service

LONG = FIXED.replace(horizon=30)


class Watched:
    """A service with a sound symbol, beside which the others' bars come in the same arrays."""

    def __init__(self, running):
        self.running = running
        self.health = InputHealth(running.journal.intake, running.configs, None, 0)
        self.minute = 0

    def send(self, minutes, others=lambda _: {}, at_once=False):
        """Returns all that was named meanwhile. `others` gives a minute's fields by symbol."""
        arrays = [
            [bar(n, symbol=symbol) | own for symbol, own in {"SOUND": {}, **others(n)}.items()]
            for n in range(self.minute, self.minute + minutes)
        ]
        self.minute += minutes
        if at_once:
            arrays = [[one for array in arrays for one in array]]
        ever = set()
        for array in arrays:
            self.running.send("bars", array)
            self.health.observe(self.minute * 10**9)
            ever |= self.named.keys()
        return ever

    @property
    def named(self):
        return {one.symbol: one for one in self.health.unlabelled(10_000)}


def gaps(every):
    return lambda n: {"A": {"after_gap": n % every == 0}}


@pytest.mark.parametrize("at_once", [False, True])
def test_a_symbol_that_loses_most_windows_is_named_until_it_recovers(offline, caplog, at_once):
    caplog.set_level(logging.INFO, "streamlabel")
    watched = Watched(offline(LONG))
    watched.send(300, gaps(40), at_once)
    assert watched.named["A"].reason == "gap" and list(watched.named) == ["A"]
    assert watched.health.problem(0) is None
    watched.send(30 + 30 + losses.CARRIED, lambda _: {"A": {}}, at_once)
    assert not watched.named
    warning, recovery = [line for line in caplog.messages if "labels" in line]
    assert "'A'" in warning and "censored as gap" in warning and "interval" in warning
    assert recovery == "'A' no longer goes without labels"


@pytest.mark.parametrize("at_once", [False, True])
def test_holes_that_leave_most_labels_are_no_news(offline, at_once):
    watched = Watched(offline(LONG))
    assert not watched.send(500, gaps(70), at_once)
    assert len(watched.running.censored) > 200


def test_a_long_sound_past_hides_nothing(offline):
    watched = Watched(offline(LONG))
    watched.send(2000, lambda _: {"A": {}}, at_once=True)
    assert watched.send(20, gaps(3)) == {"A"}


@pytest.mark.parametrize(("share", "named"), [(0.1, set()), (0.7, {"A"})])
def test_refused_bars_are_set_against_those_that_count(offline, share, named):
    rng = random.Random(0)
    watched = Watched(offline(FIXED.replace(events="signal")))
    assert watched.send(200, lambda _: {"A": {"close": -1 if rng.random() < share else 1}}) == named


@pytest.mark.parametrize("fault", [{"close": -1}, {"close": "n/a"}, {"time": "soon\n"}])
def test_a_new_symbol_that_is_refused_inside_an_array_has_a_row(offline, fault):
    watched = Watched(offline())
    watched.send(losses.OCCASIONS, lambda _: {"NEW": fault})
    assert str(watched.named["NEW"]).isprintable()
    journal = watched.running.journal
    assert "NEW" in queries.known_symbols(journal)
    row = queries.symbol_status(journal, "NEW", "default", 0)
    assert (row.refused.count, row.unlabelled) == (losses.OCCASIONS, watched.named["NEW"])
    watched.send(losses.OCCASIONS + 1, lambda _: {"NEW": {}})
    assert not watched.named


def test_one_symbols_flood_leaves_the_service_healthy_but_most_symbols_do_not(offline):
    watched = Watched(offline())
    watched.send(3, lambda _: {"A": {}, "B": {}})
    for _ in range(3):
        watched.running.send("bars/A", [bar(n, -1) for n in range(100, 200)])
        watched.send(1)
        assert list(watched.named) == ["A"] and watched.health.problem(0) is None
    watched.send(10, lambda _: {"B": {"close": 0}})
    assert watched.health.problem(0) == "most symbols go without labels"
    watched.running.send("close/A", {})
    watched.send(1)
    assert list(watched.named) == ["B"] and watched.health.problem(0) is None


def test_a_symbol_that_falls_idle_between_its_bars_is_named_unless_it_gets_labels(offline):
    watched = Watched(offline(FIXED.replace(max_idle="3min")))

    def others(n):
        return ({"RARE": {}} if n % 15 == 0 else {}) | ({"BUSY": {}} if n % 15 < 7 else {})

    assert watched.send(120, others) == {"RARE"}
    assert watched.named["RARE"].remedy == "Raise max_idle"


def test_a_few_refused_trades_are_not_set_against_bars(offline):
    watched = Watched(offline(trade_bars="tick:1000"))
    for n in range(0, 200, 10):
        trades = [{"time": bar(n + k)["time"], "price": k or -1} for k in range(10)]
        watched.running.send("trades/A", trades)
        assert not watched.send(1)


def test_made_up_symbols_take_bounded_memory_and_room(offline, monkeypatch):
    monkeypatch.setattr(losses, "MAX_ABSENT", 30)
    watched = Watched(offline())
    for number in range(100):
        watched.running.send(f"bars/X{number}", [bar(n, -1) for n in range(5)])
    watched.send(1)
    assert len(watched.health.unlabelled_symbols) == 30
    assert len(watched.running.journal.intake.activity.losses._balances) == 30
    assert 0 < len(watched.health.unlabelled(1000)) < len(watched.named) == 10


def test_every_reason_has_a_remedy():
    assert {*losses._CENSORED, "closed"} == set(CENSOR_REASONS)


@pytest.mark.slow
async def test_health_and_status_name_it(tuned, tmp_path):
    port = free_port()
    async with (
        service(tuned.url, tmp_path) as running,
        monitoring(running, "127.0.0.1", port),
        plain(tuned.url) as client,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as web,
    ):
        for n in range(10):
            await client.send("bars", [bar(n, symbol="A"), bar(n, -1, symbol="BAD")])
        await eventually(lambda: running.status().unlabelled)
        answer = await web.get("/health")
        verdict, line = (await answer.text()).splitlines()
        assert (answer.status, verdict) == (200, "degraded")
        assert line.startswith("'BAD' goes without labels") and "at or below zero" in line
        assert "streamlabel_unlabelled_symbols 1.0" in await (await web.get("/metrics")).text()
        command = [*COMMAND, "status", "--symbols", "--broker", tuned.url]
        shown = await asyncio.to_thread(subprocess.check_output, command, text=True)
        assert "degraded" in shown and shown.count("most of its bars are refused") == 2
