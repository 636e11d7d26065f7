"""A learner as a process: it follows the services' logs, and publishes what it predicts."""

import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, closing
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
from msgspec.structs import asdict

from streamlabel.errors import ConfigError
from streamlabel.learn.announcer import Announcer
from streamlabel.learn.learner import Learner
from streamlabel.learn.prediction_store import PredictionStore, store_beside
from streamlabel.learn.records import Prediction, Scores
from streamlabel.learn.scoring import DRIFT_ALARM
from streamlabel.schema import Window, label_id
from streamlabel.tables.feature_function import FeatureFunction
from streamlabel.tasks import until_one_ends
from streamlabel.times import SECOND, format_stamp
from streamlabel.wire import presence
from streamlabel.wire.broker import BrokerSettings
from streamlabel.wire.predictions import (
    RETENTION_MB,
    LearnerStatus,
    PublishedPrediction,
    PublishedScores,
)
from streamlabel.wire.protocol import HEARTBEAT, encode

#: In a backlog, so many predictions go out together.
_AT_ONCE = 2000
#: How long after its end a live bar may take to reach us: a vendor's grace period, and the way.
_DELIVERY = 60 * SECOND
#: Beyond that, a prediction is timely until this part of the next bar has passed.
_TIMELY_PART = 10
#: A status holds the scores of this many versions.
_VERSIONS = 5

_log = logging.getLogger(__name__)
#: Symbols share their stamps, and writing one takes longer than encoding a prediction.
_as_text = lru_cache(maxsize=64)(format_stamp)


