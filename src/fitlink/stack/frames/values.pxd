cimport cython

from fitlink.native.types cimport u64
from fitlink.stack.frames.operations cimport Record

cdef enum:
    ADD
    SUBTRACT
    MULTIPLY
    AND
    OR
    SHIFT_LEFT
    SHIFT_RIGHT
    EITHER
    EXTEND
    TRUNCATE

cdef class Unknown:
    cdef readonly object bias, sum_of

@cython.final
cdef class Foreign(Unknown):
    pass

cdef class Biased(Record):
    cdef readonly object bias, first_at_most, sum_of

    cdef tuple fields(self)

@cython.final
cdef class UpperHalf(Record):
    cdef readonly object address

cdef class Frame(Record):
    cdef readonly object offset

    cdef tuple fields(self)

cdef class InFrame(Record):
    cdef readonly object base

    cdef tuple fields(self)

@cython.final
cdef class Misalignment(Record):
    cdef readonly object offset, most

@cython.final
cdef class ProcessStack(Record):
    cdef readonly object offset

@cython.final
cdef class Status(Record):
    cdef readonly object modes, keeps, ones

cdef class Argument(Record):
    cdef readonly str register
    cdef readonly object offset

    cdef tuple fields(self)

@cython.final
cdef class Field(Record):
    cdef readonly str register
    cdef readonly object offset

cdef class Series(Record):
    cdef readonly object base, stride, count, anchor, bias, starts_negative

    cdef tuple fields(self)

@cython.final
cdef class TableCursor(Record):
    cdef readonly object start, end, early

@cython.final
cdef class TableEntry(Record):
    cdef readonly object places, size, signed, scale, origin

@cython.final
cdef class Import(Record):
    cdef readonly str name

cpdef frozenset members(value)
cpdef choice(set values)
cpdef bint is_foreign(value) except -1
cdef u64 fold_words(u64 left, int operator, u64 right) noexcept
