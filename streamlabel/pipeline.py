"""A broker, the service, a source of bars and a learner, together on one event loop."""

import asyncio
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from pydantic import SecretStr

from streamlabel.client.history import History
from streamlabel.client.replay import replay
from streamlabel.client.subscriber import subscribe
from streamlabel.config import Config
from streamlabel.errors import MissingExtraError, StateError
from streamlabel.feeds.bridge import bridge
from streamlabel.feeds.feed import Feed
from streamlabel.service.embedded import embedded_broker
from streamlabel.service.runner import Service
from streamlabel.service.settings import ServiceSettings
from streamlabel.service.storage.store import Store
from streamlabel.tasks import until_one_ends
from streamlabel.wire.access import USERNAME, RunAccess, remove_stale_files
from streamlabel.wire.entries import LoggedLabel
from streamlabel.wire.predictions import RETENTION_MB, PublishedPrediction
from streamlabel.wire.protocol import Progress

if TYPE_CHECKING:
    from streamlabel.learn.learner import Learner
    from streamlabel.learn.process import LearnerProcess
    from streamlabel.tables.feature_function import FeatureFunction

logger = logging.getLogger("streamlabel")

#: Seconds between looks at whether the readers have reached the end of their logs.
_POLL = 0.02


@dataclass
class Replay:
    """A source of bars that comes to an end. The fields are the arguments of `replay`."""

    bars: History
    features: Sequence[str] = ()
    speed: float | None = None


