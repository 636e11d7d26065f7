"""The live page on one service that has restarted, with many symbols and sets of rules."""

import asyncio

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from tests.brokers import TUNED, Mosquitto
from tests.live.served import ServedPage
from tests.markets import random_bars
from tests.pages import number

pytestmark = pytest.mark.slow
#: A minute before New York opens.
END = pd.Timestamp("2024-01-03 14:29", tz="UTC")
RULES = {
    "default": {},
    "day": {"horizon": "1D", "profit": 40, "stop": 40},
    "session": {"session": "09:30-16:00 America/New_York"},
    "trail": {"trail": True, "profit": 0, "volatility": 0.01, "horizon": 30},
    **{f"wider{n}": {"profit": n} for n in range(3, 7)},
}
CONFIGS = {name: sl.Config(name=name, max_idle="5D", **own) for name, own in RULES.items()}


def minutes(symbol, size, end=END):
    bars = random_bars(size, size, [symbol]).drop(columns="side")
    return bars.assign(time=pd.date_range(end=end, periods=size, freq="min"))


A = minutes("A", 1300)
OWN_STOPS = minutes("W", 60).assign(stop=np.resize([0.6, 3.5, 1.2], 60))
OWN = {"stop": "stop"}
HALTED = minutes("HALTED", 60, END - pd.Timedelta("10D"))
OTHERS = ["S", "T", *(f"AST{n}" for n in range(500))]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("market")
    with Mosquitto(folder / "broker", *TUNED) as broker:
        page = ServedPage(broker.url, folder).start(*CONFIGS.values())
        for bars in (
            HALTED,
            A,
            OWN_STOPS,
            pd.DataFrame({"symbol": OTHERS, "time": END, "close": 1}),
        ):
            page.replay(bars, fields=OWN if "stop" in bars else None)
        page.stop()
        page.start(*CONFIGS.values())
        page.send("bars", [{"symbol": s, "time": "2024-01-03T14:30Z", "close": None} for s in "TZ"])
        page.state(lambda state: state["status"]["counts"]["refused"] == 2)
        yield page
        page.close()


@pytest.fixture
def open_at(served, open_page):
    def open_at(address="", *size, **device):
        live = open_page(f"{served.url}#{address}", *size, **device)
        live.until(lambda: "Reading" not in live.text("#chart-note"))
        return live

    return open_at


def go_to(live, symbol, name):
    live.page.evaluate("hash => location.hash = hash", f"symbol={symbol}&name={name}")
    live.until(
        lambda: (
            (live.text("#charted"), live.page.input_value("#name")) == (symbol, name)
            and "Reading" not in live.text("#chart-note")
        )
    )


def after_a_refresh(live):
    live.page.wait_for_function(
        "old => !old.isConnected", arg=live.page.query_selector("#symbols td")
    )


def test_the_rows_say_why_and_the_count_of_labels_outlives_the_restart(served, open_at, capsys):
    live = open_at("sort=age")
    refused, idle = live.rows("#symbols")[:2]
    assert (refused[0], refused[8]) == ("Z", "1") and "close" in refused[9]
    assert (idle[0], idle[1], idle[4]) == ("HALTED", "2023-12-24 14:29:00", "idle")
    labels = sum(len(sl.label(b, c)) for b in (A, HALTED) for c in CONFIGS.values())
    labels += sum(len(sl.label(OWN_STOPS, config, fields=OWN)) for config in CONFIGS.values())
    total, note = live.headline()["Labels"]
    assert number(total) == labels and note.startswith("0 under these rules since the start")
    go_to(live, "HALTED", "default")
    assert live.traces("#overview")["close"]["y"] == HALTED.close.tolist()

    served.run(asyncio.to_thread(main, ["status", "--symbols", "--broker", served.broker]))
    first = capsys.readouterr().out.split("last bar (UTC)")[1].splitlines()[1].split()
    assert first[0] == "HALTED" and "idle" in first


def test_the_chart_has_all_that_began_on_its_bars_and_counts_the_rest(open_at, caplog):
    live = open_at("symbol=A")
    for name in ("default", "wider6", "day"):
        go_to(live, "A", name)
        windows = sl.label(A, CONFIGS[name], unresolved=True).query("outcome != 'censored'")
        is_drawn = windows.start >= A.time.iloc[-300]
        assert f"of {is_drawn.sum()} on this chart" in live.text("#picked")
    older = (windows[~is_drawn].outcome == "open").sum()
    assert older > 300 and f"Not drawn: {older:,} older open windows" in live.text("#chart-note")

    go_to(live, "A", "session")
    closes = live.traces("#overview")["close"]["y"]
    inside = A[A.time < pd.Timestamp("2024-01-02 21:00", tz="UTC")]
    assert closes == inside.close.tolist()
    go_to(live, "W", "session")
    assert "no bars of this symbol inside the session" in live.text("#chart-note")
    assert "no labels" not in caplog.text


def test_a_stop_trails_by_its_windows_own_width(open_at):
    live = open_at("symbol=W&name=trail")
    windows = sl.label(OWN_STOPS, CONFIGS["trail"], fields=OWN, unresolved=True)
    assert len(windows) == len(OWN_STOPS)
    live.page.click("#zoom-all")
    live.page.mouse.click(*live.point_at(0))
    for _ in range(int(number(live.text("#picked .note"))) - 1):
        live.page.keyboard.press("ArrowLeft")
    for bar in OWN_STOPS.itertuples():
        first = live.traces()["trailing stop"]["y"][0]
        assert first == pytest.approx(bar.close * (1 - 0.01 * bar.stop))
        live.page.keyboard.press("ArrowRight")


def test_enter_picks_the_exact_match_and_the_address_keeps_it(open_at):
    live = open_at()
    live.page.select_option("#name", "day")
    for typed in ("s", "T"):
        live.page.fill("#find", typed)
        live.page.press("#find", "Enter")
        live.until(lambda typed=typed: live.text("#charted") == typed.upper())
        assert live.rows("#symbols")[0][0] == typed.upper()
    live.page.click("#symbols th button >> text=symbol")
    live.page.reload()
    live.until(lambda: live.page.locator("body.ready").count())
    assert [row[0] for row in live.rows("#symbols")[:2]] == ["T", "HALTED"]
    assert live.text("#charted") == live.page.input_value("#find") == "T"
    assert live.page.input_value("#name") == "day"


def test_a_refresh_keeps_what_is_selected(open_at):
    live = open_at("symbol=A&sort=refused")
    for selector in ("#symbols .reason", "#picked td >> nth=1", "#rules", "#headline .value"):
        live.page.locator(selector).first.click(click_count=3)
        selected = live.page.evaluate("String(getSelection())")
        after_a_refresh(live)
        assert live.page.evaluate("String(getSelection())") == selected != ""


@pytest.mark.parametrize("width", [390, 800])
def test_a_row_is_whole_on_the_screen_and_stays_put_when_chosen(open_at, width):
    live = open_at("symbol=A&sort=age", width, 800)
    assert live.overflow() == []
    assert live.page.eval_on_selector("#symbols", "box => box.scrollWidth <= box.clientWidth")
    live.page.locator("#symbols-note").scroll_into_view_if_needed()
    for symbol in ("Z", "HALTED", "AST0", "A"):
        button = live.page.locator("#symbols").get_by_role("button", name=symbol, exact=True)
        button.focus()
        top = live.page.locator("#find").bounding_box()["y"]
        live.page.keyboard.press("Enter")
        live.until(lambda symbol=symbol: live.text("#charted") == symbol)
        assert live.page.locator("#find").bounding_box()["y"] == pytest.approx(top, abs=1)
