"""`streamlabel learn` and what it publishes, on a real broker."""

import asyncio
import math
import pickle
import random
import re
import signal
from contextlib import asynccontextmanager

import aiohttp
import lightgbm
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.client.replay import replay
from streamlabel.learn import Learner
from streamlabel.learn.catalogue import READY, make_learner
from streamlabel.learn.process import LearnerProcess
from streamlabel.wire.broker import as_broker
from streamlabel.wire.errors import ServiceError
from tests.brokers import TUNED, Mosquitto, eventually, free_port
from tests.feeds.test_command import command
from tests.learn.cases import FEATURES, assert_as_on_table, market
from tests.service.helpers import plain, service, whole_log

RULES = sl.Config()
SYMBOLS = ["S0", "S1", "S2"]


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        yield broker


@asynccontextmanager
async def learning(url, checkpoint=None, learner=None, **options):
    learner = learner or make_learner("logistic")
    process = LearnerProcess(learner, "m", as_broker(url), checkpoint, **options)
    task = asyncio.create_task(process.run())
    try:
        await eventually(lambda: task.done() or process.announcer.ready.is_set())
        if task.done():
            task.result()
        yield process
    finally:
        task.cancel()
        await asyncio.wait([task])


def windows_in(bars):
    return len(bars) - 20 * bars.symbol.nunique()


def distinct(listener):
    return len({said["id"] for said in listener.items("predictions/")})


async def test_predictions_and_status_are_published(broker, tmp_path):
    bars = market(0, 330, edge=1).replace({"symbol": {"S0": "BTC/USDT"}})
    symbols = list(bars.symbol.unique())
    async with service(broker.url, tmp_path, RULES), plain(broker.url, "predictions/#") as heard:
        await replay(bars, broker.url, features=FEATURES)
        async with learning(broker.url, symbols=symbols) as process:
            await eventually(lambda: distinct(heard) == windows_in(bars))
            await eventually(lambda: process.announcer.services and not process.status().lag)
        ids = {label.id for label in await whole_log(broker.url)}
    async with plain(broker.url, "learners/+") as watcher:
        (status,) = await eventually(lambda: watcher.on("learners/m"))
    said = heard.items("predictions/")
    table = assert_as_on_table(said, sl.label(bars, features=FEATURES), FEATURES)
    assert list(said[0]) == [
        *("id", "symbol", "start", "prediction", "probability", "catching_up"),
        *("version", "made_at", "bar_closed", "timely_until"),
    ]
    (version,) = {one["version"] for one in said}
    assert status["versions"][version]["model"] == table.scores.model
    assert ids < {one["id"] for one in said} and len(said) == windows_in(bars)
    assert all(one["catching_up"] for one in said)
    assert {one["symbol"] for one in heard.items("predictions/m/BTC%2FUSDT")} == {"BTC/USDT"}
    assert (status["online"], status["name"], status["predictions"]) == (
        False,
        "default",
        len(said),
    )
    assert status["total"]["model"] == status["rolling"]["model"] == table.scores.model
    for name in "margin", "error", "verdict":
        assert status["total"][name] == getattr(table.scores, name)


async def test_only_the_latest_bar_of_now_is_not_catching_up(broker, tmp_path):
    bars = market(1, 60, symbols=1)
    bars["time"] += pd.Timestamp.now("UTC") - pd.Timedelta("1h") - bars.time.max()
    said = []
    learner = learning(broker.url, symbols=["S0"], on_prediction=said.append)
    async with service(broker.url, tmp_path, RULES), learner:
        # The first part ends the log for a while, as a page of a feed's backfill does.
        for part, count in (bars[:40], 20), (bars[40:], 40):
            await replay(part, broker.url, features=FEATURES)
            await eventually(lambda count=count: len(said) == count)
    assert [one.catching_up for one in said[:38]] == [True] * 38
    assert not said[-1].catching_up


@pytest.mark.parametrize(
    ("stamped", "stamp_age", "closed_ago", "catching_up"),
    [
        ("open", 115, 55, True),
        ("open", 62, 2, False),
        ("close", 55, 55, True),
        ("close", 2, 2, False),
        ("open", 20, None, False),  # as a session's daily bar, it comes before its length is over
    ],
)
@pytest.mark.slow
async def test_an_hourly_bar_is_timely_for_seven_minutes_after_its_close(
    stamped, stamp_age, closed_ago, catching_up, broker, tmp_path
):
    bars, said = market(1, 60, symbols=1), []
    began = pd.Timestamp.now("UTC")
    bars["time"] += began - pd.Timedelta(minutes=stamp_age) - bars.time.max()
    learner = learning(broker.url, symbols=["S0"], on_prediction=said.append)
    async with service(broker.url, tmp_path, RULES.replace(stamped=stamped)), learner as process:
        await eventually(lambda: process.announcer.problem is None)
        await replay(bars, broker.url, features=FEATURES)
        await eventually(lambda: len(said) == 40)
    last = said[-1]
    made_at = pd.Timestamp(last.made_at)
    closed = made_at if closed_ago is None else began - pd.Timedelta(minutes=closed_ago)
    assert began < made_at < pd.Timestamp.now("UTC")
    assert (last.catching_up, pd.Timestamp(last.bar_closed)) == (catching_up, closed)
    assert pd.Timestamp(last.timely_until) == closed + pd.Timedelta(minutes=7)


