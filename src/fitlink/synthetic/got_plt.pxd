cimport cython

from fitlink.model.graph cimport DynamicRelocationRef, GotPltEntriesRef, Graph
from fitlink.model.graph cimport DynamicRelocationVector, DynamicRelocationVectorRef
from fitlink.native.types cimport Index, u64
from fitlink.targets.relocate cimport Relocator

@cython.final
cdef class GotPltTables:
    cdef Relocator relocator
    cdef Graph graph
    cdef object target, tables
    cdef readonly list plt_symbols
    cdef readonly bint static_tls
    cdef DynamicRelocationVector words
    cdef DynamicRelocationVector dynamic_relocations
    cdef DynamicRelocationVector plt_relocations
    cdef u64 got_size

    cdef int add_got_words(self, Index symbol) except -1
    cdef Index _add_address(self, Index symbol) except? 0
    cdef int add_entries(self, Index each) except -1
    cdef Index add_word(self, Index symbol, Index kind, bint at_load) except? 0
    cdef int add_dynamic_relocation(self, DynamicRelocationVectorRef dynamic_relocations, Index section, u64 offset, Index symbol, Index kind) except -1

cdef GotPltEntriesRef own_slots(Graph graph, Index symbol) except NULL
cdef u64 link_time_value(Relocator relocator, DynamicRelocationRef dynamic_relocation) noexcept nogil
