"""Whether a saved offset still means what it meant when it was saved.

A log is named `<instance>.<random part>`. A state file that is restored from a backup keeps its
entries but goes on under a new name, since the old name has used the later offsets already. It
remembers each such ancestor with the offset at which they part.
"""

from collections.abc import Mapping

from streamlabel.wire.errors import OffsetError, RestoredError


def instance_of(log: str) -> str:
    return log.partition(".")[0]


def check_offset(offset: int, log: str, first: int, end: int) -> None:
    if offset < first:
        raise OffsetError(
            f"offset {offset} has expired: the log {log} now starts at {first}. "
            "Resume from there or from 'earliest', and consider raising retention_mb"
        )
    if offset > end:
        raise OffsetError(
            f"offset {offset} is beyond the log {log}, which ends at {end}: "
            "it was saved from another state file, or this one was restored from an older copy"
        )


def resume_at(saved: int | Mapping[str, int], log: str, ancestors: Mapping[str, int]) -> int | None:
    """The offset in `log` to go on from, or None if `saved` has none for its instance.

    Raises OffsetError where going on could skip entries.
    """
    if not isinstance(saved, Mapping):
        parting = min(ancestors.values(), default=saved)
        if saved > parting:
            raise OffsetError(
                f"the log was restored from a backup that ended at {parting}, so a bare offset "
                f"of {saved} is ambiguous: name its log too, which is now {log}"
            )
        return saved
    own = {name: offset for name, offset in saved.items() if instance_of(name) == instance_of(log)}
    shared = [offset for name, offset in own.items() if offset <= ancestors.get(name, -1)]
    if log in own:
        return max([own[log], *shared])
    for name, offset in own.items():
        if name not in ancestors:
            raise OffsetError(
                f"the log {name} has been replaced by {log}, so its offsets mean nothing now: "
                "the service has a new state file. Start again from 'earliest'"
            )
        if offset > ancestors[name]:
            error = RestoredError(
                f"the log {name} has gone back from offset {offset} to {ancestors[name]}: its "
                "state file was restored from a backup. Drop what you have from that offset on, "
                "and resume from there"
            )
            error.log = name
            error.end = ancestors[name]
            raise error
    return max(shared, default=None)
