"""The life of each symbol: admitted, held up by a doubtful stamp, idle, closed, back again.

Nothing here reads a clock or a file of its own, so the same input always has the same effect.

`clock` is the market's event time. It serves only to notice idle symbols and to excuse long
pauses. An idle symbol is censored and put on the shelf *with* its state, and its next bar takes it
off again, so its labels depend on its own bars alone, however the symbols were interleaved.
"""

import heapq
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from streamlabel.config import Config
from streamlabel.errors import BarError, InputError, LookAheadError, SignalError, StaleBarError
from streamlabel.history.ticks import BarBuilder
from streamlabel.records import CensorReason
from streamlabel.service.inputs import Bar, Close, Signal, Trade, check_symbol
from streamlabel.service.labelers import Labelers
from streamlabel.service.output import Output
from streamlabel.service.settings import IntakeSettings
from streamlabel.service.track import NEVER, Saved, Track
from streamlabel.times import DAY, duration_nanoseconds, format_stamp


class Market:
    """A method for an input says whether it counted, or raises InputError."""

    def __init__(
        self,
        configs: Sequence[Config],
        settings: IntakeSettings,
        output: Output,
        look_up: Callable[[str], Saved | None],
        complain: Callable[[InputError], object],
    ) -> None:
        self.labelers = Labelers(configs, settings.max_open_windows, output)
        self.tracks: dict[str, Track] = {}
        self.clock = NEVER
        #: The symbols that have a bar or trade held.
        self.holding: set[str] = set()
        self._changed: set[str] = set()
        #: Symbols that have left memory since the last checkpoint. None means forgotten.
        self._shelf: dict[str, Saved | None] = {}
        self._look_up, self._complain = look_up, complain
        self._builder = BarBuilder(settings.trade_bars) if settings.trade_bars else None
        self._max_symbols = settings.max_symbols
        self._max_jump = duration_nanoseconds(settings.max_jump)
        spans = [duration_nanoseconds(c.max_idle) for c in configs if c.max_idle]
        self._max_idle = max(spans) if len(spans) == len(configs) else None
        self._small_step = (self._max_idle or 2 * DAY) // 2
        #: A heap with one entry for each symbol, no later than when it was last heard from.
        self._quiet: list[tuple[int, str]] = []
        self._watched: dict[str, int] = {}

    def bar(self, symbol: str, time: int, bar: Bar) -> bool:
        track = self.tracks.get(symbol)
        if track is None:
            return self._on_arrival(symbol, time, bar, self.bar)
        self._changed.add(symbol)
        if track.held_bar or track.held_trade or abs(time - track.time) > self._max_jump:
            if self._waits(symbol, time, bar, track):
                return False
            track = self.tracks[symbol]
        return self._label(symbol, time, bar, track)

    def trade(self, symbol: str, time: int, trade: Trade) -> bool:
        if self._builder is None:
            raise BarError("the service builds no bars from trades: set trade_bars")
        track = self.tracks.get(symbol)
        if track is None:
            return self._on_arrival(symbol, time, trade, self.trade)
        self._changed.add(symbol)
        if self._waits(symbol, time, trade, track):
            return False
        return self._build(symbol, time, trade, self.tracks[symbol])

    def signal(self, symbol: str, time: int, signal: Signal) -> bool:
        track = self.tracks.get(symbol)
        if track is None:
            raise SignalError(f"the signal for {symbol!r:.80} is refused: it has no live bars")
        self._changed.add(symbol)
        if track.held_bar and track.held_bar.time == time:
            self._release(symbol, track)
        elif track.held_bar and time == track.time:
            raise LookAheadError(f"the signal for {symbol!r} is look-ahead: a later bar is held")
        return self.labelers.signal(symbol, time, signal, track)

    def close(self, symbol: str, time: int | None, close: Close) -> bool:
        track = self.find(symbol)
        if track is None or (time is not None and track.latest > time):
            return False
        if symbol in self.tracks:
            self._remove(symbol, close.reason)
        self._shelf[symbol] = None if close.forget else Saved(_gravestone(track), live=False)
        return True

    def find(self, symbol: str) -> Track | None:
        """The symbol's track, even if it is closed or idle."""
        if symbol in self.tracks:
            return self.tracks[symbol]
        saved = self._shelved(symbol)
        return saved.track if saved else None

    def shelve_idle(self) -> None:
        if self._max_idle is None:
            return
        since, idle = self.clock - self._max_idle, []
        while self._quiet and self._quiet[0][0] < since:
            heard, symbol = heapq.heappop(self._quiet)
            if self._watched.get(symbol) != heard:
                continue
            del self._watched[symbol]
            if symbol in self.tracks and self.tracks[symbol].heard < since:
                idle.append(symbol)
            elif symbol in self.tracks:
                self._watch(symbol)
        for symbol in sorted(idle):
            self._shelf[symbol] = saved = self._save(symbol, live=False)
            self._remove(symbol, "idle")
            saved.track.reported = True

    def retire(self, name: str) -> None:
        for symbol, track in self.tracks.items():
            self.labelers.close_under(name, symbol, "closed", track)
        self._changed.update(self.tracks)

    def changes(self) -> dict[str, Saved | None]:
        """Each symbol that has changed since `forget_changes`."""
        live = {name: self._save(name, live=True) for name in self._changed if name in self.tracks}
        return self._shelf | live

    def forget_changes(self) -> None:
        self._shelf.clear()
        self._changed.clear()

    def restore(self, symbol: str, saved: Saved) -> None:
        self.tracks[symbol] = track = replace(saved.track)
        self.labelers.restore(symbol, saved.snapshots)
        if self._builder and saved.trades:
            self._builder.restore_symbol(symbol, saved.trades)
        if track.held:
            self.holding.add(symbol)
        if track.heard != NEVER:
            self._watch(symbol)

    def _label(self, symbol: str, time: int, bar: Bar, track: Track) -> bool:
        last = track.time
        is_next = time > last or track.precedes(time, bar)
        if not is_next and time == last and bar.nth < track.nth:
            raise _stale(symbol, time, "it is older than the symbol's last bar")
        if fault := self.labelers.update(symbol, time, bar, track):
            self._complain(fault)
        if not is_next:
            return False
        if track.bars:
            if time - last > track.widest * DAY:
                track.note_step(time - last)
            # A stamp moves the clock only once a neighbour vouches for it.
            vouched = time if time - last <= self._small_step else last
            if vouched > self.clock:
                self.clock = vouched
        track.time, track.seq, track.nth, track.close = time, bar.seq, bar.nth, bar.close
        track.bars += 1
        track.heard = time if time > self.clock else self.clock
        track.reported = False
        return True

    def _build(self, symbol: str, time: int, trade: Trade, track: Track) -> bool:
        assert self._builder is not None
        if _is_repeat(trade, track):
            return False
        built = self._builder.update(symbol, time, trade.price, trade.size, trade.seq)
        if track.trade_time != NEVER:
            track.note_step(time - track.trade_time)
        track.trade_time, track.trade_seq = time, trade.seq
        track.heard = max(time, self.clock)
        if built is not None:
            prices = {name: getattr(built, name) for name in ("open", "high", "low", "close")}
            bar = Bar(time=built.time, volume=built.volume, seq=built.seq, **prices)
            try:
                self._label(symbol, built.time, bar, track)
            except InputError as error:
                self._complain(error)
        return True

    def _on_arrival(
        self, symbol: str, time: int, item: Bar | Trade, take: Callable[..., bool]
    ) -> bool:
        """Bring a symbol into memory, and keep it there only if its item is accepted."""
        check_symbol(symbol)
        saved = self._shelved(symbol) or Saved(Track(), live=False)
        track = saved.track
        if isinstance(item, Bar):
            is_new = track.precedes(time, item)
        else:
            is_later = time > track.trade_time or (item.seq is not None and time == track.latest)
            is_new = is_later and not _is_repeat(item, track)
        if not is_new and time == track.latest:
            return False
        if not is_new:
            raise _stale(symbol, time, "it is older than the last before the symbol was closed")
        if len(self.tracks) >= self._max_symbols:
            raise BarError(f"{symbol!r} is refused: max_symbols ({self._max_symbols:,}) is reached")
        self.restore(symbol, saved)
        try:
            counted = take(symbol, time, item)
        except InputError:
            self.tracks[symbol].featured, self.tracks[symbol].reported = False, True
            self._remove(symbol, "closed")
            raise
        self._shelf.pop(symbol, None)
        self._watch(symbol)
        return counted

    def _waits(self, symbol: str, time: int, item: Bar | Trade, track: Track) -> bool:
        """Hold a stamp that leaps ahead until the next one confirms it or shows it to be wrong."""
        if held := track.held:
            assert isinstance(held.time, int)
            if replace(item, time=time) == held:
                return True
            if time >= held.time:
                self._release(symbol, track)
            elif time > track.latest:
                self._unhold(symbol, track)
                self._complain(_astray(symbol, held.time, time))
        if track.bars <= 1 and not track.widest and track.floor < time:
            if track.latest - time > self._max_jump:
                self._complain(_astray(symbol, track.latest, time))
                self._remove(symbol, "gap")
                self.tracks[symbol] = Track(floor=track.floor, featured=track.featured, heard=time)
                self._changed.add(symbol)
                self._watch(symbol)
                return False
            if not track.bars and track.floor == track.latest:
                return False
        if not track.leaps(time, self.clock, self._max_jump):
            return False
        if isinstance(item, Bar):
            track.held_bar = replace(item, time=time)
        else:
            track.held_trade = replace(item, time=time)
        self.holding.add(symbol)
        return True

    def _release(self, symbol: str, track: Track) -> None:
        held = track.held
        assert held is not None and isinstance(held.time, int)
        self._unhold(symbol, track)
        try:
            if isinstance(held, Bar):
                self._label(symbol, held.time, held, track)
            else:
                self._build(symbol, held.time, held, track)
        except InputError as error:
            self._complain(error)

    def _unhold(self, symbol: str, track: Track) -> None:
        track.held_bar = track.held_trade = None
        self.holding.discard(symbol)

    def _remove(self, symbol: str, reason: CensorReason) -> None:
        self.labelers.close(symbol, reason, self.tracks.pop(symbol))
        self.holding.discard(symbol)
        self._changed.discard(symbol)
        if self._builder and symbol in self._builder.symbols:
            self._builder.forget(symbol)

    def _save(self, symbol: str, live: bool) -> Saved:
        saved = Saved(self.tracks[symbol], live, self.labelers.snapshots(symbol))
        if self._builder and symbol in self._builder.symbols:
            saved.trades = self._builder.snapshot_symbol(symbol)
        return saved

    def _shelved(self, symbol: str) -> Saved | None:
        return self._shelf[symbol] if symbol in self._shelf else self._look_up(symbol)

    def _watch(self, symbol: str) -> None:
        heard = self.tracks[symbol].heard
        if self._max_idle is not None and heard < self._watched.get(symbol, heard + 1):
            self._watched[symbol] = heard
            heapq.heappush(self._quiet, (heard, symbol))


def _gravestone(track: Track) -> Track:
    place = track.time, track.seq, track.nth, track.close
    return Track(*place, trade_time=track.trade_time, trade_seq=track.trade_seq, floor=track.latest)


def _is_repeat(trade: Trade, track: Track) -> bool:
    return trade.seq is not None and track.trade_seq is not None and trade.seq <= track.trade_seq


def _stale(symbol: str, time: int, cause: str) -> StaleBarError:
    return StaleBarError(f"the input for {symbol!r} at {format_stamp(time)} is refused: {cause}")


def _astray(symbol: str, wrong: int, following: int) -> BarError:
    return BarError(
        f"the input for {symbol!r} at {format_stamp(wrong)} is dropped: it is stamped far ahead "
        f"of the one that followed it, at {format_stamp(following)}"
    )
