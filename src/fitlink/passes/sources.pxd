cimport cython

from fitlink.native.types cimport Bytes, Span, starts_with, u64

@cython.final
cdef class Source:
    cdef Span span
    cdef Bytes file_start
    cdef bint mapped
    cdef object owner
    cdef readonly object mapped_version

    cpdef Source part(self, u64 offset, u64 size)


cdef inline bint is_bytecode_section(Bytes name) noexcept nogil:
    return starts_with(name, b".gnu.lto_") or starts_with(name, b".llvm.lto")