async def test_a_mistyped_name_is_unhealthy_and_can_be_put_right(broker, tmp_path):
    checkpoint, bars, said = tmp_path / "m.learner", market(1, 60), []
    async with service(broker.url, tmp_path, RULES):
        await replay(bars, broker.url, features=FEATURES)
        async with learning(broker.url, checkpoint, name="typo") as process:
            await eventually(lambda: "rules 'typo'" in process.announcer.problem)
            await eventually(checkpoint.exists)
        options = {"name": "default", "symbols": SYMBOLS, "on_prediction": said.append}
        async with learning(broker.url, checkpoint, **options) as process:
            await eventually(lambda: len(said) == windows_in(bars))
            await eventually(lambda: process.announcer.problem is None)


async def test_an_absent_feature_gets_no_answer_and_bad_health_until_it_is_back(broker, tmp_path):
    bars, said = market(1, 60, symbols=1), []
    bars.loc[[20, 45], "hint"] = math.nan
    learner = make_learner("logistic", features=FEATURES)
    options = {"learner": learner, "symbols": ["S0"], "on_prediction": said.append}
    async with service(broker.url, tmp_path, RULES), learning(broker.url, **options) as process:
        await eventually(lambda: process.announcer.problem is None)
        for first, last, names in (0, 50, FEATURES), (50, 51, ["hint"]), (51, 52, []):
            await replay(bars[first:last], broker.url, features=names)
            await eventually(lambda last=last: len(said) == last - 20)
            assert ("lacks the features" in str(process.announcer.problem)) == (names != FEATURES)
        await replay(bars[52:], broker.url, features=FEATURES)
        await eventually(lambda: len(said) == 40)
        assert process.announcer.problem is None
    assert [n for n in range(20, 40) if said[n].prediction is None] == [30, 31]


async def test_it_says_when_its_service_or_its_rules_are_gone(broker, tmp_path, caplog):
    async with learning(broker.url, symbols=SYMBOLS) as process:
        async with service(broker.url, tmp_path, RULES):
            await replay(market(1, 60), broker.url, features=FEATURES)
            await eventually(lambda: process.status().name and not process.announcer.problem)
        await eventually(lambda: process.announcer.problem == "no service is online")
        async with service(broker.url, tmp_path, RULES.replace(name="new"), retire=["default"]):
            await eventually(lambda: "no service runs the rules 'default'" in caplog.text)
            assert "--forget-log" in process.announcer.problem


async def test_it_outlives_the_broker_junk_and_a_second_name(broker, tmp_path):
    bars = market(2, 90)
    bars["features"] = bars[FEATURES].fillna(0).to_dict("records")
    labels = sl.label(bars)
    bars.features[150]["hint"] = repr(bars.features[150]["hint"])
    said = []
    async with learning(broker.url, symbols=SYMBOLS, on_prediction=said.append):
        async with service(broker.url, tmp_path, RULES):
            await replay(bars[:120], broker.url)
            await eventually(lambda: len(said) == 60)
        broker.kill()
        broker.start()
        async with service(broker.url, tmp_path, sl.Config(name="added", profit=1), RULES):
            await replay(bars[120:], broker.url)
            await eventually(lambda: len(said) == windows_in(bars))
    fields = "id", "symbol", "start", "prediction", "probability"
    assert_as_on_table([{name: getattr(one, name) for name in fields} for one in said], labels)


async def test_it_takes_the_rules_that_have_features(broker, tmp_path):
    said = []
    rules = sl.Config(name="plain"), sl.Config(name="ml", indicators="ret:1")
    learner = learning(broker.url, symbols=["S0"], on_prediction=said.append)
    async with service(broker.url, tmp_path, *rules), learner:
        await replay(market(0, 50, symbols=1), broker.url)
        await eventually(lambda: len(said) == 30)
    assert said[-1].id.startswith("ml:") and said[-1].prediction is not None


async def test_a_second_learner_of_the_same_name_is_refused(broker):
    async with learning(broker.url):
        with pytest.raises(ServiceError, match="another learner is running as 'm'"):
            async with learning(broker.url):
                pass


