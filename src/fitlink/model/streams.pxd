from fitlink.native.memory cimport Vector
from fitlink.native.types cimport Bytes, Index

cdef class Stream:
    cdef Vector ends    # the offset, as a word, at which each part ends

    cdef int render(self, Index part, Bytes target) except -1 nogil
