"""The kernel's entry points for a chunk of many symbols. All arguments are addresses or counts.

The chunk's bars are numbered by position, symbol after symbol: those of symbol s are the positions
from `bounds[s]` up to `bounds[s + 1]`. `states[s]` is the address of its state; with no such table,
every symbol starts from nothing and is forgotten afterwards.
"""

from streamlabel.kernel import interruptions, latest, suspects, variants, waiting
from streamlabel.kernel.advance import advance
from streamlabel.kernel.layout import (
    AFTER_QUOTES,
    BAR_WORDS,
    COLUMN,
    FIRST_PRICE,
    STILL_OPEN,
    TILE,
    BarRecord,
    Moments,
    State,
    Work,
)
from streamlabel.kernel.rules import clock, misprints, quotes
from streamlabel.kernel.rules.admission import (
    ACCEPTED,
    REPEAT,
    absent_word,
    all_plain,
    remember,
    verdict,
)
from streamlabel.kernel.runtime import output, queues
from streamlabel.kernel.runtime.jit import compiled, inlined, routine
from streamlabel.kernel.runtime.memory import (
    address_in,
    bytes_at,
    cells_from,
    ints_at,
    move_bytes,
    record_at,
    record_in,
    words_of,
)
from streamlabel.kernel.runtime.records import WORD

SHORT_TILE = 768
_MOMENTS_BYTES = Moments.dtype.itemsize
#: The bits of `screen`'s `sharing`: a bar may share the stamp of one in this chunk, or in the last.
WITHIN, ACROSS = 1, 2


@routine
def _load(work: Work, position: int, count: int) -> None:
    """Fill `work.bars` with the chunk's bars from this position on."""
    job = work.job
    for field in range(BAR_WORDS):
        column = cells_from(words_of(work.bars), field * COLUMN)
        if job.sources[field] == 0:
            for i in range(job.absent[field], count):
                column[i] = absent_word(field)
            job.absent[field] = max(job.absent[field], count)
            continue
        job.absent[field] = 0
        source = ints_at(job.sources[field], job.source_rows)
        if job.order:
            order = ints_at(job.order, job.source_rows)
            for i in range(count):
                column[i] = source[order[position + i]]
        else:
            source[position + count - 1]  # checked under NUMBA_BOUNDSCHECK, else nothing
            target = address_in(work.bars) + field * COLUMN * WORD
            move_bytes(target, job.sources[field] + position * WORD, count * WORD)
    if job.has_quotes:
        quotes.take_means(work.rules, work.bars, count)
        for field in range(FIRST_PRICE, AFTER_QUOTES):
            job.absent[field] = 0


@routine
def _begin_symbol(work: Work, state: State, symbol: int, symbols: int, position: int) -> None:
    job = work.job
    job.to_position = position - state.seen - state.suspect.length
    if job.signals:
        starts = ints_at(job.signal_bounds, symbols + 1)
        waiting.make_room(state, starts[symbol + 1] - starts[symbol])
        for index in range(starts[symbol], starts[symbol + 1]):
            signal = record_in(job.signals, BarRecord, index, starts[symbols])
            if not waiting.holds(state, signal):
                waiting.add(state, signal)


@routine
def _end_symbol(work: Work, state: State) -> None:
    work.job.left_waiting += state.suspect_opens  # so only the piece that owns the bar counts it
    if work.job.lists_open:
        if not work.job.shows_open:
            state.restatements.length = 0
        latest.censor(work, state, STILL_OPEN)
    output.close_up(work.job, state)


@inlined
def _note_sums(state: State, sums: Moments) -> None:
    move_bytes(address_in(sums), address_in(state.moments), _MOMENTS_BYTES)
    sums.seen = 0


