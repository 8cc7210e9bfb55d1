from fitlink.dwarf.sections cimport Sections
from fitlink.dwarf.units cimport UnitVectorRef
from fitlink.model.graph cimport Graph, SectionRef
from fitlink.native.cursor cimport CursorRef
from fitlink.native.memory cimport VectorRef
from fitlink.native.types cimport Bytes, Index, u64
from fitlink.targets.relocate cimport Relocator

cdef class OutputDwarf(Sections):
    cdef Graph graph
    cdef Relocator relocator
    cdef VectorRef members  # for each section, the inputs that have bytes, in order
    cdef dict outputs
    cdef u64 first_code     # the lowest address of any code

    cdef int open(self, CursorRef cursor, Index section, u64 offset, u64 size) except -1 nogil
    cdef str place_of(self, Index section, u64 offset)
    cdef SectionRef input_at(self, Index section, u64 offset) noexcept nogil
    cdef int relocate(self, SectionRef section, Bytes contents, Index first, Index end) except -1 nogil
    cdef int prepare(self, Index section) except -1
    cdef int list_units(self, Index section, UnitVectorRef units) except -1
    cdef Bytes replace(self, bytes name, u64 size) except NULL
