cimport cython

cdef class Record:
    cdef tuple fields(self)

@cython.final
@cython.no_gc
cdef class Copy(Record):
    cdef readonly str target
    cdef readonly object source, may_be_address

@cython.final
@cython.no_gc
cdef class Compute(Record):
    cdef readonly str target, operator
    cdef readonly object left, right

@cython.final
@cython.no_gc
cdef class Load(Record):
    cdef readonly str target
    cdef readonly object base, offset, size, signed, literal

@cython.final
@cython.no_gc
cdef class Store(Record):
    cdef readonly object source, base, offset, size

@cython.final
@cython.no_gc
cdef class Clobber(Record):
    cdef readonly tuple targets, sources

@cython.final
@cython.no_gc
cdef class Compare(Record):
    cdef readonly object left, right

@cython.final
@cython.no_gc
cdef class Assume(Record):
    cdef readonly str relation

@cython.final
@cython.no_gc
cdef class Branch(Record):
    cdef readonly object target
    cdef readonly str relation

@cython.final
@cython.no_gc
cdef class Jump(Record):
    cdef readonly object target, returns

@cython.final
@cython.no_gc
cdef class Call(Record):
    cdef readonly object target
    cdef readonly str link

@cython.final
@cython.no_gc
cdef class Trap(Record):
    cdef readonly tuple results

@cython.final
@cython.no_gc
cdef class Stop(Record):
    cdef readonly str problem

@cython.final
@cython.no_gc
cdef class Signal(Record):
    cdef readonly object kind
    cdef readonly str register

@cython.final
@cython.no_gc
cdef class Instruction(Record):
    cdef readonly object address, end
    cdef readonly tuple paths
