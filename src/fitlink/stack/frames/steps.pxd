cimport cython

from fitlink.native.hashing cimport HashTable, HashTableRef
from fitlink.native.memory cimport WordVector
from fitlink.native.types cimport Index, Indices, u8, u32, u64
from fitlink.stack.frames.operations cimport Instruction
from fitlink.stack.frames.rows cimport ValueRef, ValueRefs, ValueRows

# The kinds of step, each with the fields that it uses.
cdef enum:
    COPY        # target, left, forms_address
    COMPUTE     # target, left, operator, right, forms_address
    LOAD        # target, the place `left` plus `right`, size, is_signed, is_literal, forms_address
    STORE       # stored, the place `left` plus `right`, size
    CLOBBER     # `size` targets in `registers`, and then `sources` more
    COMPARE     # left, right
    CONTROL     # the operation itself, and where it leads in `left`

# The registers that every processor's numbering begins with.
cdef enum:
    STACK_POINTER
    FIRST_ARGUMENT

# An operand.
cdef struct Source:
    ValueRef constant   # NULL for a register. Its kind is ANYTHING if there is no operand.
    Index register
    u8 is_offset        # a constant too small to be an address

ctypedef Source* SourceRef

cdef struct Step:
    u8 kind, operator, is_signed, is_literal, forms_address
    Index target, sources
    u32 size
    Source left, right, stored
    Indices registers
    void* operation     # The listing keeps it alive.

ctypedef Step* StepRef

# These two begin with the word that they are found by.
cdef struct PathRow:
    u64 identity        # of the decoder's path, which many instructions may share
    StepRef steps
    Index count

ctypedef PathRow* PathRef
ctypedef PathRef* PathRefs

cdef struct InstructionRow:
    u64 address
    PathRefs paths      # NULL until it is lowered
    Index path_count
    u8 is_label         # Branches lead here, and so paths meet.
    u8 is_padding
    u8 may_stop         # Its last path ends in a call or a trap.
    InstructionRow* following

ctypedef InstructionRow* InstructionRef

@cython.final
cdef class Steps:
    cdef ValueRows constants
    cdef list names
    cdef dict numbers, masks, sets
    cdef Index link, arguments, conventional
    cdef ValueRefs entry_values
    cdef WordVector found
    cdef HashTable instructions, paths

    cdef Index number_of(self, str register) except? 0
    cdef u64 mask_of(self, frozenset[str] registers) except? 0
    cdef frozenset set_of(self, u64 mask)
    cdef void* find(self, HashTableRef table, u64 key, u64 size) except NULL
    cdef PathRef path_row(self, path) except NULL
    cdef InstructionRef row_at(self, u64 address) except NULL
    cdef lower(self, InstructionRef row, Instruction instruction)
    cdef fill(self, StepRef step, operation)
    cdef fill_source(self, SourceRef source, operand)

cdef inline u32 hash_address(u64 address) noexcept:
    return address * 0x9E3779B97F4A7C15ULL >> 32
