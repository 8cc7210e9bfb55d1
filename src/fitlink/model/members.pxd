cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Vector

@cython.final
cdef class Members:
    cdef Graph graph
    cdef Vector ids
