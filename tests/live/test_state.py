"""What the page's server answers, against `label` on the same bars."""

import asyncio
import http.client
import time

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.live import budget, live_page, watching
from tests.markets import FIXED, closes, random_bars
from tests.service.helpers import bar

OPEN = 3


def columns(chart, name):
    return pd.DataFrame(chart[name], dtype=float)


def assert_charts(state, bars, config):
    """The last 300 bars, and every label and open window that began on them."""
    candle, box = columns(state["chart"], "candle"), columns(state["chart"], "box")
    recent = bars.tail(300)
    np.testing.assert_array_equal(candle[["open", "high", "low", "close"]], recent.iloc[:, 2:6])
    expected = sl.label(bars, config, unresolved=True)
    expected = expected[(expected.start >= recent.time.iloc[0]) & (expected.outcome != "censored")]
    assert recent.time.iloc[box.bar.astype(int)].tolist() == expected.start.tolist()
    assert (box.outcome == OPEN).tolist() == (expected.outcome == "open").tolist()
    for name in ("entry", "exit", "upper", "lower", "ret"):
        np.testing.assert_array_equal(box[name], expected[name].astype(float))
    done = box[box.outcome != OPEN]
    assert recent.time.iloc[(done.bar + done.length).astype(int)].tolist() == [
        *expected.end.dropna()
    ]
    return box


@pytest.mark.parametrize("rules", [{}, {"horizon": "20h", "trail": True, "entry": "next_open"}])
def test_a_chart_joins_the_stored_bars_and_the_new(served, rules):
    config, other = sl.Config(name="one", **rules), sl.Config(name="other", profit=1)
    bars = random_bars(1, 700, ["A", 'A"é', "AA"]).drop(columns="side")
    own = bars[bars.symbol == 'A"é']
    served.start(other, config).replay(bars[:1500])
    served.stop()  # these are then in the log of bars, and the next in the journal
    served.start(other, config).replay(bars[1500:1800])
    state = served.state(symbol='A"é', name="one")
    assert_charts(state, own[own.index < 1800], config)
    served.replay(bars[1800:])
    box = assert_charts(served.state(symbol='A"é', name="one"), own, config)

    times = own.time.tail(300)
    if not rules:
        assert (box.horizon == 10).all()
        return
    due = times.searchsorted(times.iloc[box.bar.astype(int)] + pd.Timedelta("20h"), "right") - 1
    assert (box.bar + box.horizon == due)[due < 299].all()


def test_a_long_burst_leaves_its_latest_labels(served):
    bars = random_bars(1, 6000, "A").drop(columns="side")
    served.start(sl.Config()).replay(bars[:100])
    served.state()
    served.replay(bars)
    assert_charts(served.state(), bars, sl.Config())


def test_a_box_fits_its_bars_across_a_split(served):
    served.start(sl.Config(**FIXED)).replay(closes(100, 100, 50, 55, split=[1, 1, 2, 1]))
    chart = served.state()["chart"]
    assert chart["candle"]["close"] == chart["box"]["entry"] == [50, 50, 50, 55]


def test_a_symbol_with_no_bar_in_the_session_has_no_volatility(served):
    served.start(sl.Config(session="09:00-17:00 UTC")).replay(closes(100, 101))
    state = served.state()
    assert (state["chosen"]["bars"], state["chosen"]["volatility"]) == (0, None)
    assert state["chart"] is None


def test_the_table_sorts_and_searches_all_symbols(served):
    served.start()
    served.send("bars", [bar(100 - n % 97, symbol=f"S{n:03}") for n in range(120)])
    served.send("bars/S110", [bar(200, -1), bar(201, -1)])
    served.send("bars/never", bar(1, -1))
    served.state(lambda state: state["status"]["counts"]["refused"] == 3)

    def listed(**request):
        return [row["symbol"] for row in served.state(**request)["symbols"]["rows"]]

    assert listed() == [f"S{n:03}" for n in range(50)]
    assert listed(reverse="true")[:2] == ["never", "S119"]
    assert listed(sort="age")[:3] == ["never", "S096", "S095"]
    assert listed(sort="refused")[:2] == ["S110", "never"]
    assert listed(find="s11") == [f"S{n}" for n in range(110, 120)]
    assert "chart" not in served.state(symbol="never")
    for n in range(12):
        assert served.state(symbol=f"S{n:03}")["chart"]["candle"]["close"] == [100]
    assert len(served.service.journal.intake.activity.watched) == watching.MAX_WATCHED


def test_a_symbol_that_no_page_shows_is_no_longer_watched(served, monkeypatch):
    monkeypatch.setattr(watching, "_FORGET_AFTER", 0.3)
    served.start().replay(closes(100, 101).assign(symbol="A"))
    assert served.state()["chart"]
    watched = served.service.journal.intake.activity.watched
    served.state(lambda _: not watched, symbol="other")


def test_it_is_read_only_and_for_this_machine(served):
    served.start()

    def status(method="GET", path="/state", host=f"localhost:{served.port}"):
        connection = http.client.HTTPConnection("127.0.0.1", served.port)
        connection.request(method, path, headers={"Host": host})
        return connection.getresponse().status

    assert served.url == f"http://127.0.0.1:{served.port}/"
    assert [status(host=host) for host in ("127.0.0.1", "[::1]:9", "LOCALHOST:1")] == [200] * 3
    for host in ("example.com", "localhost.example.com:80", "127.0.0.1:80@example.com", ""):
        assert status(host=host) == status(path="/", host=host) == 403
    assert status("POST") == status("DELETE") == 405
    assert (status(path="/state?reverse=maybe"), status(path="/state.db")) == (400, 404)
    assert status(path="/state?symbol=%FF%00&name=none&sort=none") == 200
    with pytest.raises(sl.ConfigError, match="web_port: cannot listen"):
        served.run(live_page(served.service, served.port).__aenter__())


async def test_pages_wait_for_a_busy_service_and_not_for_an_idle_one(monkeypatch):
    monkeypatch.setattr(budget, "_IDLE_SHARE", 0.05)  # other processes may have the cores
    monkeypatch.setattr(budget, "_LONGEST_WAIT", 60)

    def work(seconds):
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            pass

    async def time_between_turns():
        shared = budget.Budget()
        async with shared.turn():
            work(0.004)
        began = time.thread_time()
        async with shared.turn():
            return time.thread_time() - began

    async def service():
        while True:
            work(0.005)
            await asyncio.sleep(0)

    assert await time_between_turns() < 0.02
    busy = asyncio.create_task(service())
    assert await time_between_turns() >= 0.004 * (budget.SERVICE_SECONDS - 1)
    busy.cancel()
