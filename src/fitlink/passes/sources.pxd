cimport cython

from fitlink.native.types cimport Span

@cython.final
cdef class Source:
    cdef Span span
    cdef bint mapped
    cdef object owner
    cdef readonly object mapped_version
