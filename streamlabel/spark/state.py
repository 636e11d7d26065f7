"""What Spark's keyed state holds for a group of symbols: a format byte, then MessagePack."""

from collections.abc import Iterable
from typing import Any

import msgspec

from streamlabel.errors import StateError
from streamlabel.spark.tables import Job, TableLabeler

FORMAT = 1


class Group(msgspec.Struct):
    #: The settings, and the features' names and types, under which the windows opened.
    terms: dict[str, Any]
    snapshots: dict[str, bytes] = {}
    features: bytes = b""

    def restore(self, labeler: TableLabeler, symbols: Iterable[str]) -> None:
        """Only these symbols: the others stay as bytes."""
        for symbol in self.snapshots.keys() & symbols:
            labeler.labeler.restore_symbol(symbol, self.snapshots[symbol])
        labeler.features.load(self.features)

    def save(self, labeler: TableLabeler) -> None:
        for symbol in labeler.labeler.symbols:
            self.snapshots[symbol] = labeler.labeler.snapshot_symbol(symbol)
        self.features = labeler.features.dump()

    def dump(self) -> bytes:
        return bytes([FORMAT]) + msgspec.msgpack.encode(self)


def load(data: bytes | None, job: Job) -> Group:
    """The saved group, or a new one. Raises StateError if the job may not continue it."""
    terms = {**job.config.model_dump(mode="json"), "features": job.features}
    if data is None:
        return Group(terms)
    if data[0] != FORMAT:
        raise StateError(
            f"the checkpoint has format {data[0]}, and this streamlabel reads format {FORMAT}: "
            "run the release that wrote it"
        )
    group = msgspec.msgpack.decode(data[1:], type=Group)
    changes = [
        f"{name} was {before!r} and is now {terms.get(name)!r}"
        for name, before in group.terms.items()
        if before != terms.get(name)
    ]
    if changes:
        raise StateError(
            f"the checkpoint was made under other settings: {'; '.join(changes)}. "
            "Restore them, or start with a new checkpoint and a new output"
        )
    return group
