"""A bar that may be a misprint waits for the next. `rules/misprints.py` says which those are.

A table takes the same way as a stream, and never looks ahead:

1. `hold` puts the suspect aside, and the symbol stays as it was before it. Signals wait, and the
   clock ends nothing, since what the bar means for a deadline is not known yet.
2. The next bar comes to `decide` before anything else. The suspect then goes through `advance`, as
   a tile of one, with its fate:

       BORNE_OUT   it counts. Its labels could not be known before the next bar
       MISPRINTED  it is a hole. Only its stamp, its `seq` and its split or the like are believed
       REPLACED    the next bar is another version of it, so it leaves no trace

3. The next bar takes its own turn, and may be a suspect itself.

Whatever its fate, a suspect uses up an ordinal. So ordinals keep in step with a chunk's positions,
and the features that are held for it need not move.
"""

from streamlabel.kernel import latest, variants
from streamlabel.kernel.advance import advance
from streamlabel.kernel.layout import (
    BAR_WORDS,
    BORNE_OUT,
    COLUMN,
    MISPRINTED,
    REPLACED,
    UNSUSPECTED,
    Bars,
    State,
    Work,
)
from streamlabel.kernel.rules import misprints
from streamlabel.kernel.rules.admission import remember
from streamlabel.kernel.rules.misprints import BAR_BYTES, suspect_of
from streamlabel.kernel.runtime import output, queues
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import address_in, ints_at, move_bytes, words_of


@inlined
def _copy_out(bars: Bars, i: int, address: int) -> None:
    for field in range(BAR_WORDS):
        ints_at(address, BAR_WORDS)[field] = words_of(bars)[field * COLUMN + i]


@routine
def hold(work: Work, state: State) -> None:
    """Make the tile's first bar wait."""
    _copy_out(work.bars, 0, queues.push(state.suspect, BAR_BYTES))
    state.suspect_opens = work.job.opens
    output.flag_next_bar(work.job, state, work.job.suspects)


@routine
def decide(work: Work, state: State) -> int:
    """Deal with the suspect, now that the tile's first bar has come. The tile is left as it was.

    Returns how many windows are open, the variants' included.
    """
    rules = work.rules
    bars = work.bars
    job = work.job
    if misprints.replaces_suspect(state, bars, 0):
        work.fate = REPLACED
    elif misprints.shows_misprint(rules, state, bars, 0):
        work.fate = MISPRINTED
        output.flag_next_bar(job, state, job.misprints)
    else:
        work.fate = BORNE_OUT
    closes = misprints.closes_before(rules, state, bars, 0)
    _copy_out(bars, 0, address_in(work.deciding))
    work.deciding_ordinal = state.seen + 1

    latest.load(suspect_of(state), bars)
    # So that the next bar is not compared with a misprint.
    bars.close[0], bars.bid_close[0], bars.ask_close[0] = closes
    queues.drop(state.suspect, 1)
    has_more = job.has_more
    has_quotes = job.has_quotes
    opens = job.opens
    job.has_more = job.has_quotes = 1  # it may have come in a call with other columns
    job.opens = state.suspect_opens
    job.is_last_tile = 0
    state.suspect_opens = 0
    advance(work, state, 1)
    live = state.live + variants.advance_all(work, 1)

    job.has_more = has_more
    job.has_quotes = has_quotes
    job.opens = opens
    work.fate = UNSUSPECTED
    latest.load(work.deciding, bars)
    return live


@routine
def follow(work: Work, last: State, i: int) -> None:
    """For screening: do to the latest bar and the suspect what taking the tile's bar `i` would."""
    bars = work.bars
    if last.suspect.length:
        closes = misprints.closes_before(work.rules, last, bars, i)
        if not misprints.replaces_suspect(last, bars, i):
            move_bytes(address_in(last), address_in(suspect_of(last)), BAR_BYTES)
            last.seen = 1
        last.close, last.bid_close, last.ask_close = closes
        queues.drop(last.suspect, 1)
    if misprints.is_suspect(work, last, i):
        _copy_out(bars, i, queues.push(last.suspect, BAR_BYTES))
    else:
        remember(work, last, i)
        last.seen = 1
