cimport cython

from fitlink.elf.view cimport HeaderRef
from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport ByteVector
from fitlink.native.types cimport Bytes, Index, Span, u64

cdef struct HeaderVector:
    HeaderRef data
    Index count, capacity

@cython.final
cdef class SectionTable:
    cdef Graph graph
    cdef HeaderVector rows
    cdef ByteVector names
    cdef Span prefix

    cdef HeaderRef row(self, Index index) noexcept
    cdef HeaderRef add_row(self) except NULL
    cdef HeaderRef add_named(self, Bytes name) except NULL
    cdef as_section(self, Bytes data, u64 size)
