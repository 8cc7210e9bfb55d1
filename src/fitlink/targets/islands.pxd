cimport cython

from fitlink.elf.view cimport RelaRef
from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Vector
from fitlink.native.types cimport Index, Span, i64, u32, u64
from fitlink.targets.relocate cimport SiteRef

cdef class StubChooser:
    cdef object thunk(self, SiteRef site)
    cdef object landing_pad(self, u32 instruction)

@cython.final
cdef class Island:
    cdef Vector stubs
    cdef u64 end        # about where its next stub would be

@cython.final
cdef class Islands:
    cdef Graph graph
    cdef object target, output
    cdef Vector code
    cdef Index latest_count
    cdef i64 latest_name
    cdef Island latest
    cdef dict islands, models

    cdef i64 choose(self, Index section, u64 place, u64 reach) except? 0
    cdef Index count_ending_by(self, u64 limit) noexcept
    cdef bint ends_by(self, Index position, u64 limit) noexcept
    cdef Island named(self, i64 island)
    cdef u64 end_of(self, i64 island) except? 0
    cdef Index add(self, i64 island, stub, Span subject, bytes suffix, Index symbol, i64 addend) except 0
    cdef bint commit(self) except -1

cdef RelaRef own_relocations(Graph graph, Index section, Index more) except NULL


# A branch's reach, less a margin for the stubs that are yet to come between.
cdef inline u64 safely(u64 reach) noexcept:
    return reach - reach // 16
