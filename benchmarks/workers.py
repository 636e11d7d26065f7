"""Long-lived workers, one a side, so that the sides can take turns on the same input."""

import json
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.agreement import Answer
from benchmarks.environments import ROOT, BenchmarkError, Environments
from benchmarks.inputs import Market

_TURN_SECONDS = 0.06
_MOST_ROUNDS = 7
#: There are at least four rounds, unless they take longer than this together.
_SLOW_ROUND_SECONDS = 12
# OpenMP's threads spin for a moment after their work, and would slow the next side.
_PAUSE_SECONDS = 0.02


@dataclass(frozen=True)
class Entry:
    """A function of a module in `benchmarks.sides`, and its options."""

    side: str
    call: str
    options: dict[str, Any] = field(default_factory=dict)

    def with_options(self, **options: Any) -> "Entry":
        return Entry(self.side, self.call, self.options | options)


class Workers:
    def __init__(self, environments: Environments, scratch: Path, quick: bool) -> None:
        self.environments, self.scratch, self.quick = environments, scratch, quick
        self._processes: dict[str, subprocess.Popen[str]] = {}
        self._notes: dict[str, str] = {}
        self._warm: set[tuple[str, str]] = set()
        self._market = scratch / "market.npz"

    def load(self, market: Market) -> None:
        """Make this the input of all entries from now on."""
        market.save(self._market)
        self._notes.clear()
        self._warm.clear()
        for side in list(self._processes):
            self.ask(side, "clear")

    def prepare(self, entry: Entry) -> str:
        """Set the entry up, once for each input, and return its note."""
        key = repr(entry)
        if key not in self._notes:
            arguments = key, entry.call, str(self._market), entry.options
            self._notes[key] = self.ask(entry.side, "prepare", *arguments)
        return self._notes[key]

    def answer(self, entry: Entry) -> Answer:
        self.prepare(entry)
        path = self.scratch / "answer.npz"
        self.ask(entry.side, "answer", repr(entry), str(path))
        self._warm.add((entry.side, entry.call))
        with np.load(path) as arrays:
            return dict(arrays)

    def race(self, entries: Sequence[Entry]) -> list[float]:
        """Each entry's best time. They take turns, so that a busy spell slows them alike."""
        for entry in entries:
            self.prepare(entry)
            if (entry.side, entry.call) not in self._warm:  # a first run may compile
                self._turn(entry)
        rounds: list[list[float]] = []
        started, budget = time.monotonic(), 1 if self.quick else 2.5
        while len(rounds) < _MOST_ROUNDS:
            # Both ways round, since memory that the last turn freed is quicker to get again.
            step = -1 if len(rounds) % 2 else 1
            rounds.append([self._turn(entry) for entry in entries[::step]][::step])
            if time.monotonic() - started > (budget if len(rounds) > 3 else _SLOW_ROUND_SECONDS):
                break
        return [min(times) for times in zip(*rounds, strict=True)]

    def _turn(self, entry: Entry) -> float:
        time.sleep(_PAUSE_SECONDS)
        return float(self.ask(entry.side, "time", repr(entry), _TURN_SECONDS))

    def ask(self, side: str, request: str, *arguments: Any) -> Any:
        if side not in self._processes:
            command = [self.environments.python(side), "-m", "benchmarks.sides", side]
            self._processes[side] = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        process = self._processes[side]
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps([request, arguments]), file=process.stdin, flush=True)
        if reply := process.stdout.readline():
            return json.loads(reply)
        self.stop(side)
        raise BenchmarkError(f"the worker of {side} ended; the cause is above")

    def stop(self, *sides: str) -> None:
        """End these workers, or all. The next request starts a new one."""
        for side in sides or list(self._processes):
            if process := self._processes.pop(side, None):
                process.kill()
                process.communicate()
