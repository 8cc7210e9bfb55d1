from fitlink.native.types cimport i64, u64
from fitlink.stack.frames.rows cimport ValueRef
from fitlink.stack.frames.state cimport State
from fitlink.stack.frames.steps cimport StepRef

cdef i64 array_size(StepRef step, State state) noexcept
cdef bint is_resuming(ValueRef target, State state) except -1
cdef unstack_own_frame(u64 exception_return, State state)
