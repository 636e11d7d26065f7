"""A replay fills the hole of an outage. The answer is `sl.label` on the complete bars."""

import asyncio
import threading
from contextlib import contextmanager
from itertools import count

import aiohttp
import msgspec
import numpy as np
import pandas as pd
import pytest
from river import linear_model

import streamlabel as sl
from streamlabel.client.history import as_bars
from streamlabel.client.packing import pack
from streamlabel.learn import Learner
from streamlabel.service.monitor import monitoring
from streamlabel.service.repair import comparison
from streamlabel.service.repair.repair import Repair
from streamlabel.service.storage.reader import StateReader
from streamlabel.service.storage.store import Store
from streamlabel.wire.errors import StorageError
from tests.brokers import PATIENCE, eventually, free_port
from tests.markets import as_frame, assert_identical, by_start, random_config, untidy_case
from tests.service.helpers import (
    Served,
    expected_labels,
    minute,
    plain,
    service,
    streamlabel,
    take,
    whole_log,
)
from tests.service.offline import message, read_log

RULES = sl.Config(horizon=12, profit=3, stop=3, min_periods=5, interval="1min")
_senders = count()


def market(size=200, symbols="AB", seed=0, start="2024-01-01"):
    rng = np.random.default_rng(seed)
    close = 100 * np.exp(rng.normal(0, 0.003, (size, len(symbols))).cumsum(0)).ravel()
    steps = np.repeat(np.arange(size), len(symbols))
    times = pd.Timestamp(start, tz="UTC") + pd.to_timedelta(steps, "min")
    prices = {"close": close, "high": close * 1.001, "low": close * 0.999}
    return pd.DataFrame({"symbol": [*symbols] * size, "time": times, **prices}, index=steps)


def replay(service, bars, sender=None, flush=True, between=lambda: None):
    """As a `Publisher` sends them."""
    sender = sender or f"s{next(_senders)}"
    features = [name for name in bars if name == "x"]
    records = [one for some in as_bars(bars.reset_index(drop=True), features) for one in some]
    payloads = [payload for payload, _ in pack(records, 8000)] + [b"[]"] * flush
    for payload in payloads:
        number = service.journal.intake.progress(sender).number + 1
        service.send(f"bars/$n/{sender}/{number}/{number}", payload)
        between()
    return msgspec.structs.replace(service.journal.intake.progress(sender))


def assert_mended(labels, stood, bars, *configs):
    """`stood` are the labels from before the repair."""
    assert repr(labels[: len(stood)]) == repr(stood)
    assert len({label.id for label in labels}) == len(labels) > len(stood)
    for config in configs:
        expected = expected_labels(bars.reset_index(drop=True), config)
        old = {(x.symbol, x.start) for x in stood if x.name == config.name}
        starts = zip(expected["symbol"], as_nanoseconds(expected["start"]), strict=True)
        expected = expected[[start not in old for start in starts]].reset_index(drop=True)
        new = [label for label in labels[len(stood) :] if label.name == config.name]
        assert len(new) == len(expected)
        if new:
            assert_identical(by_start(as_frame(new))[expected.columns], expected)


def as_nanoseconds(stamps):
    return [pd.Timestamp(stamp).value for stamp in stamps]


def exported(service):
    with StateReader(service.path) as state:
        return pd.concat(state.bar_frames("default"))


def outage(offline, bars, *configs, **settings):
    """Bars 60 to 99 are missed, and the feed has come up to 149."""
    service = offline(*configs or [RULES], **settings)
    replay(service, bars.loc[:59], "feed")
    replay(service, bars.loc[100:149], "feed")
    return service


