cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Vector
from fitlink.native.bits cimport prefetch
from fitlink.native.types cimport Index, u64

@cython.final
cdef class Members:
    cdef Graph graph
    cdef Vector ids

    cpdef place(self, u64 address, u64 forced_alignment)


# For a loop that is at a position: start to load the row that it will come to a little later.
cdef inline void fetch_row(Members members, Index position) noexcept nogil:
    if position + 16 < members.ids.count:
        prefetch(members.graph.sections + members.ids.data[position + 16])
        prefetch(&members.graph.sections[members.ids.data[position + 16]].alignment)
