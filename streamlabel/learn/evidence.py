"""The model's margin over the better baseline, and its standard error, in bounded memory.

Labels are not independent trials: windows that overlap share their returns, and symbols move
together. But long stretches of time are nearly independent. So the error is that of batch means:

1. Each label is added to the slot of time in which it became known, whatever its symbol. When there
   are too many slots, they double in length. An empty slot is not kept, so nights cost nothing.
2. To give an error, the slots are joined into blocks that are long beside the windows, so that few
   windows reach from one block into the next.
3. The error follows from how the model's lead varies between the blocks.
4. A regressor's baseline, the mean so far, is poor while it is being learned. A constant 0 beats it
   on pure noise, block after block. So what the baseline lost to the best constant is error too.
"""

import math
import operator
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.learn import stored
from streamlabel.learn.knowledge import last_of_each
from streamlabel.learn.stored import State

#: A block lasts at least this many times the mean length of the windows.
WINDOWS_IN_BLOCK = 4
#: With fewer blocks, their spread is too uncertain to give an error.
LEAST_BLOCKS = 10
#: More would add little, and longer ones also allow for slow changes, as of volatility.
MOST_BLOCKS = 40
MOST_SLOTS = 256

#: Some labels' count, and the summed hits or squared errors of the model and of each baseline.
Sums = list[float]
_COUNT, _MODEL, _MAJORITY, _LAST_LABEL = range(4)
_STORED = ("_shift", "_length", "_targets", "_squares")


class Margin(NamedTuple):
    margin: float
    error: float
    #: How many labels they rest on.
    judged: int


class Evidence:
    def __init__(self, is_regressor: bool) -> None:
        self._is_regressor = is_regressor
        #: A stamp's slot is the stamp without its last `_shift` bits.
        self._slots: dict[int, Sums] = {}
        self._shift = 0
        #: The windows' summed lengths, in nanoseconds.
        self._length = 0.0
        #: The sum of a regressor's targets, and of their squares.
        self._targets = 0.0
        self._squares = 0.0

    def state(self) -> State:
        return {"slots": list(self._slots.items()), **stored.attributes(self, _STORED)}

    def restore(self, state: State) -> None:
        self._slots = dict(state["slots"])
        stored.set_attributes(self, _STORED, state)

    def add(
        self,
        model: float,
        majority: float,
        last_label: float,
        start: int,
        known: int,
        target: float = 0.0,
    ) -> None:
        """One label's three hits or squared errors, its times and, for a regressor, its target."""
        self._length += known - start
        if target:
            self._targets += target
            self._squares += target * target
        slot = known >> self._shift
        sums = self._slots.get(slot)
        if sums is None:
            self._slots[slot] = [1.0, model, majority, last_label]
            while len(self._slots) > MOST_SLOTS:
                self._double_slots()
        else:
            sums[_COUNT] += 1.0
            sums[_MODEL] += model
            sums[_MAJORITY] += majority
            sums[_LAST_LABEL] += last_label

    def add_many(self, figures: Column, start: Column, known: Column, target: Column) -> None:
        """`add` for the first labels, in order of `known`. `figures` has three rows."""
        self._length = float((known - start).sum(dtype=float))
        self._targets = float(target.sum())
        self._squares = float(np.square(target).sum())
        stamps = known[last_of_each(known)]
        # A slot that is shorter than every step joins no labels.
        if len(stamps) > MOST_SLOTS:
            self._shift = int(np.diff(stamps).min()).bit_length() - 1
        while len(stamps := stamps[last_of_each(stamps >> self._shift)]) > MOST_SLOTS:
            self._shift += 1
        edges = np.append(0, known.searchsorted(stamps, "right"))
        sums = np.vstack([np.diff(edges), np.add.reduceat(figures, edges[:-1], axis=1)])
        self._slots = dict(zip((stamps >> self._shift).tolist(), sums.T.tolist(), strict=True))

    def margin(self) -> Margin:
        """Above 0 where the model is better. The error is NaN until there are enough blocks."""
        if not self._slots:
            return Margin(math.nan, math.nan, 0)
        total = reduce(_joined, self._slots.values())
        count = total[_COUNT]
        better = min if self._is_regressor else max
        baseline = better(_MAJORITY, _LAST_LABEL, key=total.__getitem__)
        lead = (total[_MODEL] - total[baseline]) / count
        blocks = self._blocks(count)
        error = math.nan
        if len(blocks) >= LEAST_BLOCKS:
            residuals = [sums[_MODEL] - sums[baseline] - lead * sums[_COUNT] for sums in blocks]
            unbiased = math.sqrt(len(blocks) / (len(blocks) - 1))
            error = math.hypot(*residuals) / count * unbiased
        if not self._is_regressor:
            return Margin(lead, error, int(count))
        model_loss = total[_MODEL] / count
        baseline_loss = total[baseline] / count
        mean = self._targets / count
        constant_loss = self._squares / count - mean * mean
        if not math.isnan(error):
            error = math.hypot(error, max(baseline_loss - constant_loss, 0))
        # From mean squares to their roots: b - m = (b² - m²) / (b + m).
        roots = math.sqrt(baseline_loss) + math.sqrt(model_loss)
        margin = math.sqrt(baseline_loss) - math.sqrt(model_loss)
        return Margin(margin, error / roots if roots else error, int(count))

    def _double_slots(self) -> None:
        self._shift += 1
        doubled: dict[int, Sums] = {}
        for slot, sums in self._slots.items():
            twin = doubled.get(slot >> 1)
            doubled[slot >> 1] = sums if twin is None else _joined(twin, sums)
        self._slots = doubled

    def _blocks(self, count: float) -> list[Sums]:
        """Each ends once it is long enough and has its share of the labels."""
        least_length = WINDOWS_IN_BLOCK * self._length / count
        blocks: list[Sums] = []
        opened = 0
        for slot, sums in sorted(self._slots.items()):
            stamp = slot << self._shift
            is_long = stamp - opened >= least_length
            if not blocks or (is_long and blocks[-1][_COUNT] >= count / MOST_BLOCKS):
                blocks.append(sums)
                opened = stamp
            else:
                blocks[-1] = _joined(blocks[-1], sums)
        # Nothing has ended the last one, so it may be short.
        blocks[-2:] = [reduce(_joined, blocks[-2:])]
        return blocks


def _joined(first: Sums, second: Sums) -> Sums:
    return list(map(operator.add, first, second))
