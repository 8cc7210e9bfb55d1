"""Hash tables of names and strings. Their users probe them, since each compares differently."""

import cython
from cython.cimports.fitlink.native.hashing import HashTableRef
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import Words, u64

QUICK_GROWTH = cython.declare(u64, 1 << 16)  # Smaller tables are mostly on their way to more.


def make_room(arena: Arena, table: HashTableRef, count: u64) -> cython.int:
    """Enlarge a table, if need be, so that `count` entries fill at most two thirds of it."""
    wanted: u64 = count + count // 2
    if wanted < table.mask:
        return 0
    old, old_size = table.slots, table.mask + 1
    size: u64 = 64
    while size <= wanted + 1:
        size *= 4 if size < QUICK_GROWTH else 2
    table.slots = cython.cast(Words, arena.allocate(size * cython.sizeof(u64)))
    table.mask = size - 1
    for i in range(old_size if old else 0):
        if old[i]:
            position = old[i] >> 32
            while table.slots[position & table.mask]:
                position += 1
            table.slots[position & table.mask] = old[i]
    return 0
