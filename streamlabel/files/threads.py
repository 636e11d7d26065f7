"""Arrow and NumPy release the GIL, so blocks and columns can be worked on side by side."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 16


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], worthwhile: bool = True
) -> Iterator[Result]:
    """`map` on several threads, never more than a few items ahead of the caller."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or not worthwhile:
        yield from map(function, chain(first, items))
        return
    threads = min(pa.cpu_count(), _MOST_THREADS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(first, items):
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def one_ahead(
    items: Iterator[Item], cancel: Callable[[], None] = lambda: None
) -> Generator[Item, None, None]:
    """The same items, each made on another thread while the caller works on the one before.

    `cancel` tells that thread to give up, once no more are wanted.
    """
    with ThreadPoolExecutor(1) as pool:
        try:
            # The first may take long, and only the main thread hears of an interrupt.
            ready = list(islice(items, 1))
            while ready:
                coming = pool.submit(list, islice(items, 1))
                yield ready.pop()
                ready = coming.result()
        finally:
            cancel()


def map_columns(function: Callable[[pa.ChunkedArray], Result], table: pa.Table) -> list[Result]:
    return list(map_ahead(function, table.columns, worthwhile=len(table) > 100_000))
