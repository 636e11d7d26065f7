"""Two instruments under one symbol, such as a share on two exchanges."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.errors import InputError
from streamlabel.names import DEFAULT_SYMBOL
from streamlabel.tables.values import factorize
from streamlabel.vendors import NO_VENDOR, Conventions, instrument, suffix_of

#: Each row's index, and the distinct values that it points to.
Coded = tuple[Column, Sequence[Any]]


class Spans:
    """The first and last stamp of each symbol under each value of a column, such as an exchange."""

    def __init__(self, spans: Iterable[Sequence[Any]] = ()) -> None:
        self._spans: dict[Any, dict[str, tuple[Any, Any]]] = defaultdict(dict)
        #: The first chunk has shown that the column gives suffixes.
        self._tells = False
        self.add(spans)

    def add(self, spans: Iterable[Sequence[Any]]) -> None:
        for symbol, value, first, last in spans:
            if suffix := suffix_of(value):
                known = self._spans[symbol].get(suffix, (first, last))
                self._spans[symbol][suffix] = min(first, known[0]), max(last, known[1])

    def overlap(self) -> bool:
        """Values that only follow one another are one series, as a future's contracts may be."""
        return any(
            later[0] <= earlier[1]
            for own in self._spans.values()
            for earlier, later in itertools.pairwise(sorted(own.values()))
        )

    def tell_apart(self, name: str, spans: list[Any], last: Callable[[str], Any] | None) -> bool:
        """Whether the column gives suffixes. A stream cannot look ahead: its first chunk decides.

        `last` knows a stream's symbols, also those from before it was restored.
        """
        if not self._spans:
            self.add(spans)
            suffixed = (_name(own, tail) for own, tails in self._spans.items() for tail in tails)
            self._tells = self.overlap() or bool(last and any(map(last, suffixed)))
        elif not self._tells:
            for symbol, value, *_ in spans:
                own, suffix = self._spans[symbol], suffix_of(value)
                # Only the value that the symbol had last may go on.
                if own and suffix and suffix != max(own, key=own.__getitem__):
                    raise undecided(name, f"{symbol!r:.40} has a second value in")
            self.add(spans)
        return self._tells


def spans_of(symbols: Coded, values: Coded, time: Column) -> list[Any]:
    # Neighbours are mostly alike, and of a run in order of time only the ends matter.
    inner = (np.diff(symbols[0]) == 0) & (np.diff(values[0]) == 0) & (time[1:] >= time[:-1])
    rows = np.flatnonzero(~(np.append(False, inner) & np.append(inner, False)))[: len(time)]
    time = time[rows]
    pairs, named = _pairs((symbols[0][rows], symbols[1]), (values[0][rows], values[1]))
    first, last = (np.full(len(named), end) for end in (time.max(initial=0), time.min(initial=0)))
    np.minimum.at(first, pairs, time)
    np.maximum.at(last, pairs, time)
    return [(*pair, *span) for pair, *span in zip(named, first, last, strict=True)]


def undecided(name: str, cause: str) -> InputError:
    return InputError(
        f"{cause} the column {name!r:.60}. Say from the first chunk on whether it tells "
        f"instruments apart, by fields={{'suffix': {name!r:.60}}} or {{'suffix': None}}"
    )


def _pairs(symbols: Coded, values: Coded) -> tuple[Column, list[tuple[Any, Any]]]:
    known = [*values[1], None]
    count = len(known)
    pairs, distinct = factorize(symbols[0].astype(int) * count + values[0].astype(int) % count)
    return pairs, [(symbols[1][n // count], known[n % count]) for n in distinct]


def _name(symbol: Any, suffix: Any, vendor: Conventions = NO_VENDOR) -> str:
    return instrument("" if symbol == DEFAULT_SYMBOL else symbol, suffix, vendor) or DEFAULT_SYMBOL


def with_suffixes(symbols: Coded, values: Coded, vendor: Conventions) -> tuple[list[Any], Column]:
    """Sorted symbols such as BP:LSE, and each row's code."""
    pairs, named = _pairs(symbols, values)
    names = [_name(own, tail, vendor) for own, tail in named]
    distinct, numbers = np.unique(names, return_inverse=True)
    return distinct.tolist(), numbers[pairs]
