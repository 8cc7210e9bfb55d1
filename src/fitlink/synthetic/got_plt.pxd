cimport cython

from fitlink.model.graph cimport FixupRef, Graph, SlotsRef
from fitlink.native.memory cimport Vector, VectorRef
from fitlink.native.types cimport Index, u64
from fitlink.targets.relocate cimport Engine

@cython.final
cdef class SlotTables:
    cdef Engine engine
    cdef Graph graph
    cdef object target, tables
    cdef readonly list plt_symbols
    cdef readonly bint static_tls
    cdef Vector words
    cdef Vector fixups
    cdef Vector plt_fixups
    cdef u64 got_size

    cdef int add_got_words(self, Index symbol) except -1
    cdef Index _add_address(self, Index symbol) except? 0
    cdef int add_entries(self, Index each) except -1
    cdef Index add_word(self, Index symbol, Index kind, bint at_load) except? 0
    cdef int add_fixup(self, VectorRef fixups, Index section, u64 offset, Index symbol, Index kind) except -1

cdef SlotsRef own_slots(Graph graph, Index symbol) except NULL
cdef u64 link_time_value(Engine engine, FixupRef fixup) noexcept nogil
