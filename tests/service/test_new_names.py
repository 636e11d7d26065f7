"""A name that is added later labels across no hole that the service knew of."""

import pytest

import streamlabel as sl
from streamlabel.service.storage import bar_log
from streamlabel.service.storage.backup import back_up, restore
from streamlabel.service.storage.reader import StateReader
from tests.service.helpers import FIXED, bar, minute
from tests.service.offline import Offline

OLD = FIXED.replace(horizon="5min")
NEW = OLD.replace(name="new")


def bars(start, stop):
    return [("bars/A", bar(n)) for n in range(start, stop)]


def fates(service, name):
    labels = [(x.start, x.end, x.outcome) for x in service.labels if x.name == name]
    return labels, [(x.start, x.reason) for x in service.censored if x.name == name]


STORIES = {
    "late bar": [*bars(0, 9), *bars(10, 12), ("bars/A", bar(9, 90)), *bars(12, 30)],
    "forming candles": [
        *bars(0, 9),
        *[("bars/A", bar(n, close)) for n in range(9, 30) for close in (100, 90, 91)],
    ],
    "close": [*bars(0, 10), ("close/A", {"reason": "gap"}), *bars(12, 30)],
    "close and forget": [*bars(0, 10), ("close/A", {"forget": True}), *bars(20, 30)],
    "conflict at the end": [*bars(0, 10), ("bars/A", bar(9, 90))],
    "refusal and clock": [*bars(0, 10), ("bars/A", bar(10, -1)), ("clock", {"time": minute(20)})],
}


@pytest.mark.parametrize("checkpoints", [1, 7, 1000])
@pytest.mark.parametrize("story", STORIES)
def test_it_censors_what_the_same_rules_censored_live(tmp_path, story, checkpoints):
    with Offline(tmp_path / "state.db", OLD) as service:
        for count, (topic, body) in enumerate(STORIES[story], 1):
            service.send(topic, body)
            if count % checkpoints == 0:
                service.journal.checkpoint()
    with Offline(service.path, OLD, NEW) as service:
        assert fates(service, "default")[1]
        assert fates(service, "new") == fates(service, "default")


def test_the_hole_of_a_restore_stays_a_hole_for_it_and_in_the_export(tmp_path):
    with Offline(tmp_path / "state.db", OLD) as service:
        service.send("bars/A", [bar(n) for n in range(10)])
    back_up(service.path, tmp_path / "copy.db")
    restore(tmp_path / "copy.db", service.path)
    with Offline(service.path, OLD) as service:
        service.send("bars/A", [bar(n, 110) for n in range(12, 30)])
    with Offline(service.path, OLD, NEW) as service:
        assert fates(service, "new") == fates(service, "default")
    with StateReader(service.path) as state:
        (exported,) = state.bar_frames()
    assert set(sl.label(exported, OLD)["outcome"]) == {"timeout"}


def test_breaks_expire_with_their_bars(tmp_path):
    with Offline(tmp_path / "state.db", OLD, bar_retention_mb=1e-6, publish_bars=False) as service:
        for n in range(20):
            service.send("bars/A", [bar(n, seq=n), bar(n - 0.5, -1)])
            service.journal.checkpoint()
        assert 1 <= len(list(bar_log.breaks(service.store))) <= 3
