"""A learner as a process: it follows the services' logs, and publishes what it predicts."""

import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
from msgspec.structs import asdict

from streamlabel.errors import ConfigError
from streamlabel.learn.announcer import Announcer
from streamlabel.learn.learner import Learner
from streamlabel.learn.records import Prediction, Scores
from streamlabel.learn.scoring import DRIFT_ALARM
from streamlabel.schema import Window, label_id
from streamlabel.tasks import until_one_ends
from streamlabel.times import SECOND, format_stamp
from streamlabel.wire import presence
from streamlabel.wire.broker import BrokerSettings
from streamlabel.wire.predictions import LearnerStatus, PublishedPrediction, PublishedScores
from streamlabel.wire.protocol import HEARTBEAT, encode

#: In a backlog, so many predictions go out together.
_AT_ONCE = 2000
#: How long after its end a live bar may take to reach us: a vendor's grace period, and the way.
_DELIVERY = 60 * SECOND

_log = logging.getLogger(__name__)


class LearnerProcess:
    """Resumes from `checkpoint` if that exists.

    A prediction leaves the checkpoint only once the broker has it. So after a crash some may come
    again, with the same content, and none is lost.

    Args:
        learner: A new one.
        model: Its name in topics.
        checkpoint: As for `Learner.follow`, and so are `symbols`, `name`, `start` and `patience`.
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
        on_prediction: Callable[[PublishedPrediction], object] | None = None,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", model):
            raise ConfigError(f"--as: {model!r:.50} must be up to 40 letters, digits, _ or -")
        if checkpoint is not None and checkpoint.exists():
            learner.resume(checkpoint)
            _log.info("%s resumes from %s: %s", model, checkpoint, learner.scores)
        self.learner = learner
        self.model = model
        self._batches = learner.follow_in_batches(
            broker, checkpoint, symbols, name, start, patience, True, _AT_ONCE
        )
        self._on_prediction = on_prediction
        self.announcer = Announcer(broker, model, self.status)
        self._run = presence.new_name()
        self._published = 0
        self._behind_until = 0.0

    async def run(self) -> None:
        """Until it is cancelled, or the learner's follower reaches its `end_at`."""
        await until_one_ends(self.announcer.run(), self._learn())

    def status(self) -> LearnerStatus:
        learner = self.learner
        follower = learner.follower
        logs = [service.windows for service in self.announcer.services.values()]
        lag = sum(max(log.end - follower.read_until.get(log.log, 0), 0) for log in logs)
        drift = learner.drift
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
            problem=follower.problem,
        )

    async def _learn(self) -> None:
        await self.announcer.ready.wait()
        has_caught_up = False
        async with aclosing(self._batches) as batches:
            async for unsent in batches:
                now = time.time_ns()
                predictions = [self._as_published(made, now) for made in unsent]
                lines = defaultdict(list)
                for prediction in predictions:
                    lines[prediction.symbol].append(encode(prediction))
                await self.announcer.publish(lines)
                if self._on_prediction is not None:
                    for prediction in predictions:
                        self._on_prediction(prediction)
                unsent.clear()
                self._published += len(predictions)
                if predictions[-1].catching_up:
                    self._behind_until = time.monotonic() + HEARTBEAT
                elif not has_caught_up:
                    has_caught_up = True
                    _log.info("%s has caught up: %s", self.model, self.learner.scores)

    def _as_published(self, made: Prediction, now: int) -> PublishedPrediction:
        follower = self.learner.follower
        has_later_bar = follower.latest.get(made.symbol, made.start) > made.start
        # In a feed's backfill the log's last bar is an old one, which only the clock can tell.
        next_bar_due = made.start + 2 * follower.bar_length(made.symbol) + _DELIVERY
        return PublishedPrediction(
            id=label_id(follower.name or "", cast(Window, made)),
            symbol=made.symbol,
            start=format_stamp(made.start),
            prediction=_plain(made.prediction),
            probability=_plain(made.probability),
            catching_up=has_later_bar or now > next_bar_due,
        )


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
