from fitlink.native.types cimport Bytes, u32, u64

cdef class Cursor:
    cdef readonly bytes data
    cdef readonly u64 position
    cdef public str subject
    cdef Bytes start
    cdef u64 end
    cdef u64 base
    cdef str source

    cdef Bytes advance(self, u64 size, str what) except NULL
    cdef int skip_string(self) except -1
    cpdef u32 number(self, u64 width, str what) except? 0xFFFFFFFF
    cpdef bytes counted(self, u64 width, str what)
    cpdef object fault(self, str problem, u64 position)