@pytest.mark.parametrize("seed", range(24))
def test_any_outage_under_any_rules(offline, seed):
    rng = np.random.default_rng(seed)
    bars = market(seed=seed, start="2024-03-04 19:30")
    bars["open"] = bars["close"]
    sign = ["seq", "interval", "after_gap", "closed", "nothing", "idle"][seed % 6]
    shared = {"interval": "1min"} if sign == "interval" else {}
    shared |= {"max_idle": "10min"} if sign == "idle" else {}
    shared |= {"session": "XNYS"} if rng.random() < 0.3 else {}
    configs = [
        random_config(seed).replace(**shared),
        RULES.replace(**{"name": "long", "interval": None, "horizon": 50, "profit": 9, **shared}),
    ]
    if configs[0].takes_signals:
        bars["side"] = rng.choice([0, 0, 1, -1], len(bars))
    if sign == "seq":
        bars["seq"] = bars.index
    first = rng.integers(20, 60)
    stop = first + rng.choice([1, 15, 25])
    now = stop + rng.choice([1, 5, 80])
    service = offline(*configs)
    replay(service, bars.loc[: first - 1], "feed")
    if sign == "closed":
        service.send("close/A", {"reason": "gap"})
    live = bars.loc[stop : now - 1]
    replay(
        service, live.assign(after_gap=live.index == stop) if sign == "after_gap" else live, "feed"
    )
    stood = service.labels

    def restart():
        if rng.random() < 0.3:
            service.restart(checkpoint=rng.random() < 0.5)

    given = bars.loc[: now - 1] if rng.random() < 0.5 else bars.loc[first : stop - 1]
    done = replay(service, given, between=restart)
    missed = 2 * (stop - first)
    assert (done.counted, done.repaired, done.refused, done.held) == (missed, missed, 0, 0)
    assert done.skipped == len(given) - missed
    replay(service, bars.loc[now:], "feed", between=restart)
    assert_mended(service.labels, stood, bars, *configs)

    labels = service.labels
    again = replay(service, bars)
    assert (again.counted, again.skipped, len(service.labels)) == (0, len(bars), len(labels))
    kept = exported(service)
    assert "after_gap" not in kept or not kept["after_gap"].any()
    for symbol, own in kept.groupby("symbol"):
        assert own["close"].tolist() == bars["close"][bars["symbol"] == symbol].tolist()


@pytest.mark.parametrize("seed", range(10))
def test_untidy_bars_give_what_a_service_without_an_outage_gives(offline, seed):
    config, bars = untidy_case(seed, size=120)
    bars = bars.drop(columns="final", errors="ignore").sort_values("time", kind="stable")
    first, stop, now = (bars["time"] >= bars["time"].quantile(q) for q in (0.4, 0.5, 0.6))
    whole, service = offline(config), offline(config)
    replay(whole, bars, "feed")
    replay(service, bars[~first | (stop & ~now)], "feed")
    stood = service.labels
    assert replay(service, bars[~now]).repaired
    replay(service, bars[now], "feed")
    ids = {label.id for label in stood}
    expected = by_start(as_frame([label for label in whole.labels if label.id not in ids]))
    assert_identical(by_start(as_frame(service.labels[len(stood) :])), expected)


def test_two_holes_one_after_the_other_and_then_a_new_name(offline):
    bars = market()
    service = outage(offline, bars)
    replay(service, bars.loc[160:], "feed")
    replay(service, bars.loc[150:159])
    stood = service.labels
    replay(service, bars.loc[60:99])
    assert_mended(service.labels, stood, bars, RULES)
    stood = service.labels
    service.configs = [RULES, RULES.replace(name="new")]
    service.restart()
    assert_mended(service.labels, stood, bars, service.configs[1])


@pytest.mark.parametrize("part", [(60, 79), (80, 99), (70, 89)])
def test_what_is_left_of_a_hole_stays_one(offline, part):
    bars = market(symbols="A")
    rules = RULES.replace(interval=None, volatility=0.003)
    service = outage(offline, bars.assign(after_gap=bars.index == 100), rules)
    stood = service.labels
    replay(service, bars.loc[part[0] : part[1]])
    had = pd.concat([bars.loc[:59], bars.loc[part[0] : part[1]], bars.loc[100:149]])
    assert_mended(service.labels, stood, had, rules.replace(interval="1min"))
    replay(service, bars.loc[:149])
    assert_mended(service.labels, stood, bars.loc[:149], rules)


def test_a_late_bar_is_no_hole_once_it_is_replayed(offline):
    bars = market(symbols="A")
    rules = RULES.replace(interval=None)
    service = offline(rules)
    replay(service, bars.loc[:64].drop(60), "feed")
    assert replay(service, bars.loc[[60]], "feed").refused == 1
    stood = service.labels
    replay(service, bars.loc[:64])
    replay(service, bars.loc[65:], "feed")
    assert_mended(service.labels, stood, bars, rules)
    assert "after_gap" not in exported(service)


