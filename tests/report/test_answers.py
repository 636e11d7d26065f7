"""The page says why there is no label, keeps the reader's choices, and its calls hold."""

import re
import subprocess
from contextlib import chdir

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.report import thinning
from tests.markets import random_bars
from tests.pages import read_page
from tests.report.test_using import daily

ODD = 'B, "it\'s" $(echo x) <i>&#'
BARS = pd.concat([daily(70, ["A", ODD]), daily(8, ["short"])])
#: Of the symbol A, in New York: the time, the side, and why it has no label.
SIGNALS = [
    ("2024-01-03 00:00", 1, "no volatility"),
    ("2024-02-12 00:00", 1, None),
    ("2024-02-12 00:00", 1, "repeats another"),
    ("2024-02-17 11:30", 0, "has no side"),
    ("2024-02-20 00:00", -1, None),
    ("2024-03-04 00:00", 1, None),
    ("2024-04-05 00:00", -1, "Still open"),
    ("2024-05-01 00:00", 1, "No bar follows"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    zoned = BARS.assign(time=BARS.time.dt.tz_localize("America/New_York"))
    zoned.to_csv(folder / "-my bars.csv", index=False)
    signals = pd.DataFrame([row[:2] for row in SIGNALS], columns=["time", "side"])
    signals.assign(symbol="A").to_csv(folder / "signals.csv", index=False)
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def opened(open_shared, folder, name, *flags):
    with chdir(folder):
        assert main(["report", "./-my bars.csv", "-o", name, *flags]) == 0
    return open_shared(folder / name)


@pytest.fixture(scope="module")
def plain(open_shared, folder):
    return opened(open_shared, folder, "report.html", "--focus", "2031-01-01")


@pytest.fixture(scope="module")
def signalled(open_shared, folder):
    flags = ["--signals", "signals.csv", "--signals-timezone", "America/New_York"]
    return opened(open_shared, folder, "signals.html", *flags)


def explained(report):
    (note,) = (note for note in report.layout()["annotations"] if note.get("name") == "explained")
    return note


@pytest.mark.slow
def test_each_signal_without_a_label_is_listed_and_drawn_with_its_reason(signalled):
    page = signalled.page
    lacking = [(time.removesuffix(" 00:00"), why) for time, _, why in SIGNALS if why]
    listed = page.locator("#signals li").all_inner_texts()
    assert len(listed) == len(lacking)
    for time, why in lacking:
        assert any(line.startswith(time) and why in line for line in listed)
        page.fill("#goto", time[:10])
        (line,) = page.locator("#day li").all_inner_texts()
        assert line.startswith(time)
        assert why in line
        bar = BARS[BARS.symbol == "A"].time.searchsorted(pd.Timestamp(time))
        assert explained(signalled)["x"] == bar
        assert (bar in signalled.traces().get("no label", {"x": []})["x"]) != (why == "has no side")
    page.fill("#goto", "2024-02-27")
    assert "No signal entered on that day" in signalled.text("#picked")
    assert signalled.text("#day") == ""
    page.click("#signals button >> text=2024-01-03")
    assert explained(signalled)["text"] == "no label: warmup"
    assert ["Labelled", "3", "37.5%"] in signalled.rows("#unlabelled")


def test_signals_without_a_zone_are_refused_beside_bars_that_have_one(capsys):
    assert main(["report", "./-my bars.csv", "--signals", "signals.csv", "-o", "no.html"]) == 1
    assert "the bars' are in -05:00. Give the signals' zone by --sig" in capsys.readouterr().err


def shell_words(command):
    """As a real shell splits and expands them."""
    script = f"printf '%s\\0' {command}"
    return subprocess.check_output(["sh", "-c", script], text=True).split("\0")[1:-1]


def classes(labels):
    return [int((labels.label == sign).sum()) for sign in (1, -1, 0)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("which", "symbol"), [("plain", ODD), ("plain", "All 3 symbols"), ("signalled", "A")]
)
def test_a_cells_call_and_command_give_its_figures(request, folder, which, symbol):
    report = request.getfixturevalue(which)
    before = {
        path: path.read_bytes()
        for path in map(folder.joinpath, ["report.html", "signals.html"])
        if path.exists()
    }
    for place in (0, 23):
        cell = report.page.locator("#grid button").nth(place)
        cell.click()
        report.page.select_option("#symbol", label=symbol)
        counts = re.findall(r": (\d+) ", cell.get_attribute("aria-label"))
        stops, timeouts, profits = map(int, counts)
        python, command = report.page.locator("#cell pre").all_inner_texts()
        exec(python, names := {"sl": sl})
        assert classes(names["labels"]) == [profits, stops, timeouts]
        words = shell_words(command)
        assert main(words) == 0
        (output,) = (word.partition("=")[2] for word in words if word.startswith("--output"))
        again = read_page(folder / output)
        assert (again["all"] or again["symbols"][0])["classes"] == [profits, stops, timeouts]
    assert all(path.read_bytes() == page for path, page in before.items())


def test_a_chosen_symbols_call_suits_an_arrow_table_with_numbers_for_symbols(written):
    bars = pa.table(random_bars(1, 80, [7, 8]))
    figures = written(bars)
    symbol = figures["symbols"][1]
    call = figures["grid"]["calls"][0][1]["python"] + symbol["narrowing"]["python"]
    exec(call, names := {"sl": sl, "bars": bars})
    assert classes(names["labels"]) == symbol["grid"][0][1] != [0, 0, 0]


@pytest.mark.slow
def test_a_short_symbol_and_a_focus_outside_the_data_say_so(plain):
    plain.page.select_option("#symbol", label="short")
    assert "volatility cannot warm up on 8 bars" in plain.headline()["Labels"][1]
    assert "too short to warm up" in plain.rows("#symbols")[-1]
    assert "after the last bar, which is that of 2024-01-10" in plain.text("#focus-note")


def test_they_are_logged_too(written, caplog):
    written(BARS, focus="2024-02-01")
    assert caplog.messages == ["too few bars for volatility to warm up, and so no labels: 'short'"]
    written(BARS, focus="1999")
    assert "The focus, 1999-01-01, is before the first bar" in caplog.text


@pytest.mark.slow
def test_a_reload_keeps_the_readers_choices(plain):
    page = plain.page

    def shown():
        fields = [page.input_value(name) for name in ("#symbol", "#kind", "#goto")]
        return [*fields, *map(plain.text, ("#charted", "#picked", "#cell"))]

    page.select_option("#symbol", label=ODD)
    page.select_option("#kind", label="Stops")
    page.fill("#goto", "2024-02-20")
    page.locator("#grid button").nth(7).click()
    for act in (lambda: page.click("#next"), lambda: page.select_option("#symbol", index=0)):
        act()
        before = shown()
        page.reload()
        page.wait_for_selector("body.ready")
        assert shown() == before
    page.evaluate("location.hash = 'symbol=gone&kind=__proto__&date=soon&label=x&rules=none'")
    plain.until(lambda: shown()[:4] == ["All 3 symbols", "All labels", "", "A"])


@pytest.mark.slow
def test_a_thinned_day_never_denies_the_labels_that_it_lost(open_report, monkeypatch):
    monkeypatch.setattr(thinning, "SINGLE_BARS", 300)
    bars = random_bars(1, 1500, "A").drop(columns="side")
    bars["time"] = pd.date_range("2024-01-01", periods=len(bars), freq="15min")
    gapped = sl.label(bars, columns=["gapped", "outcome"]).query("gapped and outcome != 'timeout'")
    report = open_report(bars)
    report.page.select_option("#kind", label="Gapped")
    answers = set()
    for day in gapped.start.dt.strftime("%F").unique():
        report.page.fill("#goto", day)
        is_picked = report.picked().get("start", "").startswith(day)
        assert is_picked or f"--focus {day}" in report.text("#picked")
        answers.add(is_picked)
    assert answers == {True, False}


@pytest.mark.parametrize(
    ("zone", "form", "named"),
    [
        ("America/New_York", None, "UTC-05:00 and UTC-04:00"),
        ("America/New_York", "%m/%d/%Y %H:%M %Z", "UTC-05:00 and UTC-04:00"),
        ("Europe/London", "%FT%T%z", "UTC and UTC+01:00"),
        ("Asia/Kolkata", None, "UTC+05:30"),
    ],
)
def test_times_are_the_files_own_as_its_offset_changes(folder, zone, form, named):
    bars = daily(symbols="AB").sort_values("symbol")
    local = bars.time + pd.Timedelta("9h30min")
    bars.assign(time=local.dt.tz_localize(zone)).to_csv("z.csv", index=False, date_format=form)
    assert main(["report", "z.csv", "--focus", "2024-07-01 09:30", "-o", "z.html"]) == 0
    figures = read_page(folder / "z.html")
    assert figures["zone"] == named
    for symbol in figures["symbols"]:
        own = local[bars.symbol == symbol["name"]]
        np.testing.assert_array_equal(symbol["candle"]["time"].view("M8[ms]"), own)
        assert own.iloc[symbol["focus"]] == pd.Timestamp("2024-07-01 09:30")
