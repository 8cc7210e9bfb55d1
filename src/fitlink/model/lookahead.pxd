from fitlink.model.graph cimport Graph, SectionRef
from fitlink.native.bits cimport prefetch
from fitlink.native.memory cimport VectorRef
from fitlink.native.types cimport Index, Indices, u64

cdef void look_ahead(Graph graph, Indices sections, Index count, bint with_data) noexcept nogil
cdef u64 fetch_pieces(Graph graph, SectionRef section, Index first, Index end) noexcept nogil


# The id at a position in a list of sections. This also starts to load the row that a loop will
# come to a little later. gcc would delete the call of a function that did only that.
cdef inline Index section_at(Graph graph, VectorRef ids, Index position) noexcept nogil:
    cdef SectionRef later = graph.sections + ids.data[min(position + 24, ids.count - 1)]
    prefetch(later)
    prefetch(&later.alignment)
    return ids.data[position]
