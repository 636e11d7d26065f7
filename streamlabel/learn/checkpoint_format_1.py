"""Reads a checkpoint of release 0.1.0, which is a pickle of that release's own objects.

Its first line is the magic, the format, the learner's id and a CRC-32 of the pickle. None of
today's classes is asked to stand in for an old one, so they may change freely.
"""

import io
import math
import pickle
import zlib
from types import SimpleNamespace
from typing import Any

from streamlabel.errors import StateError
from streamlabel.learn.stored import State

MAGIC = b"streamlabel-learner 1 "
_PHASES = 3

#: These were pickled as their values, in this order.
_FIELDS = {
    "Prediction": (
        "symbol start nth side entry upper lower prediction probability majority last_label late"
    ),
    "Ticket": "prediction x entered y weight",
    "LoggedWindow": (
        "symbol start bars side entry upper lower volatility nth features reason id offset name log"
    ),
    "LoggedLabel": (
        "symbol start end bars outcome label score ret side entry exit upper lower volatility "
        "ambiguous meta gapped nth uniqueness attribution features id offset name log"
    ),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("streamlabel."):
            return super().find_class(module, name)
        if name in _FIELDS:
            names = _FIELDS[name].split()
            return lambda *values: dict(zip(names, values, strict=True))
        return SimpleNamespace


def read(data: bytes) -> tuple[str, State]:
    """The learner's id, and its state as format 2 has it."""
    header, _, body = data.partition(b"\n")
    if not header.endswith(b" %d" % zlib.crc32(body)):
        raise StateError("the learner's checkpoint is damaged: its checksum does not match")
    learner = _Unpickler(io.BytesIO(body)).load()
    task = learner._task
    adapter = learner._trainer.adapter
    settings = {
        "features": task.features,
        "target": task.target,
        "weight": task.weight,
        "classes": adapter.classes,
        "batch": learner._trainer._batch,
    }
    return learner._id, {
        "model": adapter.model,
        "settings": settings,
        "trainer": _trainer(learner._trainer),
        "follower": _follower(learner._follower),
    }


def _table(rows: list[State]) -> State:
    return {"rows": rows, "columns": {}}


def _trainer(old: Any) -> State:
    symbols = list(old.ends)
    return {
        "first_symbol": next(iter(symbols), None),
        "shared_from": -math.inf if len(symbols) > 1 else math.inf,
        # It learned every label on the label's own stamp.
        "closed_until": old._known_until + 1,
        "lengths": {},
        "waiting": _table([]),
        "adapter": {"fitted": getattr(old.adapter, "_fitted", True)},
        "known_until": old._known_until,
        "ends": old.ends,
        "to_learn": _table(old._lessons),
        "baselines": {
            "class_counts": old._seen,
            "majority": old._majority,
            "last": old._last,
            "last_of": old._last_of,
        },
        "known": old._known,
        "totals": old._totals,
        "scored": old._scored,
        "unscored": old._unscored + len(old._unmarked),
        "late": old._late,
        "skipped": old._skipped,
    }


def _follower(old: Any) -> State:
    return {
        "offsets": old.offsets,
        "name": old._name,
        "history": old._history,
        "pending": _table(list(old._pending.values())),
        "unsent": list(old._unsent),
        "buffer": _buffer(old.sequencer),
    }


def _moment(moment: int, record: State) -> int:
    """It held the labels of longer bars at a later stamp. That is for the trainer to do now."""
    if "outcome" in record:
        return int(record["end"]) * _PHASES + moment % _PHASES
    return moment


def _buffer(old: Any) -> State:
    return {
        "held": _table([held[-1] for held in old._held]),
        "held_moments": [str(_moment(held[0], held[-1])) for held in old._held],
        "held_arrivals": [held[-2] for held in old._held],
        "arrivals": old._arrivals,
        "reached": {symbol: str(moment) for symbol, moment in old._reached.items()},
        "last_entry": old._last_entry,
        "steps": {},
        "newest": str(old._newest),
        "overdue": str(old._overdue),
        "clock": old._clock,
        "waits": [(clock, str(moment)) for clock, moment in old._waits],
        "last_new_symbol": old._gathering,
    }