def test_an_impossible_bar_among_the_missed_ones_stays_a_hole(offline):
    bars = market(symbols="A")
    rules = RULES.replace(interval=None, volatility=0.003)
    service = outage(offline, bars.assign(after_gap=bars.index == 100), rules)
    stood = service.labels
    given = bars.loc[:149].copy()
    given.loc[80, "high"] = 1
    done = replay(service, given)
    assert (done.repaired, done.refused) == (39, 1)
    assert_mended(service.labels, stood, given.drop(80), rules.replace(interval="1min"))


def test_a_symbol_that_has_fallen_idle_is_mended_and_goes_on(offline):
    bars = market()
    rules = RULES.replace(max_idle="45min", horizon=60, profit=9, stop=9)
    service = offline(rules)
    own = bars[bars["symbol"] == "A"]
    replay(service, pd.concat([own.loc[:59], own.loc[100:109]]), "feed")
    replay(service, bars[bars["symbol"] == "B"], "feed")
    assert "A" not in service.table.states
    stood = service.labels
    assert replay(service, own.loc[60:99]).repaired == 40
    service.restart()
    replay(service, own.loc[110:], "feed")
    assert_mended(service.labels, stood, bars, rules)


def test_signals_that_came_as_messages_get_their_labels(offline):
    bars = market(symbols="A")
    rules = RULES.replace(events="signal", profit=30, stop=30, horizon=30)
    service = offline(rules)
    for first, last in [(0, 50), (51, 59), (100, 110), (111, 120)]:
        replay(service, bars.loc[first:last], "feed")
        service.send("signals/A", {"time": minute(last), "side": -1})
    stood = service.labels
    replay(service, bars.loc[:120])
    replay(service, bars.loc[121:], "feed")
    assert len(service.labels) == 4
    sides = np.where(bars.index.isin([50, 59, 110, 120]), -1, 0)
    assert_mended(service.labels, stood, bars.assign(side=sides), rules)


def test_other_prices_are_refused_and_stop_the_repair_only_at_the_edge_of_the_hole(offline):
    bars = market()
    service = outage(offline, bars)
    stood = service.labels
    given = bars.loc[:149].copy()
    given.loc[(given.index == 20) & (given["symbol"] == "A"), "high"] *= 1.01
    given.loc[(given.index < 80) & (given["symbol"] == "B"), ["close", "high", "low"]] /= 2
    done = replay(service, given)
    assert (done.repaired, done.refused) == (40, 1 + 60 + 40)
    assert "edge of a hole" in done.reason
    own = bars.loc[:149].query("symbol == 'A'")
    assert_mended(service.labels, stood, own, RULES)


@pytest.mark.parametrize(
    ("expired", "reason"),
    [
        (0, None),
        (1, None),
        (70, "bar_retention_mb"),
        (79, "no longer kept"),
        ("labels", "retention_mb"),
    ],
)
def test_beyond_retention_it_fails_and_changes_nothing(offline, expired, reason):
    bars = market(400, "A")
    rules = RULES.replace(span=10)
    service = offline(rules)
    for first in [*range(0, 300, 4), *range(340, 400, 4)]:
        replay(service, bars.loc[first : first + 3], "feed")
        service.journal.checkpoint()
    stood = service.labels
    with service.store.transaction():
        if expired == "labels":
            service.store.write("DELETE FROM labels WHERE first < ?", len(stood) - 20)
        else:
            service.store.write("DELETE FROM bars WHERE first < ?", 4 * expired)
    service.restart()
    done = replay(service, bars.loc[300:339])
    if reason:
        assert (done.counted, done.skipped, done.refused) == (0, 0, 40) and reason in done.reason
        assert service.journal.logs["labels"].end == len(stood)
    else:
        assert len(service.labels) == len(sl.label(bars, rules))


def test_too_many_missed_bars_fill_nothing(offline, monkeypatch):
    monkeypatch.setattr(comparison, "MAX_MISSED", 79)
    bars = market()
    service = outage(offline, bars)
    done = replay(service, bars.loc[:149])
    assert (done.counted, done.refused, done.held) == (0, 80, 0) and "limit is 79" in done.reason


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize("failing", range(3))
def test_a_crash_or_full_disk_at_each_commit_of_a_repair(offline, monkeypatch, failing, dies):
    bars = market()
    service = outage(offline, bars)
    stood = service.labels
    replay(service, bars.loc[:149], "mender", flush=False)
    assert service.journal.intake.progress("mender").held == 80
    numbers, transaction = count(), Store.transaction

    @contextmanager
    def failing_once(store):
        with transaction(store):
            yield
            if next(numbers) == failing:
                raise StorageError("full")

    monkeypatch.setattr(Store, "transaction", failing_once)
    with pytest.raises(StorageError):
        replay(service, bars.iloc[:0], "mender")
    service.restart() if dies else service.journal.commit()
    assert replay(service, bars.iloc[:0], "mender").repaired == 80
    replay(service, bars.loc[150:], "feed")
    assert_mended(service.labels, stood, bars, RULES)
    assert len(exported(service)) == len(bars)
    assert not list(service.store.rows("SELECT key FROM meta WHERE key GLOB 'missed*'"))


