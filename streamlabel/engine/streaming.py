"""The streaming labeler, for chunks of columns as well as single bars."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, Self, TypeVar, overload

import numpy as np

from streamlabel.config import Config
from streamlabel.engine import arrange, checks
from streamlabel.engine.arrange import Sharing
from streamlabel.engine.between_bars import BetweenBars
from streamlabel.engine.chunk_run import ROW_COLUMNS, ChunkRun, with_earlier
from streamlabel.engine.columns import BarColumns, Column, LabelColumns, fields_written
from streamlabel.engine.symbols import as_keys
from streamlabel.engine.workspace import encode_rules
from streamlabel.errors import BarError, ConfigError
from streamlabel.schema import LABEL, OUTCOMES, Label, Window

T = TypeVar("T")


class Trace(NamedTuple):
    """All that a chunk has done."""

    #: Labels and, with a reason for their outcome, censored windows; and the `known_row` of each.
    ended: list[Label]
    rows: list[int]
    #: Among them are all that the chunk has left open.
    newest: list[Window]
    #: By symbol and stamp: for each bar that had to wait as a suspect, the row that decided it.
    decided: dict[tuple[str, int], int]


class Engine(BetweenBars):
    """Labels bars as they arrive. Threads take turns."""

    @classmethod
    def without_touches(cls, config: Config) -> Self:
        """One in which no price ends a window. Those that it never times out are not complete."""
        engine = cls(config.replace(weights=False, excursions=False, indicators=()))
        engine._rules = encode_rules(engine.config, 1, False)
        engine._work.set_rules(engine._rules)
        return engine

    def why_no_labels(self, empty: int, gaps: int) -> str | None:
        """If the settings are at fault for there being none, by the windows censored so far."""
        with self._exclusively():
            states = self._states.values()
            counted = sum(state.bars for state in states)
            seen = sum(state.seen for state in states)
            return checks.why_no_labels(self._config, seen, counted, empty, gaps)

    def check(self, bars: BarColumns, repeated_stamps: Sharing = "never") -> Column:
        """The `admission` verdict on each row, if they came in this order. Changes nothing."""
        chunk = arrange.group(arrange.in_nanoseconds(bars))
        with self._exclusively():
            states = self._known_states(as_keys(bars.symbols))
            found = arrange.judge(self._rules, chunk, states, repeated_stamps)
        verdicts = np.empty_like(found)
        verdicts[chunk.rows(np.arange(chunk.size))] = found
        return verdicts

    @overload
    def update_columns(
        self,
        bars: BarColumns,
        fields: Iterable[str] | None = ...,
        repeated_stamps: Sharing = ...,
        refused: list[BarError] | None = ...,
        sort: bool = ...,
    ) -> LabelColumns: ...

    @overload
    def update_columns(
        self,
        bars: BarColumns,
        fields: Iterable[str] | None = ...,
        repeated_stamps: Sharing = ...,
        refused: list[BarError] | None = ...,
        sort: bool = ...,
        *,
        convert: Callable[[LabelColumns], T],
    ) -> T: ...

    def update_columns(
        self,
        bars: BarColumns,
        fields: Iterable[str] | None = None,
        repeated_stamps: Sharing = "within",
        refused: list[BarError] | None = None,
        sort: bool = True,
        *,
        convert: Callable[[LabelColumns], Any] = lambda labels: labels,
    ) -> Any:
        """Take a chunk of bars, and return the labels that it resolved, in order of resolution.

        `fields` are a label's, or among `ROW_COLUMNS`; by default, all. A bad bar raises `BarError`
        and nothing has changed, unless `refused` is a list to take the errors. Without `sort`, rows
        are taken as they stand. An adapter builds its result in `convert`, so that the labels are
        kept for the next call if that is interrupted.
        """
        available = [*fields_written(self._config), *self._indicators, *ROW_COLUMNS]
        fields = available if fields is None else list(fields)
        for name in set(fields).difference(available):
            setting = LABEL[name].needs.replace("takes_signals", 'events="signal"')
            wanted = setting if "=" in setting else f"{setting}=True"
            raise ConfigError(f"columns: {name} needs a Labeler made with {wanted}")
        bars = arrange.in_nanoseconds(bars)
        handed_over = None
        try:
            with self._lock:
                self._begin()
                run = self._run(bars, repeated_stamps, refused, sort)
                labels, censored = run.labels(fields)
                if self._kept:
                    labels = with_earlier(self._kept, labels)
                labels.has_waited = run.written.waited > 0
                result = convert(labels)
                censored[:0] = [label for label in self._kept if label.outcome not in OUTCOMES]
                handed_over = self._kept, self._unfinished
                self._kept, self._unfinished = [], None
                self._end()
            self._report_censored(censored)
            return result
        except BaseException:
            if handed_over is not None:
                with self._lock:
                    self._kept, self._unfinished = handed_over
                    self._end()
            raise

    def trace(self, bars: BarColumns) -> Trace:
        """Take a chunk as it stands. A bad bar raises `BarError`, and nothing has changed."""
        with self._exclusively():
            suspects = list(map(self.suspect, as_keys(bars.symbols)))
            run = self._run(bars, "never", None, sort=False)
            newest = []
            for code, symbol in enumerate(run.keys):
                if count := run.bars_of(code):
                    newest += self._newest(symbol, count + (suspects[code] is not None))
            decided = run.deciding_rows(suspects)
            found = Trace(run.records(), run.known_rows().tolist(), newest, decided)
            self._unfinished = None
        return found

    def _known_states(self, keys: list[str]) -> Column:
        return np.fromiter(map(self._addresses.get, keys, repeat(0)), np.int64, len(keys))

    def _run(
        self, bars: BarColumns, sharing: Sharing, refused: list[BarError] | None, sort: bool
    ) -> ChunkRun:
        rules = self._rules
        keys = as_keys(bars.symbols)
        addresses = self._known_states(keys)
        errors: list[BarError] | None = None if refused is None else []
        chunk = arrange.admit(rules, bars, addresses, sharing, errors, sort)

        if len(set(keys)) < len(keys):
            raise BarError("two of the symbols are the same when written as text")
        is_busy = chunk.bounds[1:] > chunk.bounds[:-1]
        new = np.flatnonzero(is_busy & (addresses == 0)).tolist()
        for code in new:
            self._check_symbol(keys[code])
        for code in new:
            addresses[code] = self._state(keys[code]).address
        featured = {}
        for code in np.flatnonzero(is_busy).tolist() if bars.features or self._has_features else ():
            state = self._states[keys[code]]
            if bars.features or state.features:
                self._holder(state).bars.pop(state.next_ordinal, None)
                featured[code] = state

        run = ChunkRun(bars, keys, chunk, addresses, featured, self._config)
        self._unfinished = partial(self._finish_run, run)
        run.start(rules, self._tally)
        run.hold_features()
        if refused is not None and errors:
            refused += errors
        return run

    def _finish_run(self, run: ChunkRun) -> list[Label]:
        run.wait()
        run.hold_features()
        records = run.records()
        for symbol in run.keys:
            self._drop_if_empty(symbol)
        return records
