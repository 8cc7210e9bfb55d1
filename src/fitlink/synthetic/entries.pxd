cimport cython

from fitlink.model.graph cimport Graph, SymbolRef
from fitlink.native.types cimport Bytes, Index, Indices, u8, u32, u64
from fitlink.targets.engine cimport Engine

@cython.final
cdef class EntryWriter:
    cdef Engine engine
    cdef Graph graph
    cdef Indices indexes
    cdef u64 size

    cdef Index write(self, Bytes row, SymbolRef symbol, u32 name, bint dynamic) noexcept nogil

cdef bint is_local(SymbolRef symbol) noexcept nogil
