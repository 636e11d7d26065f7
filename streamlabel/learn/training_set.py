"""The labels that later fits may need, in blocks that never change, so each is saved only once."""

from typing import Any, NamedTuple

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.learn.schedule import Schedule
from streamlabel.learn.stored import LargeValue, Pickled, State

#: Labels in a block.
BLOCK = 8192


class TrainingRows(NamedTuple):
    closed_by: Column
    x: Column
    y: Column
    weight: Column

    def take(self, rows: slice | Column) -> "TrainingRows":
        return TrainingRows(*(column[rows] for column in self))

    def in_order(self) -> "TrainingRows":
        """By `closed_by`, and then as they were."""
        if (self.closed_by[1:] >= self.closed_by[:-1]).all():
            return self
        return self.take(np.argsort(self.closed_by, kind="stable"))


class TrainingSet:
    def __init__(self, schedule: Schedule, target_type: np.dtype[Any]) -> None:
        self._schedule = schedule
        self._types: tuple[Any, ...] = np.int64, np.float64, target_type, np.float64
        self._blocks: list[LargeValue] = []
        self._latest: list[tuple[int, tuple[float, ...], Any, float]] = []

    def state(self) -> State:
        return {"blocks": self._blocks, "latest": Pickled(self._latest)}

    def restore(self, state: State) -> None:
        self._blocks = state["blocks"]
        self._latest = state["latest"]

    def add(
        self, closed_by: int, x: tuple[float, ...], y: Any, weight: float, last_fit: int, now: int
    ) -> None:
        """Keeps what the last fit had, in case that is tried again, as far as the count allows."""
        self._latest.append((closed_by, x, y, weight))
        if len(self._latest) >= BLOCK:
            self._blocks.append(LargeValue(self._latest_as_columns()))
            self._latest = []
            stamps = np.sort(np.concatenate([block.value[0] for block in self._blocks]))
            first = self._schedule.rows(stamps, last_fit).start
            first = max(first, self._schedule.rows(stamps, now).stop - 2 * self._schedule.count)
            oldest = stamps[min(first, len(stamps) - 1)]
            self._blocks = [block for block in self._blocks if block.value[0].max() >= oldest]

    def fill(self, rows: TrainingRows, now: int) -> None:
        """Begin with what fits from `now` on need of these, which are in order."""
        if oldest := self._schedule.rows(rows.closed_by, now).start:
            rows = rows.take(np.arange(oldest, len(rows.y)))  # a copy, so that the rest is freed
        for first in range(0, len(rows.y), BLOCK):
            self._blocks.append(LargeValue(tuple(rows.take(slice(first, first + BLOCK)))))

    def rows(self) -> TrainingRows | None:
        """All of them, in order. None if there are none."""
        blocks = [block.value for block in self._blocks]
        if self._latest:
            blocks.append(self._latest_as_columns())
        if not blocks:
            return None
        return TrainingRows(*map(np.concatenate, zip(*blocks, strict=True))).in_order()

    def _latest_as_columns(self) -> tuple[Column, ...]:
        columns = zip(*self._latest, strict=True)
        return tuple(np.array(own, kind) for own, kind in zip(columns, self._types, strict=True))
