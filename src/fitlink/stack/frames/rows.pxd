cimport cython

from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Index, i64, u8, u32, u64

cdef extern from "Python.h":
    u64 low_word "PyLong_AsUnsignedLongLongMask"(object number) except? 0xFFFFFFFFFFFFFFFF

# The kinds of value, each with the fields of a row that it uses. `values.py` says what they mean.
cdef enum:
    ANYTHING
    NUMBER          # base
    UNKNOWN         # bias; and if it is a sum, `other` plus `offset`
    FOREIGN
    BIASED          # as UNKNOWN; or if it `is_exact`, it was at most `offset` at first
    UPPER_HALF      # base
    FRAME           # offset
    IN_FRAME        # offset, if it `is_exact`
    MISALIGNMENT    # offset, and its most in `count`
    PROCESS_STACK   # offset
    STATUS          # modes, keeps, ones
    ARGUMENT        # register; and offset, if it `is_exact`
    FIELD           # as ARGUMENT
    SERIES          # base, stride, count or 0, anchor, bias, starts_negative
    TABLE_CURSOR    # `count` bytes from `base`, and `offset` bytes early
    TABLE_ENTRY     # size, is_signed, its places in `other`, scale in `stride`, origin in `offset`
    IMPORT          # the place of its name in `register`
    CHOICE          # `count` members: `other`, and those of `rest`

cdef enum:
    LONGEST_RANGE = 4096

# A row does not change once it is in use. Its unused fields are zero.
cdef struct ValueRow:
    u8 kind, is_exact, is_signed, starts_negative, keeps, ones
    u32 size, modes
    Index register
    u64 base, stride, count, anchor
    i64 offset, bias
    ValueRow* other
    ValueRow* rest

ctypedef ValueRow* ValueRef
ctypedef ValueRef* ValueRefs

@cython.final
cdef class ValueRows:
    cdef Arena arena
    cdef int word, bits
    cdef u64 ones
    cdef ValueRef anything, in_frame
    cdef list registers, imports
    cdef dict unknowns

    cdef ValueRef add(self, int kind) except NULL
    cdef ValueRef like(self, ValueRef value) except NULL
    cdef ValueRef number(self, u64 number) except NULL
    cdef ValueRef at_offset(self, int kind, i64 offset) except NULL
    cdef ValueRef argument(self, Index register, bint is_exact) except NULL
    cdef ValueRef biased(self, i64 bias) except NULL
    cdef ValueRef series(self, u64 base, u64 stride, u64 count, u64 anchor=*) except NULL
    cdef ValueRef cursor(self, u64 start, u64 end, i64 early) except NULL
    cdef ValueRef entry(self, ValueRef places, u32 size, bint is_signed) except NULL
    cdef ValueRef contents(self, held) except NULL
    cdef ValueRef choose(self, ValueRef chosen, ValueRef value) except NULL
    cdef as_object(self, ValueRef value)
    cdef as_sum(self, ValueRef value)

cdef bint are_equal(ValueRef one, ValueRef other) noexcept
cdef bint is_below(ValueRef value, u64 limit) noexcept
cdef bint is_foreign(ValueRef value) noexcept
cdef i64 bias_of(ValueRef value) noexcept
cdef frozenset mode_set(u32 modes)
cdef u32 mode_bits(modes) except? 0

cdef inline bint points_to_frame(ValueRef value) noexcept:
    return value.kind == FRAME or value.kind == IN_FRAME

cdef inline bint is_as_entered(ValueRef value, Index register) noexcept:
    return value.kind == ARGUMENT and value.register == register and value.is_exact and not value.offset

# Whether both are one and the same, so that what a test shows of either holds of the other.
cdef inline bint are_same(ValueRef one, ValueRef other) noexcept:
    return one == other or (one.kind == NUMBER and other.kind == NUMBER and one.base == other.base)

# A choice is a list. Any other value is its own only member, and has no `rest`.
cdef inline ValueRef first_member(ValueRef value) noexcept:
    return value.other if value.kind == CHOICE else value

cdef inline u64 magnitude(i64 number) noexcept:
    return -<u64>number if number < 0 else <u64>number