def test_a_checkpoint_keeps_its_settings_and_a_refitted_model_takes_over(tmp_path):
    labels = sl.label(market(3, 80), features=["change", "hint"])
    path = tmp_path / "learner"
    make_learner("logistic").save(path)
    for other, cause in [
        (make_learner("logistic", target="meta"), "target = 'label', not 'meta'"),
        (make_learner("tree"), "model = 'Pipeline'"),
    ]:
        with pytest.raises(sl.StateError, match=cause):
            other.resume(path)
    old, new = (
        Learner(RandomForestClassifier(n).fit(labels[["change", "hint"]], labels.label))
        for n in (1, 2)
    )
    old.run(labels)
    old.save(path)
    new.resume(path)
    assert (new.model.n_estimators, new.scores.in_sample) == (2, 0)


@pytest.mark.parametrize("name", READY)
def test_each_ready_model_finds_a_planted_signal(name):
    labels = sl.label(market(0, 400, edge=2), horizon=2, timeout="sign", features=FEATURES)
    learner = make_learner(name, features=FEATURES)
    learner.run(labels)
    scores = learner.scores
    if scores.metric == "rmse":
        assert scores.model < 0.95 * scores.majority
    else:
        assert scores.model > scores.majority + 0.08


@pytest.mark.parametrize("name", READY)
def test_no_feature_stops_a_ready_model(name):
    rng = random.Random(0)
    junk = ["1.5", "up", "", None, True, [1], {"a": 1}, 10**400, 9e37, -9e37, 1e-320, math.nan, 0]
    labels = sl.label(market(0, 150))
    labels["features"] = [
        {key: rng.choice([rng.gauss(), rng.choice(junk)]) for key in rng.sample("abcde", 3)}
        for _ in range(len(labels))
    ]
    learner = make_learner(name)
    learner.run(labels)
    assert learner.scores.scored > 300


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["logistik"], "none of logistic, tree"),
        (["absent_module:make"], "No module named 'absent_module'"),
        (["math:pi"], "must be a function"),
        (["builtins:dict"], "neither a River"),
        (["--as", "a/b"], "letters, digits"),
        (["--features", "ret"], "look-ahead"),
        (["--batch", "0"], "1 or more"),
        (["--trained-until", "June"], "trained_until"),
    ],
)
def test_a_mistake_gets_one_line(words, cause, broker, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["learn", *words, "--broker", broker.url]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.slow
async def test_a_model_from_research_predicts_and_is_measured(broker, tmp_path, monkeypatch):
    bars = market(4, 330, edge=1)
    labels = sl.label(bars, features=FEATURES)
    model = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model.fit(labels[FEATURES], labels.label)))
    (tmp_path / "research.py").write_text(
        "import pickle\ndef boosted(): return pickle.load(open('model.pickle', 'rb'))"
    )
    monkeypatch.chdir(tmp_path)
    port = free_port()
    words = ["learn", "research:boosted", "--broker", broker.url, "--metrics-port", port]
    words += ["--trained-until", "2020-01-02"]
    async with service(broker.url, tmp_path, RULES), plain(broker.url, "predictions/#") as heard:
        await replay(bars, broker.url, features=FEATURES)
        async with command(tmp_path, "learn", *words, "--symbols", ",".join(SYMBOLS)) as process:
            await eventually(lambda: process.poll() or distinct(heard) == windows_in(bars))
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as reply:
                metrics = await reply.text()
            process.send_signal(signal.SIGTERM)
            assert await asyncio.to_thread(process.wait, 60) == 0
    said = heard.items("predictions/boosted/")
    table = Learner(model, trained_until="2020-01-02")
    scores = assert_as_on_table(said, labels, learner=table).scores
    found = re.search(r'learner_score\{.*of="model",span="total"\} (.*)', metrics)
    assert float(found[1]) == scores.model
    for name, value in ("margin", scores.margin), ("margin_error", scores.error):
        assert float(re.search(rf'learner_{name}{{.*span="total"}} (.*)', metrics)[1]) == value
    assert re.findall(r'span="total",verdict="(.*)"} 1', metrics) == [scores.verdict] == ["skill"]
    assert Learner.load(tmp_path / "streamlabel-boosted.learner").scores == scores


@pytest.mark.slow
async def test_after_kills_each_label_is_learned_once(broker, tmp_path):
    bars = market(5, 900)
    path = tmp_path / "learner"
    words = ["learn", "--broker", broker.url, "--checkpoint", path, "--symbols", ",".join(SYMBOLS)]
    topics = "predictions/#", "learners/#"
    async with service(broker.url, tmp_path, RULES), plain(broker.url, *topics) as heard:
        for stop in 900, 1800, 2700:
            async with command(tmp_path, "learn", *words):
                await replay(bars[: stop - 300], broker.url, features=FEATURES)
                await eventually(lambda stop=stop: distinct(heard) == stop - 360)
                await eventually(lambda stop=stop: Learner.load(path).scores.scored > stop - 500)
                await replay(bars[:stop], broker.url, features=FEATURES)
                await eventually(lambda stop=stop: distinct(heard) == stop - 60)
            await eventually(lambda: not heard.on("learners/")[-1]["online"])
    assert_as_on_table(heard.items("predictions/"), sl.label(bars, features=FEATURES), FEATURES)
