cimport cython

from fitlink.elf.view cimport ViewRef
from fitlink.model.graph cimport Graph
from fitlink.native.bytes cimport starts_with
from fitlink.native.types cimport Bytes, Span, Status, Text, u64

cdef struct Opening:
    Text path
    void* source
    bint may_map

ctypedef Opening* OpeningRef

@cython.final
cdef class Source:
    cdef Span span
    cdef readonly bint mapped
    cdef object owner
    cdef Status status
    cdef int descriptor, failure

    cpdef Source part(self, u64 offset, u64 size)

cdef ViewRef view_of(Graph graph, Source source, bytes label) except NULL


cdef inline bint is_bytecode_section(Bytes name) noexcept nogil:
    return (
        starts_with(name, b".gnu.lto_")
        or starts_with(name, b".gnu.offload_lto_")
        or starts_with(name, b".llvm.lto")
    )
