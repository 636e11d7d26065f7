"""How each sample of release 0.1.0 came about. `make.py` runs this, with the released code."""

import asyncio
import json
import math
import shutil
import sqlite3
from contextlib import aclosing, closing, suppress

from river import linear_model, multiclass, preprocessing
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from streamlabel.history.ticks import BarBuilder

import streamlabel as sl
from streamlabel.learn import Learner
from tests.brokers import TUNED, Mosquitto, eventually
from tests.released import archive, carry_on, inputs
from tests.released.archive import scratch
from tests.released.inputs import features_of, stamp
from tests.spark.cluster import session

LABELERS = {
    "ewm": {},
    "afml": {"volatility": "afml", "span": 10, "profit": 1, "horizon": 25},
    "atr": {"volatility": "atr", "span": 7, "tie": "profit", "returns": "difference"},
    "cusum": {"events": "cusum", "cusum": 1, "halflife": 4, "profit": 5, "stop": 4, "horizon": 0},
    "weights": {"weights": True, "profit": 6, "stop": 6, "horizon": 40, "touch": "close"},
    "signals": {"events": "signal", "volatility": 0.01, "cost": 0.001, "weights": True},
    "duration": {"horizon": "5h", "profit": 4, "stop": 4, "max_idle": "2D"},
    "no_barriers": {"profit": 0, "stop": 0, "horizon": 5},
    "seq": {"threshold": 0.002, "profit": 4, "stop": 3},
    "split": {"profit": 5, "stop": 5, "horizon": 20},
}
RULES = {
    "even": {"min_periods": 3, "horizon": 8, "weights": True, "max_idle": "20min"},
    "bets": {"volatility": 0.01, "events": "signal", "horizon": 12, "max_idle": "20min"},
}
LEAP = 200 * 1440


def labeler_calls(name, symbol, rows):
    """For each bar, the calls that it leads to."""
    for number, bar in enumerate(rows):
        calls = [("update", bar)]
        if name == "seq":
            bar["seq"] = number + (symbol == "A" and number >= 60)  # a hole right after the cut
            bar["time"] = stamp(number - number % 7 % 2)  # some bars share a stamp
        if name == "split" and number >= 57:
            bar.update({price: bar[price] / 4 for price in ("open", "high", "low", "close")})
            bar.update({57: {"split": 4}, 58: {"dividend": 0.1}}.get(number, {}))
        if name in ("signals", "weights"):
            bar["features"] = {**features_of(bar), "tags": ["é", None, number]}
        if name == "signals" and number % 3 == 0:
            bar["side"] = (-1) ** number
        if name == "signals" and number % 3 == 1:
            terms = {"profit": 6, "stop": 5, "horizon": [15, "9h"][number % 2]}
            signal = {"symbol": symbol, "time": bar["time"], "side": -1, "features": {"n": number}}
            calls.append(("signal", {**signal, **terms}))
        yield calls


def labelers():
    for seed, (name, settings) in enumerate(LABELERS.items()):
        past = []
        future = []
        # The last symbol is still warming up.
        for symbol, cut in {"A": 60, "BTC/USDT": 61, "young": 4}.items():
            rows = inputs.bars(seed * 100 + cut, cut + 40, [symbol], steps=(30, 60, 60, 900))
            for number, calls in enumerate(labeler_calls(name, symbol, rows)):
                (past if number < cut else future).extend(calls)
        if name == "signals":  # on the last bar before the cut, whose features it takes
            last = [bar for _, bar in past if bar["symbol"] == "A"][-1]
            future.insert(0, ("signal", {"symbol": "A", "time": last["time"], "side": 1}))
        labeler = sl.Labeler(**settings)
        carry_on.feed(labeler, past)
        symbols = ["A", "BTC/USDT", "young"]
        following = {"settings": settings, "symbols": symbols, "calls": future}
        with scratch() as folder:
            (folder / "snapshot.bin").write_bytes(labeler.snapshot())
            for number, symbol in enumerate(symbols):
                (folder / f"symbol-{number}.bin").write_bytes(labeler.snapshot_symbol(symbol))
            expected = carry_on.labeler(sl.Labeler.restore(labeler.snapshot()), following)
            assert expected == carry_on.labeler(labeler, following)
            assert expected["before"] and expected["labels"]
            archive.pack(f"labeler-{name}", folder, following, expected)