async def test_a_learner_takes_the_labels_as_late(mosquitto, tmp_path):
    bars = market(symbols="A").assign(x=1.0)
    learner = Learner(linear_model.LinearRegression(), ["x"], target="ret")
    async with service(mosquitto.url, tmp_path, RULES):
        await sl.replay(pd.concat([bars.loc[:59], bars.loc[100:]]), mosquitto.url, features=["x"])
        stood = await whole_log(mosquitto.url)
        await take(None, learner.follow(mosquitto.url, forever=False))
        scored = learner.scores.scored
        await sl.replay(bars, mosquitto.url, features=["x"])
        labels = await whole_log(mosquitto.url)
        await take(None, learner.follow(mosquitto.url, forever=False))
    late = sum(label.start < pd.Timestamp(minute(100)).value for label in labels[len(stood) :])
    assert learner.scores.late == late > 40
    assert learner.scores.scored - scored <= len(labels) - len(stood) - late


@pytest.mark.slow
async def test_the_command_through_a_kill(mosquitto, tmp_path):
    bars = market(20_000)
    bars.to_parquet(tmp_path / "all.parquet", index=False)
    url = mosquitto.url
    async with Served(url, tmp_path, "--interval", "1min") as served:
        await sl.replay(pd.concat([bars.loc[:9999], bars.loc[18_000:]]), url)
        stood = await whole_log(url)
        command = "replay", tmp_path / "all.parquet", "--broker", url
        running = asyncio.create_task(asyncio.to_thread(streamlabel, *command))
        while "missed bars have given" not in served.output and not running.done():
            await asyncio.sleep(0.001)
        await served.kill()
        await served.start()
        done = await running
        assert done.returncode == 0 and "of which 16,000 filled holes" in done.stderr
        assert_mended(await whole_log(url), stood, bars, sl.Config(interval="1min"))


@pytest.mark.slow
async def test_a_symbol_moves_to_another_instance(mosquitto, tmp_path):
    bars, url, moved = market(), mosquitto.url, tmp_path / "moved.parquet"
    async with service(url, tmp_path, RULES, instance="old"):
        await sl.replay(bars.loc[:99], url)
    async with (
        service(url, tmp_path, RULES, instance="old", symbols="A"),
        service(url, tmp_path, RULES, instance="new", symbols="B"),
    ):
        for command in (
            ["export", "--bars", "--symbols", "B", "--state", tmp_path / "old.db", "-o", moved],
            ["replay", moved, "--warm", "--instance", "new", "--broker", url],
        ):
            assert (await asyncio.to_thread(streamlabel, *command)).returncode == 0
        await sl.replay(bars, url)
        labels = await whole_log(url)
    assert_mended(labels, [], bars, RULES)


def test_warming_gives_no_labels_also_after_a_crash(offline):
    bars = market().assign(x=1.0)
    service = offline(RULES)
    replay(service, bars.loc[:99].drop(50), "warm-1")
    service.restart()
    assert service.labels == service.censored == read_log(service.journal, "windows") == []
    assert "another instance" in replay(service, bars.loc[[50]]).reason
    replay(service, bars.loc[100:], "feed")
    expected = sl.label(bars.drop(50), RULES)
    assert len(service.labels) == (expected["end"] > minute(99)).sum()


