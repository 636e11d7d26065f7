"""The life of each symbol: admitted, held up by a doubtful stamp, idle, closed, back again.

Nothing here reads a clock or a file of its own, so the same input always has the same effect.

`clock` is the market's event time. It serves only to notice idle symbols and to excuse long
pauses. An idle symbol is censored and put on the shelf *with* its state, and its next bar takes it
off again, so its labels depend on its own bars alone, however the symbols were interleaved.
"""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from streamlabel.bars.builder import BarBuilder
from streamlabel.config import Config
from streamlabel.errors import BarError, InputError, LookAheadError, SignalError, StaleBarError
from streamlabel.schema import Bar, CensorReason
from streamlabel.service.inputs import Close, Signal, Trade, check_symbol
from streamlabel.service.processing.idle import IdleWatch
from streamlabel.service.processing.labelers import Labelers
from streamlabel.service.processing.output import Output
from streamlabel.service.processing.symbol_state import NEVER, Saved, Track
from streamlabel.service.settings import IntakeSettings
from streamlabel.times import DAY, duration_nanoseconds
from streamlabel.wire.stamps import stamp_text


class OldGroundError(StaleBarError):
    """A numbering sender has gone back, as it does to resume, to input that we seem to have had."""


class Market:
    """A method for an input says whether it counted (None: it is held), or raises InputError."""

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
        #: For the caller to set: the numbering sender, if any, of the input at hand.
        self.sender = ""
        #: For the caller to read and reset: how many held items have counted after all.
        self.released = 0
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
        self._idle = IdleWatch(self.tracks)

    def bar(self, symbol: str, time: int, bar: Bar) -> bool | None:
        track = self.tracks.get(symbol)
        if track is None:
            return self._on_arrival(symbol, time, bar, self.bar)
        self._changed.add(symbol)
        if track.held_bar or track.held_trade or abs(time - track.time) > self._max_jump:
            if self._waits(symbol, time, bar, track):
                return None
            track = self.tracks[symbol]
        return self._label(symbol, time, bar, track)

    def trade(self, symbol: str, time: int, trade: Trade) -> bool | None:
        if self._builder is None:
            raise BarError("the service builds no bars from trades: set trade_bars")
        track = self.tracks.get(symbol)
        if track is None:
            return self._on_arrival(symbol, time, trade, self.trade)
        self._changed.add(symbol)
        if self._waits(symbol, time, trade, track):
            return None
        return self._build(symbol, time, trade, self.tracks[symbol])

    def signal(self, symbol: str, time: int, signal: Signal) -> bool:
        if symbol not in self.tracks:
            saved = self._shelved(symbol)
            if not (saved and saved.snapshots and time == saved.track.time):
                raise SignalError(f"the signal for {symbol!r:.80} is refused: it has no live bars")
            self._admit(symbol, saved)
        track = self.tracks[symbol]
        self._changed.add(symbol)
        if track.held_bar and track.held_bar.time == time:
            self._release(symbol, track)
        elif track.held_bar and time == track.time:
            raise LookAheadError(f"the signal for {symbol!r} is look-ahead: a later bar is held")
        if opened := self.labelers.signal(symbol, time, signal, track):
            track.reported, track.heard = False, max(track.heard, self.clock)
        return opened

    def close(self, symbol: str, time: int | None, close: Close) -> bool:
        track = self.find(symbol)
        if track is None or (time is not None and track.latest > time):
            return False
        if held := track.held:
            is_covered = time is None or int(held.time) <= time
            if symbol in self.tracks and is_covered and not close.forget:
                self._release(symbol, track)
            else:
                self._complain(_dropped(symbol, int(held.time), "the symbol was closed"))
        if symbol in self.tracks:
            self._remove(symbol, close.reason)
        self._shelf[symbol] = None if close.forget else Saved(track.gravestone(), live=False)
        return True

    def held_for(self, sender: str) -> list[str]:
        return sorted(name for name in self.holding if self.tracks[name].held_for == sender)

    def confirm(self) -> None:
        """The sender has no more to send, and so nothing that contradicts what is held for it."""
        for symbol in self.held_for(self.sender):
            self._changed.add(symbol)
            self._release(symbol, self.tracks[symbol])

    def find(self, symbol: str) -> Track | None:
        """The symbol's track, even if it is closed or idle."""
        if symbol in self.tracks:
            return self.tracks[symbol]
        saved = self._shelved(symbol)
        return saved.track if saved else None

    def shelve_idle(self) -> None:
        if self._max_idle is None:
            return
        since = self.clock - self._max_idle
        for symbol in self._idle.pop_silent(since):
            track = self.tracks[symbol]
            if track.held and int(track.held.time) <= self.clock:  # the market has borne it out
                self._changed.add(symbol)
                self._release(symbol, track)
            if track.heard >= since:
                self._watch(symbol)
                continue
            self._shelf[symbol] = self._save(symbol, live=False)
            self._remove(symbol, "idle")
            track.reported = True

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
        self._watch(symbol)

    def _label(self, symbol: str, time: int, bar: Bar, track: Track) -> bool:
        last = track.time
        is_next = time > last or track.precedes(time, bar)
        try:
            if not is_next and (time <= track.floor or (time == last and bar.nth < track.nth)):
                raise _stale(symbol, time, "it is older than the symbol's last bar")
            fault = self.labelers.update(symbol, time, bar, track)
        except StaleBarError as error:
            raise self._judge(error, time, bar, track) from None
        if fault:
            self._complain(self._judge(fault, time, bar, track))
        if not is_next:
            return False
        if time > last:
            track.previous = last
        if last == NEVER:
            track.first = time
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
        track.reported, track.sender = False, self.sender
        return True

    def _build(self, symbol: str, time: int, trade: Trade, track: Track) -> bool:
        assert self._builder is not None
        if track.repeats(trade):
            return False
        try:
            built = self._builder.update(symbol, time, trade.price, trade.size, trade.seq)
        except StaleBarError as error:
            raise self._judge(error, time, trade, track) from None
        if track.trade_time != NEVER:
            track.note_step(time - track.trade_time)
        track.trade_time, track.trade_seq = time, trade.seq
        track.heard, track.sender = max(time, self.clock), self.sender
        if built is not None:
            prices = {name: getattr(built, name) for name in ("open", "high", "low", "close")}
            bar = Bar(time=built.time, volume=built.volume, seq=built.seq, **prices)
            try:
                self._label(symbol, built.time, bar, track)
            except InputError as error:
                self._complain(error)
        return True

    def _judge(self, error: InputError, time: int, item: Bar | Trade, track: Track) -> InputError:
        """Tell a sender that resumes from one whose input is out of order, or conflicts."""
        resumes = isinstance(error, StaleBarError) and self.sender not in ("", track.sender)
        if resumes and (isinstance(item, Trade) or track.may_have_had(time, item)):
            return OldGroundError(error)
        return error

    def _check(self, symbol: str, time: int, item: Bar | Trade) -> None:
        """Raise InputError if the item is unfit in itself, so that it has no say about others."""
        if isinstance(item, Bar):
            self.labelers.check(symbol, time, item)
        elif self._builder:
            self._builder.update("", time, item.price, item.size)
            self._builder.forget("")
        try:
            msgspec.msgpack.encode(replace(item, time=time))
        except (ValueError, OverflowError):
            raise BarError(f"the input for {symbol!r} has broken text or a huge number") from None

    def _on_arrival(
        self, symbol: str, time: int, item: Bar | Trade, take: Callable[..., bool | None]
    ) -> bool | None:
        """Bring a symbol into memory, unless its item is refused."""
        check_symbol(symbol)
        saved = self._shelved(symbol)
        if saved is not None:
            track = saved.track
            if isinstance(item, Bar):
                is_new = track.precedes(time, item)
            else:
                is_later = time > track.trade_time or (
                    item.seq is not None and time == track.latest
                )
                is_new = is_later and not track.repeats(item)
            if not is_new and time == track.latest:
                return False
            if not is_new:
                cause = "it is older than the last before the symbol was closed"
                raise self._judge(_stale(symbol, time, cause), time, item, track)
            self._check(symbol, time, item)
        was_forgotten = symbol in self._shelf
        self._admit(symbol, saved or Saved(Track(), live=False))
        try:
            return take(symbol, time, item)
        except InputError:
            if saved is None:
                self._remove(symbol, "closed")
                if was_forgotten:
                    self._shelf[symbol] = None
            raise

    def _admit(self, symbol: str, saved: Saved) -> None:
        if len(self.tracks) >= self._max_symbols:
            raise BarError(f"{symbol!r} is refused: max_symbols ({self._max_symbols:,}) is reached")
        self.restore(symbol, saved)
        self._shelf.pop(symbol, None)
        self._changed.add(symbol)

    def _waits(self, symbol: str, time: int, item: Bar | Trade, track: Track) -> bool:
        """Hold a stamp that leaps ahead until the next one confirms it or shows it to be wrong."""
        following = "it is stamped far ahead of the one that followed it"
        if held := track.held:
            self._check(symbol, time, item)
            if replace(item, time=time) == held:
                track.held_for = self.sender or track.held_for
                return True
            if time >= int(held.time):
                self._release(symbol, track)
            elif time > track.latest:
                self._unhold(symbol, track)
                self._complain(_dropped(symbol, int(held.time), following))
        if track.bars <= 1 and not track.widest and track.floor < time:
            if track.latest - time > self._max_jump:
                self._check(symbol, time, item)
                self._complain(_dropped(symbol, track.latest, following))
                self._remove(symbol, "gap")
                fresh = Track(floor=track.floor, featured=track.featured)
                self.restore(symbol, Saved(fresh, live=False))
                self._changed.add(symbol)
                return False
            if not track.bars and track.floor == track.latest:
                return False
        if not track.leaps(time, self.clock, self._max_jump):
            return False
        self._check(symbol, time, item)
        if isinstance(item, Bar):
            track.held_bar = replace(item, time=time)
        else:
            track.held_trade = replace(item, time=time)
        track.held_for = self.sender
        self.holding.add(symbol)
        return True

    def _release(self, symbol: str, track: Track) -> None:
        held = track.held
        assert held is not None
        self._unhold(symbol, track)
        try:
            if isinstance(held, Bar):
                self.released += self._label(symbol, int(held.time), held, track)
            else:
                self.released += self._build(symbol, int(held.time), held, track)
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
        if self._max_idle is not None:
            self._idle.add(symbol)


def _stale(symbol: str, time: int, cause: str) -> StaleBarError:
    return StaleBarError(f"the input for {symbol!r} at {stamp_text(time)} is refused: {cause}")


def _dropped(symbol: str, time: int, cause: str) -> BarError:
    return BarError(f"the input for {symbol!r} at {stamp_text(time)} is dropped: {cause}")
