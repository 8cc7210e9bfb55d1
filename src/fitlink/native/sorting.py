"""A stable radix sort, for tables with a row for every function or symbol."""

import cython
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import Words, u64


def sort_by_high_half(arena: Arena, items: Words, count: u64) -> Words:
    """Sort words by their upper 32 bits, and return them: here or in new memory."""
    spare = cython.cast(Words, arena.allocate((count + 4 * 256) * cython.sizeof(u64)))
    tallies = spare + count
    for i in range(count):
        item = items[i]
        tallies[item >> 32 & 255] += 1
        tallies[256 + (item >> 40 & 255)] += 1
        tallies[512 + (item >> 48 & 255)] += 1
        tallies[768 + (item >> 56)] += 1
    for byte in range(4):
        starts, shift = tallies + 256 * byte, 32 + 8 * byte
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
