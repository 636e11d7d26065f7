"""The live page in headless Chromium."""

import msgspec
import pytest

import streamlabel as sl
from streamlabel.learn.catalogue import make_learner
from streamlabel.learn.process import LearnerProcess
from streamlabel.verdicts import VERDICTS
from streamlabel.wire.broker import as_broker
from tests.markets import random_bars
from tests.pages import assert_draws_its_quote, number, with_quotes
from tests.service.helpers import bar

pytestmark = pytest.mark.slow
BARS = random_bars(2, 500, "AB").drop(columns="side")
EARLY = BARS[:800]


def start_of(label):
    return label.start.strftime("%F %H:%M")


def newest(bars, symbol, **rules):
    return sl.label(bars[bars.symbol == symbol], **rules).sort_values(["end", "start"]).iloc[-1]


def test_labels_appear_as_they_resolve(served, open_live):
    served.start(sl.Config(), sl.Config(name="wide", profit=5))
    live = open_live()
    assert live.text("#symbols-note") == "No bar has come yet."
    served.replay(BARS[:10])
    live.until(lambda: "warming up" in live.text("#symbols"))
    for bars in (EARLY, BARS):
        served.replay(bars)
        label = newest(bars, "A")
        live.until(lambda label=label: live.picked().get("start") == start_of(label))
        assert number(live.picked()["exit"]) == pytest.approx(label.exit, rel=1e-5)
        own = len(sl.label(bars))
        total, note = live.headline()["Labels"]
        assert (number(total), number(note)) == (own + len(sl.label(bars, profit=5)), own)
    windows = sl.label(BARS, unresolved=True).query("symbol == 'A' and outcome == 'open'")
    assert live.traces()["open profit"]["y"][::3] == windows.upper.tolist()

    live.page.click("#symbols td button >> text=B")
    live.page.select_option("#name", "wide")
    label = newest(BARS, "B", profit=5)
    live.until(lambda: live.shapes()["profit"]["y0"] == label.upper)
    assert live.text("#charted") == "B"


def test_a_picked_label_and_the_focus_stay_while_bars_come(served, open_live):
    served.start(sl.Config()).replay(EARLY)
    served.state()
    live = open_live()
    label = sl.label(EARLY).query("symbol == 'A'").set_index("start", drop=False)
    label = label.loc[EARLY[EARLY.symbol == "A"].time.iloc[-40] :]
    live.page.mouse.click(*live.point_at(260))
    live.until(lambda: live.picked()["start"] == start_of(label.iloc[0]))
    live.page.press("#symbols th button >> text=labels", "Enter")
    live.page.keyboard.press("ArrowRight")
    place = live.traces()["touch"]["x"][0] - live.span()[0]
    served.replay(BARS)
    live.until(lambda: number(live.headline()["Bars"][0]) == len(BARS))
    assert live.picked()["start"] == start_of(label.iloc[1])
    assert live.traces()["touch"]["x"][0] - live.span()[0] == pytest.approx(place)
    assert live.focused() == "labels ↓"
    live.page.click("#follow")
    assert live.picked()["start"] == start_of(newest(BARS, "A"))


def test_a_window_that_waits_for_its_open_has_no_box(served, open_live):
    served.start(sl.Config(entry="next_open", volatility=0.5, stop=1)).replay(BARS[:6])
    served.state()
    live = open_live()
    assert "enters at the next bar's open" in live.text("#picked")
    assert live.drawn_shapes() == 0
    live.page.keyboard.press("ArrowLeft")
    assert live.shapes()["entry"]["y0"] == BARS[:6].query("symbol == 'A'").open.iloc[-1]


def test_by_touch_on_a_phone(served, open_live):
    served.start(sl.Config()).replay(EARLY)
    served.state()
    live = open_live(390, has_touch=True, is_mobile=True)
    assert live.overflow() == []
    live.page.locator("#overview").scroll_into_view_if_needed()
    live.page.touchscreen.tap(*live.point_at(280))
    live.until(lambda: live.traces()["touch"]["x"][0] == 280)
    top = live.page.evaluate("scrollY")
    live.swipe(*live.point_at(280), down=-120)
    live.until(lambda: live.page.evaluate("scrollY") > top + 50)
    live.page.tap("#symbols td button >> text=B")
    live.until(lambda: live.text("#charted") == "B")


def test_it_says_when_the_service_has_stopped(served, open_live):
    served.start(sl.Config()).replay(EARLY)
    live = open_live()
    assert (live.text("#health"), live.page.is_visible("#alert")) == ("healthy", False)
    served.stop()
    live.until(lambda: "told to stop" in live.text("#alert"))
    assert live.page.title() == "main: stopped"
    served.start(sl.Config()).replay(BARS)
    live.until(lambda: live.picked().get("start") == start_of(newest(BARS, "A")))
    assert (live.text("#health"), live.page.is_visible("#alert")) == ("healthy", False)


def test_it_names_a_new_symbol_that_is_refused_inside_an_array(served, open_live):
    served.start()
    live = open_live()
    served.send("bars", [bar(0, symbol="A"), *(bar(n, "n/a", symbol="<NEW>") for n in range(5))])
    live.until(lambda: "Without labels: <NEW>." in live.text("#alert"))
    assert "most of its bars are refused" in live.text("#symbols")


