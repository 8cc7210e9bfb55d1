cimport cython

from fitlink.native.types cimport Bytes, Span, starts_with

@cython.final
cdef class Source:
    cdef Span span
    cdef bint mapped
    cdef object owner
    cdef readonly object mapped_version


cdef inline bint is_bytecode_section(Bytes name) noexcept nogil:
    return starts_with(name, b".gnu.lto_") or starts_with(name, b".llvm.lto")