@dataclass
class Pipeline:
    """`run` ends when a `Replay` is labelled and learned, or else when it is cancelled.

    Unless `settings` name a broker, it starts one on `port` of the loopback. Everything restarts
    from the state file, and from the learner's checkpoint beside it.
    """

    source: Feed | Replay
    settings: ServiceSettings
    configs: Sequence[Config]
    #: Without it, the state is kept in a temporary folder.
    durable: bool = True
    port: int | None = None
    #: Serve the live page even if `settings` have no `web_port`.
    page: bool = False
    #: It learns from the first of `configs`, and publishes as `model`.
    learner: "Learner | None" = None
    model: str = "model"
    #: It makes the learner's features.
    function: "FeatureFunction | None" = None
    patience: float = 5.0
    prediction_retention_mb: float = RETENTION_MB
    pin: str | None = None
    #: Gets the broker's address, for standard error. It may hold the secret, so do not log it.
    on_ready: Callable[[str], object] | None = None
    on_label: Callable[[LoggedLabel], object] | None = None
    on_prediction: Callable[[PublishedPrediction], object] | None = None

    #: What the service made of a `Replay`, and the windows that it left open.
    progress: Progress = field(default_factory=Progress, init=False)
    open_windows: int = field(default=0, init=False)
    _process: "LearnerProcess | None" = field(default=None, init=False)
    _labels_read: int = field(default=0, init=False)
    _is_done: bool = field(default=False, init=False)

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            is_embedded = "broker" not in self.settings.model_fields_set
            changes: dict[str, object] = {"instance": self.settings.instance_name}
            if self.function is not None:
                changes["log_bars"] = True
            stack.callback(remove_stale_files)
            if not self.durable:
                folder = stack.enter_context(TemporaryDirectory(prefix="streamlabel-"))
                changes["state"] = Path(folder, "state.db")
            settings = self.settings.model_copy(update=changes)
            access = RunAccess(settings.state_file)
            if is_embedded:
                settings = await self._start_broker(stack, settings, access)
            self._refuse_stray_checkpoint(settings)
            store = stack.enter_context(closing(Store(settings.state_file)))
            if is_embedded:
                # Only now, so that a second run on this state cannot replace the first one's file.
                stack.enter_context(access.listening())
            service = Service(settings, self.configs, store)
            if is_embedded:
                service.journal.note_filters([])  # a new broker has no session to have forgotten
            if self.learner is not None:
                self._process = self._learner_process(self.learner, settings)
            await self._serve_http(stack, service, access)
            address = access.describe("broker") if is_embedded else str(settings.address)
            await until_one_ends(_serve(service), self._clients(service, address))

    async def _start_broker(
        self, stack: AsyncExitStack, settings: ServiceSettings, access: RunAccess
    ) -> ServiceSettings:
        """Returns the settings that reach it."""
        port, secret = access.choose("broker", self.port)
        url = await stack.enter_async_context(embedded_broker(port, settings.instance_name, secret))
        login = {"username": USERNAME, "password": SecretStr(secret), "password_file": None}
        return settings.model_copy(update={"broker": url, "protocol": "3.1.1", **login})

    def _checkpoint(self, settings: ServiceSettings) -> Path:
        state = settings.state_file
        return state.with_name(f"{state.name}.{self.model}.learner")

    def _refuse_stray_checkpoint(self, settings: ServiceSettings) -> None:
        checkpoint = self._checkpoint(settings)
        if self.learner is not None and checkpoint.exists() and not settings.state_file.exists():
            raise StateError(
                f"{checkpoint} has learned from {settings.state_file}, which is gone: "
                "remove it too, or name another --state"
            )

    def _learner_process(self, learner: "Learner", settings: ServiceSettings) -> "LearnerProcess":
        from streamlabel.learn.process import LearnerProcess

        process = LearnerProcess(
            learner,
            self.model,
            settings,
            self._checkpoint(settings) if self.durable else None,
            symbols=self.source.symbols if isinstance(self.source, Feed) else None,
            name=self.configs[0].name,
            patience=self.patience,
            retention_mb=self.prediction_retention_mb,
            pin=self.pin,
            function=self.function,
            on_prediction=self.on_prediction,
        )
        # A symbol whose history is still on its way is not silent, however long that takes.
        source = self.source
        if isinstance(source, Feed):
            learner.follower.is_loading = lambda: not source.has_caught_up
        elif source.speed is None:
            learner.follower.is_loading = lambda: True
        return process

    async def _serve_http(self, stack: AsyncExitStack, service: Service, access: RunAccess) -> None:
        settings = service.settings
        if settings.metrics_port:
            from streamlabel.learn.metrics import LearnerMetrics
            from streamlabel.service.monitor import monitoring

            others = [] if self._process is None else [LearnerMetrics(self._process.status)]
            where = settings.metrics_host, settings.metrics_port
            await stack.enter_async_context(monitoring(service, *where, others, self._problem))
        if settings.web_port or self.page:
            from streamlabel.live import live_page

            port, secret = access.choose("page", settings.web_port)
            try:
                page = live_page(service, port, secret=secret, has_finished=lambda: self._is_done)
                await stack.enter_async_context(page)
                access.save()
                print(f"the live page is at {access.describe('page')}", file=sys.stderr)
            except MissingExtraError as error:
                if settings.web_port:
                    raise
                logger.info("%s", error)

    def _problem(self) -> str | None:
        return None if self.learner is None else self.learner.follower.problem

    async def _clients(self, service: Service, address: str) -> None:
        self._labels_read = service.status().labels.end
        await service.ready.wait()
        if self.on_ready is not None:
            self.on_ready(address)
        parts = []
        if self.on_label is not None:
            parts.append(self._listen(service, self.on_label))
        if self._process is not None:
            parts.append(self._process.run())
        if isinstance(self.source, Feed):
            parts.append(bridge(self.source, service.settings))
        else:
            parts.append(self._replay(service, self.source))
        await until_one_ends(*parts)
        self._is_done = isinstance(self.source, Replay)

    async def _listen(self, service: Service, on_label: Callable[[LoggedLabel], object]) -> None:
        async with aclosing(subscribe(service.settings, offset=self._labels_read)) as labels:
            async for label in labels:
                on_label(label)
                self._labels_read = label.offset + 1

    async def _replay(self, service: Service, source: Replay) -> None:
        self.progress = await replay(
            source.bars, service.settings, features=source.features, speed=source.speed
        )
        status = service.status()
        self.open_windows = status.open_windows
        while self.on_label is not None and self._labels_read < status.labels.end:
            await asyncio.sleep(_POLL)
        if self.learner is not None:
            self.learner.follower.end_at = {status.windows.log: status.windows.end}
            await asyncio.Event().wait()  # the learner ends the pipeline


async def _serve(service: Service) -> None:
    """Cancelled, it first publishes the labels of what has arrived."""
    task = asyncio.create_task(service.run())
    try:
        await asyncio.shield(task)
    finally:
        service.stop()
        await task
