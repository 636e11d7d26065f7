"""A checkpoint holds none of our classes, so they may move and gain fields."""

import json
import pickletools

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.learn import Learner, checkpoint, task
from tests.released import archive


class Recorder:
    """A model that keeps what it is given."""

    def __init__(self):
        self.learned = []

    def learn_one(self, x, y):
        self.learned.append((x, y))

    def predict_one(self, x):
        return self.learned[-1][1] if self.learned else None


def parts(path):
    return bytes(checkpoint._ENVELOPE.unseal(path.read_bytes())).split(b"\n", 2)


@pytest.fixture
def live(tmp_path):
    """The file of a learner with pending predictions and records on hold, in today's format."""
    archive.unpack("service-killed", tmp_path)
    path = tmp_path / "learner.checkpoint"
    Learner.load(path).save(path)
    return path


def test_the_pickle_names_none_of_our_modules(live):
    texts = [text for _, text, _ in pickletools.genops(parts(live)[2]) if isinstance(text, str)]
    assert any(text.startswith("river.") for text in texts)
    assert not any("streamlabel" in text for text in texts)


def test_absent_names_take_their_defaults_and_unknown_ones_are_ignored(live):
    learner_id, text, pickled = parts(live)
    state = json.loads(text)
    assert state["follower"]["pending"] and state["follower"]["buffer"]["held"]
    assert state["trainer"].pop("late") == 0
    state["trainer"]["dropped_since"] = 1
    for held in state["follower"]["buffer"]["held"]:
        assert held["record"].pop("nth") == 0
        held["record"]["dropped_since"] = 1
    for sample in state["follower"]["pending"]:
        assert sample["prediction"].pop("late") is False
    body = b"\n".join([learner_id, json.dumps(state).encode(), pickled])
    live.write_bytes(checkpoint._ENVELOPE.seal(body))
    Learner.load(live).save(live)
    assert json.loads(parts(live)[1]) == json.loads(text)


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
