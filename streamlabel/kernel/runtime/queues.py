"""A queue of records of one size, in memory that follows its length."""

from streamlabel.kernel.layout import Queue
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import allocate, bytes_at, move_bytes, release


@inlined
def item(queue: Queue, index: int, size: int) -> int:
    """The address of a record; 0 is the oldest."""
    bytes_at(queue.address, queue.length)[index]  # checked under NUMBA_BOUNDSCHECK, else nothing
    return queue.address + (queue.oldest + index) * size


@inlined
def push(queue: Queue, size: int) -> int:
    """Add a record at the end, and return its address for the caller to fill."""
    if queue.oldest + queue.length == queue.capacity:
        reserve(queue, 2 * queue.length + 8, size)
    queue.length += 1
    return item(queue, queue.length - 1, size)


@inlined
def drop(queue: Queue, count: int) -> None:
    """Forget the oldest."""
    queue.oldest += count
    queue.length -= count


@routine
def reserve(queue: Queue, capacity: int, size: int) -> None:
    address = allocate(capacity * size)
    move_bytes(address, queue.address + queue.oldest * size, queue.length * size)
    release(queue.address)
    queue.address = address
    queue.capacity = capacity
    queue.oldest = 0
