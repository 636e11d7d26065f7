"""What a whole process costs: the time to its first label, and its peak memory."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.agreement import DisagreementError
from benchmarks.environments import PEERS, ROOT, BenchmarkError
from benchmarks.inputs import walk
from benchmarks.tables import duration, figure, verdict
from benchmarks.workers import Entry, Workers

_PRICES = "import numpy as np; close = 100 + np.sin(np.arange(200.0)) + np.arange(200) / 5\n"
_SERIES = """
import pandas as pd
close = pd.Series(close, pd.date_range("2020-01-01", periods=200))
"""
_FRAME = f"""{_PRICES}{_SERIES}
import streamlabel as sl
print(sl.label(close)["label"].tolist()[:100])
"""
_STREAM = f"""{_PRICES}
import streamlabel as sl
labeler = sl.Labeler()
labels = [found for bar in enumerate(close.tolist()) for found in labeler.update("S", *bar)]
print([found.label for found in sorted(labels, key=lambda found: found.start)][:100])
"""
# Its Rust engine has nothing to compile or to load from a cache.
_VECTORBT = f"""{_PRICES}{_SERIES}
import vectorbt as vbt
widths = 2 * close.pct_change().ewm(span=20, min_periods=20).std().to_numpy()
labels = vbt.BOLB.run(close, 10, widths, widths, engine="rust").labels
print(labels.astype(int).tolist()[20:120])
"""
_TOOLS = f"""{_PRICES}{_SERIES}
import streamlabel as sl
from streamlabel.learn import sequential_bootstrap
labels = sl.label(close)
sl.sweep(close, profit=[1, 2, 3], stop=[1, 2, 3])
sl.label_trends(close)
sl.backtest(labels, close)
sequential_bootstrap(labels)
sl.build_bars(close.to_frame("price"), "tick:10")
"""
_HELP_SECONDS = 0.3


def _run(workers: Workers, side: str, *arguments: str, **variables: str) -> tuple[float, str]:
    command = [workers.environments.python(side), *arguments]
    # Every side starts from compiled bytecode, however it was installed.
    bytecode = str(workers.scratch / "bytecode")
    variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
    started = time.perf_counter()
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        raise BenchmarkError(f"a new process of {side} failed; the cause is above")
    return time.perf_counter() - started, done.stdout


@dataclass(frozen=True)
class FirstLabel:
    header = ("work", "vectorbt", "ours", "ratio", "target")

    key: str
    work: str
    script: str
    #: numba's cache is empty; we run from a wheel that was built on this machine.
    is_first: bool = False
    from_wheel: bool = False
    target: float | None = None

    def measure(self, workers: Workers) -> list[str]:
        self._round(workers, is_first=False)  # fills the caches
        repeats = 1 if workers.quick else 3
        rounds = [self._round(workers, self.is_first) for _ in range(repeats)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        ratio = theirs / ours
        times = duration(theirs), duration(ours)
        return [self.work, *times, f"{figure(ratio)}x", verdict(ratio, self.target)]

    def _round(self, workers: Workers, is_first: bool) -> tuple[float, float]:
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=workers.scratch)} if is_first else {}
        script = self.script
        if self.from_wheel:
            script = _on_wheel(script, workers.scratch)
        ours, our_labels = _run(workers, "ours", "-c", script, **cache)
        theirs, their_labels = _run(workers, "vectorbt", "-c", _VECTORBT, **cache)
        if our_labels != their_labels:
            raise DisagreementError(f"we printed {our_labels} and vectorbt {their_labels}")
        return ours, theirs


@dataclass(frozen=True)
class FirstTools:
    """The research tools from a wheel, on an empty cache and then on whatever they left there."""

    header = FirstLabel.header

    key: str

    def measure(self, workers: Workers) -> list[str]:
        script = _on_wheel(_TOOLS, workers.scratch)
        _run(workers, "ours", "-c", script, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=workers.scratch))
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=workers.scratch)}
        first, later = (_run(workers, "ours", "-c", script, **cache)[0] for _ in range(2))
        work = "new process through five research tools, first after an install"
        ratio = f"{figure(first / later)}x the time of a later run"
        return [work, "", duration(first), ratio, verdict(first / later, 1.5, at_most=True)]


def _on_wheel(script: str, scratch: Path) -> str:
    return f"import sys; sys.path.insert(0, {_installed(scratch)!r})\n{script}"


@functools.cache
def _installed(scratch: Path) -> str:
    """The folder of an unpacked wheel."""
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", scratch]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    shutil.unpack_archive(next(scratch.glob("*.whl")), scratch / "site", "zip")
    return str(scratch / "site")


@dataclass(frozen=True)
class Help:
    header = FirstLabel.header

    key: str
    command: tuple[str, ...]

    def measure(self, workers: Workers) -> list[str]:
        words = ("streamlabel", *self.command, "--help")
        seconds = min(_run(workers, "ours", "-m", *words)[0] for _ in range(5))
        result = "met" if seconds < _HELP_SECONDS else "**missed**"
        return [f"`{' '.join(words)}`", "", duration(seconds), "", f"{_HELP_SECONDS} s {result}"]


def starts() -> Iterator[FirstLabel | FirstTools | Help]:
    for key, call, script in (("label", "`label`", _FRAME), ("update", "`update`", _STREAM)):
        work = f"new process to first label by {call}"
        yield FirstLabel(f"warm-{key}", f"{work}, any later run", script, target=2)
        yield FirstLabel(f"wheel-{key}", f"{work}, first after an install", script, True, True, 1)
        yield FirstLabel(f"cold-{key}", f"{work}, where it must compile", script, True)
    yield FirstTools("wheel-tools")
    yield Help("help", ())
    yield Help("help-label", ("label",))
    yield Help("help-serve", ("serve",))


@dataclass(frozen=True)
class PeakMemory:
    header = ("work", "by", "after a run on 1,000 bars", "peak", "growth per bar")

    key: str
    work: str
    bars: int
    entry: Entry

    def measure(self, workers: Workers) -> list[str]:
        """In a new worker. The growth includes the input."""
        side = self.entry.side
        if side == "ours":  # fill the cache, or the peak would be the compiler's
            self._peak(workers, 1000)
        workers.stop(side)
        before, peak = self._peak(workers, 1000), self._peak(workers, self.bars)
        return [
            f"{self.bars:,} bars; {self.work}",
            PEERS[side].name if side in PEERS else "streamlabel",
            *(f"{size / 1e6:,.0f} MB" for size in (before, peak)),
            f"{(peak - before) / self.bars:.0f} bytes",
        ]

    def _peak(self, workers: Workers, bars: int) -> int:
        workers.load(walk(1, bars))
        workers.prepare(self.entry)
        workers.ask(self.entry.side, "time", repr(self.entry), 0)
        return int(workers.ask(self.entry.side, "peak_memory"))


def peaks(scale: float) -> Iterator[PeakMemory]:
    bars, label_only = int(10_000_000 * scale), Entry("ours", "label", {"columns": ["label"]})
    yield PeakMemory("label", "label only", bars, label_only)
    yield PeakMemory("vectorbt", "label only", bars, Entry("vectorbt", "kernels"))
    yield PeakMemory("records", "15 columns", bars, Entry("ours", "label"))
    yield PeakMemory("finmlkit", "4 arrays", bars, Entry("finmlkit", "kernels"))
    yield PeakMemory("ml4t", "7 columns", bars, Entry("ml4t", "public"))
