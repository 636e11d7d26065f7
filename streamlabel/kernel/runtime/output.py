"""Writes settled windows to the caller's columns.

A window reserves a row when it opens, so a chunk's labels come out in order of start with no
sorting. Windows from earlier chunks take the next free row when they end. At the end of a symbol,
the rows of those still open are closed up.
"""

import numpy as np

from streamlabel.kernel.find.open_windows import OPEN, slot_at
from streamlabel.kernel.layout import COLUMN
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import Record, cells_at, move_bytes, words_of


@inlined
def _output(job: Record, index: int) -> tuple[int, int, int, int]:
    table = job.output_table
    return table[index, 0] * COLUMN, table[index, 1], table[index, 2], table[index, 3]


@routine
def write_block(job: Record, windows: Record, count: int, first_row: int) -> None:
    """Write windows to consecutive rows."""
    words = words_of(windows)
    for index in range(job.outputs):
        column, address, stride, size = _output(job, index)
        if size == 1:
            small = cells_at(address + first_row, np.int8)
            for k in range(count):
                small[k] = words[column + k]
        else:
            for k in range(count):
                cells_at(address + (first_row + k) * stride, np.int64)[0] = words[column + k]


@routine
def write_scattered(job: Record, windows: Record, count: int) -> None:
    """Write each window to its own `row`."""
    words = words_of(windows)
    outputs = job.outputs
    for k in range(count):
        row = windows.row[k]
        for index in range(outputs):
            column, address, stride, size = _output(job, index)
            if size == 1:
                cells_at(address, np.int8)[row] = words[column + k]
            else:
                cells_at(address + row * stride, np.int64)[0] = words[column + k]


@routine
def _move_rows(job: Record, target: int, first: int, last: int) -> None:
    if first < last:
        for index in range(job.outputs):
            _, address, stride, _ = _output(job, index)
            move_bytes(address + target * stride, address + first * stride, (last - first) * stride)


@routine
def close_up(job: Record, state: Record) -> None:
    """Remove the rows that this chunk reserved for windows that are still open."""
    first = state.used
    while first > 0 and slot_at(state, first - 1).number >= job.first_number:
        first -= 1
    holes = after = 0
    for slot in range(first, state.used):
        window = slot_at(state, slot)
        if window.at == OPEN:
            if holes:
                _move_rows(job, after - holes, after, window.row)
            holes, after = holes + 1, window.row + 1
    if holes:
        _move_rows(job, after - holes, after, job.rows)
    job.rows -= holes
