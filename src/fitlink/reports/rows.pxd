cimport cython

from fitlink.elf.constants cimport STT_FILE, STT_FUNC, STT_GNU_IFUNC, STT_SECTION
from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Bytes, Index, Span, Words, u8, u64
from fitlink.reports.item_kinds cimport FUNCTION, LABEL, VARIABLE

cdef enum:
    NO_SECTION = 0x7FFFFFFF     # an absolute symbol's, which sorts last

cdef struct Row:
    u64 address
    u64 size
    Span name
    Index section       # its position in Report.sections
    Index owner         # its position in Report.owners
    Index input         # in a link, the id of its input section or its symbol
    u8 kind
    u8 binding          # a symbol's, in the output
    bint mapped         # a map lists the symbols that were global in their objects

ctypedef Row* RowRef

cdef struct RowVector:
    RowRef data
    Index count, capacity

@cython.final
cdef class RowTable:
    cdef Arena arena
    cdef RowVector vector
    cdef object source

    cdef RowRef add(self, Index section, u64 address, u64 size, Span name, u8 kind) except NULL
    cpdef Index start_of(self, Index section) noexcept
    cpdef Index position_at(self, Index section, u64 address) noexcept
    cdef Words reorder(self, Words order, int key) except NULL


cdef inline RowRef row_at(RowTable rows, Index position) noexcept:
    return <RowRef>rows.vector.data + position

cdef inline u8 symbol_kind(u8 type, u64 size) noexcept:
    if type == STT_FUNC or type == STT_GNU_IFUNC:
        return FUNCTION
    if type == STT_SECTION or type == STT_FILE:
        return LABEL
    return VARIABLE if size else LABEL
