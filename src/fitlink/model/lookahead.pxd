from fitlink.model.graph cimport Graph
from fitlink.native.types cimport Index, Indices

cdef void look_ahead(Graph graph, Indices sections, Index count, bint with_data) noexcept nogil
