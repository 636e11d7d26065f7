"""A feature function behind a real service, against the same function in research."""

import asyncio
import json
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.client.replay import replay
from streamlabel.learn import Learner
from streamlabel.learn.catalogue import make_learner
from streamlabel.tables.feature_function import FeatureFunction
from tests.brokers import TUNED, Mosquitto, eventually
from tests.feeds.test_command import command
from tests.learn.test_process import learning
from tests.service.helpers import Served, plain, service, whole_log
from tests.tables.test_feature_function import features, market

RULES = sl.Config()
SYMBOLS = ["S0", "S1", "S2"]
NUMBERS = ["mom", "trend", "place"]


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        yield broker


def numbers(bars):
    return features(bars)[NUMBERS]


def stamped(bars):
    return features(bars).assign(who=bars.name, when=bars.index.asi8, price=bars["close"])


class Recorder:
    """Has River's methods, and keeps all that it is asked about."""

    def __init__(self):
        self.asked = []

    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        self.asked.append(dict(x))
        return 1


async def follow(url, learner, **options):
    async for _ in learner.follow(
        url, forever=False, features=stamped, feature_bars=200, **options
    ):
        pass


def assert_as_in_research(model, labels):
    live = pd.DataFrame(model.asked).drop_duplicates(["who", "when"]).set_index(["who", "when"])
    live = live.loc[list(zip(labels["who"], labels["when"], strict=True))]
    assert len(labels) > 20
    for name in "mom", "trend", "place", "hour", "price", "above":
        np.testing.assert_allclose(live[name].astype(float), labels[name], 1e-6, 1e-9)
    for name in "regime", "bucket":
        assert live[name].tolist() == labels[name].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "rules", [{}, {"events": "cusum", "entry": "next_open"}, {"every": "4h", "horizon": 3}]
)
async def test_features_equal_research_across_restarts(broker, tmp_path, rules):
    config = sl.Config(**rules)
    bars = market(520, 2)
    if rules:
        bars.loc[:599, ["open", "high", "low", "close"]] *= 2
        bars["split"] = np.where(bars.index // 2 == 300, 2.0, 1.0)
    learner = Learner(Recorder())
    for part in bars[:884], bars[884:]:
        async with service(broker.url, tmp_path, config, log_bars=True):
            await replay(part, broker.url)
            await follow(broker.url, learner, checkpoint=tmp_path / "saved")
        learner = Learner.load(tmp_path / "saved")
    assert_as_in_research(learner.model, sl.label(bars, config, features=stamped))


async def test_a_plain_publisher_with_an_untidy_feed_and_signals(broker, tmp_path):
    bars = market(120, 1)
    bars.loc[70, ["open", "high", "low", "close"]] *= 30  # a misprint that stands
    sent = json.loads(bars.to_json(orient="records", date_format="iso", double_precision=15))
    misprint = {**sent[90], **dict.fromkeys(["open", "high", "low", "close"], 1.0)}
    revision = {**sent[100], "volume": 5.0}
    feed = [*sent[:50], sent[51], sent[50], sent[40], *sent[52:90], misprint, *sent[90:103]]
    feed += [revision, *sent[103:]]
    signals = bars.loc[25::2, ["symbol", "time"]].assign(side=1, conviction=0.5)
    config = sl.Config(events="signal", horizon=3, interval="1h")
    learner = Learner(Recorder())
    async with service(broker.url, tmp_path, config, log_bars=True) as served:
        async with plain(broker.url) as client:
            for time in signals["time"]:
                signal = {"time": time.isoformat(), "side": 1, "features": {"conviction": 0.5}}
                await client.send("signals/S0", signal)
            for bar in feed:
                await client.send("bars/S0", bar)
        table = served.journal.intake.table
        await eventually(lambda: table.find("S0").time == bars["time"].iloc[-1].value)
        await follow(broker.url, learner)
    labels = sl.label(bars, config, features=stamped, signals=signals)
    assert_as_in_research(learner.model, labels)
    assert {asked["conviction"] for asked in learner.model.asked} == {0.5}


async def test_a_backlog_takes_few_calls(broker, tmp_path):
    calls = Counter()

    def counted(bars):
        calls[bars.name] += 1
        return numbers(bars)

    async with service(broker.url, tmp_path, RULES, log_bars=True):
        await replay(market(300, 12), broker.url)
        said = Learner(Recorder()).follow(broker.url, forever=False, features=counted)
        assert len([one async for one in said]) == 280 * 12
    assert np.median(list(calls.values())) < 20  # a few symbols also have the trial's


async def test_a_function_that_hangs_or_raises_costs_no_label(broker, tmp_path):
    bars = market(90, 1)
    may_go_on = threading.Event()
    is_broken = True

    def function(bars):
        may_go_on.wait()
        if is_broken:
            raise ZeroDivisionError("oops")
        return numbers(bars)

    options = {"function": FeatureFunction(function), "symbols": ["S0"]}
    async with (
        service(broker.url, tmp_path, RULES, log_bars=True),
        plain(broker.url, "predictions/#") as heard,
        learning(broker.url, **options) as process,
    ):
        await replay(bars[:60], broker.url)
        assert len(await whole_log(broker.url)) == len(sl.label(bars[:60]))
        await eventually(lambda: process.status().lag)
        may_go_on.set()
        await eventually(lambda: len(heard.items("predictions/")) == 40)
        assert {said["prediction"] for said in heard.items("predictions/")} == {None}
        await eventually(lambda: process.announcer.services)
        assert "function fails on the bars of 'S0'" in process.announcer.problem
        assert "ZeroDivisionError: oops" in process.status().problem
        is_broken = False
        await replay(bars[60:], broker.url)
        await eventually(lambda: len(heard.items("predictions/")) == 70)
        assert heard.items("predictions/")[-1]["prediction"] is not None
        assert "Mend it and restart" in process.announcer.problem


def fragile(bars):
    if Path("broken").exists() and bars.name == "S1":
        raise KeyError("oops")
    return numbers(bars)


def walking():
    return Learner(LogisticRegression(), refit="1D")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["logistic", f"{__name__}:walking"])
