"""How each sample of release 0.2.0 came about. `make.py` runs this, with the released code."""

import asyncio
import math
import shutil
import sqlite3
from contextlib import aclosing, closing, suppress

from river import linear_model, multiclass, preprocessing
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamlabel as sl
from streamlabel.bars.builder import BarBuilder
from streamlabel.learn import Learner
from streamlabel.service.storage.store import Store
from tests.brokers import TUNED, Mosquitto, eventually
from tests.released import archive, carry_on, inputs
from tests.released.archive import scratch
from tests.released.inputs import features_of, stamp
from tests.spark.cluster import session

RELEASE = "0.2.0"
HOURS = "03:00-21:00 UTC"
WIDE = {"profit": 5, "stop": 5, "min_periods": 5}
INDICATORS = ["ret:3", "rsi:5", "ema:4", "vol:6", "range:5", "volume:4", "time_of_day"]
LABELERS = {
    "ewm": {"cost": 0.001, "weights": True, "excursions": True, **WIDE},
    "afml": {"volatility": "afml", "span": 10, "horizon": "9h", "tie": "path", "max_idle": "2D"},
    "atr": {"volatility": "atr", "span": 7, "returns": "difference", "events": "cusum", "cusum": 1},
    "session": {"session": HOURS, "interval": "1h", "overnight": "hold", "horizon": "20h", **WIDE},
    "every": {"every": "4h", "session": HOURS, "stamped": "close", "horizon": 3, **WIDE},
    "next_open": {"entry": "next_open", "indicators": INDICATORS, **WIDE},
    "trail": {"trail": True, "touch": "close", "profit": 0, "stop": 3, "horizon": 25},
    "signals": {"events": "signal", "volatility": 0.01, "late_signal": "next", "weights": True},
    "actions": {"volatility": "given", "horizon": 20, "excursions": True, **WIDE},
}
RULES = {
    "even": {"min_periods": 3, "horizon": 8, "weights": True, "max_idle": "20min"},
    "bets": {"volatility": 0.01, "events": "signal", "horizon": "450s", "max_idle": "20min"},
}
DUE = {"due": {"interval": "1min", "min_periods": 3, "horizon": "6min", "indicators": ["rsi:3"]}}
LEAP = 200 * 1440


def pack(name, folder, following, expected):
    (archive.FOLDER / RELEASE).mkdir(exist_ok=True)
    archive.pack(f"{RELEASE}/{name}", folder, {"release": RELEASE, **following}, expected)


def labeler_calls(name, symbol, rows):
    """For each bar, the calls that it leads to."""
    for number, bar in enumerate(rows):
        calls = [("update", bar)]
        if name in ("afml", "session") and number % 4 == 3:
            calls.append(("advance", {"time": stamp(60 * number + 30), "symbol": symbol}))
        if name == "actions":
            bar.update(volatility=0.01, seq=number + (symbol == "A" and number >= 52))
            if number >= 41:
                bar.update({price: bar[price] / 4 for price in ("open", "high", "low", "close")})
            events = {
                41: {"split": 4},
                43: {"roll": 0.2},
                47: {"dividend": 0.1},
                66: {"final": True},
            }
            bar.update(events.get(number, {}))
        if name in ("signals", "ewm"):
            bar["features"] = {**features_of(bar), "tags": ["é", None, number]}
        if name == "signals" and number % 3:  # some wait for a bar that is five hours off
            time = bar["time"] if number % 3 == 1 else stamp(60 * number + 300)
            terms = {
                "profit": 6,
                "stop_price": bar["close"] * 1.04,
                "horizon": [15, "9h"][number % 2],
            }
            signal = {"symbol": symbol, "time": time, "side": -1, "features": {"n": number}}
            calls.append(("signal", {**signal, **terms}))
        yield calls


def labelers():
    for seed, (name, settings) in enumerate(LABELERS.items()):
        past = []
        future = []
        # The second is cut in the night, and the last is still warming up.
        cuts = {"A": 44, "BTC/USDT": 47, "young": 4}
        for symbol, cut in cuts.items():
            rows = inputs.bars(seed * 100 + cut, cut + 28, [symbol], steps=(60,))
            for number, calls in enumerate(labeler_calls(name, symbol, rows)):
                (past if number < cut else future).extend(calls)
        labeler = sl.Labeler(**settings)
        carry_on.feed(labeler, past)
        following = {"settings": settings, "symbols": list(cuts), "calls": future}
        following["more_fields"] = ["known", "net", "mae", "mfe", "signal_time"]
        with scratch() as folder:
            (folder / "snapshot.bin").write_bytes(labeler.snapshot())
            for number, symbol in enumerate(cuts):
                (folder / f"symbol-{number}.bin").write_bytes(labeler.snapshot_symbol(symbol))
            expected = carry_on.labeler(labeler, following)
            assert expected["before"] and expected["labels"], name
            pack(f"labeler-{name}", folder, following, expected)


