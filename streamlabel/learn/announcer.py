"""A learner's connection for what it publishes: predictions, which must arrive, and its status."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from streamlabel.wire import entries, mqtt, presence, topics
from streamlabel.wire.broker import BrokerSettings
from streamlabel.wire.errors import BrokerError, DeniedError, ServiceError
from streamlabel.wire.predictions import LearnerStatus, read_learner_status
from streamlabel.wire.protocol import HEARTBEAT, LOST, Status, encode
from streamlabel.wire.reconnect import Reconnector
from streamlabel.wire.transport import Link, Session

_log = logging.getLogger(__name__)


class Announcer:
    """`run` keeps it connected, and sends a status every second."""

    def __init__(self, broker: BrokerSettings, model: str, status: Callable[[], LearnerStatus]):
        #: Set once it is the only learner of its name on the broker.
        self.ready = asyncio.Event()
        #: Each service's last heartbeat, by the instance.
        self.services: dict[str, Status] = {}
        self._logged_problem: str | None = None
        self._broker = broker
        self._model = model
        self._topic = topics.learner(model)
        self._status = status
        self._link: Link | None = None
        self._lines: Mapping[str, list[bytes]] = {}
        self._unconfirmed: set[int] = set()
        self._confirmed = asyncio.Event()

    @property
    def problem(self) -> str | None:
        if self._link is None:
            return "not connected to the broker"
        online = [status for status in self.services.values() if status.online]
        if not online:
            return "no service is online"
        own = self._status()
        name = own.name
        if name is not None and not any(name in status.names for status in online):
            return (
                f"no service runs the rules {name!r}: "
                "to go on with others, restart with --forget-log and --name"
            )
        return own.problem

    async def publish(self, lines: Mapping[str, list[bytes]]) -> None:
        """Return once the broker has each symbol's predictions, whatever connections that takes."""
        self._lines = lines
        self._confirmed.clear()
        if self._link is not None:
            self._transmit(self._link)
        await self._confirmed.wait()

    async def run(self) -> None:
        """Until it is cancelled. Raises what retrying cannot mend."""
        reconnector = Reconnector()
        refusal = None
        stop = None
        while refusal is None and stop is None:
            async with reconnector:
                async with mqtt.connect(self._broker) as probe:
                    await self._refuse_same_name(probe)
                will = encode(replace(self._status(), online=False, problem=LOST))
                session = Session(f"sl-learner-{self._model}", self._topic, will, probe.version5)
                async with mqtt.connect(self._broker, session) as link:
                    await link.subscribe([topics.status(self._broker.instance)], qos=0)
                    reconnector.connected()
                    try:
                        refusal = await self._serve(link)
                    except asyncio.CancelledError as error:
                        stop = error  # raised later, so that the connection ends without the will
                        await self._say_goodbye(link)
        raise stop or DeniedError(f"{self._broker.address} refused our publish: {refusal}")

    async def _refuse_same_name(self, link: Link) -> None:
        """Two would throw each other off the broker, and write one checkpoint by turns."""
        own_run = self._status().run
        await link.subscribe([self._topic], qos=0)
        began = time.monotonic()
        patience = presence.SETTLE
        while (left := began + patience - time.monotonic()) > 0:
            await link.wait(left)
            for message in link.take():
                other = read_learner_status(message.payload)
                if other is None or not other.online or other.run == own_run:
                    return
                if not message.retained:
                    raise ServiceError(
                        f"another learner is running as {self._model!r} on "
                        f"{self._broker.address}: stop it, or name this one by --as"
                    )
                patience = presence.SILENCE

    async def _serve(self, link: Link) -> str:
        """Until the broker refuses a publish; returns why."""
        self._link = link
        self.ready.set()
        next_heartbeat = 0.0
        try:
            self._transmit(link)
            while True:
                if time.monotonic() >= next_heartbeat:
                    link.publish(self._topic, encode(self._status()), retain=True)
                    link.flush()
                    next_heartbeat = time.monotonic() + HEARTBEAT
                await link.wait(max(next_heartbeat - time.monotonic(), 0))
                self._note_services(link)
                for packet, refusal in link.take_answers():
                    if refusal:
                        return refusal
                    self._unconfirmed.discard(packet)
                if not self._unconfirmed:
                    self._lines = {}
                    self._confirmed.set()
        finally:
            self._link = None

    def _transmit(self, link: Link) -> None:
        self._unconfirmed = {
            link.publish(topics.predictions(self._model, symbol), entries.as_array(run))
            for symbol, lines in self._lines.items()
            for run in entries.runs(lines, link.packet_bytes)
        }
        link.flush()

    def _note_services(self, link: Link) -> None:
        for message in link.take():
            if status := presence.status_in(message):
                self.services[status.instance] = status
                # The retained ones come first, and until the last we know only some services.
                if status.online and not message.retained:
                    self._log_problem()

    def _log_problem(self) -> None:
        problem = self.problem
        if problem and problem != self._logged_problem:
            _log.warning("%s", problem)
        self._logged_problem = problem

    async def _say_goodbye(self, link: Link) -> None:
        """The will has the scores as they stood on connecting, and this has the last."""
        last = replace(self._status(), online=False)
        packet = link.publish(self._topic, encode(last), retain=True)
        link.flush()
        with suppress(TimeoutError, BrokerError):
            async with asyncio.timeout(HEARTBEAT):
                while packet not in dict(link.take_answers()):
                    link.take()
                    await link.wait(HEARTBEAT)
