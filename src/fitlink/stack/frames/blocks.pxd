cimport cython

from fitlink.stack.frames.context cimport Context
from fitlink.stack.frames.state cimport State

@cython.final
cdef class WalkedBlock:
    cdef tuple key
    cdef State state
    cdef bint is_queued, is_walked
    cdef list sites, problems, kept_on_return, unresolved_jumps, switches, stores, exits
    cdef set constants
    cdef object last, array, array_size, foreign_switch
    cdef bint uses_other_stack, has_new_stack

    cdef forget(self)

@cython.final
cdef class Blocks:
    cdef Context context
    cdef dict by_key, depths
    cdef list pending, walked
    cdef set hidden

    cdef bint add(self, tuple key, State state, bint has_bound) except -1
    cdef bint has_too_many_depths(self, address, depth, bint has_bound) except -1
    cdef WalkedBlock take(self)
    cdef list unresolved_jumps(self)
    cdef summarize(self, summary)