def builders():
    rows = inputs.bars(1, 60, "AB")
    trades = [(r["symbol"], r["time"], r["close"], r["volume"], n) for n, r in enumerate(rows)]
    for spec in ("time:5min", "dollar:3e5", "tick_imbalance:3", "volume_imbalance:1500"):
        builder = BarBuilder(spec)
        for trade in trades[:66]:
            builder.update(*trade)
        assert builder.waiting
        following = {"spec": spec, "symbols": ["A", "B"], "trades": trades[62:]}  # four come again
        with scratch() as folder:
            for symbol in "AB":
                (folder / f"{symbol}.bin").write_bytes(builder.snapshot_symbol(symbol))
            expected = carry_on.builder(BarBuilder(spec), folder, following)
            assert expected["bars"]
            pack(f"builder-{spec.partition(':')[0]}", folder, following, expected)


def river_classifier():
    classifier = multiclass.OneVsRestClassifier(linear_model.LogisticRegression())
    return preprocessing.StandardScaler() | classifier


def learners():
    bars = carry_on.frame([{**bar, **features_of(bar)} for bar in inputs.bars(2, 70, "AB")])
    names = ["body", "size"]
    labels = sl.label(bars, weights=True, cost=0.001, features=names)
    for name in ("start", "end"):
        labels[name] = labels[name].dt.as_unit("ns").astype("int64")
    cut = labels["start"].median()
    past = labels[labels["end"] <= cut]
    scikit = make_pipeline(StandardScaler(), SGDClassifier(loss="log_loss", random_state=0))
    regressor = preprocessing.StandardScaler() | linear_model.LinearRegression()
    cases = {
        "river": Learner(river_classifier(), names, weight="uniqueness"),
        "regressor": Learner(regressor, [*names, "volatility"], target="score"),
        "scikit": Learner(scikit, names, target="meta", batch=13),
        "fitted": Learner(LogisticRegression().fit(past[names], past["label"])),
    }
    following = {"labels": labels[labels["start"] > cut].to_dict("list")}
    for name, learner in cases.items():
        learner.run(past)
        with scratch() as folder:
            learner.save(folder / "learner.checkpoint")
            expected = carry_on.learner(Learner.load(folder / "learner.checkpoint"), following)
            pack(f"learner-{name}", folder, following, expected)


def market(first, last):
    """A and C from a numbered sender, and B from a plain one, with signals of its own."""
    rows = inputs.bars(3, 60)
    messages = []
    for n in range(first, last):
        a, b, c = ({**bar, "features": features_of(bar)} for bar in rows[3 * n : 3 * n + 3])
        messages.append((f"bars/$n/sender/{n + 1}/1", [{**a, "seq": n, "side": (-1) ** n}, c]))
        messages.append(("bars/B", b))
        signal = {"time": stamp(n + n % 2 * 3), "side": -1, "stop": 3, "features": {"n": n}}
        messages.append(("signals/B", signal))  # every other one waits for its bar
    return messages


def troubles(run, end):
    """Symbols that are each in some trouble at the minute `end`: input up to then, and after.

    Their names end in the number of the run, so that some are in a checkpoint and some are not.
    """
    before = []
    after = []

    def add(kind, earlier, later, numbered=False):
        symbol = f"{kind}{run}"
        rows = inputs.bars(len(before), end + 8, [symbol])
        if numbered:
            rows = [{**row, "seq": n} for n, row in enumerate(rows)]

        def messages(items):
            bars = [rows[end + item] if isinstance(item, int) else item for item in items]
            return [(f"bars/{symbol}", {**bar, "symbol": symbol}) for bar in bars]

        before.extend(messages([*range(-21, -3), *earlier]))
        after.extend(messages(later))

    def at(minutes, close=100):
        return {"time": stamp(end + minutes), "close": close}

    rest = range(8)
    add("filled", [-2, -1], [-3, *rest], numbered=True)
    add("lost", [-2, -1], rest, numbered=True)
    add("swapped", [-2], [-3, -1, *rest])
    add("skipped", [-2], [-1, *rest])
    add("resent", [at(-3, close=-1)], [-3, -2, -1, *rest])
    add("refused", [at(-3, close=-1)], [-2, -1, *rest])
    add("late", [-2, -1, 0, 1, -3], range(2, 8))
    add("stray", [at(LEAP)], [-3, -2, -1, *rest])
    add("leap", [at(LEAP)], [at(LEAP + n, 100 + n % 3) for n in range(1, 16)])
    add("contradicted", [at(7), -3], [-2, -1, *rest, *(at(n, 100 + n % 3) for n in range(8, 24))])
    add("closed", [], [-4, -3, -2, -1, *rest])
    before.append((f"close/closed{run}", {}))
    return before, after


