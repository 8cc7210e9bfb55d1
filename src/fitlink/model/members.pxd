cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Vector, index_at
from fitlink.native.types cimport Index, prefetch

@cython.final
cdef class Members:
    cdef Graph graph
    cdef Vector ids


# For a loop that is at a position: start to load the row that it will come to a little later.
cdef inline void fetch_row(Members members, Index position) noexcept nogil:
    if position + 16 < members.ids.count:
        prefetch(members.graph.sections + index_at(&members.ids, position + 16))
        prefetch(&members.graph.sections[index_at(&members.ids, position + 16)].alignment)
