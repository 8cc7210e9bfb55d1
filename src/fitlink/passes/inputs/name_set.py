"""A set of names that many threads fill at once, and that gives each name a number.

The numbers depend on the threads' timing, so they go no further than `identify`. The loader calls
that in order, and a symbol gets the id that it would have had if each name had been looked up then.
"""

import cython
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.atomics import add_relaxed, load_acquire
from cython.cimports.fitlink.native.bits import atomic_replace, prefetch
from cython.cimports.fitlink.native.bytes import compare_bytes
from cython.cimports.fitlink.native.hashing import home_slot
from cython.cimports.fitlink.native.memory import Arena, own_vectors, thread_vectors
from cython.cimports.fitlink.native.types import Index, Indices, u64
from cython.cimports.fitlink.passes.inputs.name_hashes import NameRef
from cython.cimports.fitlink.passes.inputs.name_set import (
    NAMES_AT_ONCE,
    KnownName,
    KnownNameRef,
)

MOST_NAMES = cython.declare(u64, 1 << 30)
ROWS_AT_ONCE = cython.declare(Index, 256)  # A thread takes this many, so that threads seldom meet.


class NameSet:
    def __init__(self, arena: Arena, room: u64, threads: Index) -> None:
        """The set never grows: `add` raises MemoryError when there is no more room."""
        self.arena = arena
        self.room = min(room + threads * ROWS_AT_ONCE, MOST_NAMES)
        size: u64 = 64
        while size < self.room + self.room // 4:
            size *= 2
        self.mask, self.count = size - 1, 1
        self.spare_rows = thread_vectors(arena, threads)
        self.slots = cython.cast(Indices, arena.allocate(size * cython.sizeof(Index)))
        self.symbols = cython.cast(Indices, arena.allocate(self.room * cython.sizeof(Index)))
        self.rows = cython.cast(KnownNameRef, arena.allocate(self.room * cython.sizeof(KnownName)))

    def look_ahead(self, names: NameRef, count: Index) -> cython.void:
        """Fetch what adding the next few names will read, so that their cache misses overlap."""
        count = min(count, NAMES_AT_ONCE)
        for i in range(count):
            prefetch(self.slots + (names[i].hash & self.mask))
        for i in range(count):
            prefetch(_likely_row(self, names + i))
        for i in range(count):
            known = _likely_row(self, names + i).name
            if known.hash == names[i].hash:
                prefetch(known.text)
                prefetch(known.text + known.size // 2)
                prefetch(known.text + known.size)

    def add(self, name: NameRef, provider: cython.p_void, worker: Index) -> Index:
        position = name.hash
        while True:
            slot = self.slots + (position & self.mask)
            number = load_acquire(slot)
            if number:
                known = self.rows[number].name
                is_alike: cython.bint = known.hash == name.hash and known.size == name.size
                if is_alike and not compare_bytes(known.text, name.text, name.size):
                    return number
                position += 1
                continue
            spare = own_vectors(self.spare_rows, worker)
            if spare.count == spare.capacity:
                spare.count = add_relaxed(cython.address(self.count), ROWS_AT_ONCE)
                spare.capacity = spare.count + ROWS_AT_ONCE
            if spare.count >= self.room:
                with cython.gil:
                    raise MemoryError
            self.rows[spare.count] = KnownName(name[0], provider)
            if atomic_replace(slot, 0, spare.count):
                spare.count += 1
                return spare.count - 1

    def identify(self, graph: Graph, numbers: Indices, count: Index, ids: Indices) -> cython.int:
        """Turn the numbers of names into the ids of their symbols, which may be done in place."""
        graph.expect_names(count)
        rows, symbols = self.rows, self.symbols
        for i in range(count):
            if not i % NAMES_AT_ONCE:
                ahead = numbers + i
                for j in range(min(count - i, NAMES_AT_ONCE)):
                    prefetch(symbols + ahead[j])
                for j in range(min(count - i, NAMES_AT_ONCE)):
                    if symbols[ahead[j]]:
                        prefetch(graph.symbols + symbols[ahead[j]])
                    else:
                        prefetch(home_slot(cython.address(graph.names), rows[ahead[j]].name.hash))
            number = numbers[i]
            if not symbols[number]:
                name = rows[number].name
                symbols[number] = graph.intern(name.text, name.size, name.hash)
            ids[i] = symbols[number]
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _likely_row(names: NameSet, name: NameRef) -> KnownNameRef:
    return names.rows + load_acquire(names.slots + (name.hash & names.mask))
