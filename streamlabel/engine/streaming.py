"""The streaming labeler: it feeds the kernel one bar or signal at a time."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any, cast

import numpy as np

from streamlabel.config import Config, resolve
from streamlabel.engine import checks
from streamlabel.engine.features import LATEST_BAR, freeze, hand_back
from streamlabel.engine.symbols import Symbols
from streamlabel.engine.workspace import CAPACITY, OPENED, SYMBOL, Workspace, encode_rules
from streamlabel.errors import BarError, LookAheadError, SignalError
from streamlabel.kernel import one_bar
from streamlabel.kernel.rules import admission
from streamlabel.kernel.runtime.boxing import MAKERS, ROW_FIELDS
from streamlabel.kernel.runtime.jit import without_dispatch
from streamlabel.schema import (
    WEIGHT_COLUMNS,
    CensorReason,
    Features,
    Label,
    Window,
)
from streamlabel.times import format_stamp, to_nanoseconds


class Engine(Symbols):
    """Labels bars as they arrive. Use it from one thread at a time."""

    def __init__(self, config: Config | None = None, **settings: Any) -> None:
        super().__init__(resolve(config, settings))
        #: Called with the windows that a bar has censored, after missing bars or a long pause.
        self.on_censored: Callable[[list[Window]], object] | None = None
        self._work = Workspace()
        self._work_address = self._work.address
        self._work.set_rules(encode_rules(self._config))
        self._work.count_in(self._tally)
        self._step = without_dispatch(one_bar.step, one_bar.STEP_SIGNATURE)
        self._make_output(64)

    def update(
        self,
        symbol: str,
        time: Any,
        close: float,
        open: float | None = None,
        high: float | None = None,
        low: float | None = None,
        volume: float | None = None,
        seq: int | None = None,
        split: float | None = None,
        dividend: float | None = None,
        side: int | None = None,
        features: Features | None = None,
        opens: bool = True,
        same_stamp: bool = False,
    ) -> list[Label]:
        """Take a finished bar, and return the labels that it resolved, oldest first.

        `time` is integer nanoseconds, a datetime or ISO 8601 text. A repeat of the last bar changes
        nothing; nor does a bar that raises `BarError`. With `opens=False` the bar opens no window.
        With `same_stamp=True` it may share the last bar's stamp and have no `seq`, as in a table.
        """
        if type(time) is not int:
            time = to_nanoseconds(time)
        if features is not None:
            features = freeze(features)
        try:
            state = self._addresses[symbol]
        except KeyError:
            state = self._admit(symbol, time)
        labels: list[Label] = []
        step = self._step  # called as a method, it would be looked up the slow way
        try:
            verdict = step(
                self._work_address, state, labels, MAKERS, symbol, time, close, open, high, low,
                volume, seq, split, dividend, side, opens, same_stamp,
            )  # fmt: skip
        except (TypeError, ValueError, OverflowError):
            self._drop_if_empty(symbol)
            raise BarError(
                f"the bar of {symbol!r:.80} at {format_stamp(to_nanoseconds(time))} is refused: "
                "its values must be numbers, and seq a 64-bit integer"
            ) from None
        if not verdict and features is None and not self._frozen:
            return labels

        if verdict == one_bar.NEEDS_ROOM:
            self._make_output(2 * int(self._states[symbol]["live"]))
            bar = open, high, low, volume, seq, split, dividend, side, features, opens, same_stamp
            return self.update(symbol, time, close, *bar)
        if verdict > admission.ACCEPTED:
            return self._not_taken(symbol, time, verdict)
        if features is not None or self._frozen:
            self._pass_features(symbol, time, labels, features)
        if verdict == one_bar.CENSORED:
            self._report_censored([_as_censored(label) for label in labels])
            return []
        return labels

    def opened(self, symbol: str) -> Window | None:
        """The window, if any, that `update` has just opened for this symbol."""
        if self._work.job[OPENED] < 0 or self._work.job[SYMBOL] != self._addresses.get(symbol):
            return None
        return self._as_windows(symbol, self._work.fresh_window())[0]

    def signal(
        self,
        symbol: str,
        time: Any,
        side: int,
        *,
        profit: float | None = None,
        stop: float | None = None,
        horizon: int | str | timedelta | None = None,
        features: Features | None = None,
    ) -> Window | None:
        """Open a window on the symbol's latest bar, whose stamp `time` must be.

        A bar may have several signals. One that repeats another's side, widths and horizon opens
        nothing and returns None, as does any while volatility warms up.
        """
        if self._config.events != "signal":
            raise SignalError('signals need the setting events = "signal"')
        if side not in (1, -1):
            raise SignalError(f"a signal's side must be +1 or -1, not {side!r:.40}")
        stamp, position = to_nanoseconds(time), self.position(symbol)
        subject = f"the signal for {symbol!r:.80} at {format_stamp(stamp)}"
        if position is None or stamp > position.time:
            raise SignalError(f"{subject} is refused: that bar has not arrived")
        if stamp < position.time:
            latest = format_stamp(position.time)
            raise LookAheadError(f"{subject} is look-ahead: the bar of {latest} came before it")
        own = checks.signal_words(self._config, profit, stop, horizon)
        frozen = None if features is None else freeze(features)
        state = self._addresses[symbol]
        result = one_bar.open_on_signal(self._work_address, state, float(side), *own)
        if result == one_bar.TOO_MANY:
            limit = one_bar.MAX_SIGNALS_PER_BAR
            raise SignalError(f"{subject} is refused: a bar takes at most {limit} signals")
        if result != one_bar.OPENED:
            return None
        window = self._as_windows(symbol, self._work.fresh_window())[0]
        if frozen is not None or symbol in self._frozen:
            held = self._frozen.setdefault(symbol, {})
            if LATEST_BAR in held:
                frozen = {**freeze(held[LATEST_BAR]), **(frozen or {})}
            if frozen is not None:
                held[stamp, window.nth], window.features = frozen, freeze(frozen)
        return window

    def _admit(self, symbol: str, time: int) -> int:
        if not isinstance(symbol, str):
            raise BarError(f"a symbol must be text, not {symbol!r:.40}")
        checks.check_first_stamp(self._config, time)
        return self._add(symbol)

    def _drop_if_empty(self, symbol: str) -> None:
        if not self._states[symbol]["bars"]:
            self._remove(symbol)

    def _not_taken(self, symbol: str, time: int, verdict: int) -> list[Label]:
        if verdict == admission.REPEAT:
            return []
        self._drop_if_empty(symbol)
        raise checks.refusal(verdict, symbol, format_stamp(time))

    def _pass_features(
        self, symbol: str, time: int, labels: list[Label], features: Features | None
    ) -> None:
        held = self._frozen.setdefault(symbol, {})
        hand_back(held, labels)
        held.pop(LATEST_BAR, None)
        if features is not None and (nth := self._work.job[OPENED]) >= 0:
            held[time, nth] = features
        if features is not None and self._config.events == "signal":
            held[LATEST_BAR] = features

    def _report_censored(self, windows: list[Window]) -> None:
        if self.on_censored is None:
            checks.report_unwatched(len(windows))
            return
        try:
            self.on_censored(windows)
        except Exception:  # the bars have counted, so raising would lose their labels
            logging.getLogger("streamlabel").exception("on_censored failed")

    def _make_output(self, rows: int) -> None:
        self._output = table = np.zeros((rows, len(ROW_FIELDS)), np.int64)
        unused = () if self._config.weights else WEIGHT_COLUMNS
        self._work.write_to(
            {name: table[:, at] for at, name in enumerate(ROW_FIELDS) if name not in unused}
        )
        self._work.job[CAPACITY] = rows


def _as_censored(row: Label) -> Window:
    place = row.symbol, row.start, row.bars - 1, row.side
    prices = row.entry, row.upper, row.lower, row.volatility
    return Window(*place, *prices, row.nth, row.features, cast(CensorReason, row.outcome))