def builders():
    rows = inputs.bars(1, 60, "AB")
    trades = [(r["symbol"], r["time"], r["close"], r["volume"], n) for n, r in enumerate(rows)]
    for spec in ("time:5min", "tick:7", "volume:3000", "dollar:3e5"):
        builder = BarBuilder(spec)
        for trade in trades[:66]:
            builder.update(*trade)
        assert builder.waiting
        following = {"spec": spec, "symbols": ["A", "B"], "trades": trades[62:]}  # four come again
        with scratch() as folder:
            for symbol in "AB":
                (folder / f"{symbol}.bin").write_bytes(builder.snapshot_symbol(symbol))
            expected = carry_on.builder(BarBuilder(spec), folder, following)
            archive.pack(f"builder-{spec.partition(':')[0]}", folder, following, expected)


def river_classifier():
    classifier = multiclass.OneVsRestClassifier(linear_model.LogisticRegression())
    return preprocessing.StandardScaler() | classifier


def learners():
    bars = carry_on.frame([{**bar, **features_of(bar)} for bar in inputs.bars(2, 90, "AB")])
    names = ["body", "size"]
    labels = sl.label(bars, weights=True, cost=0.001, features=names)
    for name in ("start", "end"):
        labels[name] = labels[name].dt.as_unit("ns").astype("int64")
    cut = labels["start"].median()
    scikit = make_pipeline(StandardScaler(), SGDClassifier(loss="log_loss", random_state=0))
    regressor = preprocessing.StandardScaler() | linear_model.LinearRegression()
    binary = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    cases = {
        "river": Learner(river_classifier(), names, weight="uniqueness"),
        "binary": Learner(binary, names, classes=(-1, 1), batch=4),
        "regressor": Learner(regressor, [*names, "volatility"], target="score"),
        "scikit": Learner(scikit, names, target="meta", batch=13),
    }
    following = {"labels": labels[labels["start"] > cut].to_dict("list")}
    for name, learner in cases.items():
        learner.run(labels[labels["end"] <= cut])
        with scratch() as folder:
            learner.save(folder / "learner.checkpoint")
            expected = carry_on.learner(Learner.load(folder / "learner.checkpoint"), following)
            archive.pack(f"learner-{name}", folder, following, expected)


def digests():
    found = [carry_on.digest(seed) for seed in range(300)]
    (archive.FOLDER / "digests.json").write_text(json.dumps(found, indent=0) + "\n")


def bar_messages(first, last):
    """A and C from a numbered sender, and B from a plain one, with signals of its own."""
    rows = inputs.bars(3, 80)
    messages = []
    for n in range(first, last):
        a, b, c = ({**bar, "features": features_of(bar)} for bar in rows[3 * n : 3 * n + 3])
        messages.append((f"bars/$n/sender/{n + 1}/1", [{**a, "seq": n, "side": (-1) ** n}, c]))
        messages.append(("bars/B", b))
        signal = {"time": b["time"], "side": -1, "stop": 3, "horizon": 9, "features": {"n": n}}
        messages.append(("signals/B", signal))
    return messages


def quiet_bars(symbol, first, last):
    bars = [{"time": stamp(n), "close": 100 + n % 2 / 8, "side": 1} for n in range(first, last)]
    return f"bars/{symbol}", bars


def leap(symbol, minutes):
    return f"bars/{symbol}", {"time": stamp(LEAP + minutes), "close": 50}


def bar_story():
    """Input for a first run, for a second, and for after the sample."""
    first = [
        quiet_bars("closed", 0, 6),
        quiet_bars("idle", 0, 6),
        ("close/closed", {}),
        *bar_messages(0, 30),
        quiet_bars("held", 25, 30),
        leap("held", 0),
    ]
    second = [
        *bar_messages(30, 40),
        quiet_bars("closed2", 34, 40),
        ("close/closed2", {}),
        quiet_bars("held2", 35, 40),
        leap("held2", 0),
    ]
    future = [
        # This number has been taken, so its bar must not count.
        ("bars/$n/sender/40/1", [{"symbol": "A", "time": stamp(40), "close": 1, "seq": 40}]),
        quiet_bars("closed", 0, 6),  # refused: they are from before the close
        quiet_bars("closed2", 34, 40),
        quiet_bars("idle", 6, 20),  # it only lagged, so it carries on
        quiet_bars("held2", 40, 55),  # the leap was a stray stamp
        leap("held", 1),  # the leap was true
        *bar_messages(40, 48),
        ("close/C", {}),
        *bar_messages(48, 56),
    ]
    return first, second, future


