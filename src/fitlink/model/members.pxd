cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Vector
from fitlink.native.bits cimport prefetch
from fitlink.native.types cimport Index, u8, u32, u64

# What the input sections of an output section have in common.
cdef struct Summary:
    Index count
    Index first
    u32 type
    u32 entry_size
    u32 any_flags
    u32 all_flags
    u32 any_state
    u8 alignment
    bint has_bytes

ctypedef Summary* SummaryRef

@cython.final
cdef class Members:
    cdef Graph graph
    cdef Vector ids

    cdef void summarize(self, SummaryRef summary, bint count_empty_tables) noexcept
    cpdef claim(self, Index output)
    cpdef place(self, u64 address, u64 forced_alignment)


# For a loop that is at a position: start to load the row that it will come to a little later.
cdef inline void fetch_row(Members members, Index position) noexcept nogil:
    if position + 16 < members.ids.count:
        prefetch(members.graph.sections + members.ids.data[position + 16])
        prefetch(&members.graph.sections[members.ids.data[position + 16]].alignment)
