"""Follows the services' logs, and commits their labels to a sink with the offsets reached."""

import asyncio
import logging
from contextlib import aclosing, closing, suppress

import msgspec

from streamlabel.backoff import Backoff
from streamlabel.client import subscriber
from streamlabel.sinks.rows import as_rows
from streamlabel.sinks.sink import Offset, Offsets, OutageError, Sink, SinkError
from streamlabel.wire.broker import BrokerSettings
from streamlabel.wire.entries import LoggedLabel
from streamlabel.wire.errors import OffsetError, RestoredError
from streamlabel.wire.offsets import instance_of

logger = logging.getLogger("streamlabel")

#: The most that one commit takes. Reading waits meanwhile, so memory is bounded.
BATCH_LABELS = 50_000
BATCH_FEATURE_BYTES = 2**25


class Writer:
    """`offset` takes the place of the sink's own, until the first commit."""

    def __init__(
        self,
        sink: Sink,
        broker: BrokerSettings,
        name: str | None = None,
        offset: subscriber.Offset = None,
        commit_seconds: float | None = None,
    ) -> None:
        #: The labels that it has added, and those that the sink had already.
        self.added = 0
        self.repeats = 0
        self._sink = sink
        self._broker = broker
        self._name = name
        self._offset = offset
        self._seconds = commit_seconds or sink.commit_seconds
        self._committed: Offsets = {}
        self._batch: list[LoggedLabel] = []
        self._feature_bytes = 0
        self._is_due = asyncio.Event()
        self._has_room = asyncio.Event()
        self._is_stopping = False
        self._backoff = Backoff(first=0.1, longest=5.0)
        self._outage = ""

    def stop(self) -> None:
        """Make `run` commit what has arrived, and return."""
        self._is_stopping = True
        self._is_due.set()

    async def run(self) -> None:
        """Raises SinkError or OffsetError. Once the sink has been open, an outage is waited out."""
        try:
            with closing(self._sink):
                self._committed = await asyncio.to_thread(self._sink.open)
                logger.info("writing labels to %s", self._sink)
                while not self._is_stopping:
                    await self._attempt()
        except SinkError as error:
            raise SinkError(f"cannot write to {self._sink}: {error}") from None
        except OffsetError as error:
            raise OffsetError(
                f"{error}. With --offset earliest, export adds every label that is left and new"
            ) from None

    async def _attempt(self) -> None:
        try:
            if self._outage:
                # The last commit may have counted, or a standby may lack earlier ones.
                self._committed = await asyncio.to_thread(self._sink.open)
            await self._copy()
        except RestoredError as error:
            logger.warning(
                "the log %s was restored from a backup: going on from offset %d, and keeping "
                "the labels that it has lost",
                error.log,
                error.end,
            )
            earlier = self._offset if isinstance(self._offset, dict) else {}
            self._offset = {**earlier, error.log: error.end}
        except OutageError as error:
            if str(error) != self._outage:
                logger.warning("cannot write to %s: %s; trying again", self._sink, error)
            self._outage = str(error)
            self._is_due.clear()
            if not self._is_stopping:
                await self._until_due(self._backoff.fail())

    async def _copy(self) -> None:
        reached: dict[str, int] = {}
        self._take_batch()
        reading = asyncio.create_task(self._read(self._start(), reached))
        reading.add_done_callback(lambda _: self._is_due.set())
        try:
            while True:
                await self._until_due(self._seconds)
                is_last = reading.done() or self._is_stopping
                await self._commit(self._take_batch(), _by_instance(reached))
                if is_last:
                    break
            if reading.done():
                reading.result()
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    def _start(self) -> subscriber.Offset:
        """A service that has no offset here is read from its earliest label."""
        if self._offset is not None and not isinstance(self._offset, dict):
            return self._offset
        return dict((self._committed | _by_instance(self._offset or {})).values())

    async def _read(self, start: subscriber.Offset, reached: dict[str, int]) -> None:
        labels = subscriber.subscribe(self._broker, offset=start, name=self._name, reached=reached)
        async with aclosing(labels):
            async for label in labels:
                # Wait first: `reached` passes a label only when the next is asked for.
                if len(self._batch) >= BATCH_LABELS or self._feature_bytes >= BATCH_FEATURE_BYTES:
                    self._has_room.clear()
                    self._is_due.set()
                    await self._has_room.wait()
                self._batch.append(label)
                if label.features:
                    self._feature_bytes += len(msgspec.json.encode(label.features))

    async def _until_due(self, seconds: float) -> None:
        if not self._is_stopping:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), seconds)
        self._is_due.clear()

    def _take_batch(self) -> list[LoggedLabel]:
        batch = self._batch
        self._batch = []
        self._feature_bytes = 0
        self._has_room.set()
        return batch

    async def _commit(self, labels: list[LoggedLabel], reached: Offsets) -> None:
        after = self._committed | reached
        if not labels and after == self._committed:
            return
        added = await asyncio.to_thread(
            lambda: self._sink.commit(as_rows(labels), self._committed, after)
        )
        self._committed = after
        self._offset = None
        self.added += added
        self.repeats += len(labels) - added
        self._backoff.reset()
        if self._outage:
            logger.info("writing labels to %s again", self._sink)
            self._outage = ""


def _by_instance(offsets: dict[str, int]) -> Offsets:
    """A restored log has several names. The one with the furthest offset counts."""
    ordered = sorted(offsets.items(), key=lambda item: item[1])
    return {instance_of(log): Offset(log, offset) for log, offset in ordered}
