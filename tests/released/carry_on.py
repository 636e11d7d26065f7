"""What a user does next with each stored thing, by documented names and commands alone.

`make.py` runs these with the released code and stores what they return. The tests run them with
today's. Each takes the folder of an unpacked sample, and the input that follows it.
"""

import asyncio
import hashlib
import json
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager
from urllib.parse import urlsplit

import aiomqtt
import pandas as pd
import pyarrow.parquet as pq

import streamlabel as sl
from streamlabel.client.publisher import Publisher
from streamlabel.learn import Learner
from streamlabel.service.inputs import Bar
from tests.released import inputs

COMMAND = [sys.executable, "-m", "streamlabel"]
PATIENCE = 300

# The released fields. Later ones are not compared.
TERMS = ["symbol", "start", "bars", "side", "entry", "upper", "lower", "volatility", "nth"]
RESULTS = ["end", "outcome", "label", "score", "ret", "exit", "ambiguous", "meta", "gapped"]
WEIGHTS = ["uniqueness", "attribution"]
WINDOW = [*TERMS, "features", "reason"]
LABEL = [*TERMS, *RESULTS, *WEIGHTS, "features"]
PLACE = ["id", "name", "log", "offset"]
ANSWERS = ["prediction", "probability", "majority", "last_label"]
SCORES = ["metric", "model", "majority", "last_label", "scored", "unscored", "late", "skipped"]
#: These pass through a logarithm or an exponential, whose last bit varies by machine.
ROUNDED = ("attribution", "probability")


def line(record, names):
    """The fields as text, in which floats that differ in any bit differ."""
    fields = {}
    for name in names:
        value = record[name] if isinstance(record, dict) else getattr(record, name)
        if name in ROUNDED and value is not None:
            value = float(f"{value:.10g}")
        fields[name] = value
    return json.dumps(fields, default=str, sort_keys=True)


def lines(records, names):
    return [line(record, names) for record in records]


def frame(rows):
    table = pd.DataFrame(rows)
    return table.assign(time=pd.to_datetime(table["time"]).dt.as_unit("us"))


def upgraded(settings):
    """Settings of 0.1.0, with the changelog's steps for keeping their meaning."""
    steps = {}
    if isinstance(settings.get("horizon"), str) and "deadline" in sl.Config.model_fields:
        steps["deadline"] = "next_bar"
    if settings.get("profit") == settings.get("stop") == 0:
        steps["timeout"] = "zero"
    return {**steps, **settings}


def digest(seed):
    settings = inputs.settings(seed)
    rows = inputs.bars(seed, 400, "AB", steps=(30, 60, 60, 120, 900))
    rows = inputs.off_the_tick(rows, seed)
    if settings["events"] == "signal":
        rows = inputs.with_sides(rows, seed)
    columns = TERMS + RESULTS + (["uniqueness"] if settings["weights"] else [])
    labels = sl.label(frame(rows), columns=columns[2:], **settings)
    text = repr([labels[name].astype(object).tolist() for name in columns])
    return f"{len(labels)} {hashlib.sha256(text.encode()).hexdigest()[:16]}"


def feed(labeler, calls, fields=LABEL):
    """Each call is a method's name and its keywords."""
    labels = []
    censored = []
    labeler.on_censored = censored.extend
    for method, keywords in calls:
        result = getattr(labeler, method)(**keywords)
        if method in ("update", "advance"):
            labels += result
    return {"labels": lines(labels, fields), "censored": lines(censored, WINDOW)}


def labeler(restored, following):
    before = [w for symbol in following["symbols"] for w in restored.windows(symbol)]
    found = feed(restored, following["calls"], LABEL + following.get("more_fields", []))
    after = [w for symbol in following["symbols"] for w in restored.windows(symbol)]
    return {"before": lines(before, WINDOW), **found, "after": lines(after, WINDOW)}


def builder(restored, folder, following):
    for symbol in following["symbols"]:
        restored.restore_symbol(symbol, (folder / f"{symbol}.bin").read_bytes())
    made = [restored.update(*trade) for trade in following["trades"]]
    names = ["symbol", "time", "open", "high", "low", "close", "volume", "seq"]
    return {"bars": lines(filter(None, made), names)}


def learner(restored, following):
    before = line(restored.scores, SCORES)
    said = restored.run(pd.DataFrame(following["labels"]))
    return {
        "before": before,
        "said": lines(said.round(10).to_dict("records"), [*ANSWERS, "scored"]),
        "after": str(restored.scores).splitlines()[0],  # the second line is the verdict
    }


