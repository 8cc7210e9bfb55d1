"""Hash tables of names and strings. The probing and the hash function are inline, in the .pxd."""

import cython
from cython.cimports.fitlink.native.hashing import (
    HashTableRef,
    Slot,
    SlotRef,
    first_slot,
    next_slot,
)
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import u64

QUICK_GROWTH = cython.declare(u64, 1 << 16)  # A smaller table is likely to grow again.


def make_room(arena: Arena, table: HashTableRef, count: u64) -> cython.int:
    """Enlarge a table, if need be, so that `count` entries fill at most two thirds of it."""
    wanted: u64 = count + count // 2
    if wanted < table.mask:
        return 0
    old, old_size = table.slots, table.mask + 1 if table.slots else 0
    size: u64 = 64
    while size <= wanted + 1:
        size *= 4 if size < QUICK_GROWTH else 2
    table.slots = cython.cast(SlotRef, arena.allocate(size * cython.sizeof(Slot)))
    table.mask = size - 1
    for i in range(old_size):
        if old[i].value:
            slot = first_slot(table, old[i].hash)
            while slot.value:
                slot = next_slot(table, slot)
            slot[0] = old[i]
    return 0