def bar_story():
    """Input for a first run, for a second, and for after the sample."""
    idle = inputs.bars(9, 20, ["idle"])
    early, early_rest = troubles(1, 30)
    late, late_rest = troubles(2, 36)
    first = [("bars/idle", idle[:6]), *early, *market(0, 30)]
    second = [*market(30, 36), *late]
    # This number has been taken, so its bar must not count.
    again = ("bars/$n/sender/36/1", [{"symbol": "A", "time": stamp(36), "close": 99, "seq": 36}])
    future = [again, ("bars/idle", idle[6:]), *market(36, 46), *early_rest, *late_rest]
    return first, second, future


def interval_story():
    """Holes that `interval` shows, and a clock."""
    rows = {symbol: inputs.bars(ord(symbol), 40, [symbol]) for symbol in "PQR"}

    def send(symbol, *numbers):
        return [(f"bars/{symbol}", rows[symbol][n]) for n in numbers]

    first = [*send("P", *range(12), 13), *send("R", *range(12))]
    second = [*send("Q", *range(12), 13, 14), ("clock", {"time": stamp(11.5)})]
    future = [
        *send("P", 12, *range(14, 30)),
        *send("Q", *range(15, 30)),
        *send("R", *range(12, 30)),
    ]
    return first, second, future


def trade_story():
    messages = []
    for n, bar in enumerate(inputs.bars(4, 110, "TU")):
        trade = {"time": bar["time"], "price": bar["close"], "size": bar["volume"], "seq": n}
        messages.append((f"trades/{bar['symbol']}", trade))
    stray = ("trades/T", {"time": stamp(LEAP), "price": 100, "size": 1})
    return messages[:83], [*messages[83:125], stray], messages[120:]  # five come again


async def follow_until_held_up(url, path):
    """Leaves pending predictions and, as one symbol lags, records on hold."""
    lagging = {"time": stamp(31), "close": 1, "features": {"body": 0}}
    await carry_on.publish(url, [("bars/lags", lagging)])
    options = {"symbols": ["A", "B", "C", "lags"], "name": "even"}
    end = (await carry_on.whole_log(url, windows=True, **options))[-1].offset + 1
    learner = Learner(river_classifier(), ["body", "size"], weight="uniqueness", batch=5)

    async def follow():
        said = learner.follow(url, checkpoint=path, patience=math.inf, **options)
        async with aclosing(said):
            async for _ in said:
                pass

    task = asyncio.create_task(follow())
    await eventually(lambda: any(offset >= end for offset in learner.offsets.values()))
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    assert learner.scores.scored and learner.follower._pending and learner.follower.buffer._held


def held_in_checkpoint(path):
    with closing(Store(path, read_only=True)) as store:
        return sorted(symbol for symbol, stored in store.live_symbols() if stored.state.held)


async def service(name, rules, flags, story):
    first, second, future = story
    symbols = {topic.split("/")[1] for topic, _ in future if topic.count("/") == 1}
    closes = [(f"close/{symbol}", {}) for symbol in sorted(symbols)]  # nothing is left waiting
    following = {"release": RELEASE, "rules": rules, "flags": flags, "messages": future + closes}
    following["closed_before"] = []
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
                following["logged"] = len(await carry_on.whole_log(broker.url))
                if name == "backup":
                    carry_on.command(folder, "backup", "backup.db", "--state", "state.db")
                if name == "stopped":
                    await carry_on.stop(process)
        shutil.copytree(folder, other / "inspected")
        with closing(sqlite3.connect(other / "inspected/state.db")) as state:
            [commits] = state.execute("SELECT count(*) FROM journal").fetchone()
        assert bool(commits) == (name != "stopped")
        print(name, "holds in its checkpoint", held_in_checkpoint(other / "inspected/state.db"))
        (folder / "rules.toml").unlink()
        if name == "backup":
            for path in folder.glob("state.db*"):
                path.unlink()
        shutil.copytree(folder, other / "copy")
        with Mosquitto(other / "broker", *TUNED) as broker:
            expected = await carry_on.service(broker.url, other / "copy", following)
        print(name, {key: len(value) for key, value in expected.items()})
        pack(f"service-{name}", folder, following, expected)


def services():
    of_trades = {"even": {"min_periods": 3, "horizon": 6, "volatility": "atr", "span": 3}}
    trade_flags = ["--trade-bars", "time:5min", "--trade-features", "vwap"]
    for name in ("killed", "stopped", "backup"):
        asyncio.run(service(name, RULES, [], bar_story()))
    asyncio.run(service("interval", DUE, [], interval_story()))
    asyncio.run(service("trades", of_trades, trade_flags, trade_story()))


def spark():
    rows = inputs.bars(5, 80)
    settings = {"profit": 4, "stop": 4, "horizon": "15min", "weights": True, "entry": "next_open"}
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
        pack("spark-stream", folder, following, expected)


MAKERS = {make.__name__: make for make in (labelers, builders, learners, services, spark)}
