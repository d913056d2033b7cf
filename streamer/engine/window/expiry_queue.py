"""A priority queue of rows, ordered by expiry key: `keys[row]` is a time or a creation serial.

Most rows arrive in key order and go into a FIFO. Only late or edited rows go into a min-heap.
"""

from typing import Any, NamedTuple

import numpy as np

from streamer.engine.runtime.arrays import Int32Array, Int64Array, allocate_zeros, ensure_capacity
from streamer.engine.runtime.jit import inline_kernel, kernel, uint64

_FRONT, _BACK, _HEAP_SIZE = range(3)


class ExpiryQueue(NamedTuple):
    fifo: Int32Array
    heap: Int32Array
    cursors: Int64Array  # Indexed by _FRONT and _BACK (of `fifo`) and _HEAP_SIZE.

    def with_capacity(self, capacity: int) -> ExpiryQueue:
        if capacity <= len(self.fifo):
            return self
        fifo = ensure_capacity(self.fifo[: self.cursors[_BACK]], capacity)
        heap = ensure_capacity(self.heap[: self.cursors[_HEAP_SIZE]], len(fifo))
        return ExpiryQueue(fifo, heap, self.cursors)

    def drop_rows(self, row_count: int, keys: Int64Array) -> None:
        """Remove the first `row_count` rows, in place. `keys` already excludes them."""
        front, back, heap_size = self.cursors.tolist()
        heap_rows = self.heap[:heap_size][self.heap[:heap_size] >= row_count] - row_count
        self.heap[: len(heap_rows)] = heap_rows[np.argsort(keys[heap_rows], kind="stable")]
        self.cursors[:] = 0, _shift_rows(self.fifo, front, back, row_count), len(heap_rows)


@kernel
def _shift_rows(fifo: Int32Array, front: int, back: int, row_count: int) -> int:
    """Move `fifo[front:back]` to the start, without the first `row_count` rows. Return its end."""
    end = 0
    for index in range(front, back):
        fifo[uint64(end)] = row = fifo[uint64(index)] - row_count
        end += row >= 0
    return end


def build_expiry_queue(keys: Int64Array, capacity: int) -> ExpiryQueue:
    """Return a queue of the rows `0..len(keys) - 1`, which can grow to `capacity` rows."""
    fifo, heap = allocate_zeros(capacity, np.int32), allocate_zeros(capacity, np.int32)
    fifo[: len(keys)] = np.argsort(keys, kind="stable")
    return ExpiryQueue(fifo, heap, np.array([0, len(keys), 0], np.int64))


@inline_kernel
def enqueue(queue: ExpiryQueue, keys: Int64Array, row: int) -> None:
    fifo, cursors = queue.fifo, queue.cursors
    if cursors[_FRONT] == cursors[_BACK] or keys[fifo[cursors[_BACK] - 1]] <= keys[row]:
        fifo[cursors[_BACK]] = row
        cursors[_BACK] += 1
    else:
        _heap_push(queue.heap, cursors[_HEAP_SIZE], keys, row)
        cursors[_HEAP_SIZE] += 1


@inline_kernel
def is_empty(queue: ExpiryQueue) -> bool:
    return bool(queue.cursors[_FRONT] == queue.cursors[_BACK] and not queue.cursors[_HEAP_SIZE])


@inline_kernel
def peek(queue: ExpiryQueue, keys: Int64Array) -> Any:
    """Return the row with the smallest key. The queue must not be empty."""
    fifo, heap, cursors = queue.fifo, queue.heap, queue.cursors
    front = cursors[_FRONT]
    if front == cursors[_BACK] or (cursors[_HEAP_SIZE] and keys[heap[0]] < keys[fifo[front]]):
        return heap[0]
    return fifo[front]


@kernel
def try_peek(queue: ExpiryQueue, keys: Int64Array) -> Any:
    """Return the row with the smallest key, which may be deleted, or -1 if the queue is empty."""
    return -1 if is_empty(queue) else peek(queue, keys)


@inline_kernel
def dequeue(queue: ExpiryQueue, keys: Int64Array, row: int) -> None:
    """Remove `row`, which `peek` must have returned."""
    cursors = queue.cursors
    if cursors[_HEAP_SIZE] and queue.heap[0] == row:
        cursors[_HEAP_SIZE] -= 1
        _heap_pop(queue.heap, cursors[_HEAP_SIZE], keys)
    else:
        cursors[_FRONT] += 1


@inline_kernel
def _heap_push(heap: Int32Array, size: int, keys: Int64Array, row: int) -> None:
    while size and keys[heap[(size - 1) >> 1]] > keys[row]:
        heap[size] = heap[(size - 1) >> 1]
        size = (size - 1) >> 1
    heap[size] = row


@inline_kernel
def _heap_pop(heap: Int32Array, size: int, keys: Int64Array) -> None:
    """Remove the root of `heap`, leaving `size` rows."""
    hole = 0
    while 2 * hole + 2 < size:
        child = 2 * hole + 1
        child += keys[uint64(heap[uint64(child + 1)])] < keys[uint64(heap[uint64(child)])]
        heap[uint64(hole)] = heap[uint64(child)]
        hole = child
    if 2 * hole + 1 < size:
        heap[hole] = heap[2 * hole + 1]
        hole = 2 * hole + 1
    _heap_push(heap, hole, keys, heap[size])
