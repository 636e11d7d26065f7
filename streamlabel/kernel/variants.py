"""Other widths and horizons that are run in step with a job's own.

Each variant has its own job, rules and open windows. It takes its turn on every tile, and finds
the bars completed, and volatility and the search tables worked out, by those before it.
"""

from streamlabel.kernel import interruptions
from streamlabel.kernel.advance import advance
from streamlabel.kernel.layout import Setup, Work
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import ints_at, record_at, words_of

_SWAPPED_WORDS = Setup.word("given")


@inlined
def variant_at(work: Work, index: int) -> Setup:
    return record_at(ints_at(work.job.variants, work.job.variant_count)[index], Setup)


@routine
def swap(work: Work, variant: Setup) -> None:
    """Exchange their jobs and rules. Doing so again ends the variant's turn."""
    ours = words_of(work)
    theirs = words_of(variant)
    for field in range(_SWAPPED_WORDS):
        ours[field], theirs[field] = theirs[field], ours[field]


@routine
def bars_until_next(work: Work, count: int) -> int:
    for index in range(work.job.variant_count):
        variant = variant_at(work, index)
        swap(work, variant)
        count = interruptions.bars_until_next(work, variant.spare, count)
        swap(work, variant)
    return count


@routine
def advance_all(work: Work, count: int) -> int:
    """After the job's own turn. Returns how many of their windows are open."""
    live = 0
    for index in range(work.job.variant_count):
        variant = variant_at(work, index)
        variant.job.opens = work.job.opens
        swap(work, variant)
        advance(work, variant.spare, count)
        swap(work, variant)
        live += variant.spare.live
    return live
