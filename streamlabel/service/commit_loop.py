"""The service's work over one connection: take, commit, publish, acknowledge, and again."""

from typing import Protocol

from streamlabel.service import queries
from streamlabel.service.processing.gate import PATIENCE
from streamlabel.service.redelivery import Reorderer
from streamlabel.service.refusals import RefusalReporter
from streamlabel.service.replica import Replica
from streamlabel.service.settings import ServiceSettings
from streamlabel.service.storage.journal import Journal
from streamlabel.service.storage.outbox import Outbox, OutboxLog
from streamlabel.times import SECOND
from streamlabel.wire import topics
from streamlabel.wire.protocol import Fetch, read_request, reply_payloads
from streamlabel.wire.transport import Link, Message

#: More readers than this in one round must ask again, so that they cannot starve the bars.
MAX_FETCHES = 32
_MAX_REQUEST_BYTES = 2**20
#: The gate is told the time no more often than this, in seconds.
_GATE_TICK = 0.1


class ServiceClock(Protocol):
    def time_ns(self) -> int: ...

    def monotonic(self) -> float: ...


class CommitLoop:
    def __init__(
        self,
        link: Link,
        journal: Journal,
        settings: ServiceSettings,
        published: dict[str, int],
        refusals: RefusalReporter,
        clock: ServiceClock,
        replica: Replica | None = None,
    ) -> None:
        self._replica = replica
        self._link = link
        self._journal = journal
        self._refusals = refusals
        self._clock = clock
        self._instance = instance = settings.instance_name
        self._request_topic = topics.request(instance)
        self._prefix = settings.prefix
        self._reorderer: Reorderer | None = None
        topic_of = {
            "labels": topics.labels_by(settings.labels_topic),
            "censored": lambda *_: topics.censored(instance),
            "windows": lambda *_: topics.windows(instance),
            "bars": lambda *_: topics.counted_bars(instance),
        }
        logs: dict[str, OutboxLog] = dict(journal.logs)
        if journal.bar_log:
            logs["bars"] = journal.bar_log
        self.outboxes = {
            stream: Outbox(link, log, published[stream], topic_of[stream])
            for stream, log in logs.items()
        }
        #: Messages that are taken, and wait for the commit.
        self._unanswered: list[Message] = []
        # What a bar waits for may be at the broker, and gets the chance to arrive first.
        self._next_tick = clock.monotonic() + PATIENCE / SECOND

    @property
    def is_drained(self) -> bool:
        return all(outbox.is_empty or outbox.denial for outbox in self.outboxes.values())

    def work(self, take_input: bool = True) -> bool:
        """One round; says whether input came. Raises StorageError, and may then be called again."""
        link = self._link
        journal = self._journal
        self._note_answers()
        self._replicate()
        if take_input and journal.is_committed and not (self._unanswered or journal.repair_is_due):
            self._unanswered = self._take()
            now = self._clock.time_ns()
            for message in self._unanswered:
                if message.topic != self._request_topic:
                    journal.take(message, now)
            if self._reorderer is None and self._clock.monotonic() >= self._next_tick:
                self._next_tick = self._clock.monotonic() + _GATE_TICK
                journal.pass_time(now)
        try:
            journal.commit_input()
        finally:
            self._replicate()
            for stream, outbox in self.outboxes.items():
                if stream == "bars" and not outbox.is_empty:
                    link.flush()  # the labels do not wait for these
                outbox.send(self._clock.monotonic())
        messages = self._unanswered
        self._unanswered = []
        link.acknowledge(messages)
        self._answer(messages)
        link.flush()
        return bool(messages)

    def await_redelivery(self, seconds: float) -> None:
        """Hold input back for this long, unless its sender numbers it."""

        def needs_order(message: Message) -> bool:
            route = topics.route(message.topic, self._prefix)
            return message.topic != self._request_topic and not (route and route.numbering)

        self._reorderer = Reorderer(self._clock.monotonic() + seconds, needs_order)

    def _replicate(self) -> None:
        """Nothing is published or acknowledged that a standby would not find in the replica."""
        if self._replica:
            self._replica.sync(self._journal.intake.counts.commits)

    def _take(self) -> list[Message]:
        if self._reorderer is None:
            return self._link.take()
        messages = self._reorderer.pass_on(self._link.take(), self._clock.monotonic())
        if self._reorderer.is_done:
            self._reorderer = None
        return messages

    def _note_answers(self) -> None:
        now = self._clock.monotonic()
        for packet, refusal in self._link.take_answers():
            self._journal.intake.counts.publishes_denied += refusal is not None
            for outbox in self.outboxes.values():
                outbox.answer(packet, refusal, now)

    def _answer(self, messages: list[Message]) -> None:
        intake = self._journal.intake
        # Senders wait for these answers, so holding them back lets the labels catch up.
        is_behind = any(box.is_behind for box in self.outboxes.values())
        if intake.heard_from and not (is_behind or self._journal.repair_is_due):
            for sender in intake.heard_from:
                self._reply(sender, intake.progress(sender))
            intake.heard_from.clear()
        if intake.refusals:
            self._refusals.report(self._link, intake.refusals, self._clock.monotonic())
            self._refusals.log(intake.faults, self._clock.monotonic())
            intake.refusals.clear()
            intake.faults.clear()
        fetches: dict[str, Fetch] = {}
        for message in messages:
            if message.topic != self._request_topic or len(message.payload) > _MAX_REQUEST_BYTES:
                continue
            request = read_request(message.payload)
            if isinstance(request, Fetch):
                fetches[request.client] = request  # an earlier one is the same, asked again
            elif request is not None:
                self._reply(
                    request.client, queries.answer(self._journal, request, self._clock.time_ns())
                )
        for request in list(fetches.values())[:MAX_FETCHES]:
            for span in queries.fetch(self._journal, request, self._link.packet_bytes):
                self._reply(request.client, span)

    def _reply(self, client: str, answer: object) -> None:
        # A client that misses an answer asks again.
        for payload in reply_payloads(answer, self._link.packet_bytes):
            self._link.publish(topics.reply(self._instance, client), payload, qos=0)
