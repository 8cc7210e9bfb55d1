cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.cursor cimport CursorRef
from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Bytes, Index, Indices, u64
from fitlink.shrink.moves cimport Moves

cdef enum:
    AS_LEB128 = 0       # as the size of a field

@cython.final
cdef class Table:
    cdef readonly bytes resolved
    cdef Moves moves
    cdef Arena arena
    cdef list members
    cdef Bytes corrected
    cdef Indices named
    cdef u64 size

    cdef void open(self, CursorRef cursor, u64 offset) noexcept
    cdef bint is_relocated(self, u64 offset) noexcept
    cdef u64 address_at(self, u64 offset) noexcept
    cdef u64 store(self, u64 offset, u64 end, u64 value, bint is_leb128) noexcept
    cdef u64 correct(self, CursorRef cursor, u64 size, u64 base) noexcept
