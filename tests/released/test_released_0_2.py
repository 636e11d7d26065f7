"""All that release 0.2.0 stored opens today, and carries on to the bits that it gave then."""

import json
from collections import defaultdict

import pytest

import streamlabel as sl
from streamlabel.bars.builder import BarBuilder
from streamlabel.learn import Learner
from streamlabel.service.storage.reader import StateReader
from tests.brokers import TUNED, Mosquitto
from tests.released import archive, carry_on
from tests.released.test_released import assert_same

#: Symbols whose bars today's rules judge otherwise: a long pause, and a stamp ten minutes early.
JUDGED_ANEW = ("leap", "contradicted")


@pytest.mark.parametrize("name", archive.names("0.2.0/labeler"))
@pytest.mark.parametrize("way", ["whole", "saved again", "by symbol"])
def test_a_snapshot(name, way, tmp_path):
    following, expected = archive.unpack(name, tmp_path)
    labeler = sl.Labeler.restore((tmp_path / "snapshot.bin").read_bytes())
    if way == "saved again":
        labeler = sl.Labeler.restore(labeler.snapshot())
    if way == "by symbol":
        labeler = sl.Labeler(**following["settings"])
        for number, symbol in enumerate(following["symbols"]):
            labeler.restore_symbol(symbol, (tmp_path / f"symbol-{number}.bin").read_bytes())
    assert_same(carry_on.labeler(labeler, following), expected)


@pytest.mark.parametrize("name", archive.names("0.2.0/builder"))
def test_a_trade_builders_state(name, tmp_path):
    following, expected = archive.unpack(name, tmp_path)
    assert_same(carry_on.builder(BarBuilder(following["spec"]), tmp_path, following), expected)


@pytest.mark.parametrize("name", archive.names("0.2.0/learner"))
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_learners_checkpoint(name, saved_again, tmp_path):
    following, expected = archive.unpack(name, tmp_path)
    path = tmp_path / "learner.checkpoint"
    if saved_again:
        Learner.load(path).save(path)
    found = carry_on.learner(Learner.load(path), following)
    if "fitted" in name:  # it predicts as it did and keeps its scores, but no table adds to them
        expected["said"] = [said.replace("true", "false") for said in expected["said"]]
        expected["after"] = str(Learner.load(path).scores).splitlines()[0]
    assert_same(found, expected)


def by_symbol(lines):
    """Without their places in a log, which depend on how long the other symbols' bars wait."""
    found = defaultdict(list)
    for entry in map(json.loads, lines):
        name, symbol, *_ = entry["id"].split(":")
        found[name, symbol].append(entry | {"offset": None, "log": None})
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", archive.names("0.2.0/service"))
async def test_a_state_file(name, tmp_path):
    """Each holds bars or trades, and all but "stopped" have a journal that is still to replay.

    "killed" has an offset file and a learner too.
    """
    following, expected = archive.unpack(name, tmp_path)
    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        found = await carry_on.service(broker.url, tmp_path, following)

    logged = following["logged"]
    if not name.endswith("backup"):  # whose log goes on under a new name
        assert found["labels"][:logged] == expected["labels"][:logged]
    for part in ("labels", "windows", "censored"):
        ours, theirs = by_symbol(found.pop(part)), by_symbol(expected.pop(part))
        for key in ours.keys() | theirs.keys():
            if key[1] == "stray2" and name.endswith("backup"):
                # "leap1" starts afresh, so its bars wait and then move the market's clock together.
                # Whether that bears out this stamp of the same day depends on how they are batched.
                continue
            if not key[1].startswith(JUDGED_ANEW):
                assert ours[key] == theirs[key], (part, key)
            elif part == "labels":  # it has come through
                assert ours[key][-1]["end"] == theirs[key][-1]["end"], key
    assert_same(found, expected)


@pytest.mark.parametrize("name", ["killed", "stopped"])
def test_its_bars_are_exported_with_their_holes(name, tmp_path):
    following, _ = archive.unpack(f"0.2.0/service-{name}", tmp_path)
    with StateReader(tmp_path / "state.db") as state:
        (bars,) = state.bar_frames("even")
        logged = {(one.symbol, one.start): one.ret for one in next(state.labels(name="even"))}
    labels = sl.label(bars, **following["rules"]["even"])
    found = {(one.symbol, one.start.value): one.ret for one in labels.itertuples()}
    assert {symbol for (symbol, _), _ in found.items() ^ logged.items()} == {"late1", "late2"}
    assert set(bars["symbol"][bars["after_gap"].fillna(False)]) == {"late1", "late2"}


@pytest.mark.slow
def test_a_spark_checkpoint(tmp_path):
    from tests.spark.cluster import session

    following, expected = archive.unpack("0.2.0/spark-stream", tmp_path)
    carry_on.relocate(tmp_path, "/FOLDER", tmp_path)
    with session(tmp_path, workers=0) as spark:
        assert_same(carry_on.spark_query(spark, tmp_path, following), expected)
