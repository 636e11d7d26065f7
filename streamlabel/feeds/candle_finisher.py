"""One symbol's candles turned into finished bars. No clock and no I/O.

The stream is quick but proves little, so a streamed candle goes out on its own only if it directly
follows the last bar and is known to be complete: the next one began on time on the same connection,
or the vendor streams nothing unfinished. All else is settled by the vendor's history.

History is always asked for from the last bar that went out. A reply that reaches back to that bar
shows that no bar is missing after it. One that does not is empty by mistake or has forgotten that
time: the question is repeated a few times, and then the hole is marked: the next bar has
`after_gap`, and its `seq` jumps.

Reaching back over a long silence takes many pages, so then only the new time is probed. Once a
probe finds a bar, the whole silence is asked for, once.
"""

import logging
import math
from collections.abc import Iterable, Sequence

from streamlabel.feeds.adjustments import Adjustment, Adjustments
from streamlabel.feeds.records import Counts
from streamlabel.feeds.resume import Resumable, last_bar_differs
from streamlabel.feeds.source import SHORT_PAGE, Candle, Source
from streamlabel.schema import Bar
from streamlabel.times import SECOND, format_stamp

log = logging.getLogger("streamlabel.feeds")

#: The pauses before a doubtful reply is asked for again. After the last, it is believed.
PATIENCE = (SECOND, 2 * SECOND, 4 * SECOND)
MAX_HELD = 1000
#: How many bars back a late correction is recognised.
REMEMBERED = 32

_MISSING = "the vendor cannot supply the bars"
_CHANGED = "a bar was corrected, or the interval or source changed,"


