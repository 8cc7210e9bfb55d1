"""A stable radix sort, for tables with a row for every function or symbol."""

import cython
from cython.cimports.fitlink.native.bytes import fill_bytes
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import Words, u64


def sort_by_high_half(arena: Arena, items: Words, count: u64) -> Words:
    """Sort words by their upper 32 bits, and return them: here or in new memory."""
    spare = cython.cast(Words, arena.allocate((count + 256) * cython.sizeof(u64)))
    starts = spare + count
    for shift in range(32, 64, 8):
        fill_bytes(starts, 0, 256 * cython.sizeof(u64))
        for i in range(count):
            starts[items[i] >> shift & 255] += 1
        if count and starts[items[0] >> shift & 255] == count:
            continue
        total: u64 = 0
        for digit in range(256):
            total += starts[digit]
            starts[digit] = total - starts[digit]
        for i in range(count):
            place = starts + (items[i] >> shift & 255)
            spare[place[0]] = items[i]
            place[0] += 1
        items, spare = spare, items
    return items if count else spare
