cimport cython

from fitlink.model.graph cimport Graph
from fitlink.model.kinds cimport CALLEE, FROM_ALIGNED_PLACE
from fitlink.native.memory cimport Vector
from fitlink.native.types cimport Index, Indices, i64, u64
from fitlink.targets.relocate cimport HowtoRef, Relocator

cdef struct Map:
    i64 size
    u64 base            # its made-up address, or 0 if nothing in it has moved

ctypedef Map* MapRef

@cython.final
cdef class Moves:
    cdef Graph graph
    cdef Relocator relocator
    cdef MapRef maps
    cdef Index section_count, symbol_count
    cdef i64 branch_bias
    cdef Vector offsets

    cdef u64 made_up_address(self, Index section, i64 offset) noexcept
    cdef u64 new_address(self, u64 address) noexcept
    cdef Indices add_section(self, Index section, i64 size) except NULL
    cdef bint has_moved(self, Index section) noexcept
    cdef i64 new_offset(self, Index section, i64 offset) noexcept
    cdef int correct_addends(self, Index number) except -1


# Whether a relocation's addend makes up for a program counter that is ahead of the instruction.
cdef inline bint is_ahead(HowtoRef howto) noexcept:
    return howto.subject == CALLEE or howto.origin == FROM_ALIGNED_PLACE
