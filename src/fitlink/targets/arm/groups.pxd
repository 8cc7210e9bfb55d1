from fitlink.native.types cimport Bytes, Index, i64

cdef Index group_of(Index kind) noexcept nogil
cdef i64 group_addend(Index group, Bytes place) noexcept nogil
cdef bint write_group(Index group, Bytes place, i64 value) noexcept nogil
