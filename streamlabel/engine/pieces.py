"""How threads share a chunk."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import Column

T = TypeVar("T")
R = TypeVar("R")

#: Threads that share a symbol may each run its volatility from the start, so more gain little.
MAX_THREADS = 8
#: Below this many bars a thread, starting it costs more than it saves.
BARS_PER_THREAD = 50_000
#: After so many of its time constants, an EWM has forgotten its start even in a flat market.
_MEMORY = 800


@dataclass(frozen=True)
class Piece:
    """One thread's share: the windows that open at the positions from `first` up to `last`."""

    first: int
    last: int
    #: Its first row of output. No earlier piece can need that one.
    row: int
    #: If not 0, volatility starts only so many bars before `first`.
    lead_in: int = 0


def default_threads(bars: int) -> int:
    if bars < 2 * BARS_PER_THREAD:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS, bars // BARS_PER_THREAD)


def in_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """`map`, with this thread among those that do the work."""
    if threads == 1 or len(items) < 2:
        return list(map(function, items))
    # A pool of our own, since one that outlives the call would not survive a fork.
    with ThreadPoolExecutor(threads - 1) as pool:
        results = {at: pool.submit(function, items[at]) for at in range(1, len(items))}
        own = {0: function(items[0])}
        for at in reversed(results):
            if results[at].cancel():
                own[at] = function(items[at])
        return [own[at] if at in own else results[at].result() for at in range(len(items))]


def symbol_edges(bounds: Column, threads: int) -> list[int]:
    """The symbols at which about equal shares start, and then the number of symbols."""
    even = np.arange(1, threads) * bounds[-1] // threads
    nearest = np.abs(bounds[:, None] - even).argmin(axis=0)
    return sorted({0, *nearest.tolist(), len(bounds) - 1})


def by_symbol(bounds: Column, threads: int, spare_rows: Column | None = None) -> list[Piece]:
    """Pieces of whole symbols. Each symbol may need so many rows beside one for each bar."""
    if threads == 1:
        return [Piece(0, int(bounds[-1]), 0)]
    rows = bounds if spare_rows is None else bounds + np.append(0, spare_rows.cumsum())
    return [
        Piece(int(bounds[first]), int(bounds[last]), int(rows[first]))
        for first, last in pairwise(symbol_edges(bounds, threads))
    ]


def by_position(
    bounds: Column, config: Config, threads: int, columns: int, is_plain: bool
) -> list[Piece]:
    """Pieces that take about equally long. `is_plain`: nothing but prices decides a window."""
    size = int(bounds[-1])
    # Weights depend on all of a symbol's windows, and a period's opens after its last bar.
    if threads == 1 or size == 0 or config.weights or config.every:
        return by_symbol(bounds, threads if size else 1)
    has_one_symbol = len(bounds) == 2
    lead_in = _lead_in(config, size // threads) if is_plain else 0
    cuts = np.arange(1, threads) * size // threads
    if has_one_symbol and not lead_in:
        shares = np.cumsum((1 - _cost_of_catching_up(config, columns)) ** np.arange(threads))
        cuts = (shares[:-1] / shares[-1] * size).astype(np.int64)
    # No window opens during the warm-up, so a piece can write where its rows will stay.
    unused = config.warmup if lead_in and has_one_symbol and config.volatility == "ewm" else 0
    edges = pairwise(sorted({0, *cuts.tolist(), size}))
    return [Piece(first, last, max(first - unused, 0), lead_in) for first, last in edges]


def _lead_in(config: Config, share: int) -> int:
    """For rules whose only memory is an EWM."""
    if config.events != "every_bar" or config.indicators or config.volatility in ("atr", "afml"):
        return 0
    bars = config.warmup + int(_MEMORY / config.alpha)
    return bars if 2 * bars < share else 0


def _cost_of_catching_up(config: Config, columns: int) -> float:
    """A thread first runs volatility and events up to its piece, at this share of a bar's cost."""
    if config.events == "cusum":
        return 0.55
    return 0.35 if columns < 8 else 0.15