class LearnerProcess:
    """Resumes from `checkpoint` if that exists.

    A prediction leaves the checkpoint only once the broker has it. So after a crash some may come
    again, and none is lost. They come with their first answer, from a file beside the checkpoint.

    Args:
        learner: A new one.
        model: Its name in topics.
        checkpoint: As for `Learner.follow`, and so are `symbols`, `name`, `start` and `patience`.
        retention_mb: That file keeps the newest predictions up to this size.
        pin: As for `Learner.pin`.
        function: It makes the features, from the bars of a service with `log_bars`.
        on_prediction: Is called with each that the broker has taken.
    """

    def __init__(
        self,
        learner: Learner,
        model: str,
        broker: BrokerSettings,
        checkpoint: Path | None,
        *,
        symbols: Sequence[str] | None = None,
        name: str | None = None,
        start: Literal["earliest", "now"] = "earliest",
        patience: float = 5.0,
        retention_mb: float = RETENTION_MB,
        pin: str | None = None,
        function: FeatureFunction | None = None,
        on_prediction: Callable[[PublishedPrediction], object] | None = None,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", model):
            raise ConfigError(f"--as: {model!r:.50} must be up to 40 letters, digits, _ or -")
        if not retention_mb >= 1:
            raise ConfigError("--prediction-retention-mb must be 1 or more")
        if checkpoint is not None and checkpoint.exists():
            learner.resume(checkpoint)
            _log.info("%s resumes from %s: %s", model, checkpoint, learner.scores)
        if pin is not None:
            learner.pin(pin)
        self.learner = learner
        self.model = model
        self._batches = learner.follow_in_batches(
            broker, checkpoint, symbols, name, start, patience, True, _AT_ONCE, function
        )
        self._instance = broker.instance
        self._symbols = symbols
        self._checkpoint = checkpoint
        self._retention_mb = retention_mb
        self._on_prediction = on_prediction
        self.announcer = Announcer(broker, model, self.status)
        self._run = presence.new_name()
        self._published = 0
        self._behind_until = 0.0
        self._has_caught_up = False

    async def run(self) -> None:
        """Until it is cancelled, or the learner's follower reaches its `end_at`."""
        await until_one_ends(self.announcer.run(), self._learn())

    def status(self) -> LearnerStatus:
        learner = self.learner
        follower = learner.follower
        logs = [service.windows for service in self.announcer.services.values()]
        lag = sum(max(log.end - follower.read_until.get(log.log, 0), 0) for log in logs)
        lag += follower.awaiting_features
        drift = learner.drift
        versions = list(learner.scores_by_version.items())[-_VERSIONS:]
        return LearnerStatus(
            model=self.model,
            name=follower.name,
            online=True,
            run=self._run,
            time=format_stamp(time.time_ns() // SECOND * SECOND),
            catching_up=lag > 0 or time.monotonic() < self._behind_until,
            lag=lag,
            held=len(follower.buffer),
            predictions=self._published,
            total=_published(learner.scores),
            rolling=_published(learner.rolling),
            drift=_plain(drift),
            drifting=drift > DRIFT_ALARM,
            problem=self._lack_of_bars() or follower.problem,
            versions={version: _published(scores) for version, scores in versions},
            instances=self._instances(),
        )

    def _instances(self) -> list[str]:
        if self._instance is not None:
            return [self._instance]
        return sorted(
            name
            for name, service in self.announcer.services.items()
            if not (self._symbols and service.owns and service.owns.isdisjoint(self._symbols))
        )

    def _lack_of_bars(self) -> str | None:
        services = self.announcer.services.values()
        if self.learner.follower.computed and any(s.online and not s.log_bars for s in services):
            return "features: the function needs the bars, so start the service with --log-bars"
        return None

    async def _learn(self) -> None:
        await self.announcer.ready.wait()
        follower = self.learner.follower
        async with AsyncExitStack() as stack:
            store = None
            if self._checkpoint is not None:
                opened = store = stack.enter_context(closing(self._open_store(self._checkpoint)))
                follower.keep = lambda made: opened.keep(follower.name or "", made)
                # The checkpoint may be newer than the last commit.
                for made in follower.unsent:
                    follower.keep(made)
            batches = await stack.enter_async_context(aclosing(self._batches))
            async for unsent in batches:
                if store is not None:
                    store.commit()
                await self._publish(made for made in unsent if made.made_at is not None)
                unsent.clear()

    def _open_store(self, checkpoint: Path) -> PredictionStore:
        path = store_beside(checkpoint)
        if path.exists() and not checkpoint.exists():
            _log.warning(
                "the windows in %s keep an earlier learner's answers. "
                "To start afresh, remove that file too, or use another --as",
                path,
            )
        target, classes = self.learner.target, self.learner.classes
        return PredictionStore(path, self.model, target, classes, self._retention_mb)

    async def _publish(self, batch: Iterable[Prediction]) -> None:
        now = time.time_ns()
        stamped = self._stamped()
        predictions = [self._as_published(made, now, stamped) for made in batch]
        if not predictions:
            return
        lines = defaultdict(list)
        for prediction in predictions:
            lines[prediction.symbol].append(encode(prediction))
        await self.announcer.publish(lines)
        if self._on_prediction is not None:
            for prediction in predictions:
                self._on_prediction(prediction)
        self._published += len(predictions)
        if predictions[-1].catching_up:
            self._behind_until = time.monotonic() + HEARTBEAT
        elif not self._has_caught_up:
            self._has_caught_up = True
            _log.info("%s has caught up: %s", self.model, self.learner.scores)

    def _as_published(self, made: Prediction, now: int, stamped: str | None) -> PublishedPrediction:
        follower = self.learner.follower
        made_at = made.made_at or now
        length = follower.bar_length(made.symbol)
        is_known = stamped == "close" or (stamped == "open" and length > 1)
        # A bar that has come has closed, though a session's daily one is stamped at midnight.
        closed = min(made.start + (length if stamped == "open" else 0), made_at)
        timely_until = closed + _DELIVERY + length // _TIMELY_PART
        has_later_bar = follower.latest.get(made.symbol, made.start) > made.start
        return PublishedPrediction(
            id=label_id(follower.name or "", cast(Window, made)),
            symbol=made.symbol,
            start=_as_text(made.start),
            prediction=_plain(made.prediction),
            probability=_plain(made.probability),
            catching_up=has_later_bar or now > timely_until,
            version=made.version,
            made_at=format_stamp(made_at),
            bar_closed=_as_text(closed) if is_known else None,
            timely_until=_as_text(timely_until),
        )

    def _stamped(self) -> str | None:
        """Which end of a bar its stamp is under our rules, once a service has said so."""
        for service in self.announcer.services.values():
            for name, stamped in zip(service.names, service.stamped, strict=False):
                if name == self.learner.follower.name:
                    return stamped
        return None


def _published(scores: Scores) -> PublishedScores:
    figures = {name: _plain(value) for name, value in asdict(scores).items()}
    return PublishedScores(**figures, verdict=scores.verdict)


def _plain(value: Any) -> Any:
    """As JSON holds it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
