cimport cython

from fitlink.stack.frames.context cimport Context
from fitlink.stack.frames.operations cimport Clobber, Compare, Compute, Load, Store

@cython.final
cdef class State:
    cdef Context context
    cdef list registers
    cdef dict slots
    cdef bint escaped, switched
    cdef tuple compared
    cdef object modes

    cdef State copy(self)
    cdef bint absorb(self, State other) except -1
    cdef bint absorb_slots(self, State other) except -1
    cdef stack_pointer(self)
    cdef depth(self)
    cdef set unchanged_registers(self)
    cdef get(self, str register)
    cdef put(self, str register, value)
    cdef value(self, operand)
    cdef shared_value(self, operand)
    cdef assign(self, str target, value, bint may_be_address=*)
    cdef reach(self, offset)
    cdef bint change_data(self, operation) except -1
    cdef compute(self, Compute operation)
    cdef add(self, left, right)
    cdef load(self, Load operation)
    cdef load_slot(self, offset, Load operation)
    cdef load_memory(self, place, Load operation)
    cdef store(self, Store operation)
    cdef store_slot(self, offset, size, value)
    cdef bint escape(self, value) except -1
    cdef forget_slots(self)
    cdef bint is_private(self, value) except -1
    cdef clobber(self, Clobber operation)
    cdef compare(self, Compare operation)
    cdef bint assume(self, str relation) except -1
    cdef limit(self, str register, value, count)
    cdef substitute(self, value, known)
    cdef pass_call(self, frozenset[str] preserved)

cdef State entry_state(Context context)
