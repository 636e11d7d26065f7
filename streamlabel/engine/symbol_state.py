"""One symbol's state, as Python sees it."""

import ctypes

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.engine.features import HeldFeatures
from streamlabel.kernel import one_bar, packing
from streamlabel.kernel.layout import BarRecord, Queue, State, WindowRecord
from streamlabel.kernel.runtime.memory import address_of

_WORDS = State.words()
_SEEN, _BARS, _LIVE = map(State.word, ("seen", "bars", "live"))
_SIGNALS, _OUTSIDE = map(State.word, ("signals", "outside"))
_ADDRESS, _OLDEST, _LENGTH = map(Queue.word, ("address", "oldest", "length"))
_WAITING_QUEUE, _SUSPECT_QUEUE = map(State.word, ("waiting", "suspect"))
_WAITING = _WAITING_QUEUE + _LENGTH
_SUSPECTS = _SUSPECT_QUEUE + _LENGTH


class SymbolState:
    """A `layout.State`, and the features that go with it."""

    __slots__ = ("_work", "address", "features", "record", "words")

    def __init__(self, work: int) -> None:
        """`work` is the address of a `Work` record with the symbol's rules."""
        self._work = work
        # As plain words, since NumPy walks a record's fields to make it and to give its address.
        words = np.zeros(_WORDS, np.int64)
        self.address = address_of(words)
        self.words = words.data
        self.record = np.frombuffer(self.words, State.dtype)
        self.features: HeldFeatures | None = None

    @property
    def seen(self) -> int:
        return self.words[_SEEN]

    @property
    def bars(self) -> int:
        return self.words[_BARS]

    @property
    def live(self) -> int:
        return self.words[_LIVE]

    @property
    def signals(self) -> int:
        return self.words[_SIGNALS]

    @property
    def waiting(self) -> int:
        return self.words[_WAITING]

    @property
    def latest(self) -> int:
        """The ordinal of the latest bar that counted."""
        return self.words[_SEEN] - 1 - self.words[_OUTSIDE]

    @property
    def has_suspect(self) -> bool:
        return self.words[_SUSPECTS] != 0

    @property
    def next_ordinal(self) -> int:
        return self.words[_SEEN] + self.words[_SUSPECTS]

    @property
    def may_open(self) -> list[int]:
        """The ordinals of the bars that may yet open a window: the latest, and any suspect."""
        return [self.latest, *range(self.seen, self.next_ordinal)]

    @property
    def is_empty(self) -> bool:
        return not (self.next_ordinal or self.words[_WAITING])

    @property
    def most_rows(self) -> int:
        """How many rows of output it may need, beside one for each new bar."""
        spare = one_bar.SPARE_ROWS * (1 + self.words[_SUSPECTS])
        return self.words[_LIVE] + self.words[_WAITING] + spare

    def newest_windows(self, count: int) -> Column:
        """A copy of the newest open windows, oldest first."""
        windows = np.zeros(min(count, self.live), WindowRecord.dtype)
        packing.copy_newest_windows(self._work, self.address, address_of(windows), len(windows))
        return windows

    def waiting_signals(self) -> Column:
        """A copy of the signals that wait, as `layout.Bar`s, in the order in which they enter."""
        signals = self._bars_in(_WAITING_QUEUE)
        return signals[np.lexsort((signals["seq"], signals["time"]))]

    def suspect(self) -> Column:
        """A copy of the `layout.Bar` that may be a misprint. It is empty if none waits."""
        return self._bars_in(_SUSPECT_QUEUE)

    def _bars_in(self, queue: int) -> Column:
        size = BarRecord.dtype.itemsize
        start = self.words[queue + _ADDRESS] + self.words[queue + _OLDEST] * size
        return np.frombuffer(
            ctypes.string_at(start, self.words[queue + _LENGTH] * size), BarRecord.dtype
        )

    def needed_features(self) -> HeldFeatures | None:
        """Those of open windows, of waiting signals, and of the bars that may yet open a window."""
        if self.features is None:
            return None
        windows = self.newest_windows(self.live)
        ordinals = [*windows["ordinal"].tolist(), *self.may_open]
        signals = windows["signal"].tolist()
        if self.words[_WAITING]:
            signals += self.waiting_signals()["seq"].tolist()
        return self.features.pruned(ordinals, signals)

    def held_features(self) -> HeldFeatures:
        """For adding to. Call it before the kernel runs, as it drops those of ended windows."""
        if self.features is not None and self.features.is_crowded:
            self.features = self.needed_features()
        if self.features is None:
            self.features = HeldFeatures()
        return self.features
