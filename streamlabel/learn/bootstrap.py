"""The sequential bootstrap, without working out every label's chance before every draw.

A label's chance is in proportion to the uniqueness that it would have among those drawn so far.
Draws only ever lower that. So candidates are picked by their uniqueness at the start of a round,
and each is kept with the ratio of its uniqueness now to that. This is rejection sampling: the draws
have exactly the chances of the definition, and each costs only the length of its own window.
"""

from typing import Any

import numpy as np

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.kernel.runtime.jit import compiled
from streamlabel.learn.label_rows import LabelRows
from streamlabel.learn.overlap import Segments

MAX_DRAWS = 10**9
_LEAST_ROUND = 256


def sequential_bootstrap(
    labels: Any,
    size: int | None = None,
    seed: int | np.random.Generator | None = 0,
    *,
    bars: Any = None,
) -> Column:
    """Positions of rows, drawn with replacement, that avoid overlap with those drawn before.

    Windows overlap only within a symbol. Rows without a label are never drawn.

    Args:
        labels: a pandas, Polars or Arrow table of labels, in any order.
        size: the number of draws; by default the number of labels.
        seed: for NumPy's generator, or a generator. None gives other draws each time.
        bars: as for `uniqueness`.
    """
    rows = LabelRows(labels)
    count = len(rows.positions)
    size = count if size is None else size
    if not isinstance(size, int | np.integer) or not 0 <= size <= MAX_DRAWS:
        raise ConfigError(f"size: must be a whole number up to {MAX_DRAWS:,}, not {size!r:.40}")
    if size and not count:
        raise InputError("there are no labels to draw from")
    random = np.random.default_rng(seed)
    segments = Segments(rows, bars)
    # The windows that each segment would be in, with one more drawn.
    concurrency = np.ones(len(segments.lengths))
    draws = np.empty(size, np.int64)
    drawn = 0
    while drawn < size:
        chances = segments.uniqueness(concurrency)
        tries = max(min(count, size) // 4, drawn // 2, _LEAST_ROUND)
        candidates = random.choice(count, tries, p=chances / chances.sum())
        needed = random.random(tries) * chances[candidates] * segments.durations[candidates]
        first = segments.first[candidates]
        beyond = segments.beyond[candidates]
        is_kept = np.zeros(tries, bool)
        _keep(first, beyond, needed, segments.lengths, concurrency, is_kept)
        kept = candidates[is_kept][: size - drawn]
        draws[drawn : drawn + len(kept)] = kept
        drawn += len(kept)
    return np.asarray(rows.positions[draws])


@compiled
def _keep(first: Any, beyond: Any, needed: Any, lengths: Any, concurrency: Any, kept: Any) -> None:
    """Draw each candidate in turn whose share of its bars is still above what is `needed`."""
    for candidate in range(len(first)):
        own_lengths = lengths[first[candidate] : beyond[candidate]]
        own_concurrency = concurrency[first[candidate] : beyond[candidate]]
        share = 0.0
        for segment in range(len(own_lengths)):
            share += own_lengths[segment] / own_concurrency[segment]
            if share > needed[candidate]:
                kept[candidate] = True
                break
        if kept[candidate]:
            for segment in range(len(own_concurrency)):
                own_concurrency[segment] += 1
