"""What Spark's keyed state holds for a group of symbols: MessagePack, by name, in an envelope."""

from collections.abc import Iterable
from typing import Any

import msgspec

from streamlabel.config import Config
from streamlabel.envelope import Envelope
from streamlabel.errors import StateError
from streamlabel.spark.tables import TableLabeler, WorkerJob

ENVELOPE = Envelope(b"SLSP", 2, "checkpoint")
#: Format 1 has no envelope: this byte, then the same body.
_FORMAT_1 = b"\x01"


class Group(msgspec.Struct):
    #: The settings under which the windows opened and, as "features", their names and types.
    terms: dict[str, Any]
    snapshots: dict[str, bytes] = {}
    features: bytes = b""
    #: The open windows stand on adjusted prices.
    adjusted: bool = False

    def restore(self, labeler: TableLabeler, symbols: Iterable[str]) -> None:
        """Only these symbols: the others stay as bytes."""
        for symbol in self.snapshots.keys() & symbols:
            labeler.engine.restore_symbol(symbol, self.snapshots[symbol])
        labeler.features.load(self.features)

    def save(self, labeler: TableLabeler) -> None:
        for symbol in labeler.engine.symbols:
            self.snapshots[symbol] = labeler.engine.snapshot_symbol(symbol)
        self.features = labeler.features.dump()

    def dump(self) -> bytes:
        return ENVELOPE.seal(msgspec.msgpack.encode(self))


def load(data: bytes | None, job: WorkerJob) -> Group:
    """The saved group, or a new one. Raises StateError if the job may not continue it."""
    terms = {**job.config.model_dump(mode="json"), "features": job.features}
    if data is None:
        return Group(terms, adjusted=job.naming.is_adjusted)
    data = bytes(data)
    body = data[1:] if data.startswith(_FORMAT_1) else ENVELOPE.unseal(data)
    try:
        group = msgspec.msgpack.decode(body, type=Group)
    except msgspec.DecodeError as error:
        raise ENVELOPE.damaged(error) from None
    if group.terms != terms or group.adjusted != job.naming.is_adjusted:
        _refuse_changes(group, job)
        group.terms = terms
    return group


def _refuse_changes(group: Group, job: WorkerJob) -> None:
    """Terms that an earlier release stored may read differently and mean the same."""
    settings = dict(group.terms)
    features = settings.pop("features")
    changes = Config.from_stored(settings).differences(job.config)
    if features != job.features:
        changes["features"] = (features, job.features)
    if group.adjusted != job.naming.is_adjusted:
        changes["adjust"] = (group.adjusted, job.naming.is_adjusted)
    if changes:
        told = (f"{name} was {then!r} and is now {now!r}" for name, (then, now) in changes.items())
        raise StateError(
            f"the checkpoint was made under other settings: {'; '.join(told)}. "
            "Restore them, or start with a new checkpoint and a new output"
        )
