"""Publishes a log over one connection, and knows how far the broker has confirmed it."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import starmap

from streamlabel.service.storage.log import Log
from streamlabel.wire import entries
from streamlabel.wire.transport import Link

#: How many messages, and about how many entries, may wait for the broker's confirmation.
MAX_UNCONFIRMED, MAX_UNDER_WAY = 1000, 20_000
_READ_BYTES = 2**21
_LONGEST_PAUSE = 10.0


@dataclass(slots=True)
class _Stretch:
    """Consecutive entries, which are confirmed together once all of their messages are."""

    stop: int
    unconfirmed: int


class Outbox:
    def __init__(
        self, link: Link, log: Log, published: int, topic_of: Callable[[str, str], str]
    ) -> None:
        #: The broker has confirmed every entry before this offset.
        self.published = published
        #: Why the broker refuses our messages, for as long as it does.
        self.denial: str | None = None
        self._link, self._log, self._topic_of = link, log, topic_of
        self._next = published
        self._stretches: deque[_Stretch] = deque()
        self._unsent: deque[tuple[str, bytes]] = deque()
        self._sent: dict[int, tuple[_Stretch, str]] = {}
        self._pause, self._paused_until = 0.25, 0.0

    @property
    def is_empty(self) -> bool:
        return self.published == self._log.end

    @property
    def is_behind(self) -> bool:
        """The broker takes our messages, but more slowly than they are made."""
        return self._log.end - self.published > 2 * MAX_UNDER_WAY and not self.denial

    def send(self, now: float) -> None:
        while len(self._sent) < MAX_UNCONFIRMED and now >= self._paused_until:
            if self._unsent:
                topic, payload = self._unsent.popleft()
                self._sent[self._link.publish(topic, payload)] = self._stretches[-1], topic
            elif self._next < min(self._log.end, self.published + MAX_UNDER_WAY):
                self._pack()
            else:
                return

    def answer(self, packet: int, refusal: str | None, now: float) -> None:
        if packet not in self._sent:
            return
        stretch, topic = self._sent.pop(packet)
        if refusal is not None:
            self.denial = f"the broker refuses our messages on {topic}: {refusal}"
            self._go_back(now)
            return
        stretch.unconfirmed -= 1
        while self._stretches and not self._stretches[0].unconfirmed:
            self.published = self._stretches.popleft().stop
            self.denial, self._pause = None, 0.25

    def _pack(self) -> None:
        lines, addresses = self._log.read_addressed(self._next, _READ_BYTES)
        by_topic: dict[str, list[bytes]] = defaultdict(list)
        for line, topic in zip(lines, starmap(self._topic_of, addresses), strict=True):
            by_topic[topic].append(line)
        self._unsent.extend(
            (topic, entries.as_array(run))
            for topic, group in by_topic.items()
            for run in entries.runs(group, self._link.packet_bytes)
        )
        self._next += len(lines)
        self._stretches.append(_Stretch(self._next, len(self._unsent)))

    def _go_back(self, now: float) -> None:
        """After a pause, start again from the first unconfirmed entry, so that order is kept."""
        self._next = self.published
        self._stretches.clear()
        self._unsent.clear()
        self._sent.clear()
        self._paused_until = now + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
