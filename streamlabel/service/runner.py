"""The service from start to stop: it connects, reconnects, and says how it is doing."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress

from msgspec.structs import replace

from streamlabel.config import Config
from streamlabel.service.claim import Claim, name_taken
from streamlabel.service.commit_loop import CommitLoop, ServiceClock
from streamlabel.service.health import InputHealth
from streamlabel.service.refusals import RefusalReporter
from streamlabel.service.replica import Replica
from streamlabel.service.settings import ServiceSettings
from streamlabel.service.storage.journal import Journal
from streamlabel.service.storage.store import Store
from streamlabel.times import SECOND, format_stamp
from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.errors import BrokerError, StorageError
from streamlabel.wire.protocol import HEARTBEAT, LOST, STOPPED, Extent, Status, encode
from streamlabel.wire.reconnect import Reconnector
from streamlabel.wire.transport import Link, Session

logger = logging.getLogger("streamlabel")

#: How long a service that is told to stop waits for the broker to confirm its last labels.
DRAIN_SECONDS = 8.0
#: In a pause of the input, a journal that is this many seconds old is folded into a checkpoint.
CHECKPOINT_SECONDS = 60.0
_TICK = 0.25
#: How long the first heartbeat waits for the broker to confirm our subscriptions.
_SUBSCRIBE_SECONDS = 1.0
#: A last will holds 64 kB at most.
_MAX_LISTED_BYTES = 60_000
_DISCONNECTED = "not connected to the broker"

Connector = Callable[[ServiceSettings, Session | None], AbstractAsyncContextManager[Link]]


class Service:
    """It is handed its store, transport and clock, so that a test can fail any step."""

    def __init__(
        self,
        settings: ServiceSettings,
        configs: Sequence[Config],
        store: Store,
        connect: Connector = mqtt.connect,
        clock: ServiceClock = time,
        *,
        claim: Claim | None = None,
        replica: Replica | None = None,
    ) -> None:
        self.settings = settings
        #: Set once the service has subscribed for the first time.
        self.ready = asyncio.Event()
        self.journal = Journal(store, settings, configs)
        self._input = InputHealth(
            self.journal.intake, configs, settings.stale_after, clock.time_ns()
        )
        self._connect = connect
        self._clock = clock
        self._reconnector = Reconnector()
        self._instance = settings.instance_name
        self._claim = claim or Claim(settings)
        self._replica = replica
        self._run = self._claim.run
        self._owns: frozenset[str] | None = None
        self._refusals = RefusalReporter(topics.refused(self._instance))
        #: How far the broker had confirmed each log before this process, and this connection.
        self._started = dict(self.journal.published)
        self._published = dict(self.journal.published)
        self._link: Link | None = None
        self._loop: CommitLoop | None = None
        self._task: asyncio.Task[None] | None = None
        self._stopping = False
        self._storage_fault: str | None = None
        self._logged_problem: str | None = None
        self._began = clock.monotonic()
        self._connected_at = self._began
        self._next_heartbeat = self._began
        self._checkpointed = self._began

    async def run(self) -> None:
        """Until `stop`. Raises what retrying cannot mend, such as a wrong password at the start."""
        self._task = asyncio.create_task(self._keep_connected())
        try:
            await self._task
        except asyncio.CancelledError:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
        self.journal.checkpoint()
        self.journal.note_published(dict(self._published))

    def stop(self) -> None:
        """Finish what has arrived, publish its labels, and let `run` return."""
        self._stopping = True
        if self._link is not None:
            self._link.wake()
        elif self._task is not None:
            self._task.cancel()

    def status(self) -> Status:
        table = self.journal.intake.table
        packet_bytes = (self._link or self.settings).packet_bytes
        return Status(
            instance=self._instance,
            online=self._loop is not None,
            run=self._run,
            term=self._replica.term if self._replica else 0,
            time=format_stamp(self._clock.time_ns() // SECOND * SECOND),
            uptime=round(self._clock.monotonic() - self._began, 3),
            connected=round(self._clock.monotonic() - self._connected_at, 3),
            problem=self._problem(),
            unlabelled=self._input.unlabelled(packet_bytes // 4),
            unlabelled_symbols=len(self._input.unlabelled_symbols),
            names=list(table.labelers.engines),
            returns=[engine.config.returns for engine in table.labelers.engines.values()],
            events=[engine.config.events for engine in table.labelers.engines.values()],
            session=[engine.config.session for engine in table.labelers.engines.values()],
            stamped=[engine.config.stamped for engine in table.labelers.engines.values()],
            rules={name: engine.config.summary for name, engine in table.labelers.engines.items()},
            log_bars=self.settings.log_bars,
            prefix=self.settings.prefix,
            owns=self._owns,
            labels_topic=self.settings.labels_topic,
            labels=self._extent("labels"),
            windows=self._extent("windows"),
            symbols=len(table.states),
            open_windows=table.labelers.open_count,
            held=table.held_count,
            counts=replace(self.journal.intake.counts),
        )

    def _extent(self, stream: str) -> Extent:
        log = self.journal.logs[stream]
        published = self._published[stream]
        if self._loop is not None:
            published = self._loop.outboxes[stream].published
        return Extent(
            log=log.name,
            first=log.first,
            end=log.end,
            published=published,
            started=self._started[stream],
            resumed=self._published[stream],
            origin=log.origin,
            ancestors=log.ancestors,
        )

    def _problem(self) -> str | None:
        if self._loop is None:
            return self._storage_fault or _DISCONNECTED
        denials = (outbox.denial for outbox in self._loop.outboxes.values())
        fault = self._storage_fault or next(filter(None, denials), None)
        return fault or self._input.problem(self._clock.time_ns())

    async def _keep_connected(self) -> None:
        while not self._stopping:
            async with self._reconnector:
                await self._connect_once()

    async def _connect_once(self) -> None:
        async with self._connect(self.settings, None) as probe:
            if self._replica:
                await self._claim.confirm(probe)
            else:
                await self._refuse_same_name(probe)
        symbols = self.settings.symbols
        if symbols and len(encode(symbols)) <= min(probe.packet_bytes // 2, _MAX_LISTED_BYTES):
            self._owns = frozenset(symbols)
        will = encode(replace(self.status(), problem=LOST))
        client_id = topics.client_id(self._instance)
        session = Session(client_id, topics.status(self._instance), will, probe.version5)
        resends_first = probe.version5 or await self._broker_has_version5()
        async with self._connect(self.settings, session) as link:
            if self._replica:
                self._replica.check_newest()
            # The broker confirms only after it has sent its backlog, which we must take meanwhile.
            subscribing = asyncio.create_task(self._subscribe(link, resends_first))
            try:
                await asyncio.wait([subscribing], timeout=_SUBSCRIBE_SECONDS)
                if subscribing.done():
                    subscribing.result()
                await self._serve(link, resends_first, subscribing)
            finally:
                subscribing.cancel()
                await asyncio.gather(subscribing, return_exceptions=True)

    async def _broker_has_version5(self) -> bool:
        if self.settings.protocol == "3.1.1":
            with suppress(BrokerError):
                async with self._connect(self.settings.model_copy(update={"protocol": "5"}), None):
                    return True
        return False

    async def _refuse_same_name(self, link: Link) -> None:
        """Two services of one name would share one session, and each miss half the bars."""
        known = await presence.discover(link, self._instance)
        others = {name: status for name, status in known.items() if status.run != self._run}
        if any(status.online for status in (await presence.heartbeats(link, others)).values()):
            raise name_taken(self.settings)

    async def _subscribe(self, link: Link, has_version5: bool) -> None:
        journal = self.journal
        settings = self.settings
        filters = topics.input_filters(settings.prefix, settings.symbols, any_text=has_version5)
        filters += [source.filter for source in settings.inputs]
        numbered = topics.numbered_filters(settings.prefix) if settings.symbols else []
        before = journal.filters
        await link.unsubscribe(sorted(set(before) - {*filters, *numbered}))
        await link.subscribe(filters, qos=1)
        # Publishers resend these. Queued while we are away, others' bars would crowd out our own.
        await link.subscribe(numbered, qos=0)
        await link.subscribe([topics.request(self._instance)], qos=0)
        journal.note_filters(filters + numbered)
        self._reconnector.connected()
        journal.intake.counts.connections += 1
        logger.info("connected to %s as %r", settings.address, self._instance)
        if before and not link.resumed:
            journal.intake.counts.sessions_lost += 1
            logger.warning("the broker has forgotten our session, and any bars that it held for us")

    async def _serve(
        self, link: Link, resends_first: bool, subscribing: asyncio.Task[None]
    ) -> None:
        self._connected_at = self._clock.monotonic()
        loop = CommitLoop(
            link,
            self.journal,
            self.settings,
            self._published,
            self._refusals,
            self._clock,
            self._replica,
        )
        if link.resumed and not resends_first and (seconds := self.settings.redelivery_wait):
            logger.info("bars from plain publishers wait %g s for any that are resent", seconds)
            loop.await_redelivery(seconds)
        self._link = link
        self._loop = loop
        try:
            self._publish_status(link)  # before any label, so that subscribers know whose they are
            while not self._stopping:
                await self._round(link, loop)
                if subscribing.done():
                    subscribing.result()
                    self.ready.set()
                await link.wait(_TICK)
            await self._drain(link, loop)
        finally:
            self._published = {name: box.published for name, box in loop.outboxes.items()}
            self._link = None
            self._loop = None

    async def _round(self, link: Link, loop: CommitLoop) -> None:
        try:
            busy = loop.work()
            if self.journal.repair_is_due:
                await self._repair(link)
            if self.journal.checkpoint_is_due:
                self._checkpoint()
            if self._clock.monotonic() >= self._next_heartbeat:
                self._maintain(link, loop, busy)
                self._storage_fault = None
                self._publish_status(link)
        except StorageError as error:
            # Nothing is acknowledged meanwhile, so the broker keeps the bars.
            self._storage_fault = str(error)
            self._publish_status(link)
            await asyncio.sleep(HEARTBEAT)

    async def _repair(self, link: Link) -> None:
        """Heartbeats and /health go on meanwhile, or a standby would take over."""
        sender = self.journal.begin_repair()
        work = asyncio.create_task(asyncio.to_thread(self.journal.work_out_repair, sender))
        try:
            while not work.done():
                self._publish_status(link)
                await asyncio.wait([work], timeout=HEARTBEAT)
        finally:
            await asyncio.wait([work])  # it reads the state file, which must stay open
        self.journal.end_repair(sender, work.result())
        link.wake()

    def _maintain(self, link: Link, loop: CommitLoop, busy: bool) -> None:
        now = self._clock.monotonic()
        self._refusals.sum_up(link, now)
        self._input.observe(self._clock.time_ns())
        self.journal.note_published({name: box.published for name, box in loop.outboxes.items()})
        if not busy and self.journal.has_entries and now - self._checkpointed > CHECKPOINT_SECONDS:
            self._checkpoint()

    def _checkpoint(self) -> None:
        self.journal.checkpoint()
        self._checkpointed = self._clock.monotonic()

    def _publish_status(self, link: Link) -> None:
        status = self.status()
        if status.problem != self._logged_problem:
            self._logged_problem = status.problem
            logger.warning("%s", status.problem or "healthy again")
        link.publish(topics.status(self._instance), encode(status), retain=True)
        link.flush()
        self._next_heartbeat = self._clock.monotonic() + HEARTBEAT

    async def _drain(self, link: Link, loop: CommitLoop) -> None:
        deadline = self._clock.monotonic() + DRAIN_SECONDS
        with suppress(StorageError):
            loop.work()
            while not loop.is_drained and self._clock.monotonic() < deadline:
                await link.wait(_TICK)
                loop.work(take_input=False)
        last = replace(self.status(), online=False, problem=STOPPED)
        packet = link.publish(topics.status(self._instance), encode(last), retain=True)
        link.flush()
        # Its answer also shows that the broker has read our acknowledgements.
        deadline = self._clock.monotonic() + HEARTBEAT
        while packet not in dict(link.take_answers()) and self._clock.monotonic() < deadline:
            link.take()
            await link.wait(_TICK)


@asynccontextmanager
async def running(settings: ServiceSettings, configs: Sequence[Config]) -> AsyncIterator[Service]:
    """A service in the background of this event loop, from when it is ready to the block's end."""
    with closing(Store(settings.state_file)) as store:
        service = Service(settings, configs, store)
        task = asyncio.create_task(service.run())
        ready = asyncio.create_task(service.ready.wait())
        try:
            await asyncio.wait([task, ready], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                task.result()
            yield service
        finally:
            ready.cancel()
            service.stop()
            await task
