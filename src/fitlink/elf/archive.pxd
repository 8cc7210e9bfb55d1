from fitlink.native.types cimport Bytes, Span, i64, u64

cdef enum:
    HEADER_SIZE = 60

cdef i64 member_size(Bytes header) noexcept nogil
cdef u64 skip_tables(Span archive) noexcept nogil

cdef class Member:
    cdef readonly bytes name
    cdef readonly u64 header, offset, size

cdef class Archive:
    cdef readonly object data
    cdef readonly str name
    cdef readonly bint thin
    cdef readonly Member index
    cdef Bytes start
    cdef u64 size, first
    cdef bytes long_names

    cpdef Member member_at(self, u64 position)
    cdef Member header_at(self, u64 position)
    cdef int check_extent(self, Member member) except -1
