from fitlink.model.graph cimport Graph, SectionRef
from fitlink.native.types cimport Index, Indices, u64

cdef void look_ahead(Graph graph, Indices sections, Index count, bint with_data) noexcept nogil
cdef u64 fetch_pieces(Graph graph, SectionRef section, Index first, Index end) noexcept nogil
