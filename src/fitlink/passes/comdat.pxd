from fitlink.elf.view cimport HeaderRef, ViewRef
from fitlink.model.graph cimport Graph
from fitlink.native.types cimport Index

cdef void claim_groups(Graph graph, Index number) noexcept nogil
cdef bint is_bookkeeping(ViewRef view, HeaderRef header) noexcept nogil
