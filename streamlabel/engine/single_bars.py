"""Feeds the kernel one bar or signal at a time."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from operator import attrgetter
from typing import Any, TypedDict, Unpack

import numpy as np

from streamlabel.config import Config, Rules, resolve
from streamlabel.engine import checks
from streamlabel.engine.columns import Column, fields_under, fields_written, to_word
from streamlabel.engine.features import HeldFeatures, freeze
from streamlabel.engine.symbol_state import SymbolState
from streamlabel.engine.symbols import Symbols
from streamlabel.errors import BarError
from streamlabel.kernel import layout, one_bar
from streamlabel.kernel.one_bar import NEEDS_CARE
from streamlabel.kernel.rules import admission
from streamlabel.kernel.runtime.boxing import ROW_FIELDS, makers_for
from streamlabel.kernel.runtime.jit import without_dispatch
from streamlabel.schema import BAR_COLUMNS, OUTCOMES, QUOTES, Bar, Features, Label, Window
from streamlabel.times import format_stamp, to_nanoseconds

#: The fields of a bar that are arguments of `one_bar.step`, in order. The quotes follow, as one
#: tuple, and the rest go by `Work.given`.
_ARGUMENTS = ("close", "open", "high", "low", "volume", "seq", "split", "dividend", "side")
_OTHERS = tuple(name for name in BAR_COLUMNS if name not in ("time", *_ARGUMENTS, *QUOTES))
_get_arguments = attrgetter(*_ARGUMENTS, "features", *QUOTES)
_get_others = attrgetter(*_OTHERS)
_by_start = attrgetter("start", "nth")
_NO_OTHERS = (None,) * len(_OTHERS)
#: The arguments after the time, for a step that takes no bar.
NO_BAR = (0.0, *[None] * len(_ARGUMENTS))
_NO_CLOSE = "it needs a close, or a bid_close and an ask_close"
_NOT_NUMBERS = "its values must be numbers, and seq a 64-bit integer"
_CENSORED_FIELDS = [name for name in Window.__struct_fields__ if name != "reason"]


class MoreFields(TypedDict, total=False):
    """The keywords of `update` that few bars need."""

    volatility: float | None
    profit: float | None
    stop: float | None
    horizon: int | str | timedelta | None
    profit_price: float | None
    stop_price: float | None
    cost: float | None
    roll: float | None
    final: bool | None
    after_gap: bool | None
    possible_split: bool | None
    after_revision: bool | None
    opens: bool
    same_stamp: bool


class SingleBars(Symbols):
    def __init__(self, config: Config | None = None, **settings: Unpack[Rules]) -> None:
        super().__init__(resolve(config, settings))
        #: Called with the windows that have been censored, such as after missing bars.
        self.on_censored: Callable[[list[Window]], object] | None = None
        self._makers = makers_for(self._indicators)
        self._outputs_in_use: list[Column] = []
        self._step = without_dispatch(one_bar.step, one_bar.STEP_SIGNATURE)
        self._make_output(64)

    def update(
        self,
        symbol: str,
        time: Any,
        close: float | None = None,
        open: float | None = None,
        high: float | None = None,
        low: float | None = None,
        volume: float | None = None,
        seq: int | None = None,
        split: float | None = None,
        dividend: float | None = None,
        side: float | None = None,
        features: Features | None = None,
        bid_open: float | None = None,
        bid_high: float | None = None,
        bid_low: float | None = None,
        bid_close: float | None = None,
        ask_open: float | None = None,
        ask_high: float | None = None,
        ask_low: float | None = None,
        ask_close: float | None = None,
        **more: Unpack[MoreFields],
    ) -> list[Label]:
        """Take a finished bar, and return the labels that it resolved, oldest first.

        The arguments are the fields of a `Bar`. `time` is integer nanoseconds, a datetime or
        ISO 8601 text. With `bid_close` and `ask_close` it needs no `close`. With `opens=False` the
        bar opens no window. With `same_stamp=True` it may share the last bar's stamp and have no
        `seq`, as in a table.

        A repeat of the last bar changes nothing; nor does a bar that raises `BarError`. A bar that
        may be a misprint waits for the next, which returns the labels of both.
        """
        stamp = time if type(time) is int else to_nanoseconds(time)
        if seq is not None and type(seq) is not int:
            seq = int(to_word("seq", seq))
        quotes = None
        if bid_close is not None:
            quotes = bid_open, bid_high, bid_low, bid_close, ask_open, ask_high, ask_low, ask_close
            if close is None and ask_close is not None:
                close = math.nan
        labels: list[Label] = []
        try:
            verdict = NEEDS_CARE
            if features is None and not more:
                step = self._step  # called as a method, it would be looked up the slow way
                try:
                    verdict = step(
                        self._work_address, self._addresses[symbol], 0, labels, self._makers,
                        symbol, stamp, close, open, high, low, volume, seq, split, dividend, side,
                        quotes,
                    )  # fmt: skip
                    if not verdict:
                        return labels
                except (KeyError, TypeError, ValueError, OverflowError):
                    pass  # a new symbol, or a value that is no number
            if verdict == one_bar.UNTIDY:
                labels.sort(key=_by_start)
            else:
                if stamp is time and symbol not in self._addresses:
                    checks.check_first_stamp(self._config, stamp)
                bar = stamp, close, open, high, low, volume, seq, split, dividend, side, quotes
                self._take(labels, symbol, bar, features, dict(more))
            self._report_censored(labels)
            return labels
        except BaseException:
            self._keep(labels)
            raise

    def update_bar(
        self, bar: Bar, time: int, opens: bool = True, same_stamp: bool = False
    ) -> list[Label]:
        """`update` for a record, whose own `time` gives way to these nanoseconds."""
        others = _get_others(bar)
        if opens and not same_stamp and others == _NO_OTHERS and bar.symbol in self._addresses:
            return self.update(bar.symbol, time, *_get_arguments(bar))
        more: Any = dict(zip(_OTHERS, others, strict=True), opens=opens, same_stamp=same_stamp)
        return self.update(bar.symbol, np.int64(time), *_get_arguments(bar), **more)

    def check_bar(self, bar: Bar, time: int) -> None:
        """Raise InputError if the bar's own values are unfit. Changes nothing."""
        values = _get_arguments(bar)
        arguments = *values[: len(_ARGUMENTS)], values[-len(QUOTES) :]
        if bar.features is not None:
            freeze(bar.features)
        with self._exclusively():
            mode = self._prepare(dict(zip(_OTHERS, _get_others(bar), strict=True)))
            state = self._unused[-1] if self._unused else SymbolState(self._work_address)
            self._call_step(state, mode | one_bar.ONLY_JUDGE, [], bar.symbol, (time, *arguments))

    def opened(self, symbol: str) -> list[Window]:
        """The windows that the last single bar or signal opened for this symbol."""
        with self._lock:
            count = self._work.get("left_open")
            if not count or self._work.get("symbol") != self._addresses.get(symbol):
                return []
            windows = self._newest(symbol, count)
        for window in windows:  # a suspect's has already seen the bar that bore it out
            window.bars = 0
        return windows

    def _take(
        self,
        labels: list[Label],
        symbol: str,
        bar: tuple[Any, ...],
        features: Features | None,
        more: dict[str, Any],
    ) -> None:
        """Take a bar under the lock, and add to `labels` all that is to be returned."""
        if features is not None:
            features = freeze(features)
        with self._lock:
            self._begin()
            mode = self._prepare(more) if more else 0
            state = self._state(symbol)
            if features is not None:
                self._holder(state).bars[state.next_ordinal] = features
            elif state.features is not None:  # a refused bar may have left its own there
                state.features.bars.pop(state.next_ordinal, None)

            try:
                self._run_step(state, mode, symbol, bar)
            except BarError:
                self._drop_if_empty(symbol)
                raise
            self._hand_over(labels)

    def _run_step(self, state: SymbolState, mode: int, symbol: str, bar: tuple[Any, ...]) -> int:
        """With the lock held. What the step resolves is added to the labels that are kept."""
        resolved: list[Label] = []
        self._unfinished = partial(self._finish_step, state, resolved)
        verdict = self._call_step(state, mode, resolved, symbol, bar)
        if verdict == NEEDS_CARE:
            self._make_output(2 * state.most_rows)
            verdict = self._call_step(state, mode, resolved, symbol, bar)
        self._begin()
        return verdict

    def _hand_over(self, labels: list[Label]) -> None:
        labels += self._kept
        self._kept = []
        self._end()

    def _prepare(self, more: dict[str, Any]) -> int:
        """Put a bar's further fields in `Work.given`, and return the mode of its step."""
        mode = 0 if more.pop("opens", True) else one_bar.OPENS_NOTHING
        mode |= one_bar.SAME_STAMP if more.pop("same_stamp", False) else 0
        if unknown := more.keys() - BAR_COLUMNS:
            raise TypeError(f"a bar has no field {min(unknown)!r}")
        given = {name: value for name, value in more.items() if not _is_absent(value)}
        self._work.give({name: to_word(name, value) for name, value in given.items()})
        return mode | one_bar.GIVEN

    def _call_step(
        self, state: SymbolState, mode: int, labels: list[Label], symbol: str, bar: tuple[Any, ...]
    ) -> int:
        mode |= one_bar.CAREFUL
        try:
            verdict = self._step(
                self._work_address, state.address, mode, labels, self._makers, symbol, *bar
            )
        except (TypeError, ValueError, OverflowError):
            raise BarError(
                f"the bar of {symbol!r:.80} at {format_stamp(to_nanoseconds(bar[0]))} is refused: "
                + (_NO_CLOSE if bar[1] is None else _NOT_NUMBERS)
            ) from None
        if verdict > admission.REPEAT and not mode & one_bar.SIGNAL:
            raise checks.refusal(verdict, symbol, format_stamp(bar[0]))
        return verdict

    def _holder(self, state: SymbolState) -> HeldFeatures:
        self._has_features = True
        return state.held_features()

    def _finish_step(self, state: SymbolState, labels: list[Label]) -> list[Label]:
        """Give their features to the labels that the kernel has just made, and order them."""
        if labels and state.features is not None:
            # Only signals can open several windows on one bar.
            copy = self._config.takes_signals
            keys = self._output[: len(labels), -2:].tolist()
            for label, (ordinal, signal) in zip(labels, keys, strict=True):
                own = state.features.of(ordinal, signal if copy else 0, copy)
                if own is not None:
                    label.features = label.features | own if self._indicators else own  # type: ignore[operator]
        return sorted(labels, key=_by_start)

    def _keep(self, labels: list[Label]) -> None:
        """Hold on to the labels of a call that was interrupted."""
        if labels:
            with self._lock:
                self._kept = list({id(label): label for label in labels + self._kept}.values())
                self._end()

    def _report_censored(self, labels: list[Label]) -> None:
        """Take the censored windows out of the list, and report them."""
        censored = [as_window(label) for label in labels if label.outcome not in OUTCOMES]
        if not censored:
            return
        labels[:] = [label for label in labels if label.outcome in OUTCOMES]
        if self.on_censored is None:
            checks.report_unwatched(Counter(window.reason or "" for window in censored))
            return
        try:
            self.on_censored(censored)
        except Exception:  # the bars have counted, so raising would hold up their labels
            logging.getLogger("streamlabel").exception("on_censored failed")

    def _make_output(self, rows: int) -> None:
        # A row is a label, its indicators, and what its features are held by.
        indicators = layout.INDICATOR_FIELDS[: len(self._indicators)]
        names = (*ROW_FIELDS, *indicators, "ordinal", "signal")
        output = np.zeros((rows, len(names)), np.int64)
        shown = fields_under(self._config)
        unused = set(ROW_FIELDS).difference(fields_written(self._config))
        columns = {name: output[:, at] for at, name in enumerate(names) if name not in unused}
        # The old rows stay alive until the kernel has been pointed away from all of them.
        self._outputs_in_use = [*self._outputs_in_use, output]
        self._work.write_to(columns, rows)
        self._work.set(shown=sum(1 << ROW_FIELDS.index(name) for name in shown))
        self._output = output
        self._outputs_in_use = [output]


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value))


def as_window(row: Label) -> Window:
    """A censored window, which left the kernel as a label with its reason for an outcome."""
    fields = {name: getattr(row, name) for name in _CENSORED_FIELDS}
    return Window(**fields, reason=row.outcome)  # type: ignore[arg-type]
