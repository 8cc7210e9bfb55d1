from fitlink.stack.frames.operations cimport Compute
from fitlink.stack.frames.state cimport State

cdef array_size(Compute operation, State state)
cdef bint is_resuming(target, State state) except -1
cdef unstack_own_frame(exception_return, State state)
