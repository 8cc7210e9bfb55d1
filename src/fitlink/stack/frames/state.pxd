cimport cython

from fitlink.native.types cimport Index, i64, u32, u64
from fitlink.stack.frames.context cimport Context
from fitlink.stack.frames.rows cimport ValueRef, ValueRefs, ValueRows
from fitlink.stack.frames.steps cimport SourceRef, StepRef

cdef extern from "<string.h>" nogil:
    void* move_bytes "memmove"(void* target, const void* source, size_t size)

cdef struct FrameSlot:
    i64 offset, size
    ValueRef value

ctypedef FrameSlot* FrameSlotRef

cdef struct SlotVector:
    FrameSlotRef data
    Index count, capacity

cdef struct ValueVector:
    ValueRefs data
    Index count, capacity

@cython.final
@cython.no_gc
cdef class State:
    cdef Context context
    cdef ValueRows rows
    cdef ValueVector registers
    cdef SlotVector slots
    cdef bint escaped, switched
    cdef u32 modes
    cdef StepRef comparison
    cdef ValueRef compared, compared_with

    cdef State become(self, State other)
    cdef State copy(self)
    cdef bint absorb(self, State other) except -1
    cdef bint absorb_slots(self, State other) except -1
    cdef ValueRef stack_pointer(self) noexcept
    cdef bint has_depth(self) noexcept
    cdef i64 depth(self) noexcept
    cdef u64 unchanged_registers(self) noexcept
    cdef ValueRef get(self, Index register) noexcept
    cdef int put(self, Index register, ValueRef value) except -1
    cdef ValueRef value(self, SourceRef source) noexcept
    cdef ValueRef shared_value(self, SourceRef source) except NULL
    cdef assign(self, StepRef step, ValueRef value)
    cdef reach(self, i64 offset)
    cdef Index find_slot(self, i64 offset) noexcept
    cdef ValueRef slot(self, i64 offset, i64 size) noexcept
    cdef ValueRef word_at(self, i64 offset) noexcept
    cdef store_slot(self, i64 offset, i64 size, ValueRef value)
    cdef change_data(self, StepRef step)
    cdef ValueRef compute(self, StepRef step) except NULL
    cdef ValueRef add(self, StepRef step) except NULL
    cdef ValueRef index_table(self, ValueRef base, ValueRef index) except? NULL
    cdef ValueRef load(self, StepRef step) except NULL
    cdef ValueRef load_slot(self, i64 offset, StepRef step) except NULL
    cdef ValueRef load_memory(self, ValueRef place, StepRef step) except NULL
    cdef store(self, StepRef step)
    cdef bint escape(self, ValueRef value) noexcept
    cdef forget_slots(self)
    cdef bint is_private(self, ValueRef value) except -1
    cdef clobber(self, StepRef step)
    cdef compare(self, StepRef step)
    cdef bint assume(self, str relation) except -1
    cdef limit(self, Index register, ValueRef value, u64 count)
    cdef substitute(self, ValueRef value, ValueRef known)
    cdef expect_second_return(self)
    cdef pass_trap(self)
    cdef pass_call(self, u64 preserved)

cdef State entry_state(Context context)
