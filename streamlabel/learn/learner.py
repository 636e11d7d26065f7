"""`Learner`: an online model, fed in order of knowledge from a table or from a service."""

import math
import os
import time
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from msgspec.structs import asdict, replace

from streamlabel.client.subscriber import subscribe
from streamlabel.errors import ConfigError, StateError
from streamlabel.learn import checkpoint as checkpoints
from streamlabel.learn import stored
from streamlabel.learn.live import Follower
from streamlabel.learn.live_features import LiveFeatures
from streamlabel.learn.models import adapt
from streamlabel.learn.models.base import Adapter
from streamlabel.learn.models.refitted import RefittedModel
from streamlabel.learn.models.scikit import fitted_features, is_fitted
from streamlabel.learn.records import Prediction, Scores
from streamlabel.learn.rules import refuse_other_rules, under_rules
from streamlabel.learn.schedule import Schedule
from streamlabel.learn.stored import Pickled, State
from streamlabel.learn.table import replay
from streamlabel.learn.task import Task
from streamlabel.learn.trainer import Trainer
from streamlabel.learn.training_period import TrainingPeriod, is_same_fit
from streamlabel.tables.feature_function import FEATURE_BARS, FeatureFunction, Function
from streamlabel.times import format_stamp
from streamlabel.wire.broker import DEFAULT_BROKER, BrokerSettings
from streamlabel.wire.errors import OffsetError

#: In a backlog, a learner that refits predicts so many windows in one call.
_AT_ONCE = 2000