@asynccontextmanager
async def serving(url, folder, following):
    """`streamlabel serve` on the folder's state file. It is killed at the end."""
    rules = []
    for name, settings in following["rules"].items():
        rules.append(f"[labels.{name}]")
        settings = settings if "release" in following else upgraded(settings)
        rules += [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    (folder / "rules.toml").write_text("\n".join(rules))
    flags = ["--broker", url, "--state", "state.db", "--config", "rules.toml", *following["flags"]]
    process = subprocess.Popen([*COMMAND, "serve", *flags], cwd=folder)
    try:
        async with asyncio.timeout(PATIENCE):
            await _until_online(url, process)
            yield process
    finally:
        process.kill()
        process.wait()


def _client(url):
    return aiomqtt.Client("127.0.0.1", urlsplit(url).port, timeout=PATIENCE)


async def _until_online(url, process):
    async with _client(url) as client:
        await client.subscribe("streamlabel/main/status")
        while True:
            assert process.poll() is None, "the service did not start"
            try:
                message = await asyncio.wait_for(anext(client.messages), 0.5)
            except TimeoutError:
                continue
            if json.loads(message.payload)["online"]:
                return


async def publish(url, messages):
    """Returns once the service has committed them."""
    async with _client(url) as client:
        for topic, body in messages:
            await client.publish(topic, json.dumps(body), qos=1)
    # This queues behind them. As a symbol's only bar it resolves nothing.
    async with Publisher(url) as publisher:
        await publisher.send([Bar(symbol="last", time=inputs.stamp(0), close=1.0)])


async def stop(process):
    process.terminate()
    assert await asyncio.to_thread(process.wait) == 0


async def whole_log(url, **options):
    async with aclosing(sl.subscribe(url, offset=0, follow=False, **options)) as log:
        return [entry async for entry in log]


def command(folder, *arguments):
    return subprocess.check_output([*COMMAND, *arguments], cwd=folder, timeout=PATIENCE)


async def service(url, folder, following):
    if (folder / "backup.db").exists():
        await asyncio.to_thread(command, folder, "restore", "backup.db", "--state", "state.db")
    async with _client(url) as listener:
        await listener.subscribe("streamlabel/main/censored", qos=1)
        async with serving(url, folder, following) as process:
            await publish(url, following["messages"])
            found = await _read_logs(url)
            if (folder / "offset.json").exists():
                found["tail"] = await asyncio.to_thread(tail, url, folder, 40)
            if (folder / "learner.checkpoint").exists():
                found.update(await _follow(url, folder / "learner.checkpoint"))
            await stop(process)
        found["censored"] = await _censored(listener, following["closed_before"])
    return found


async def _read_logs(url):
    """The labels, and the windows and labels of the learners' log, from their beginning."""
    for_learners = []
    for entry in await whole_log(url, windows=True):
        if isinstance(entry, sl.Label):
            for_learners.append(line(entry, [*LABEL, "id"]))
        elif isinstance(entry, sl.Window):
            for_learners.append(line(entry, [*WINDOW, "id"]))
    return {"labels": lines(await whole_log(url), LABEL + PLACE), "windows": for_learners}


async def _censored(listener, left_out):
    """Without those of symbols `left_out`, which a killed service may or may not publish again."""
    await listener.publish("streamlabel/main/censored", "[]", qos=1)
    windows = {}
    async for message in listener.messages:
        if message.payload == b"[]":
            break
        for window in json.loads(message.payload):
            if window["symbol"] not in left_out:
                windows[window["offset"]] = window
    return lines(windows.values(), ["id", "offset", "reason", "bars", "entry", "upper", "lower"])


def tail(url, folder, count):
    flags = ["--broker", url, "--offset-file", "offset.json", "--count", str(count)]
    shown = command(folder, "tail", *flags)
    return lines(map(json.loads, shown.splitlines()), PLACE)


async def _follow(url, path):
    Learner.load(path).save(path)  # so that it also passes through today's format
    restored = Learner.load(path)
    said = [one async for one in restored.follow(url, checkpoint=path, name="even", forever=False)]
    return {
        "said": lines(said, ["symbol", "start", "entry", *ANSWERS, "late"]),
        "scores": line(Learner.load(path).scores, SCORES),
    }


def relocate(folder, old, new):
    """Spark's list of the files that it has read names them by their absolute paths."""
    listing = folder / "checkpoint/sources/0/0"
    listing.write_text(listing.read_text().replace(str(old), str(new)))
    listing.with_name(".0.crc").unlink(missing_ok=True)


def spark_query(spark, folder, following):
    """One more micro-batch."""
    from streamlabel.spark import label

    source = folder / "bars"
    sink = folder / f"labels-{following['batch']}"
    source.mkdir(exist_ok=True)
    frame(following["bars"]).to_parquet(source / f"{following['batch']}.parquet")
    arriving = spark.readStream.schema(spark.read.parquet(str(source)).schema).parquet(str(source))
    labels = label(arriving, features=["volume"], **following["settings"])
    writer = labels.writeStream.option("checkpointLocation", str(folder / "checkpoint"))
    query = writer.trigger(availableNow=True).start(str(sink))
    try:
        assert query.awaitTermination(PATIENCE)
    finally:
        query.stop()
    names = ["symbol", "start", "end", "outcome", "ret", "upper", "lower", *WEIGHTS, "volume"]
    return {"labels": sorted(lines(pq.read_table(sink).to_pylist(), names))}
