from fitlink.elf.view cimport HeaderRef, ViewRef
from fitlink.model.graph cimport Graph
from fitlink.native.types cimport Bytes, Index

# A debug section of a group that was kept.
cdef struct Copy:
    Bytes name
    Index signature
    Index section

ctypedef Copy* CopyRef

cdef struct CopyVector:
    CopyRef data
    Index count, capacity

cdef void claim_groups(Graph graph, Index number) noexcept nogil
cdef bint is_bookkeeping(ViewRef view, HeaderRef header) noexcept nogil