class CandleFinisher:
    def __init__(
        self, symbol: str, source: Source, counts: Counts, start: int, resume: Resumable | None
    ) -> None:
        """Begin with the first bar at or after `start`, or go on after `resume`."""
        self.symbol = symbol
        #: The stamp of the last bar that went out.
        self.last = resume.time if resume else start - 1
        self.adjustments = Adjustments()
        #: The next bar is held until the vendor has been asked again for its actions.
        self.wants_actions = False
        #: When to ask again after a doubtful reply.
        self.retry_at: int | None = None
        #: Traded bars in a row that history had and a live stream did not.
        self.missed_by_stream = 0
        self._source = source
        self._counts = counts
        self._begun = resume is not None
        self._seq = resume.seq if resume else None
        self._close = resume.close if resume else math.nan
        self._first = 0
        # Where the labeler stopped, until a bar has been joined to it.
        self._resumed = resume
        self._live_since: int | None = None
        self._held: dict[int, Candle] = {}
        self._followed: set[int] = set()
        # Stamps at which a bar is known to exist, though we hold no usable version of it.
        self._lacking: set[int] = set()
        self._sent: dict[int, Candle] = {}
        self._asked_through = self.last
        # A reply that reached back to the last bar had no further one up to this stamp.
        self._empty_through = self.last
        self._doubt: tuple[str, int] | None = None
        self._tries = 0

    @property
    def anchor(self) -> int:
        """Where a request for history must start."""
        return self.last if self._begun else self.last + 1

    @property
    def progress(self) -> int:
        """The stamp up to which this symbol is dealt with."""
        return max(self.last, self._asked_through)

    def probe_start(self, end: int) -> int | None:
        """Where to look for the end of a silence, if it has lasted more than a page."""
        page = self._source.page * self._source.interval
        if self._asked_through - self.last <= page or self._knows_of_bar(end):
            return None
        # With an overlap where that costs no request, since history may trail the market.
        overlap = min(page, SHORT_PAGE * self._source.interval) // 2
        return min(self._asked_through + 1, end - overlap)

    def has_crossed(self, time: int) -> bool:
        """Whether bars have gone out on both sides of this moment."""
        return self._begun and self._first < time <= self.last

    def connect(self, now: int) -> None:
        self._live_since = now
        self.missed_by_stream = 0

    def disconnect(self) -> None:
        """What is held may have missed its last update or a correction."""
        self._lacking.update(self._held)
        self._held.clear()
        self._followed.clear()
        self._live_since = None

    def take_update(self, candle: Candle, on_time: bool) -> None:
        """Take an update from the stream. It is on time if its interval has only just begun."""
        self.missed_by_stream = 0
        if on_time:
            self._followed.add(candle.time - self._source.interval)
        if candle.time <= self.last:
            self._note_correction(candle)
        elif candle.volume == 0 and not self._source.dense:
            pass  # Whether an untraded interval has a bar is for history to say.
        elif not candle.is_sound:
            self._held.pop(candle.time, None)
            self._lacking.add(candle.time)
        elif not self._is_stale(candle, self._held.get(candle.time)):
            self._held[candle.time] = candle
            if len(self._held) > MAX_HELD:
                self._followed.discard(self._held.pop(next(iter(self._held))).time)

    def take_streamed(self, end: int) -> list[Bar]:
        """The bars stamped up to `end` for which the stream alone is proof."""
        bars = []
        while self._resumed is None and self._begun:
            candle = self._held.get(self.last + self._source.interval)
            if candle is None or candle.time > end or not self._is_complete(candle):
                break
            if self._holds_for_actions(candle):
                break
            bars.append(self._release(candle))
        if bars:
            self._forget_past()
        return bars

    def take_given(self, candles: Iterable[Candle]) -> list[Bar]:
        """Bars that need no proof, such as a file's."""
        self._resumed = None
        return [
            self._release(candle, _MISSING if self._follows_hole(candle, True) else None)
            for candle in candles
        ]

    def note_no_bars(self, end: int) -> None:
        """History has no further bar up to `end`."""
        self._asked_through = end
        self._doubt = None
        self.retry_at = None

    def silent_through(self, margin: int) -> int | None:
        """A stamp after the last bar, up to which no bar is still to come and none is missing.

        History may trail the market, so the last `margin` of what it has shown is left out.
        """
        through = self._empty_through - margin
        if self._source.dense or not self._begun or self.adjustments.missed:
            return None
        if through < self.last + self._source.interval or self._knows_of_bar(through):
            return None
        return through

    def needs_history(self, end: int, now: int, trusted_silence: int) -> bool:
        """Whether history must be asked about the bars stamped up to `end`.

        While the stream is up, a silent symbol is looked up ever less often, but at least once in
        `trusted_silence`.
        """
        if self.wants_actions or end < self.last + (self._source.interval if self._begun else 1):
            self.retry_at = None
            return False
        if self.retry_at is not None:
            return now >= self.retry_at
        unasked = end - self._asked_through
        watched = self._live_since is not None and self._live_since <= self._asked_through
        if not watched or self._knows_of_bar(end):
            return unasked > 0
        return unasked >= max(1, min(self._asked_through - self.last, trusted_silence))

    def take_fetched(self, reply: Sequence[Candle], end: int, now: int) -> list[Bar]:
        """The bars stamped up to `end`, given what history has from `anchor` on."""
        known = [candle for candle in reply if candle.time <= self.last]
        for candle in known:
            self._note_correction(candle)
        interval = self._source.interval
        differs = self._resumed is not None and last_bar_differs(self._resumed, reply, interval)
        reaches_back = bool(known if self._begun else reply)
        bars: list[Bar] = []
        believed = False
        for candle in self._best_versions(reply, end):
            if self._holds_for_actions(candle):
                return bars
            hole = self._follows_hole(candle, reaches_back)
            if (hole or not (reaches_back or self._begun)) and not believed:
                if self._wait_for_better("hole", now):
                    return bars
                believed = True
            fault = None
            if differs:
                fault = _CHANGED
            elif hole:
                fault = _MISSING
            bars.append(self._release(candle, fault))
            reaches_back = True
            differs = False
        self._forget_past()
        overdue = self._source.dense and self.last + interval <= end
        lagging = self._knows_of_bar(end) or (self._begun and (overdue or not reply))
        if lagging and all(c.time <= end for c in reply) and self._wait_for_better("lag", now):
            return bars
        if reaches_back and not differs:
            self._empty_through = end
        self.note_no_bars(end)
        return bars

    def _best_versions(self, reply: Sequence[Candle], end: int) -> list[Candle]:
        best = {}
        for candle in reply:
            if not self.last < candle.time <= end:
                continue
            if candle.is_sound:
                best[candle.time] = candle
            else:
                self._lacking.add(candle.time)
        if self._live_since is not None and not self._held:
            since = self._live_since
            self.missed_by_stream += sum(c.time >= since and c.volume != 0 for c in best.values())
        for time, held in self._held.items():
            if time in best:
                # Volume only grows within a bar, so the version with more of it is the later one.
                if held.volume > best[time].volume:
                    best[time] = held
            elif self.last < time <= end and self._is_complete(held):
                best[time] = held
            elif time <= end:
                self._lacking.add(time)
        return [best[time] for time in sorted(best)]

    def _follows_hole(self, candle: Candle, reaches_back: bool) -> bool:
        if not self._begun or candle.time - self.last <= self._source.interval:
            return False
        lacking = any(self.last < time < candle.time for time in self._lacking)
        return lacking or self._source.dense or not reaches_back

    def _wait_for_better(self, doubt: str, now: int) -> bool:
        """Set `retry_at`, unless this same doubt has used up our patience."""
        if self._doubt == (doubt, self.last):
            self._tries += 1
        else:
            self._doubt = (doubt, self.last)
            self._tries = 0
        if self._tries >= len(PATIENCE):
            self.retry_at = None
            return False
        self.retry_at = now + PATIENCE[self._tries]
        return True

    def _holds_for_actions(self, candle: Candle) -> bool:
        self.wants_actions = self._begun and self.adjustments.may_lack_split(
            candle, self.last, self._close, self._source.interval
        )
        return self.wants_actions

    def _release(self, candle: Candle, fault: str | None = None) -> Bar:
        if self._begun:
            change = self.adjustments.before(candle, self.last, self._close)
        else:
            change = Adjustment()
            self._first = candle.time
        if cause := fault or change.fault:
            self._report_hole(cause, candle.time)
        if self._seq is None:
            self._seq = 0
        elif fault:
            self._seq += 2
        else:
            self._seq += 1
        self.last = candle.time
        self._begun = True
        self._resumed = None
        self._close = candle.close
        self.adjustments.missed = False
        self._sent[candle.time] = candle
        if len(self._sent) > REMEMBERED:
            del self._sent[next(iter(self._sent))]
        self._counts.bars += 1
        return candle.as_bar(self._seq, change.split, change.dividend, after_gap=bool(cause))

    def _report_hole(self, fault: str, until: int) -> None:
        self._counts.holes += 1
        log.warning(
            "%s: %s between %s and %s, so its open windows are censored",
            *(self.symbol, fault, format_stamp(self.last), format_stamp(until)),
        )

    def _note_correction(self, candle: Candle) -> None:
        sent = self._sent.get(candle.time)
        if sent is None:
            changed = candle.time > min(self._sent, default=self.last) and candle.volume > 0
        else:
            # A value that one version lacks is NaN, and no difference.
            revised = any(abs(new - old) > 0 for new, old in zip(candle[2:], sent[2:], strict=True))
            changed = revised and not self._is_stale(candle, sent)
        if not changed:
            return
        self._sent[candle.time] = candle
        self._counts.late_corrections += 1
        count = self._counts.late_corrections
        if count <= 10 or count % 100 == 0:
            log.warning(
                "%s: the bar of %s was corrected after the grace period; no label is revised "
                "(%d so far)",
                self.symbol,
                format_stamp(candle.time),
                count,
            )

    def _is_stale(self, candle: Candle, known: Candle | None) -> bool:
        """Whether this is an earlier, unfinished version of a bar, sent again."""
        partial = not self._source.streams_finished_bars
        return partial and known is not None and candle.volume < known.volume

    def _is_complete(self, candle: Candle) -> bool:
        return self._source.streams_finished_bars or candle.time in self._followed

    def _knows_of_bar(self, end: int) -> bool:
        return any(self.last < time <= end for time in (*self._held, *self._lacking))

    def _forget_past(self) -> None:
        self._held = {time: held for time, held in self._held.items() if time > self.last}
        self._followed = {time for time in self._followed if time > self.last}
        self._lacking = {time for time in self._lacking if time > self.last}
