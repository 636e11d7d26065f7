"""Feeds a trainer from a service's log."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from itertools import chain

from streamlabel.errors import ConfigError, InputError
from streamlabel.learn import stored
from streamlabel.learn.knowledge import known_at
from streamlabel.learn.live_features import FeatureBars, LiveFeatures
from streamlabel.learn.records import Prediction
from streamlabel.learn.reorder_buffer import ReorderBuffer
from streamlabel.learn.stored import State
from streamlabel.learn.task import AT_ENTRY, Task
from streamlabel.learn.trainer import Sample, Trainer, restore_samples, store_samples
from streamlabel.schema import Features, Label, Window
from streamlabel.tasks import in_background
from streamlabel.times import format_stamp
from streamlabel.wire.entries import Entry, LoggedBar, LoggedMark

#: Records read ahead of the model. The rest of a backlog stays in the service's log.
_READ_AHEAD = 1024
#: Seconds of work after which the event loop gets a turn.
_TURN = 0.02
#: Seconds between looks at `is_loading` and `end_at`.
_POLL = 0.1
#: Seconds without a first record after which a reason is suggested.
_SILENCE = 60.0
#: Seconds from a change to its checkpoint, unless saving would then take a tenth of the time.
SAVE_INTERVAL = 2.0

#: The log's records, then the error that ended it or None.
_Queue = asyncio.Queue[Entry | Exception | None]
_STORED = ("offsets", "name", "rules", "_history", "_has_started")
_log = logging.getLogger(__name__)


class Follower:
    """All that a learner must keep, beside its model, to resume exactly where it was.

    Every record before `offsets` has been learned, or is on hold in the buffer.
    """

    def __init__(self, trainer: Trainer, task: Task) -> None:
        self._trainer = trainer
        self._task = task
        self.offsets: dict[str, int] = {}
        self.buffer = ReorderBuffer()
        #: The rules that it learns from. It keeps to them whatever else the service runs.
        self.name: str | None = None
        #: The `Config.summary` of the table that the learner was run on, if that had one.
        self.rules: str | None = None
        #: How far the log has been read, with what was filtered out or is not taken yet.
        self.read_until: dict[str, int] = {}
        #: The stamp of each symbol's last entry or mark that has been read.
        self.latest: dict[str, int] = {}
        #: While this says so, the log is being filled with history, and patience does not run out.
        self.is_loading: Callable[[], bool] = lambda: False
        #: Is given each new prediction before it counts. It may put an earlier answer in its place.
        self.keep: Callable[[Prediction], None] = lambda made: None
        #: Where `follow` returns, once somebody knows where the logs will end.
        self.end_at: dict[str, int] | None = None
        #: What stands between the log and us if a function makes the features, and its bars.
        self.computed: LiveFeatures | None = None
        self.bars = FeatureBars()
        self._other_names: set[str] = set()
        #: How far each symbol had been learned before this log, which may repeat that history.
        self._history: dict[str, int] = {}
        self._pending: dict[tuple[str, int, int], Sample] = {}
        self.unsent: deque[Prediction] = deque()
        self._unanswered: list[Sample] = []
        self._warned = False
        #: It has had a window with all of its features.
        self._has_started = False
        self._has_seen_window = False
        #: What is wrong with each symbol whose latest window lacked a feature.
        self._absences: dict[str, str] = {}
        #: False in the middle of a step, and for good if the step failed.
        self.consistent = True

    @property
    def problem(self) -> str | None:
        """Why some windows get no predictions or were not learned, or why the latest fit failed."""
        if self.computed and self.computed.error:
            return f"{self.computed.error}. Mend it and restart, to learn the labels that it missed"
        if self.name is None and self._has_seen_window and not self.computed:
            return "no window has features: give it --features module:function, or use indicators"
        refits = self._trainer.refits
        faults = self.computed.faults.values() if self.computed else ()
        return next(chain(faults, self._absences.values()), refits.failure if refits else None)

    @property
    def awaiting_features(self) -> int:
        return self.computed.waiting if self.computed else 0

    def state(self) -> State:
        return {
            **stored.attributes(self, _STORED),
            "pending": store_samples(list(self._pending.values())),
            "unsent": list(self.unsent),
            "buffer": self.buffer.state(),
            "bars": self.bars.state(),
        }

    def restore(self, state: State) -> None:
        self._has_started = bool(state["offsets"])  # releases up to 0.2.0 did not store it
        stored.set_attributes(self, _STORED, state)
        for sample in restore_samples(state["pending"]):
            self._pending[_key(sample.prediction)] = sample
        self.unsent.extend(stored.record(Prediction, fields) for fields in state["unsent"])
        self.buffer.restore(state["buffer"])
        self.bars = FeatureBars(state.get("bars"))

    async def follow(
        self,
        records: AsyncGenerator[Entry, None],
        patience: float,
        save: Callable[[], None] | None,
        at_once: int,
    ) -> AsyncGenerator[deque[Prediction], None]:
        """Yields the predictions that wait, when there are `at_once` or nothing else is to do.

        The caller removes those that it has dealt with, so that a checkpoint keeps the rest.
        `save` is called between steps, now and then, and on leaving. Once the feature function has
        failed it is called no more, so that a restart meets those windows again.
        """
        if not self.offsets:
            self._history = dict(self._trainer.ends)
        queue: _Queue = asyncio.Queue(_READ_AHEAD)
        reader = asyncio.create_task(self._read(records, queue))
        reminder = asyncio.get_running_loop().call_later(_SILENCE, self._warn_if_silent)
        saver = _Saver(save)
        ended = False
        turn = 0.0
        try:
            while True:
                if len(self.unsent) >= at_once:
                    self.predict_and_score()
                    yield self.unsent
                if time.monotonic() > turn:
                    saver.save_if_due()
                    await asyncio.sleep(0)
                    turn = time.monotonic() + _TURN
                if (start := self._start_needing_fit()) is not None:
                    self.predict_and_score()
                    if self.unsent:
                        yield self.unsent
                    else:
                        await self._refit(start)
                    saver.note_change()
                    continue
                if self._step():
                    saver.note_change()
                    continue
                if queue.empty():
                    self.predict_and_score()
                if self.unsent and queue.empty():
                    yield self.unsent
                    saver.note_change()
                    continue
                if ended:
                    if self.buffer.stop_waiting():
                        continue
                    self.consistent = False
                    self._trainer.finish()
                    self.consistent = True
                    self._warn_if_silent()
                    return
                if queue.empty() and self._has_read_all():
                    record = None
                elif queue.empty():
                    try:
                        record = await self._wait(queue, patience, saver.save_if_due())
                    except TimeoutError:
                        continue
                else:
                    record = queue.get_nowait()
                if isinstance(record, Exception):
                    raise record
                if record is None:
                    ended = True
                else:
                    if self.computed and self.computed.error and isinstance(record, Window | Label):
                        saver.stop()
                    self._take(record)
                    saver.note_change()
        finally:
            reader.cancel()
            reminder.cancel()
            if self.consistent:
                saver.stop()
            await asyncio.wait([reader])

    def choose(self, name: str | None) -> None:
        if self.offsets and name is not None and self.name not in (None, name):
            raise ConfigError(
                f"name: this learner has learned from the rules {self.name!r}. "
                f"For {name!r}, use another checkpoint, or keep the model by --forget-log"
            )
        self.name = name or self.name

    def leave_pending_unscored(self) -> None:
        """The predictions that wait for their labels count only for the fit that made them."""
        for sample in self._pending.values():
            sample.entered = False

    def bar_length(self, symbol: str) -> int:
        """As far as the symbol's labels have shown it, and otherwise 1 nanosecond."""
        return self._trainer.lengths.of(symbol)

    def _has_read_all(self) -> bool:
        if self.end_at is None or self.awaiting_features:
            return False
        return all(self.read_until.get(log, 0) >= end for log, end in self.end_at.items())

    async def _read(self, records: AsyncGenerator[Entry, None], queue: _Queue) -> None:
        """In a task of its own, since a time-out must not cancel the subscription."""
        try:
            async with aclosing(records):
                async for record in records:
                    if isinstance(record, LoggedMark):
                        self.latest[record.symbol] = record.time
                    elif isinstance(record, Window) and record.reason is None:
                        self.latest[record.symbol] = record.start
                    await queue.put(record)
        except Exception as error:
            await queue.put(error)
        else:
            await queue.put(None)

    async def _wait(self, queue: _Queue, patience: float, limit: float) -> Entry | Exception | None:
        is_loading = self.is_loading() or self.awaiting_features > 0
        limit = min(limit, _POLL)
        if not is_loading:
            limit = min(limit, self.buffer.time_left(patience))
        began = time.monotonic()
        try:
            async with asyncio.timeout(limit):
                return await queue.get()
        finally:
            if not is_loading:
                # Other tasks may have kept the loop busy, and that is no symbol's fault.
                self.buffer.waited(min(time.monotonic() - began, max(limit, 0)), patience)

    def _warn_if_silent(self) -> None:
        if not self.offsets:
            _log.warning(
                "nothing to learn yet: turn on indicators, or send bars that have features; "
                "and check any symbols that you have named"
            )

    def _take(self, record: Entry) -> None:
        if record.offset < self.offsets.get(record.log, 0):  # an earlier `follow` is still going
            return
        if isinstance(record, LoggedBar):
            self._take_bar(record)
            return
        if not self._has_started and isinstance(record, Window) and not self._has_failed(record):
            self._check_first_window(record, record.name)
        self.consistent = False
        self._has_seen_window |= isinstance(record, Window)
        if self.name is None and getattr(record, "features", None) is not None:
            self.name = record.name
        if record.name == self.name or (self.name is None and isinstance(record, LoggedMark)):
            self.buffer.push(record)
        elif self.name is not None and record.name not in self._other_names:
            self._other_names.add(record.name)
            _log.warning(
                "learning from the rules %r, and not from %r; a new learner's --name chooses them",
                *(self.name, record.name),
            )
        self.offsets[record.log] = record.offset + 1
        self.consistent = True

    def _take_bar(self, bar: LoggedBar) -> None:
        """The function is ahead of us. A checkpoint needs its bars as they stood at `offsets`."""
        if self.computed and self.name in (None, bar.name):
            self.name = bar.name
            self.bars.add(bar)
            self.bars.trim(bar.symbol, self.computed.function.bars_to_keep)
        self.offsets[bar.log] = bar.offset + 1

    def _has_failed(self, window: Window | Label) -> bool:
        return self.computed is not None and window.features is None

    def _check_first_window(self, window: Window, name: str) -> None:
        """Before it is taken, so that the learner is still whole if it stops here."""
        is_ours = name == self.name or (self.name is None and window.features is not None)
        is_new = window.start >= self._history.get(window.symbol, -math.inf)
        if not is_ours or not is_new or window.reason is not None:
            return
        if self._trainer.refits and self._task.features is None:
            self._task.take_features(window.features or ())
        if self._features(window) is None:
            raise InputError(
                f"{self._task.describe_absence(window.symbol, window.features or {})}. It is the "
                f"learner's first, under the rules {name!r}. Send every feature, with null for a "
                "missing value; to pass over old windows, use --forget-log --start now"
            )
        self._has_started = True

    def _step(self) -> bool:
        """Pass on the records of one moment, if any are due."""
        self.consistent = False
        due = self.buffer.pop()
        for record in due:
            self._trainer.meet(record.symbol, record.start)
        for record in due:
            key = _key(record)
            learned_until = self._history.get(record.symbol, -math.inf)
            if isinstance(record, Label):
                sample = self._pending.pop(key, None)
                if known_at(record) > learned_until:
                    self._resolve(sample, record)
            elif record.reason is not None:
                self._pending.pop(key, None)
            elif record.start >= learned_until:
                self._pending[key] = self._enter(record)
                self._unanswered.append(self._pending[key])
        self.consistent = True
        # Between two fits the model does not change, so many moments can share one call.
        if due and not self._trainer.refits:
            self.predict_and_score()
        return bool(due)

    def predict_and_score(self) -> None:
        """Complete the predictions that are due."""
        self.consistent = False
        self._trainer.predict()
        for sample in self._unanswered:
            version = sample.prediction.version
            self.keep(sample.prediction)
            # A learner that refits is scored on all of its fits, and any other only on its own.
            sample.entered = bool(self._trainer.refits) or sample.prediction.version == version
        self._unanswered.clear()
        self._trainer.predict_and_score()
        self.consistent = True

    def _start_needing_fit(self) -> int | None:
        refits = self._trainer.refits
        if refits and isinstance(window := self.buffer.peek(), Window):
            return window.start if refits.is_due(window.start) else None
        return None

    async def _refit(self, start: int) -> None:
        """Predictions wait for it, and nothing else on the event loop does."""
        if refits := self._trainer.refits:
            refits.adopt(start, await in_background(partial(refits.attempt, start)))

    def _enter(self, window: Window) -> Sample:
        prediction = Prediction(
            symbol=window.symbol,
            start=window.start,
            nth=window.nth,
            side=window.side,
            entry=window.entry,
            upper=window.upper,
            lower=window.lower,
            volatility=window.volatility,
            version=self._trainer.version,
            made_at=time.time_ns() // 1000 * 1000,  # as Parquet and `datetime` hold it
            in_sample=window.start <= self._trainer.scored_after,
        )
        features = self._features(window)
        if features is None and not self._has_failed(window):
            self._note_absence(window)
        else:
            self._absences.pop(window.symbol, None)
        sample = self._trainer.enter(prediction, features)
        self.unsent.append(prediction)
        if prediction.late and not self._warned:
            self._warned = True
            _log.warning(
                "the window of %.80r at %s came after later labels had been learned; such windows "
                "get no prediction and are not scored. To wait for them, raise patience",
                window.symbol,
                format_stamp(window.start),
            )
        return sample

    def _note_absence(self, window: Window) -> None:
        absence = self._task.describe_absence(window.symbol, window.features or {})
        problem = f"{absence}, so it gets no prediction"
        if not self._absences:
            _log.warning("%s", problem)
        self._absences[window.symbol] = problem

    def _resolve(self, sample: Sample | None, label: Label) -> None:
        task = self._task
        if self._trainer.refits and task.features is None:
            if not label.features:
                return
            task.take_features(label.features)  # its entry came before the learner began
        weight = 1.0 if task.weight is None else _field(label, task.weight)
        if sample is None:
            features = self._features(label)
            x = None if features is None else self._trainer.adapter.encode(features)
            sample = Sample(Prediction(label.symbol, label.start), x, entered=False)
        y = _field(label, task.target)
        self._trainer.resolve(sample, label.end, label.bars, known_at(label), y, weight)

    def _features(self, window: Window | Label) -> Features | None:
        if self._has_failed(window):
            return None
        names = self._task.features or ()
        terms = {name: getattr(window, name) for name in names if name in AT_ENTRY}
        return self._task.choose(window.features, terms)


class _Saver:
    def __init__(self, save: Callable[[], None] | None) -> None:
        self._save = save
        self._interval = SAVE_INTERVAL
        self._due = math.inf

    def note_change(self) -> None:
        if self._due == math.inf:
            self._due = time.monotonic() + self._interval

    def stop(self) -> None:
        """Save for the last time."""
        if self._save is not None:
            self._save()
        self._save = None

    def save_if_due(self) -> float:
        """Returns the seconds until it next is."""
        began = time.monotonic()
        if began >= self._due:
            if self._save is not None:
                self._save()
            self._interval = max(SAVE_INTERVAL, 10 * (time.monotonic() - began))
            self._due = math.inf
        return self._due - began


def _key(window: Window | Label | Prediction) -> tuple[str, int, int]:
    return window.symbol, window.start, window.nth


def _field(label: Label, name: str) -> float:
    value: float | None = getattr(label, name, None)
    if value is None:
        advice = ": run the service with weights = true" if hasattr(label, name) else ""
        raise InputError(f"the service's labels have no {name!r}{advice}")
    return value
