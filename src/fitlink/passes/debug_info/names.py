"""Joining the rows that have the same name into lists, in input order.

Each thread takes the names whose hashes fall in its share, so no two write to the same row and
the result does not depend on their number.
"""

import cython
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.bytes import compare_bytes
from cython.cimports.fitlink.native.hashing import (
    HashTable,
    Slot,
    first_slot,
    hash_bytes,
    make_room,
    next_slot,
)
from cython.cimports.fitlink.native.memory import Vector, push_index
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, u64
from cython.cimports.fitlink.passes.debug_info.names import Name, NameRef

from fitlink.diagnostics import error

MOST_ROWS = 1 << 30
MOST_SHARES = 16  # Every thread reads every row, so more would gain nothing.


class Names(Task):
    def __init__(self, graph: Graph, count: u64) -> None:
        if count > MOST_ROWS:
            raise error("too-large", f"an index cannot hold more than {MOST_ROWS} names")
        self.graph, self.end = graph, count + 1
        self.rows = cython.cast(NameRef, graph.arena.allocate(self.end * cython.sizeof(Name)))
        self.firsts: Vector

    def set_text(self, row: Index, text: Bytes, size: u64) -> cython.void:
        name = self.rows + row
        name.text, name.size, name.hash = text, size, hash_bytes(text, size)

    def group(self) -> cython.int:
        """Link the rows, and list the first of each name in `firsts`."""
        self.run(min(self.graph.thread_pool.size, MOST_SHARES), self.graph.thread_pool)
        for row in range(1, self.end):
            if self.rows[row].count:
                push_index(self.graph.arena, cython.address(self.firsts), row)
        return 0

    def work(self, item: Index, worker: Index) -> cython.int:
        table = HashTable(cython.NULL, 0)
        distinct: u64 = 0
        for row in range(1, self.end):
            name = self.rows + row
            if not name.text or cython.cast(u64, name.hash) * self.item_count >> 32 != item:
                continue
            make_room(self.graph.arena, cython.address(table), distinct + 1)
            slot = first_slot(cython.address(table), name.hash)
            while slot.value and not _is_same(self.rows + slot.value, name):
                slot = next_slot(cython.address(table), slot)
            if slot.value:
                self.rows[self.rows[slot.value].last].next = row
            else:
                slot[0] = Slot(row, name.hash)
                distinct += 1
            self.rows[slot.value].last = row
            self.rows[slot.value].count += 1
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_same(left: NameRef, right: NameRef) -> cython.bint:
    return left.size == right.size and not compare_bytes(left.text, right.text, left.size)
