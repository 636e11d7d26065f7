"""`streamlabel run`, on files and against the loopback exchange, with its embedded broker."""

import asyncio
import json
import pickle
import re
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import urljoin

import aiohttp
import lightgbm
import msgspec
import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.feeds import Candle, Clock, Feed
from streamlabel.learn import Learner
from streamlabel.learn.catalogue import make_learner
from streamlabel.pipeline import Pipeline, Replay
from streamlabel.service.settings import ServiceSettings
from tests.brokers import Mosquitto, embedded_broker, eventually, free_port
from tests.feeds.market import MINUTE
from tests.feeds.running import source_for
from tests.feeds.test_command import SYMBOLS, command, flags, live_binance
from tests.feeds.vendors import Binance
from tests.learn.cases import FEATURES, assert_as_on_table, market
from tests.markets import ALL_COLUMNS, as_frame, assert_identical, by_start, random_bars
from tests.pipeline.secrets import addresses, browser
from tests.service.helpers import plain

STANDARD = sl.Config(indicators="standard")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.freeze", lambda: None)


def printed(text):
    """A line that a kill has cut short is left out."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def run(capfd, *words):
    code = main(["run", *map(str, words)])
    out, err = capfd.readouterr()
    return code, printed(out), err


def prices(seed, **options):
    return market(seed, **options)[["symbol", "time", "close"]]


async def test_several_sets_of_rules():
    bars, labels = random_bars(2), []
    configs = [sl.Config(name=f"n{n}", stop=n, weights=True, excursions=True) for n in (1, 2)]
    await Pipeline(Replay(bars), ServiceSettings(), configs, False, on_label=labels.append).run()
    for config in configs:
        own = as_frame([label for label in labels if label.name == config.name])
        assert_identical(by_start(own), by_start(sl.label(bars, config, columns=ALL_COLUMNS)))


async def test_the_embedded_broker_sends_retained_messages_only_to_their_subscribers():
    async with embedded_broker() as url, plain(url, "theirs") as other:
        for topic in "theirs", "ours":
            await other.send(topic, [], retain=True)
        async with plain(url, "ours") as client:
            await eventually(lambda: client.on("ours"))
    assert not client.on("theirs")


async def test_it_ends_when_no_window_opens():
    pipeline = Pipeline(Replay(prices(0, bars=5)), ServiceSettings(), [STANDARD], durable=False)
    pipeline.on_label = pipeline.on_prediction = pytest.fail
    pipeline.learner = make_learner("logistic")
    await pipeline.run()
    assert (pipeline.progress.counted, pipeline.open_windows) == (15, 0)


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"horizon": "5h"},
        {"horizon": "150min", "events": "cusum", "cusum": 1},
        {"entry": "next_open"},
        {"every": "2h", "horizon": 3, "profit": 1, "stop": 1},
        {"session": "03:00-18:00 UTC"},
    ],
    ids=str,
)
def test_files_give_the_predictions_of_a_table(rules, capfd, tmp_path):
    bars = prices(0, bars=260, missing=0.15)
    bars = bars.assign(open=bars.close * 1.001, high=bars.close * 1.002, low=bars.close * 0.999)
    listed_late = (bars.symbol == "S1") & (bars.index < 150)
    delisted = (bars.symbol == "S2") & (bars.index > 500)
    bars[~listed_late & ~delisted].to_csv("bars.csv", index=False)
    words = [word for name, value in rules.items() for word in (f"--{name}", value)]
    code, said, err = run(capfd, "bars.csv", "--learn", *words)
    labels = sl.label(sl.read_bars("bars.csv"), STANDARD.replace(**rules))
    table = assert_as_on_table(said, labels, STANDARD.indicator_names)
    assert code == 0 and str(table.scores) in err
    assert [path.name for path in tmp_path.iterdir()] == ["bars.csv"]


async def test_a_paced_replay_with_a_halt_and_its_clock_gives_the_predictions_of_a_table():
    bars = prices(4, bars=200)
    bars = bars[~((bars.symbol == "S0") & bars.index.isin(range(200, 500)))]
    rules = STANDARD.replace(horizon="150min")
    said = []
    pipeline = Pipeline(Replay(bars, speed=100 * 3600), ServiceSettings(), [rules], durable=False)
    pipeline.learner = make_learner("logistic")
    pipeline.patience = 600
    pipeline.on_prediction = lambda one: said.append(msgspec.to_builtins(one))
    await pipeline.run()
    table = assert_as_on_table(said, sl.label(bars, rules), rules.indicator_names)
    assert pipeline.learner.scores == table.scores


def test_a_longer_file_goes_on_from_the_state(capfd, caplog, tmp_path):
    bars = market(1, 200)
    said = []
    for rows in 300, 600, 600:
        bars[:rows].to_csv("bars.csv", index=False)
        words = ["bars.csv", "--learn", "--state", "s.db", "--features", ",".join(FEATURES)]
        _, more, err = run(capfd, *words)
        said += more
    labels = sl.label(sl.read_bars("bars.csv", features=FEATURES), features=FEATURES)
    table = assert_as_on_table(said, labels, FEATURES)
    assert len(said) == 540 and str(table.scores) in err and "skipped 600" in err
    assert "WARNING" not in caplog.text
    (tmp_path / "s.db").unlink()
    assert "s.db.logistic.learner has learned from s.db, which is gone" in run(capfd, *words)[2]


def test_labels_go_through_a_broker_of_ones_own(capfd, tmp_path):
    prices(2, bars=60).to_csv("bars.csv", index=False)
    with Mosquitto(tmp_path / "broker") as broker:
        code, labels, _ = run(capfd, "bars.csv", "--broker", broker.url)
        assert main(["status", "--broker", broker.url]) == 1
    assert "main: offline, stopped" in capfd.readouterr().out
    expected = sl.label(sl.read_bars("bars.csv"))
    assert code == 0 and sorted(label["ret"] for label in labels) == sorted(expected.ret)


def candles(symbol, times, trend):
    """With a `trend`, the drift keeps its sign for some fifty bars."""
    rng = np.random.default_rng(list(symbol.encode()))
    drift = trend * (-1) ** np.cumsum(rng.random(len(times)) < 0.02)
    closes = (1000 * np.exp(0.001 * (drift + rng.normal(size=len(times))).cumsum())).tolist()
    rows = zip(times, [closes[0], *closes], closes, strict=False)
    return {t: Candle(symbol, t, o, max(o, c), min(o, c), c, 10.0 + t % 7) for t, o, c in rows}


@pytest.mark.parametrize(("trend", "least", "most"), [(0, 0.46, 0.54), (0.6, 0.68, 1)])
@pytest.mark.slow
async def test_chance_on_a_random_walk_and_well_above_it_on_trends(trend, least, most):
    now = Clock().now() // MINUTE * MINUTE
    times = range(now - 2100 * MINUTE, now + 60 * MINUTE, MINUTE)
    rules = STANDARD.replace(horizon=3, timeout="sign", returns="log", touch="close")
    async with Binance(Clock(), {s: candles(s, times, trend) for s in SYMBOLS}) as vendor:
        said = []
        pipeline = Pipeline(Feed(source_for(vendor), SYMBOLS), ServiceSettings(), [rules])
        pipeline.learner = make_learner("logistic")
        pipeline.on_prediction = said.append
        running = asyncio.create_task(pipeline.run())
        await eventually(lambda: running.done() or len(said) >= 2 * 1980)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
    scores = pipeline.learner.scores
    assert scores.scored > 3900 and not scores.late
    assert least < scores.model < most and scores.majority < 0.56
    assert all(one.catching_up for one in said[:3900])


@pytest.mark.slow
async def test_live_predictions_equal_a_table_across_kills_of_the_whole_process(tmp_path):
    def said(name):
        assert process.poll() is None
        return printed((tmp_path / f"{name}.out").read_text())

    def live(name):
        return [one for one in said(name) if not one["catching_up"]]

    port = free_port()
    checkpoint = tmp_path / "streamlabel-main.db.logistic.learner"
    async with live_binance() as vendor:
        words = ["run", "binance", *SYMBOLS, "--interval", "1s", "--grace", "1s", "--learn"]
        words += ["--port", port, *flags(vendor)]
        async with command(tmp_path, "backfill", *words) as process:
            await eventually(lambda: vendor.requests or process.poll())
            await eventually(lambda: len(vendor.requests) > 2 or process.poll())
        async with command(tmp_path, "learning", *words) as process:
            await eventually(lambda: said("learning"))
        async with command(tmp_path, "saved", *words) as process:
            await eventually(lambda: live("saved") and Learner.load(checkpoint).scores.scored)
            count = len(said("saved"))
            await eventually(lambda: len(said("saved")) > count)
        async with command(tmp_path, "stopped", *words) as process:
            await eventually(lambda: live("stopped"))
            broker, page = addresses((tmp_path / "stopped.err").read_text())
            async with plain(broker, "predictions/#", "learners/#") as heard:
                await eventually(lambda: len(heard.items("predictions/logistic/BTC%2FUSDT")) > 1)
                assert heard.on("learners/logistic")[-1]["online"]
            async with browser() as web:
                await web.get(page)
                reply = await web.get(urljoin(page, "state"))
                assert (await reply.json())["learners"][0]["total"]["scored"] > 3000
            process.send_signal(signal.SIGTERM)
            assert await asyncio.to_thread(process.wait, 60) == 0

    assert main(["export", "--bars", "-o", "bars.parquet"]) == 0
    bars = sl.read_bars("bars.parquet")
    assert (bars.groupby("symbol").time.diff().dropna() == pd.Timedelta("1s")).all()
    names = "backfill", "learning", "saved", "stopped"
    published = [one for name in names for one in printed((tmp_path / f"{name}.out").read_text())]
    table = assert_as_on_table(published, sl.label(bars, STANDARD), STANDARD.indicator_names)
    # The last bar's labels may have been on their way at the stop.
    assert table.scores.scored - 20 <= Learner.load(checkpoint).scores.scored <= table.scores.scored
    assert table.scores.scored > 3900
    log = (tmp_path / "stopped.err").read_text()
    assert f"mqtt://127.0.0.1:{port}" in log and not re.search("WARNING|Traceback", log)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["binance"], "name its symbols"),
        (["absent.csv"], "absent.csv"),
        (["bars.csv", "--model", "tree"], "--model needs --learn"),
        (["bars.csv", "--warm", "5"], "--warm applies only to a vendor"),
        (["binance", "BTC/USDT", "--speed", "5"], "--speed applies only to files"),
        (["bars.csv", "--port", "70000"], "from 1 to 65535"),
        (["bars.csv", "--learn", "--weight", "uniqueness"], "weights = true"),
    ],
)
def test_a_mistake_is_named(words, cause, capfd):
    prices(3, bars=60).to_csv("bars.csv", index=False)
    code, _, err = run(capfd, *words)
    assert code == 1 and cause in err.splitlines()[-1]


def deploy(model):
    """The flags that have `run` load this model."""
    Path("model.pickle").write_bytes(pickle.dumps(model))
    Path("deployed.py").write_text(
        "import pathlib, pickle\n"
        "def fit(): return pickle.loads(pathlib.Path('model.pickle').read_bytes())"
    )
    return "--learn", "--model", "deployed:fit"


def test_no_indicator_stands_in_for_a_models_own_feature(capfd):
    bars = market(0, 120, edge=2).rename(columns={"hint": "ret_5"})
    bars["sector"] = bars.change.gt(0).map({True: "oil", False: "tech"})
    bars.to_csv("bars.csv", index=False)
    names = ["ret_5", "sector"]
    labels = sl.label(sl.read_bars("bars.csv", features=names), features=names)
    model = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    for inputs, cause in [
        (labels[["ret_5"]], "needs the features ['ret_5']"),
        (labels[["ret_5"] * 9].to_numpy(), "names of its columns"),
    ]:
        code, said, err = run(capfd, "bars.csv", *deploy(model.fit(inputs, labels.label)))
        assert (code, said) == (1, []) and cause in err
    inputs = labels[[*names, "symbol"]].astype({"sector": "category", "symbol": "category"})
    words = deploy(model.fit(inputs, labels.label))
    words = "bars.csv", *words, "--features", ",".join(names)
    code, said, err = run(capfd, *words)
    assert code == 0 and "no label scored" in err and "give trained_until" in err
    table = assert_as_on_table(said, labels, learner=Learner(model, trained_until="2020-01-04"))
    assert table.scores.scored > 50
    assert str(table.scores) in run(capfd, *words, "--trained-until", "2020-01-04")[2]


def boosted():
    return lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1)


def walking():
    return Learner(boosted(), refit="1D")


@pytest.mark.parametrize("model", ["walking", "boosted --refit 1D"])
def test_a_users_model_gets_the_indicators_only_on_request(model, capfd):
    bars = prices(3, bars=80)
    bars.to_csv("bars.csv", index=False)
    words = f"--learn --model {__name__}:{model}".split()
    code, said, err = run(capfd, "bars.csv", *words, "--state", "s.db")
    assert (code, said) == (1, []) and "--features module:function" in err
    assert not Path("s.db").exists()
    code, said, _ = run(capfd, "bars.csv", *words, "--indicators", "standard")
    assert code == 0 and said


async def test_an_absent_feature_fails_the_health_check_of_the_whole():
    bars = market(0, 40, symbols=1)
    bars["features"] = [{"hint" if n < 30 else "renamed": 1.0} for n in range(40)]
    port = free_port()
    pipeline = Pipeline(Replay(bars), ServiceSettings(metrics_port=port), [sl.Config()], False)
    pipeline.learner = make_learner("logistic", features=["hint"])
    pipeline.learner.follower.buffer.expect(["S0"])
    pipeline.learner.follower._has_read_all = lambda: False  # as on a feed, which has no end
    task = asyncio.create_task(pipeline.run())
    try:
        await eventually(lambda: pipeline.learner.follower.problem)
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/health") as reply:
            assert reply.status == 503 and "['hint']" in await reply.text()
    finally:
        task.cancel()
        await asyncio.wait([task])


def test_a_port_that_is_taken_is_named(capfd):
    prices(3, bars=60).to_csv("bars.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, err = run(capfd, "bars.csv", "--port", taken.getsockname()[1])
    assert code == 1 and "port: cannot listen" in err and "in use" in err


def test_it_runs_without_the_pages_library(capfd, caplog, monkeypatch):
    prices(3, bars=60).to_csv("bars.csv", index=False)
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    assert run(capfd, "bars.csv")[0] == 0
    assert "the live page needs the 'report' extra" in caplog.text


@pytest.mark.parametrize(("module", "extra"), [("amqtt.broker", "broker"), ("river", "learn")])
def test_a_missing_extra_is_named(module, extra, capfd, monkeypatch):
    prices(3, bars=60).to_csv("bars.csv", index=False)
    monkeypatch.setitem(sys.modules, module, None)
    code, _, err = run(capfd, "bars.csv", "--learn")
    assert code == 1 and f"pip install '.[{extra}]'" in err
