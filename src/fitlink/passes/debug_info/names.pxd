cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Vector
from fitlink.native.threads cimport Task
from fitlink.native.types cimport Bytes, Index, u32, u64

# One unit's mention of a name. Rows are numbered from 1.
cdef struct Name:
    Bytes text          # NULL if the row is not used
    u32 size
    u32 hash
    u32 value           # the index's own
    Index next          # the next row with the same text
    Index last          # this and `count` are set in the first row of each text, and only there
    Index count

ctypedef Name* NameRef

@cython.final
cdef class Names(Task):
    cdef Graph graph
    cdef NameRef rows
    cdef Index end
    cdef Vector firsts

    cdef int work(self, Index item, Index worker) except -1 nogil
    cdef void set_text(self, Index row, Bytes text, u64 size) noexcept nogil
    cdef int group(self) except -1
