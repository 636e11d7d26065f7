"""Joins pieces of text, for the service's messages. All arguments are addresses or counts."""

from streamlabel.kernel.runtime.jit import compiled
from streamlabel.kernel.runtime.memory import ints_at, move_bytes


@compiled
def join_rows(
    text: int, bounds: int, pieces: int, table: int, columns: int, rows: int, target: int
) -> int:
    """Write the pieces that a table names, a row after the other. Returns how many bytes.

    The table holds a column after the other. Each piece is followed in `text` by one byte that is
    not its own, and `bounds` has where each starts and then where the text ends.
    """
    starts = ints_at(bounds, pieces + 1)
    chosen = ints_at(table, columns * rows)
    written = 0
    for row in range(rows):
        for column in range(columns):
            piece = chosen[column * rows + row]
            size = starts[piece + 1] - starts[piece] - 1
            move_bytes(target + written, text + starts[piece], size)
            written += size
    return written