class Learner:
    """Trains a River model, or a scikit-learn one with `partial_fit`, in place.

    It predicts when a window opens and learns when the window resolves, and scores the prediction
    that it made at entry. A fitted model that cannot learn online only predicts, and is scored.

    `features` names the inputs; a River model otherwise gets each window's whole `features` dict.
    `target` and `weight` name columns of the labels. Labels outside `classes` are skipped; by
    default these are all the values of `label`, `meta` or `outcome`. The model learns once at least
    `batch` labels are known, which makes scikit-learn much faster.

    A model that comes trained is scored only on windows that start after `trained_until`, the
    latest `end` among its training labels. Without that, a fitted model is scored live from when
    this fit was first seen, and on a table not at all.

    With `refit`, a duration such as "30D", it takes any scikit-learn estimator and fits a clone
    that often, by the bars' time, on the labels then known. `lookback` is a duration or a count of
    labels; a fit otherwise gets the latest million. `features` is by default all that there are.
    """

    def __init__(
        self,
        model: Any,
        features: Iterable[str] | None = None,
        *,
        target: str = "label",
        weight: str | None = None,
        classes: Iterable[Any] | None = None,
        batch: int = 1,
        trained_until: Any = None,
        refit: str | timedelta | None = None,
        lookback: str | timedelta | int | None = None,
    ) -> None:
        if not isinstance(batch, int | np.integer) or batch < 1:
            raise ConfigError("batch: must be a whole number, 1 or more")
        if refit is None and lookback is not None:
            raise ConfigError("lookback: needs refit")
        if refit is not None and batch != 1:
            raise ConfigError(
                "batch: is for a model that learns online, so leave it out with refit"
            )
        schedule = None if refit is None else Schedule.of(refit, lookback)
        if features is None:
            features = fitted_features(model)
        task = Task(features, target, weight)
        task.refuse_look_ahead()
        self._assemble(model, task, classes, int(batch), schedule)
        self._training = TrainingPeriod.of(refit is None and is_fitted(model), trained_until)
        self._id = uuid.uuid4().hex

    def _assemble(
        self,
        model: Any,
        task: Task,
        classes: Iterable[Any] | None,
        batch: int,
        schedule: Schedule | None,
    ) -> None:
        chosen = None if classes is None else tuple(classes)
        adapter: Adapter
        if schedule is None:
            adapter = adapt(model, task.features, task.target, task.weight is not None, chosen)
        else:
            adapter = RefittedModel(model, task, chosen, schedule)
        self._schedule = schedule
        self._task = task
        self._trainer = Trainer(adapter, batch)
        self.follower = Follower(self._trainer, task)

    @property
    def model(self) -> Any:
        """The model itself or, with `refit`, the fit in use once there is one."""
        refits = self._trainer.refits
        return ((refits and refits.in_use) or self._trainer.adapter).model

    @property
    def versions(self) -> list[str]:
        """With `refit`, the fits that are kept, oldest first."""
        return self._trainer.refits.versions if self._trainer.refits else []

    def pin(self, version: str | None) -> None:
        """Predict with one of `versions` from now on, or with None again with the latest fit."""
        if self._trainer.refits:
            self.follower.predict_and_score()
            self._trainer.refits.pin(version)
        elif version is not None:
            raise ConfigError("pin: needs refit")

    @property
    def features(self) -> list[str] | None:
        """The names of the model's inputs, or None if it takes whatever a window has."""
        return self._task.features

    @property
    def target(self) -> str:
        """The column of the labels that it predicts."""
        return self._task.target

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The values of the target that it learns and is scored on, or None for a regressor."""
        return self._trainer.adapter.classes

    @property
    def scores(self) -> Scores:
        """The `Scores` of the model and both baselines, over every label so far."""
        scores = self._trainer.scoreboard.total()
        return replace(scores, reason=self._training.reason()) if scores.in_sample else scores

    @property
    def rolling(self) -> Scores:
        """The `Scores` over the last 1,000 labels that were scored."""
        return self._trainer.scoreboard.rolling()

    @property
    def scores_by_version(self) -> dict[str, Scores]:
        """The `Scores` of each fit's own predictions, for the latest 100 versions."""
        return {name: own.scores() for name, own in self._trainer.scoreboard.versions.items()}

    @property
    def drift(self) -> float:
        """By how many standard errors the model has got worse of late. NaN until it can tell."""
        return self._trainer.scoreboard.drift()

    @property
    def offsets(self) -> dict[str, int]:
        """Where `follow` resumes: the next offset in each instance's log."""
        return dict(self.follower.offsets)

    def run(self, labels: pd.DataFrame) -> pd.DataFrame:
        """Go through a table of labels, in any row order, as it would have happened.

        Returns, on the same index, what the model and the baselines said at each entry, and whether
        that was `scored`; with `refit`, also the `version` of the fit.
        """
        rules = getattr(labels, "attrs", {}).get("rules")
        refuse_other_rules(self.follower.rules, rules, self.target, "this table")
        predictions = replay(self._trainer, self._task, self._training, labels)
        self.follower.rules = self.follower.rules or rules
        return predictions

    async def follow(
        self,
        broker: str | BrokerSettings = DEFAULT_BROKER,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        symbols: Iterable[str] | None = None,
        name: str | None = None,
        start: Literal["earliest", "now"] = "earliest",
        patience: float = 5.0,
        forever: bool = True,
        features: Function | None = None,
        feature_bars: int = FEATURE_BARS,
    ) -> AsyncGenerator[Prediction, None]:
        """Learn from a service, and yield a prediction for each window that opens.

        A learner that has followed before resumes where it was; a new one begins at `start`. It is
        saved to `checkpoint` every few seconds and on leaving. `symbols` and `name` choose symbols
        and rules. A symbol that is behind the others is waited for up to `patience` seconds. With
        `forever=False` it needs no patience, and returns at the end of the log, as after a replay.
        `features` is a function as for `label`, and needs a service with `log_bars`.
        """
        function = None if features is None else FeatureFunction(features, feature_bars)
        at_once = _AT_ONCE if self._trainer.refits else 1
        batches = self.follow_in_batches(
            broker, checkpoint, symbols, name, start, patience, forever, at_once, function
        )
        async with aclosing(batches):
            async for unsent in batches:
                while unsent:
                    yield unsent[0]
                    unsent.popleft()  # only now: a caller that failed on it gets it again

    async def follow_in_batches(
        self,
        broker: str | BrokerSettings,
        checkpoint: str | os.PathLike[str] | None,
        symbols: Iterable[str] | None,
        name: str | None,
        start: Literal["earliest", "now"],
        patience: float,
        forever: bool,
        at_once: int,
        function: FeatureFunction | None,
    ) -> AsyncGenerator[deque[Prediction], None]:
        """`follow`, for a caller that removes from each batch what it has dealt with."""
        if start not in ("earliest", "now"):
            raise ConfigError(f"start: must be 'earliest' or 'now', not {start!r:.40}")
        if not patience >= 0 or (patience == math.inf and symbols is None):
            raise ConfigError("patience: must be 0 or more seconds, and finite without symbols")
        self._check_consistent()
        self._trainer.scored_after = self._training.end_live()
        if self._trainer.version is None and not self._trainer.refits:
            self._trainer.version = format_stamp(time.time_ns() // 10**6 * 10**6)
        follower = self.follower
        follower.choose(name)
        if function is None and follower.bars:
            raise ConfigError(
                "features: this learner has had its features from a function, so give that again "
                "by --features module:function; to go on without it, use --forget-log"
            )
        if symbols is not None:
            symbols = [symbols] if isinstance(symbols, str) else list(symbols)
            follower.buffer.expect(symbols)
        save = None
        if checkpoint is not None:
            save = partial(self.save, checkpoint)
            checkpoints.refuse_to_overwrite_another(Path(checkpoint), self._id)
            save()  # a bad path or model shows now, not after hours of learning
        offset = self.offsets or (None if start == "now" else start)
        follower.read_until = self.offsets
        records = subscribe(
            broker,
            offset=offset,
            symbols=symbols,
            name=name,
            windows=True,
            follow=forever,
            reached=follower.read_until,
        )
        follower.computed = None
        if function is not None:
            follower.computed = LiveFeatures(function, follower.bars, follower.name)
            records = follower.computed.added_to(records)
        if follower.rules is not None:
            records = under_rules(records, broker, follower.rules, follower.name, self.target)
        if not forever:
            patience = math.inf
        try:
            async with aclosing(follower.follow(records, patience, save, at_once)) as batches:
                async for unsent in batches:
                    yield unsent
        except OffsetError as error:
            raise OffsetError(
                f"{error}. A learner starts again after forget_log(), or --forget-log"
            ) from None

    def forget_log(self) -> None:
        """Keep the model and scores, but drop the offsets, the rules and whatever was pending."""
        self.follower = Follower(self._trainer, self._task)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, scores, pending predictions and offsets to one file, atomically."""
        self._check_consistent()
        self.follower.predict_and_score()
        state = {
            "model": Pickled(self._trainer.adapter.model),
            "settings": {**self._settings(), "classes": Pickled(self._trainer.adapter.classes)},
            "training": self._training,
            "trainer": self._trainer.state(),
            "follower": self.follower.state(),
        }
        checkpoints.write(Path(path), self._id, state)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Learner":
        """The learner that was saved. Models are pickled, so load only files that you trust."""
        learner_id, state = checkpoints.read(Path(path))
        settings = state["settings"]
        # Its features were checked when it was made. A later release may reserve one of the names.
        learner = Learner.__new__(Learner)
        task = Task(settings["features"], settings["target"], settings["weight"])
        schedule = settings.get("refit") and stored.record(Schedule, settings["refit"])
        learner._assemble(state["model"], task, settings["classes"], settings["batch"], schedule)
        learner._restore(learner_id, state)
        return learner

    def resume(self, path: str | os.PathLike[str]) -> None:
        """Become the learner that was saved, which must have had the same settings.

        A model that only predicts is kept, so that one fitted anew takes over from the saved one.
        The scores then begin afresh, as they do under another `trained_until`. With `refit`, this
        learner's estimator makes the fits to come, and its pin holds, not the saved one's.
        """
        learner_id, state = checkpoints.read(Path(path))
        saved: State = {"refit": None, **state["settings"], "model": type(state["model"]).__name__}
        refits = self._trainer.refits
        if refits and self._task.features is None:
            self._task.features = saved["features"]
        for name, own in {**self._settings(), "model": type(self.model).__name__}.items():
            if saved[name] != own:
                raise StateError(
                    f"{path} holds a learner with {name} = {saved[name]!r:.200}, not {own!r:.200}: "
                    "remove it to start afresh, or give this learner another name"
                )
        learns = self._trainer.adapter.learns
        model = state["model"] if learns and not refits else self._trainer.adapter.model
        training = self._training
        rules = self.follower.rules
        self._assemble(model, self._task, saved["classes"], saved["batch"], self._schedule)
        self._restore(learner_id, state)
        self.pin(refits.pinned if refits else None)
        is_new_fit = not learns and not is_same_fit(state["model"], model)
        if is_new_fit or training.until != self._training.until:
            self._training = training
            self.follower.rules = rules
            self._trainer.version = None
            self._trainer.scoreboard.restart()
            self.follower.leave_pending_unscored()

    def _settings(self) -> State:
        return {
            "features": self._task.features,
            "target": self._task.target,
            "weight": self._task.weight,
            "classes": self._trainer.adapter.classes,
            "batch": self._trainer.batch,
            "refit": self._schedule and asdict(self._schedule),
        }

    def _restore(self, learner_id: str, state: State) -> None:
        self._id = learner_id
        # Releases up to 0.2.0 did not store it, so their fits are first seen now.
        self._training = TrainingPeriod.of(is_fitted=not self._trainer.adapter.learns)
        if "training" in state:
            self._training = stored.record(TrainingPeriod, state["training"])
        self._trainer.restore(state["trainer"])
        self.follower.restore(state["follower"])

    def _check_consistent(self) -> None:
        if not self.follower.consistent:
            raise StateError("this learner failed in the middle of a step: load its checkpoint")