def trade_story():
    messages = []
    for n, bar in enumerate(inputs.bars(4, 150, "TU")):
        trade = {"time": bar["time"], "price": bar["close"], "size": bar["volume"], "seq": n}
        messages.append((f"trades/{bar['symbol']}", trade))
    return messages[:103], messages[103:165], messages[160:]  # five come again


async def follow_until_held_up(url, path):
    """Leaves pending predictions and, as one symbol lags, records on hold."""
    await carry_on.publish(
        url, [("bars/lags", {"time": stamp(33), "close": 1, "features": {"body": 0}})]
    )
    options = {"symbols": ["A", "B", "C", "lags"], "name": "even"}
    end = (await carry_on.whole_log(url, windows=True, **options))[-1].offset + 1
    learner = Learner(river_classifier(), ["body", "size"], weight="uniqueness", batch=5)

    async def follow():
        async with aclosing(
            learner.follow(url, checkpoint=path, patience=math.inf, **options)
        ) as f:
            async for _ in f:
                pass

    task = asyncio.create_task(follow())
    await eventually(lambda: end in learner.offsets.values())
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    assert learner.scores.scored and learner._follower._pending
    assert learner._follower.sequencer._held


async def service(name, rules, flags, story):
    first, second, future = story
    following = {"rules": rules, "flags": flags, "messages": future}
    following["closed_before"] = ["closed", "closed2", "idle"]
    with scratch() as folder, scratch() as other:
        with Mosquitto(other / "broker", *TUNED) as broker:
            async with carry_on.serving(broker.url, folder, following) as process:
                await carry_on.publish(broker.url, first)
                await carry_on.stop(process)
            async with carry_on.serving(broker.url, folder, following) as process:
                await carry_on.publish(broker.url, second)
                if name == "killed":
                    await follow_until_held_up(broker.url, folder / "learner.checkpoint")
                    await asyncio.to_thread(carry_on.tail, broker.url, folder, 100)
                if name == "stopped":
                    await carry_on.stop(process)
        if name != "stopped":
            assert (folder / "state.db-wal").stat().st_size
            shutil.copytree(folder, other / "inspected")
            with closing(sqlite3.connect(other / "inspected/state.db")) as state:
                assert state.execute("SELECT count(*) FROM journal").fetchone()[0]
        (folder / "rules.toml").unlink()
        shutil.copytree(folder, other / "copy")
        with Mosquitto(other / "broker", *TUNED) as broker:
            expected = await carry_on.service(broker.url, other / "copy", following)
        print(name, {key: len(value) for key, value in expected.items()})
        archive.pack(f"service-{name}", folder, following, expected)


def services():
    timed = {name: {**settings, "horizon": "450s"} for name, settings in RULES.items()}
    of_trades = {"even": {"min_periods": 3, "horizon": 6, "volatility": "atr", "span": 3}}
    asyncio.run(service("killed", RULES, [], bar_story()))
    asyncio.run(service("stopped", RULES, [], bar_story()))
    asyncio.run(service("trades", of_trades, ["--trade-bars", "time:5min"], trade_story()))
    asyncio.run(service("duration", timed, [], bar_story()))


def spark():
    rows = inputs.bars(5, 80)
    settings = {"profit": 4, "stop": 4, "horizon": 15, "weights": True}
    following = {"batch": 1, "settings": settings, "bars": rows[150:]}
    with scratch() as folder, scratch() as other, session(other, workers=0) as started:
        carry_on.spark_query(started, folder, {**following, "batch": 0, "bars": rows[:150]})
        carry_on.relocate(folder, folder, "/FOLDER")
        shutil.rmtree(folder / "labels-0")
        shutil.copytree(folder, other / "copy")
        carry_on.relocate(other / "copy", "/FOLDER", other / "copy")
        expected = carry_on.spark_query(started, other / "copy", following)
        labels = sl.label(carry_on.frame(rows), **settings)
        assert len(expected["labels"]) == (labels["end"] >= stamp(50)).sum()
        archive.pack("spark-stream", folder, following, expected)


MAKERS = {make.__name__: make for make in (labelers, builders, learners, digests, services, spark)}
