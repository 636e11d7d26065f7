"""A checkpoint holds none of our classes, so they may move and gain fields."""

import pickletools

import numpy as np
import pandas as pd
import pytest
from msgspec import msgpack

import streamlabel as sl
from streamlabel.learn import Learner, checkpoint, task
from streamlabel.wire.entries import LoggedMark, LoggedWindow
from tests.released import archive


class Recorder:
    """A model that keeps what it is given."""

    def __init__(self):
        self.learned = []

    def learn_one(self, x, y):
        self.learned.append((x, y))

    def predict_one(self, x):
        return self.learned[-1][1] if self.learned else None


def body_of(path):
    return msgpack.decode(checkpoint._ENVELOPE.unseal(path.read_bytes()))


@pytest.fixture
def live(tmp_path):
    """The file of a learner with pending predictions and records on hold, in today's format."""
    archive.unpack("service-killed", tmp_path)
    path = tmp_path / "learner.checkpoint"
    Learner.load(path).save(path)
    return path


def test_the_pickle_names_none_of_our_modules(live):
    texts = [
        text for _, text, _ in pickletools.genops(body_of(live)["pickled"]) if isinstance(text, str)
    ]
    assert any(text.startswith("river.") for text in texts)
    assert not any("streamlabel" in text for text in texts)


def test_absent_names_take_their_defaults_and_unknown_ones_are_ignored(live):
    body = body_of(live)
    state = msgpack.decode(body["state"])
    pending = state["follower"]["pending"]["rows"]
    held = state["follower"]["buffer"]["held"]["rows"]
    assert pending and held
    assert state["trainer"].pop("late") == 0
    state["trainer"]["dropped_since"] = 1
    for record in held:
        assert record.pop("nth") == 0
        record["dropped_since"] = 1
    for sample in pending:
        assert sample["prediction"].pop("late") is False
    changed = {**body, "state": msgpack.encode(state)}
    live.write_bytes(checkpoint._ENVELOPE.seal(msgpack.encode(changed)))
    Learner.load(live).save(live)
    assert body_of(live)["state"] == body["state"]


@pytest.mark.parametrize("year", [1700, 2250])
def test_held_records_of_any_date_and_with_any_features_are_kept(year, tmp_path):
    start = pd.Timestamp(year, 1, 1).value
    terms = {"bars": 0, "side": 1, "entry": 9.0, "upper": np.inf, "lower": 8.0, "volatility": 0.1}
    window = LoggedWindow(symbol="A", start=start, features={"wei": 10**30}, **terms)
    learner = Learner(Recorder())
    learner.follower.buffer.expect(["A", "B"])
    learner.follower.buffer.push(window)
    learner.save(tmp_path / "file")
    buffer = Learner.load(tmp_path / "file").follower.buffer
    assert buffer.pop() == []
    buffer.push(LoggedMark("B", start))
    assert buffer.pop() == [window]


def test_a_feature_whose_name_a_later_release_reserves_does_not_strand_it(live, monkeypatch):
    monkeypatch.setattr(task, "_LATER", {"body"})
    with pytest.raises(sl.ConfigError, match="look-ahead"):
        Learner(Recorder(), ["body"])
    assert Learner.load(live).scores.scored > 10


def test_a_users_own_values_come_back_as_they_were(tmp_path):
    features = [{"pair": (n, "a"), 7: pd.Timestamp(n), "big": 10**30} for n in range(8)]
    labels = pd.DataFrame({"start": range(8), "end": range(1, 9), "features": features})
    labels["label"] = [1, -1] * 4
    learner = Learner(Recorder(), classes=np.array([-1, 1]), batch=5)
    learner.run(labels[:3])
    learner.save(tmp_path / "file")
    restored = Learner.load(tmp_path / "file")
    pd.testing.assert_frame_equal(restored.run(labels[3:]), learner.run(labels[3:]))
    assert restored.model.learned == list(zip(features[:5], [1, -1, 1, -1, 1], strict=True))
    assert restored.scores == learner.scores


def test_a_damaged_file_of_the_first_release_is_refused(tmp_path):
    archive.unpack("learner-river", tmp_path)
    path = tmp_path / "learner.checkpoint"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(sl.StateError, match="damaged"):
        Learner.load(path)
