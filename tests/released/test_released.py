"""All that release 0.1.0 stored opens today, and carries on to the bits that it gave then."""

import json

import numpy as np
import pytest

import streamlabel as sl
from streamlabel.bars.builder import BarBuilder
from streamlabel.learn import Learner, reorder_buffer
from streamlabel.learn.trainer import Trainer
from tests.brokers import TUNED, Mosquitto
from tests.released import archive, carry_on, inputs


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for part in expected:
        assert found[part] == expected[part], part


def without(parts, is_changed):
    """All of the state as it was opened, but only what follows that the new rules leave alone."""
    return {
        part: [line for line in lines if part == "before" or not is_changed(json.loads(line))]
        for part, lines in parts.items()
    }


def assert_carries_on(labeler, following, expected):
    found = carry_on.labeler(labeler, following)
    if any("seq" in bar for _, bar in following["calls"]):  # A's hole stays out of volatility
        found, expected = (
            without(parts, lambda row: row["symbol"] == "A" and not row.get("reason"))
            for parts in (found, expected)
        )
    if labeler.config.timeout == "sign" and not labeler.config.profit:
        labels = map(json.loads, expected["labels"])
        signed = [label | {"label": int(np.sign(label["ret"]))} for label in labels]
        expected["labels"] = carry_on.lines(signed, carry_on.LABEL)
    assert expected["labels"]
    assert_same(found, expected)


@pytest.mark.parametrize("name", archive.names("labeler"))
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_snapshot(name, saved_again, tmp_path):
    following, expected = archive.unpack(name, tmp_path)
    labeler = sl.Labeler.restore((tmp_path / "snapshot.bin").read_bytes())
    if saved_again:
        labeler = sl.Labeler.restore(labeler.snapshot())
    if name == "labeler-signals":  # its signals bring durations, whose deadlines are now strict
        found = carry_on.labeler(labeler, following)
        assert found["before"] == expected["before"]
        assert len(found["labels"] + found["censored"] + found["after"]) == len(
            expected["labels"] + expected["after"]
        )
        return
    assert_carries_on(labeler, following, expected)


@pytest.mark.parametrize("name", archive.names("labeler"))
def test_snapshots_of_symbols(name, tmp_path):
    following, expected = archive.unpack(name, tmp_path)
    settings = carry_on.upgraded(following["settings"])
    if name == "labeler-signals":
        settings["deadline"] = "next_bar"  # its signals bring durations of their own
    labeler = sl.Labeler(**settings)
    for number, symbol in enumerate(following["symbols"]):
        labeler.restore_symbol(symbol, (tmp_path / f"symbol-{number}.bin").read_bytes())
    assert_carries_on(labeler, following, expected)


@pytest.mark.parametrize("name", archive.names("builder"))
def test_a_trade_builders_state(name, tmp_path):
    following, expected = archive.unpack(name, tmp_path)
    assert_same(carry_on.builder(BarBuilder(following["spec"]), tmp_path, following), expected)


@pytest.fixture
def released_order(monkeypatch):
    """Release 0.1.0 let symbols learn from each other on the same stamp, as one symbol does."""
    never = property(lambda _: float("inf"), lambda *_: None)
    monkeypatch.setattr(Trainer, "_shared_from", never, raising=False)
    monkeypatch.setattr(reorder_buffer, "_REGULAR", float("inf"))


@pytest.mark.usefixtures("released_order")
@pytest.mark.parametrize("name", archive.names("learner"))
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_learners_checkpoint(name, saved_again, tmp_path):
    following, expected = archive.unpack(name, tmp_path)
    path = tmp_path / "learner.checkpoint"
    if saved_again:
        Learner.load(path).save(path)
    assert_same(carry_on.learner(Learner.load(path), following), expected)


@pytest.mark.parametrize("name", archive.names("learner"))
def test_a_learner_from_before_hides_each_stamps_labels_from_then_on(name, tmp_path):
    following, expected = archive.unpack(name, tmp_path)
    found = carry_on.learner(Learner.load(tmp_path / "learner.checkpoint"), following)
    assert found["before"] == expected["before"] and found["said"] != expected["said"]
    assert "late" not in found["after"]


@pytest.mark.usefixtures("released_order")
@pytest.mark.parametrize("name", archive.names("service"))
@pytest.mark.slow
async def test_a_state_file(name, tmp_path):
    """All but "stopped" were left by kill -9. "killed" has an offset file and a learner too."""
    following, expected = archive.unpack(name, tmp_path)
    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        found = await carry_on.service(broker.url, tmp_path, following)
    for parts in (found, expected):  # a symbol's second bar waits, while the others go on
        parts["windows"].sort(key=lambda line: json.loads(line)["symbol"])
    assert_same(found, expected)


@pytest.mark.slow
def test_a_spark_checkpoint(tmp_path):
    from tests.spark.cluster import session

    following, expected = archive.unpack("spark-stream", tmp_path)
    carry_on.relocate(tmp_path, "/FOLDER", tmp_path)
    with session(tmp_path, workers=0) as spark:
        assert_same(carry_on.spark_query(spark, tmp_path, following), expected)


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_tidy_bars_get_the_released_labels(first):
    digests = json.loads((archive.FOLDER / "digests.json").read_text())
    for seed in range(first, first + 50):
        assert carry_on.digest(seed) == digests[seed], inputs.settings(seed)


@pytest.mark.parametrize("name", archive.names("learner"))
def test_a_learner_from_before_is_judged_only_on_later_labels(name, tmp_path):
    following, _ = archive.unpack(name, tmp_path)
    learner = Learner.load(tmp_path / "learner.checkpoint")
    before = learner.scores
    assert before.scored and (before.judged, before.verdict) == (0, "too little evidence")
    assert learner.rolling.verdict == "too little evidence"
    carry_on.learner(learner, following)
    assert learner.scores.judged == learner.scores.scored - before.scored > 0
