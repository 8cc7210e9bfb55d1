cimport cython

from fitlink.native.hashing cimport HashTable
from fitlink.native.types cimport Index, i64, u64
from fitlink.stack.frames.context cimport Context, Findings, SiteRef, StoreRef
from fitlink.stack.frames.rows cimport ValueRef
from fitlink.stack.frames.state cimport State

cdef enum:
    STACKED_ARGUMENTS = 2

# As a summary's `Key`, with the block's number.
cdef struct KeyRow:
    u64 address
    i64 depth
    u64 link
    Index block

ctypedef KeyRow* KeyRef

cdef struct KeyVector:
    KeyRef data
    Index count, capacity

@cython.final
@cython.no_gc
cdef class WalkedBlock:
    cdef KeyRow row
    cdef tuple key
    cdef State state
    cdef bint is_queued, is_walked, is_first_at_depth, has_exit
    cdef Findings found
    cdef tuple problems, unresolved_jumps, switches
    cdef u64 kept_on_return, last
    cdef object foreign_switch
    cdef ValueRef array
    cdef i64 array_size
    cdef bint uses_other_stack, has_new_stack

    cdef forget(self)
    cdef add_exit(self, u64 kept)

@cython.final
cdef class Blocks:
    cdef Context context
    cdef list all, walked
    cdef HashTable by_address
    cdef KeyVector pending
    cdef set hidden

    cdef WalkedBlock add(self, KeyRow key, State state, bint has_bound)
    cdef enqueue(self, WalkedBlock block)
    cdef WalkedBlock take(self)
    cdef bint has_unresolved_jumps(self) except -1
    cdef summarize(self, summary)
    cdef as_block(self, WalkedBlock block)
    cdef as_site(self, SiteRef site)
    cdef as_store(self, StoreRef store)
