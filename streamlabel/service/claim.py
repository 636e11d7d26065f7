"""Settles which process serves under a name, by the order of messages at the broker.

A running service shows by its heartbeats that it holds the name. One that is starting, and so has
no status yet, repeats a claim instead. Of two claims, the one that the broker passes on first wins.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streamlabel.service.settings import ServiceSettings
from streamlabel.wire import mqtt, presence, topics
from streamlabel.wire.errors import DeniedError, ServiceError
from streamlabel.wire.protocol import HEARTBEAT, STOPPED, Status
from streamlabel.wire.reconnect import Reconnector
from streamlabel.wire.transport import Link, Session

#: A name is free after so many rounds, of a heartbeat each, without a sign of its holder.
SILENT_ROUNDS = 5
#: The same after connecting. If the broker was down, the holder may come back 5 s after us.
FIRST_ROUNDS = 10
#: No process takes a name without having listened for so many seconds.
_LISTEN_SECONDS = 1.5 * HEARTBEAT
_CLAIM, _PING = b"claim ", b"ping "


class Claim:
    def __init__(self, settings: ServiceSettings) -> None:
        self.run = presence.new_name()
        #: The last status of another process of this name.
        self.last: Status | None = None
        #: Why a standby could not take over just now, if it could not.
        self.problem: str | None = "not connected to the broker"
        self._id = self.run.encode()
        self._settings = settings
        self._topic = topics.claim(settings.instance_name)
        self._quiet_rounds_left = 0
        #: When the name was last surely ours. By the wall clock, which runs while a machine sleeps.
        self._held_at = 0.0

    @property
    def _is_held(self) -> bool:
        return 0 <= time.time() - self._held_at < _LISTEN_SECONDS

    async def acquire(self, is_ready: Callable[[], bool] | None) -> None:
        """Take the name, and cut its last holder off from the broker.

        A standby gives `is_ready`, and waits for that and for the name to be free. Without it, a
        name that is held is a ServiceError.
        """
        reconnector = Reconnector()
        while True:
            async with reconnector:
                try:
                    async with mqtt.connect(self._settings) as link:
                        reconnector.connected()
                        await (self._wait(link, is_ready) if is_ready else self.confirm(link))
                        await self._cut_off(link.version5)
                        return
                except Exception as error:
                    self.problem = str(error)
                    raise

    async def confirm(self, link: Link) -> None:
        """Raises ServiceError if another process holds the name."""
        if self._is_held:
            return
        await self._listen(link)
        self._quiet_rounds_left = 0
        for _ in range(3):
            sent_at = time.time()
            await self._round(link, _CLAIM, _LISTEN_SECONDS / 3)
        if self._quiet_rounds_left:
            raise name_taken(self._settings)
        self._held_at = sent_at

    @contextmanager
    def repeated(self) -> Iterator[None]:
        """Keep the name during the block. It takes a thread, since recovery blocks the loop."""
        is_over = threading.Event()

        async def repeat() -> None:
            reconnector = Reconnector()
            while not is_over.is_set():
                async with reconnector, mqtt.connect(self._settings) as link:
                    while not is_over.is_set():
                        sent_at = time.time()
                        link.publish(self._topic, _CLAIM + self._id)
                        while not link.take_answers():
                            await link.wait(HEARTBEAT)
                        if self._is_held:  # a claim that has lapsed needs `confirm`
                            self._held_at = sent_at
                        await asyncio.sleep(HEARTBEAT / 4)

        threading.Thread(target=lambda: asyncio.run(repeat()), daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    async def _wait(self, link: Link, is_ready: Callable[[], bool]) -> None:
        await self._listen(link)
        self._quiet_rounds_left = FIRST_ROUNDS
        while True:
            await self._round(link, _PING, HEARTBEAT)
            self.problem = None
            self._quiet_rounds_left = max(self._quiet_rounds_left - 1, 0)
            if not self._quiet_rounds_left and is_ready():
                sent_at = time.time()
                await self._round(link, _CLAIM, 0)
                if not self._quiet_rounds_left:
                    self._held_at = sent_at
                    return

    async def _listen(self, link: Link) -> None:
        await link.subscribe([topics.status(self._settings.instance_name), self._topic], qos=0)

    async def _round(self, link: Link, word: bytes, pause: float) -> None:
        """Send a word, and note what others say until it has come back and `pause` is over.

        So silence counts only while the broker works, and while this process does.
        """
        ours = word + self._id
        link.publish(self._topic, ours)
        end = time.monotonic() + pause
        is_back = False
        while not is_back or time.monotonic() < end:
            await link.wait(presence.SETTLE)
            for _, refusal in link.take_answers():
                if refusal:
                    raise DeniedError(f"the broker refuses messages on {self._topic}: {refusal}")
            for message in link.take():
                if message.payload == ours:
                    is_back = True
                    if not pause:
                        return  # a later claim has lost
                elif status := presence.status_in(message):
                    self._note(status, message.retained)
                elif message.payload.startswith(_CLAIM) and not message.payload.endswith(self._id):
                    self._quiet_rounds_left = SILENT_ROUNDS + 1

    def _note(self, status: Status, retained: bool) -> None:
        if status.run == self.run:
            return
        if not (status.is_last_will and self.last and self.last.run == status.run):
            self.last = status
        # A last will frees nothing: its sender may only have lost its connection for a moment.
        if status.online and not retained:
            self._quiet_rounds_left = SILENT_ROUNDS + 1
        elif status.problem == STOPPED and not retained:
            self._quiet_rounds_left = 0

    async def _cut_off(self, version5: bool) -> None:
        """A broker closes a session's connection when another joins it. We acknowledge nothing."""
        client_id = topics.client_id(self._settings.instance_name)
        async with mqtt.connect(self._settings, Session(client_id, self._topic, b"", version5)):
            pass


def name_taken(settings: ServiceSettings) -> ServiceError:
    return ServiceError(
        f"another service is running as {settings.instance_name!r} on "
        f"{settings.address}: stop it, or give this one another --instance"
    )
