"""Publishes a log over one connection, and knows how far the broker has confirmed it."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from streamlabel.backoff import Backoff
from streamlabel.wire import entries
from streamlabel.wire.transport import Link

logger = logging.getLogger("streamlabel")

#: How many messages, and about how many entries, may wait for the broker's confirmation.
MAX_UNCONFIRMED = 1000
MAX_UNDER_WAY = 20_000


class OutboxLog(Protocol):
    """What an outbox needs of a `Log`."""

    end: int

    def read_addressed(self, offset: int) -> tuple[list[bytes], list[tuple[str, str]]]: ...


@dataclass(slots=True)
class _Stretch:
    """Consecutive entries, which are confirmed together once all of their messages are."""

    stop: int
    unconfirmed: int


class Outbox:
    def __init__(
        self, link: Link, log: OutboxLog, published: int, topic_of: Callable[[str, str], str]
    ) -> None:
        #: The broker has confirmed every entry before this offset.
        self.published = published
        #: Why the broker refuses our messages, for as long as it does.
        self.denial: str | None = None
        self._link = link
        self._log = log
        self._topic_of = topic_of
        self._next = published
        self._stretches: deque[_Stretch] = deque()
        self._unsent: deque[tuple[str, bytes]] = deque()
        self._sent: dict[int, tuple[_Stretch, str]] = {}
        self._backoff = Backoff(first=0.25, longest=10.0)
        self._paused_until = 0.0
        self._has_left_out = False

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
        self._advance()

    def _advance(self) -> None:
        while self._stretches and not self._stretches[0].unconfirmed:
            self.published = self._stretches.popleft().stop
            self.denial = None
            self._backoff.reset()

    def _pack(self) -> None:
        lines, addresses = self._log.read_addressed(self._next)
        limit = self._link.packet_bytes
        for topic, group in self._by_topic(lines, addresses).items():
            for run in entries.runs(group, limit):
                payload = entries.as_array(run)
                if len(payload) <= limit:
                    self._unsent.append((topic, payload))
                else:
                    self._leave_out(topic, len(payload))
        self._next += len(lines)
        self._stretches.append(_Stretch(self._next, len(self._unsent)))
        self._advance()

    def _by_topic(
        self, lines: list[bytes], addresses: list[tuple[str, str]]
    ) -> dict[str, list[bytes]]:
        topics = {address: self._topic_of(*address) for address in dict.fromkeys(addresses)}
        if len(set(topics.values())) == 1:
            return {topics[addresses[0]]: lines}
        by_topic: dict[str, list[bytes]] = defaultdict(list)
        for line, address in zip(lines, addresses, strict=True):
            by_topic[topics[address]].append(line)
        return by_topic

    def _leave_out(self, topic: str, size: int) -> None:
        """The broker would end the connection over it. Our subscribers fetch it in parts."""
        if not self._has_left_out:
            self._has_left_out = True
            logger.warning(
                "an entry of %d bytes on %s is over the limit of %d that the broker or "
                "--packet-bytes sets: such entries reach only sl.subscribe, tail and export",
                *(size, topic, self._link.packet_bytes),
            )

    def _go_back(self, now: float) -> None:
        """After a pause, start again from the first unconfirmed entry, so that order is kept."""
        self._next = self.published
        self._stretches.clear()
        self._unsent.clear()
        self._sent.clear()
        self._paused_until = now + self._backoff.fail()