@pytest.mark.parametrize("seed", range(8))
def test_a_replay_that_overtakes_the_feed_fills_the_hole_first(offline, seed):
    """Nothing shows the holes, and B's is half sent when A's new bars come."""
    rng = np.random.default_rng(seed)
    bars = market(300, "ABC", seed)
    rules = RULES.replace(interval=None)
    symbol, step = bars["symbol"], bars.index
    had = (symbol == "A") & ((step < 60) | (step == 100) | (step == 101))
    had |= (symbol == "B") & ((step < 80) | ((step >= 200) & (step < 203)))
    had |= (symbol == "C") & (step < 90)
    service = offline(rules)
    replay(service, bars[had], "feed")
    stood = service.labels
    done = replay(service, bars, between=lambda: rng.random() < 0.3 and service.restart())
    assert (done.counted, done.skipped) == ((~had).sum(), had.sum())
    assert (done.repaired, done.refused, done.held) == (160, 0, 0)
    assert_mended(service.labels, stood, bars, rules)
    assert len(exported(service)) == len(bars)
    assert not list(service.store.rows("SELECT key FROM meta WHERE key GLOB 'missed*'"))


def test_bars_that_wait_for_a_repair_outlast_a_crash_and_no_clock_overtakes_them(offline):
    bars = market(symbols="A")
    service = outage(offline, bars)
    stood = service.labels
    ((payload, _),) = pack(next(as_bars(bars.reset_index(drop=True))), 10**6)
    service.journal.take(message("bars/$n/s/1/1", payload), service.now)
    service.journal.take(message("clock/$n/s/2/1", {"time": minute(500)}), service.now)
    service.journal.commit_input()
    service.restart()
    done = service.journal.intake.progress("s")
    assert (done.number, done.counted, done.repaired) == (1, 90, 40)
    assert_mended(service.labels, stood, bars, RULES)


async def test_heartbeats_and_health_go_on_during_a_repair(mosquitto, tmp_path, monkeypatch):
    bars, url, port = market(), mosquitto.url, free_port()
    has_begun, may_end = threading.Event(), threading.Event()

    def held_up(*arguments):
        has_begun.set()
        assert may_end.wait(PATIENCE)
        return Repair(*arguments)

    monkeypatch.setattr("streamlabel.service.storage.journal.Repair", held_up)
    monkeypatch.setattr("streamlabel.service.runner.HEARTBEAT", 0.05)
    async with service(url, tmp_path, RULES) as served, monitoring(served, "127.0.0.1", port):
        await sl.replay(pd.concat([bars.loc[:59], bars.loc[100:149]]), url)
        stood = await whole_log(url)
        mending = asyncio.create_task(sl.replay(bars, url))
        try:
            await eventually(has_begun.is_set)
            async with plain(url, "streamlabel/main/status") as client:
                await eventually(lambda: len(client.messages) > 5)
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/health") as answer:
                assert answer.status == 200 and not mending.done()
        finally:
            may_end.set()
        assert (await mending).repaired == 80
        assert_mended(await whole_log(url), stood, bars, RULES)


def test_old_trades_are_refused_since_they_cannot_fill_a_hole(offline):
    service = offline(trade_bars="time:1min")
    trades = [{"symbol": "A", "time": minute(n), "price": 100, "seq": n} for n in range(9)]
    service.send("trades/$n/feed/1/1", trades[:3] + trades[6:8])
    assert "nor fill a hole" in service.send("trades/$n/mender/1/1", trades)[0]
    done = service.journal.intake.progress("mender")
    assert (done.refused, done.skipped, done.counted) == (7, 1, 1)


@pytest.mark.parametrize("event", ["repair", "close", "clock"])
def test_a_move_gives_no_id_two_labels(offline, event):
    """Bars 60 to 99 are wild, so the barriers depend on whether volatility has seen them."""
    bars = market(symbols="A")
    bars.loc[60:99, ["close", "high", "low"]] *= 1 + 0.05 * (np.arange(40) % 2)[:, None]
    rules = RULES.replace(interval=None, horizon="40min", profit=1, stop=1)
    old, new = offline(rules), offline(rules)
    missed = range(60, 100) if event == "repair" else []
    replay(old, bars.loc[:104].drop(missed), "feed")
    if event == "close":
        old.send("close/A", {})
    replay(old, bars.loc[missed])
    replay(old, bars.loc[105:124], "feed")
    if event == "clock":
        old.send("clock/A", {"time": minute(150)})
    with StateReader(old.path) as state:
        moved = pd.concat(state.bar_frames(symbols=["A"]))
    replay(new, moved, "warm-1")
    replay(new, bars.loc[125:], "feed")
    ids = [label.id for label in old.labels + new.labels]
    assert len(ids) == len(set(ids)) and new.labels
    if event != "close":
        assert len(ids) == len(sl.label(bars, rules))