def test_users_text_stays_text(served, open_live):
    names = ["</script><b id=x>a", "<img src=x onerror=console.log(1)>", "__proto__", "a&sort=b#c"]
    served.start()
    served.send(
        "bars", [bar(n, close, symbol=name) for name in names for n, close in enumerate((1, -1))]
    )
    live = open_live()
    live.until(lambda: [row[0] for row in live.rows("#symbols")] == sorted(names))
    for place, name in enumerate(sorted(names)):
        live.page.locator("#symbols td button").nth(place).click()
        live.until(lambda name=name: live.text("#charted") == name)
        assert name in live.rows("#symbols")[place][-1]
    assert live.page.locator("#x, img").count() == 0


def test_a_learners_verdict_stands_before_its_scores(served, open_live):
    bars = BARS.assign(size=BARS.high / BARS.low)
    served.start(sl.Config())
    served.run(sl.replay(bars, served.broker, features=["size"]))
    served.send("learners/junk", b"[", retain=True)
    live = open_live()
    assert not live.page.is_visible("#learners-card")
    learner = make_learner("logistic")
    process = LearnerProcess(learner, "mine", as_broker(served.broker), None, symbols=["A", "B"])
    running = served.spawn(process.run())
    live.until(lambda: learner.scores.scored > 800)

    def is_shown():
        scores = learner.scores
        shares = (f"{share:.1%}" for share in (scores.model, scores.majority, scores.last_label))
        margin = f"{100 * scores.margin:+.2f} ± {100 * scores.error:.2f} points"
        margin = margin.replace("-", "\N{MINUS SIGN}")
        cells = [scores.verdict, margin, "accuracy", str(scores.scored), *shares]
        return cells in [row[3:-1] for row in live.rows("#learners")]

    live.until(is_shown)
    assert set(live.page.locator("#learners b").all_inner_texts()) <= set(VERDICTS)
    running.cancel()
    live.until(lambda: live.rows("#learners")[0][:2] == ["mine", "offline"])
    served.send("learners/mine", b"", retain=True)
    live.until(lambda: not live.page.is_visible("#learners-card"))

    # A regressor, whose recent scores are as release 0.2.0 published them.
    recent = {"metric": "rmse", "model": 0.75, "majority": 0.5, "last_label": 0.875}
    recent |= {"scored": 900, "unscored": 0, "late": 0, "skipped": 0}
    total = recent | {"margin": -0.25, "error": 0.0625, "judged": 700, "verdict": "worse than luck"}
    status = msgspec.to_builtins(process.status()) | {"total": total, "rolling": recent}
    served.send("learners/mine", msgspec.json.encode(status), retain=True)
    live.until(lambda: live.page.is_visible("#learners-card"))
    assert [row[3:6] for row in live.rows("#learners")] == [
        ["worse than luck", "\N{MINUS SIGN}0.250 ± 0.0625, on the last 700", "rmse"],
        ["too little evidence", "\N{EN DASH}", "rmse"],
    ]


def test_one_of_ten_thousand_symbols_is_found(served, open_live):
    served.start()
    for minute in range(3):
        served.send("bars", [bar(minute, 1 + n + minute, symbol=f"S{n}") for n in range(10_000)])
    live = open_live()
    live.until(lambda: live.headline()["Bars"][0] == "30,000")
    assert live.text("#symbols-note").startswith("50 of 10,000 symbols")
    live.page.type("#find", "s7777")
    live.until(lambda: len(live.rows("#symbols")) == 1)
    live.page.click("#symbols td button")
    live.until(lambda: live.traces()["close"]["y"] == [7778, 7779, 7780])


def test_the_chart_draws_the_quote_that_decided_the_label(served, open_live):
    bars = with_quotes(random_bars(5, 60, "A"))
    served.start(sl.Config()).replay(bars)
    served.state()
    live = open_live()
    labels = sl.label(bars)
    live.until(lambda: number(live.headline()["Labels"][0]) == len(labels))
    live.page.mouse.click(*live.point_at(bars.time.searchsorted(labels.start[0])))
    live.until(lambda: live.picked()["start"] == start_of(labels.iloc[0]))
    assert set(labels.side[:8]) == {1, -1}
    for label in labels[:8].itertuples():
        assert_draws_its_quote(live, bars, label)
        live.page.keyboard.press("ArrowRight")


def test_a_click_on_an_open_barrier_picks_its_window(served, open_live):
    rules = {"profit": 12, "stop": 12, "horizon": 6}
    served.start(sl.Config(**rules)).replay(EARLY)
    served.state()
    live = open_live()
    windows = sl.label(EARLY, unresolved=True, **rules).query("symbol == 'A' and outcome == 'open'")
    for _, window in windows[:3].iterrows():
        last = live.traces()["open profit"]["x"][1] - 2
        live.page.mouse.click(*live.point_at(last, window.upper))
        assert live.picked()["start"] == start_of(window)
