cimport cython

from fitlink.native.memory cimport WordVector
from fitlink.native.types cimport Index, i64, u32, u64
from fitlink.stack.frames.rows cimport ValueRef, ValueRefs, ValueRows
from fitlink.stack.frames.steps cimport SourceRef, Steps

# These two become the `Store` and the `Site` of a summary.
cdef struct StoreRow:
    u64 address
    SourceRef source
    ValueRef value, place

cdef struct SiteRow:
    u64 address
    i64 depth
    u32 modes
    ValueRef target
    ValueRefs arguments     # those in registers, and then those on the stack

ctypedef StoreRow* StoreRef
ctypedef SiteRow* SiteRef

cdef struct StoreVector:
    StoreRef data
    Index count, capacity

cdef struct SiteVector:
    SiteRef data
    Index count, capacity

# The instruction at `address` may go on to the block of this number.
cdef struct ExitRow:
    u64 address
    Index block

ctypedef ExitRow* ExitRef

cdef struct ExitVector:
    ExitRef data
    Index count, capacity

# What the latest walk of a block found.
cdef struct Findings:
    WordVector constants    # that may be addresses
    StoreVector stores
    SiteVector sites
    ExitVector exits

ctypedef Findings* FindingsRef

@cython.final
cdef class Context:
    cdef object program, machine
    cdef u64 address
    cdef Steps steps
    cdef ValueRows rows
    cdef FindingsRef found
    cdef i64 red_zone, lowest, lowest_escape, process_stack
    cdef set links, vector_tables, stored_functions
    cdef dict private_numbers
    cdef bint probes_stack, returns_twice, finds_vector_table

    cdef bint is_passed(self, Index register) noexcept
    cdef note_constant(self, u64 number)
    cdef note_store(self, SourceRef source, ValueRef place, ValueRef value)
    cdef bint is_private_number(self, number) except -1
    cdef ValueRef join(self, ValueRef old, ValueRef new) except NULL
    cdef ValueRef step_through_table(self, ValueRef old, ValueRef new) except? NULL
    cdef ValueRef table_of(self, first, second) except? NULL
    cdef bint may_be_table(self, address) except -1
    cdef bint may_bound_a_list(self, ValueRef value) except -1
    cdef bint may_lead_to_code(self, ValueRef value) except -1