@inlined
def _run_symbol(work: Work, state: State, position: int, last: int, is_kept: bool) -> bool:
    job = work.job
    live = state.live
    # Where interruptions are frequent, most of a long tile would be loaded for nothing.
    longest = TILE
    while position < last and (position < job.open_until or live or state.suspect.length):
        is_own = job.open_from <= position < job.open_until
        job.opens = is_own and not job.opens_nothing
        edge = last
        if position < job.open_until:
            edge = min(last, job.open_until if is_own else job.open_from)
        # Short tiles stay in the cache. Long ones leave fewer windows to the slower tree.
        count = min(
            edge - position, SHORT_TILE + 32 * (live // (job.variant_count + 1)), longest, TILE
        )
        _load(work, position, count)
        loaded = count
        if state.suspect.length:
            if not job.screened and not all_plain(work, state, 1):
                return False
            live = suspects.decide(work, state)
        is_suspect = misprints.is_suspect(work, state, 0)
        count = 1 if is_suspect else interruptions.bars_until_next(work, state, count)
        count = variants.bars_until_next(work, count)
        longest = count + (count >> 4) + 2 if count < loaded else min(4 * longest, TILE)
        if not job.screened and not all_plain(work, state, count):
            return False
        goes_on = is_kept or job.lists_open or job.signals or work.rules.every
        job.is_last_tile = position + count == last and not goes_on
        if is_suspect:
            suspects.hold(work, state)
        else:
            advance(work, state, count)
            live = state.live + variants.advance_all(work, count)
        position += count
        if position == job.open_from:
            _note_sums(state, job.sums_from)
        if position == job.open_until:
            _note_sums(state, job.sums_until)
    _end_symbol(work, state)
    return True


@compiled
def run(work_address: int, symbols: int, bounds_address: int, states: int, counts: int) -> bool:
    """Label a chunk, and store each symbol's number of rows in `counts`.

    Unless the job is `screened`, this gives up and returns False at any bar that is in doubt.
    """
    work = record_at(work_address, Work)
    job = work.job
    bounds = ints_at(bounds_address, symbols + 1)
    for symbol in range(symbols):
        first = bounds[symbol]
        last = bounds[symbol + 1]
        if max(first, job.open_from) >= min(last, job.open_until):
            continue
        skips = job.lead_in != 0 and first < job.open_from - job.lead_in
        if skips:
            first = job.open_from - job.lead_in
            job.has_skipped = 1
        state = work.spare
        if states:
            state = record_at(ints_at(states, symbols)[symbol], State)
        rows_before = job.rows
        open_before = state.live
        _begin_symbol(work, state, symbol, symbols, first)
        for index in range(job.variant_count):
            variant = variants.variant_at(work, index)
            variants.swap(work, variant)
            _begin_symbol(work, variant.spare, symbol, symbols, first)
            variants.swap(work, variant)
        finished = _run_symbol(work, state, first, last, states != 0)
        if skips and state.longest_step > clock.LONG_PAUSE_DAYS * work.rules.day:
            job.sums_from.seen = -1  # only the skipped steps can tell if that was a long pause
        for index in range(job.variant_count):
            variant = variants.variant_at(work, index)
            variants.swap(work, variant)
            _end_symbol(work, variant.spare)
            variants.swap(work, variant)
            interruptions.forget(variant.spare)
        if states:
            ints_at(job.tally, 1)[0] += state.live - open_before
        else:
            interruptions.forget(state)
        if not finished:
            return False
        ints_at(counts, symbols)[symbol] = job.rows - rows_before
    return True


@inlined
def _has_suspect(work: Work, last: State, count: int) -> bool:
    """Whether one waits, or may be among the bars of a plain tile."""
    if last.suspect.length or misprints.is_suspect(work, last, 0):
        return True
    may_start_afresh = work.rules.idle_from or work.job.has_more
    if may_start_afresh and misprints.any_far_from_open(work, count):
        return True
    return misprints.bars_until_suspect(work, count) < count


@compiled
def screen(
    work_address: int, symbols: int, bounds_address: int, states: int, sharing: int, verdicts: int
) -> None:
    """Store the verdict on every bar, as if they came one by one, and change no state.

    `sharing` has a byte for each symbol. In `states`, 0 is a symbol that has seen nothing.
    """
    work = record_at(work_address, Work)
    bounds = ints_at(bounds_address, symbols + 1)
    last = work.spare
    for symbol in range(symbols):
        last.seen = 0
        last.close = 0.0
        last.has_clock = 0
        last.suspect.length = 0
        if states and ints_at(states, symbols)[symbol]:
            state = record_at(ints_at(states, symbols)[symbol], State)
            last.seen = state.seen
            last.has_clock = state.has_clock
            last.clock = state.clock
            for field in range(BAR_WORDS):
                words_of(last)[field] = words_of(state)[field]
            if state.suspect.length:
                place = queues.push(last.suspect, misprints.BAR_BYTES)
                move_bytes(place, address_in(misprints.suspect_of(state)), misprints.BAR_BYTES)
        allowed = bytes_at(sharing, symbols)[symbol]
        may_share = allowed & ACROSS != 0
        for position in range(bounds[symbol], bounds[symbol + 1], SHORT_TILE):
            count = min(SHORT_TILE, bounds[symbol + 1] - position)
            result = cells_from(bytes_at(verdicts, bounds[symbols]), position)
            _load(work, position, count)
            if all_plain(work, last, count) and not _has_suspect(work, last, count):
                for i in range(count):
                    result[i] = ACCEPTED
                remember(work, last, count - 1)
                last.seen = 1
                may_share = allowed & WITHIN != 0
                continue
            for i in range(count):
                result[i] = verdict(work, last, i, may_share)
                if result[i] < REPEAT:
                    suspects.follow(work, last, i)
                    may_share = allowed & WITHIN != 0
    interruptions.forget(last)


@compiled
def count_keys(keys_address: int, size: int, bounds_address: int, limit: int) -> bool:
    """The first half of a counting sort: where each key starts. Says if they are sorted already."""
    keys = ints_at(keys_address, size)
    bounds = ints_at(bounds_address, limit + 1)
    is_sorted = True
    for row in range(size):
        bounds[keys[row] + 1] += 1
        is_sorted &= row == 0 or keys[row - 1] <= keys[row]
    for key in range(limit):
        bounds[key + 1] += bounds[key]
    return is_sorted


@compiled
def place_keys(keys_address: int, size: int, free_address: int, limit: int, target: int) -> None:
    """The second half: list the rows by key. `free` is a copy of the bounds, and is used up."""
    keys = ints_at(keys_address, size)
    free = ints_at(free_address, limit)
    order = ints_at(target, size)
    for row in range(size):
        order[free[keys[row]]] = row
        free[keys[row]] += 1
