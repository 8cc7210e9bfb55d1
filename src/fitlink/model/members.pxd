cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Vector
from fitlink.native.types cimport u64

@cython.final
cdef class Members:
    cdef Graph graph
    cdef Vector ids

    cpdef place(self, u64 address, u64 forced_alignment)
