"""What a stream can bring between its bars: signals, the clock, and word of a missing bar."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Literal

from streamlabel.engine import checks
from streamlabel.engine.features import freeze
from streamlabel.engine.single_bars import NO_BAR, SingleBars
from streamlabel.errors import BarError, LookAheadError, SignalError
from streamlabel.kernel import one_bar, signals
from streamlabel.kernel.rules import admission
from streamlabel.schema import BAR, BAR_COLUMNS, Bar, Features, Label, Window
from streamlabel.times import format_stamp, to_nanoseconds

_CAUSES = {
    **admission.CAUSES,
    signals.TOO_MANY: f"a bar takes at most {signals.MAX_PER_BAR} signals",
    signals.TOO_MANY_WAITING: f"{signals.MAX_WAITING:,} already wait for the symbol's bars",
}
_NUMBERS = [name for name in BAR_COLUMNS if BAR[name].is_float]


def _numbers(bar: Bar) -> dict[str, float]:
    return {name: float(value) for name in _NUMBERS if (value := getattr(bar, name)) is not None}


class BetweenBars(SingleBars):
    def advance(self, time: Any, symbol: str | None = None) -> list[Label]:
        """Say that no bar stamped at or before `time` is still to come, for one symbol or all.

        Returns the labels that the next bar would have timed out. A bar with such a stamp is
        refused from now on, unless its symbol is new.
        """
        stamp = to_nanoseconds(time)
        if stamp is time:
            checks.check_first_stamp(self._config, stamp)
        return self._tell(one_bar.CLOCK, stamp, None if symbol is None else [symbol])

    def censor(self, symbol: str, time: Any) -> None:
        """A bar with this stamp will never count: censor the open windows that it lies in."""
        self._keep(self._tell(one_bar.HOLE, to_nanoseconds(time), [symbol]))

    def revise(self, counted: Bar, revised: Bar, time: int) -> None:
        """The bar with this stamp, in nanoseconds, has counted as one version and is now another.

        It stands as it counted. The open windows that the revision changes are censored as
        `revised`. If the new version is unfit, that raises `BarError`, and nothing changes.
        """
        self.check_bar(revised, time)
        versions = {"given": _numbers(counted), "revision": _numbers(revised)}
        self._keep(self._tell(one_bar.REVISION, time, [revised.symbol], versions))

    def signal(
        self,
        symbol: str,
        time: Any,
        side: int,
        *,
        profit: float | None = None,
        stop: float | None = None,
        horizon: int | str | timedelta | None = None,
        profit_price: float | None = None,
        stop_price: float | None = None,
        cost: float | None = None,
        features: Features | None = None,
    ) -> Window | None:
        """Open a window on the symbol's first bar stamped at or after `time`.

        If that is its latest bar, the window is returned. If it is still to come, the signal waits
        for it. If a later bar has come, that raises `LookAheadError`, unless `late_signal="next"`.

        A bar may have several signals; one that repeats another's time, side and terms opens
        nothing. One that cannot have a label goes to `on_censored`, with the reason.
        """
        terms = {"side": side, "profit": profit, "stop": stop, "horizon": horizon}
        terms.update(profit_price=profit_price, stop_price=stop_price, cost=cost)
        with self._lock:
            self.take_signal(symbol, to_nanoseconds(time), terms, features)
            return next(iter(self.opened(symbol)), None)

    def take_signal(
        self, symbol: str, time: int, terms: Mapping[str, Any], features: Features | None
    ) -> Literal["taken", "repeat"]:
        """`signal`, with its `side` and other terms by name. Raises SignalError."""
        if not self._config.takes_signals:
            raise SignalError('signals need the setting events = "signal"')
        if terms["side"] not in (1, -1):
            raise SignalError(f"a signal's side must be +1 or -1, not {terms['side']!r:.40}")
        subject = f"the signal for {symbol!r:.80} at {format_stamp(time)}"
        frozen = None if features is None else freeze(features)
        ended: list[Label] = []
        try:
            with self._lock:
                self._begin()
                mode = self._prepare(dict(terms)) | one_bar.SIGNAL
                state = self._state(symbol)
                if frozen is not None:
                    self._holder(state).signals[state.signals + 1] = frozen
                elif state.features is not None:  # a refused signal may have left its own there
                    state.features.signals.pop(state.signals + 1, None)
                verdict = self._run_step(state, mode, symbol, (time, *NO_BAR))
                self._drop_if_empty(symbol)
                self._hand_over(ended)
            self._report_censored(ended)
        except BarError as error:
            raise SignalError(f"{subject} is refused: {error}") from None
        finally:
            self._keep(ended)
        if verdict == signals.LOOK_AHEAD:
            raise LookAheadError(
                f"{subject} is look-ahead: a later bar came before it. "
                'With late_signal = "next" it would enter on the next bar'
            )
        if verdict in _CAUSES:
            raise SignalError(f"{subject} is refused: {_CAUSES[verdict]}")
        return "repeat" if verdict == signals.REPEATED else "taken"

    def take_kept(self) -> list[Label]:
        """The labels that the next bar would bring along, such as a signal's on a last bar."""
        return self._tell(one_bar.CLOCK, 0, [])

    def _tell(
        self,
        mode: int,
        time: int,
        symbols: Iterable[str] | None,
        bars: Mapping[str, Mapping[str, float]] | None = None,
    ) -> list[Label]:
        labels: list[Label] = []
        try:
            with self._lock:
                self._begin()
                for place, fields in (bars or {}).items():
                    self._work.give(fields, place)
                known = self._states.keys()
                for symbol in list(known if symbols is None else known & symbols):
                    self._run_step(self._states[symbol], mode, symbol, (time, *NO_BAR))
                self._hand_over(labels)
            self._report_censored(labels)
            return labels
        except BaseException:
            self._keep(labels)
            raise