def test_a_mended_function_has_lost_no_label(model, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.chdir(tmp_path)
    bars = market(200)
    published = []

    def run(count):
        bars[:count].to_parquet("bars.parquet")
        words = ["run", "bars.parquet", "--no-page", "--state", "s.db", "--learn", "--model", model]
        code = main([*words, "--features", f"{__name__}:fragile"])
        published.extend(json.loads(line) for line in capfd.readouterr().out.splitlines())
        return code

    assert run(210) == 0
    Path("broken").touch()
    assert run(300) == run(390) == 1
    Path("broken").unlink()
    assert run(600) == 0
    assert Learner.load(next(tmp_path.glob("*.learner"))).scores.skipped == 0

    assert main(["export", "--predictions", "--state", "s.db", "-o", "said.parquet"]) == 0
    stored = pd.read_parquet("said.parquet")
    fields = ["id", "probability", "version"]
    once = pd.DataFrame(published)[fields].drop_duplicates(ignore_index=True)
    assert once["id"].is_unique and once["id"].tolist() == stored["id"].tolist()
    np.testing.assert_array_equal(once["probability"], stored["probability"])
    expected = make_learner(model, **({} if ":" in model else {"features": NUMBERS}))
    expected = expected.run(sl.label(bars, features=numbers)).astype({"symbol": str})
    both = stored.merge(expected, on=["symbol", "start"])
    failed = (both["symbol"] == "S1") & both["start"].isin(bars["time"][210:390])
    assert failed.sum() == 60 and both["probability_x"][failed].isna().all()
    later = both[both["start"] >= bars["time"][390]]
    assert later["probability_y"].nunique() > 150
    np.testing.assert_allclose(later["probability_x"], later["probability_y"], 1e-6)


async def test_a_forgotten_function_is_named(broker, tmp_path):
    async with service(broker.url, tmp_path, RULES, log_bars=True):
        await replay(market(40, 1), broker.url)
        async with learning(broker.url) as process:
            await eventually(lambda: "--features" in (process.status().problem or ""))
        await follow(broker.url, Learner(Recorder()), checkpoint=tmp_path / "saved")
        with pytest.raises(sl.ConfigError, match="--features module:function"):
            await anext(Learner.load(tmp_path / "saved").follow(broker.url, forever=False))


async def test_a_service_that_logs_no_bars_is_named(broker, tmp_path):
    async with (
        service(broker.url, tmp_path, RULES),
        learning(broker.url, function=FeatureFunction(numbers)) as process,
    ):
        await eventually(lambda: "--log-bars" in process.announcer.problem)


@pytest.mark.parametrize(
    ("function", "said"),
    [(lambda bars: bars.shift(-1), "look ahead"), (lambda bars: bars.cumsum(), "need more")],
)
@pytest.mark.slow
async def test_the_trial_happens_live(broker, tmp_path, function, said):
    async def learn():
        options = {"features": function, "feature_bars": 30, "symbols": ["S0"]}
        async for _ in Learner(Recorder()).follow(broker.url, **options):
            pass

    bars = market(70, 1)
    async with service(broker.url, tmp_path, RULES, log_bars=True):
        task = asyncio.create_task(learn())
        for first in range(0, 70, 10):
            await replay(bars[first : first + 10], broker.url)
        with pytest.raises(sl.ConfigError, match=said):
            await asyncio.wait_for(task, 60)


def assert_same_predictions(published, bars):
    labels = sl.label(bars, features=numbers)
    expected = make_learner("logistic", features=NUMBERS).run(labels)
    live = pd.DataFrame(published).drop_duplicates("id", keep="last")
    live = live.set_index(["symbol", pd.to_datetime(live["start"])])
    live = live.loc[list(zip(expected["symbol"], expected["start"], strict=True))]
    assert expected["probability"].nunique() > 20
    np.testing.assert_allclose(live["probability"].astype(float), expected["probability"], 1e-6)


def test_run_on_a_file(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("gc.freeze", lambda: None)
    bars = market(200)
    bars.to_parquet(path := tmp_path / "bars.parquet")
    words = ["run", str(path), "--no-page", "--features", f"{__name__}:numbers"]
    assert main([*words, "--learn"]) == 0
    assert_same_predictions(
        [json.loads(line) for line in capfd.readouterr().out.splitlines()], bars
    )
    assert main(words) and "needs --learn" in capfd.readouterr().err


@pytest.mark.slow
async def test_serve_and_learn_across_kills_of_both(broker, tmp_path):
    bars = market(600)
    words = ["learn", "--broker", broker.url, "--checkpoint", tmp_path / "saved"]
    words += ["--features", f"{__name__}:numbers", "--symbols", ",".join(SYMBOLS)]
    async with plain(broker.url, "predictions/#") as heard:

        def has_reached(count):
            return len({said["id"] for said in heard.items("predictions/")}) == count - 60

        for start, stop in (0, 1650), (1650, 1800):
            async with Served(broker.url, tmp_path, "--log-bars"), command(tmp_path, "l", *words):
                await replay(bars[start:stop], broker.url)
                await eventually(lambda stop=stop: has_reached(stop))
                await asyncio.sleep(2.5 * (start == 0))  # for a checkpoint
    assert_same_predictions(heard.items("predictions/"), bars)
