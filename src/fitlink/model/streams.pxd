from fitlink.native.memory cimport WordVector
from fitlink.native.types cimport Bytes, Index

cdef class Stream:
    cdef WordVector ends  # the offset at which each part ends

    cdef int render(self, Index part, Bytes target) except -1 nogil
