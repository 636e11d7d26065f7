"""What a publisher knows of the services on its broker, and which of them it must wait for."""

from collections.abc import Set

from streamlabel.errors import ConfigError
from streamlabel.wire.protocol import Progress, Status


class Services:
    def __init__(self) -> None:
        self.statuses: dict[str, Status] = {}
        #: What each has made of our messages.
        self.progress: dict[str, Progress] = {}

    @property
    def prefix(self) -> str:
        return next(iter(self.statuses.values())).prefix

    def note(self, status: Status, has_sent: bool) -> bool:
        """Says whether the service has just come online."""
        before = self.statuses.get(status.instance)
        if any(other.prefix != status.prefix for other in self.statuses.values()):
            if before is None and has_sent:
                return False  # a newcomer with another feed
            if before is None or len(self.statuses) > 1:
                names = ", ".join(sorted({*self.statuses, status.instance}))
                raise ConfigError(f"instance: {names} take different topics; name one of them")
        self.statuses[status.instance] = status
        was_running = before is not None and before.online and before.run == status.run
        return status.online and not was_running

    def awaited(self, symbols: Set[str]) -> list[Status]:
        """Those that must answer for these symbols: all but the stopped that own none of them."""
        everyone = list(self.statuses.values())
        return [status for status in everyone if self._is_awaited(status, symbols)] or everyone

    def have_committed(self, number: int, symbols: Set[str]) -> bool:
        if not self.statuses:
            return False
        answers = (self.progress.get(status.instance) for status in self.awaited(symbols))
        return all(answer is not None and answer.number >= number for answer in answers)

    def obstacle(self, symbols: Set[str]) -> str:
        """Why there may be no answer for these symbols."""
        awaited = self.awaited(symbols)
        for status in awaited:
            if not status.online:
                return (
                    f"the service {status.instance!r} is offline; start it, name another with "
                    f"--instance, or drop it with `streamlabel status --forget {status.instance}`"
                )
        for status in awaited:
            if status.problem:
                return status.problem
        return (
            "the service does not answer: it may be filling a hole. Or, if the broker limits the "
            "size of a message, set --packet-bytes below that"
        )

    def _is_awaited(self, status: Status, symbols: Set[str]) -> bool:
        if status.online or status.owns is None or not status.owns.isdisjoint(symbols):
            return True
        return self.progress.get(status.instance, Progress()).held > 0
