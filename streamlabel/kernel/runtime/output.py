"""Writes settled windows to the caller's columns.

A window reserves a row when it opens, so a chunk's labels come out in order of start with no
sorting. Windows from earlier calls take the next free row when they end. At the end of a symbol,
the rows of those still open are closed up.
"""

from streamlabel.kernel.find.slots import NO_ROW, OPEN, slot_at, window_at
from streamlabel.kernel.layout import COLUMN, Bars, Job, Output, State, Windows
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import (
    bytes_at,
    cells_from,
    ints_at,
    move_bytes,
    record_in,
    words_of,
)
from streamlabel.kernel.runtime.records import WORD


@inlined
def output_at(job: Job, index: int) -> Output:
    return record_in(job.outputs, Output, index, job.output_count)


@routine
def write_block(job: Job, windows: Windows, count: int, first_row: int) -> None:
    """Write windows to consecutive rows."""
    for index in range(job.output_count):
        output = output_at(job, index)
        values = cells_from(words_of(windows), output.column * COLUMN)
        if output.size == 1:
            small = cells_from(bytes_at(output.address, job.capacity), first_row)
            for k in range(count):
                small[k] = values[k]
        else:
            step = output.stride // WORD
            words = cells_from(ints_at(output.address, job.capacity * step), first_row * step)
            for k in range(count):
                words[k * step] = values[k]


@routine
def write_scattered(job: Job, windows: Windows, count: int) -> None:
    """Write each window to its own `row`."""
    for k in range(count):
        row = windows.row[k]
        for index in range(job.output_count):
            output = output_at(job, index)
            value = words_of(windows)[output.column * COLUMN + k]
            if output.size == 1:
                bytes_at(output.address, job.capacity)[row] = value
            else:
                step = output.stride >> 3
                ints_at(output.address, job.capacity * step)[row * step] = value


@routine
def write_bars(job: Job, bars: Bars, count: int, position: int) -> None:
    """Write what was derived from bars to their positions."""
    for index in range(job.bar_output_count):
        output = record_in(job.bar_outputs, Output, index, job.bar_output_count)
        target = cells_from(ints_at(output.address, job.source_rows), position)
        for i in range(count):
            target[i] = words_of(bars)[output.column * COLUMN + i]


@inlined
def flag_next_bar(job: Job, state: State, column: int) -> None:
    """Write a 1 at the position of the symbol's next bar, if the job has this column of bytes."""
    if column:
        bytes_at(column, job.source_rows)[state.seen + job.to_position] = 1


@routine
def _move_rows(job: Job, target: int, first: int, last: int) -> None:
    for index in range(job.output_count if first < last else 0):
        output = output_at(job, index)
        start = output.address
        stride = output.stride
        if stride == output.size:
            move_bytes(start + target * stride, start + first * stride, (last - first) * stride)
            continue
        for row in range(last - first):  # the cells of other columns lie between
            move_bytes(start + (target + row) * stride, start + (first + row) * stride, WORD)


@routine
def close_up(job: Job, state: State) -> None:
    """Remove the rows that this call reserved for windows that are still open."""
    first = state.used
    left = job.reserved
    while left:
        first -= 1
        left -= slot_at(state, first).at == OPEN
    holes = 0
    after = 0
    for slot in range(first, state.used):
        window = slot_at(state, slot)
        if window.at != OPEN:
            continue
        if holes:
            _move_rows(job, after - holes, after, window.row)
        if job.left_open_positions:
            positions = ints_at(job.left_open_positions, job.capacity)
            positions[job.left_open] = window_at(state, slot).ordinal + job.to_position
        job.left_open += 1
        holes += 1
        after = window.row + 1
        window.row = NO_ROW
    if holes:
        _move_rows(job, after - holes, after, job.rows)
    job.rows -= holes
    job.reserved = 0
