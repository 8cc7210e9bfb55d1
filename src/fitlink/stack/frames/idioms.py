"""Uses of the stack pointer that a walk recognizes by the state around them."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.types import i64, u64
from cython.cimports.fitlink.stack.frames.rows import (
    ANYTHING,
    FIELD,
    FOREIGN,
    FRAME,
    NUMBER,
    UNKNOWN,
    ValueRef,
    are_equal,
    is_below,
)
from cython.cimports.fitlink.stack.frames.state import State
from cython.cimports.fitlink.stack.frames.steps import (
    COMPUTE,
    FIRST_ARGUMENT,
    STACK_POINTER,
    StepRef,
)
from cython.cimports.fitlink.stack.frames.values import SUBTRACT

from fitlink.stack.frames.operations import Number

LARGEST_ARRAY = cython.declare(u64, 1 << 16)
# A Cortex-M's return to thread mode on the main stack, and the frame that it then pops: the four
# arguments, ip, lr, the address and the status. One bit of the status says that a word was skipped.
TO_MAIN_THREAD, BASIC_FRAME, WAS_ALIGNED = 0xFFFF_FFF9, 32, 1 << 9


def array_size(step: StepRef, state: State) -> i64:
    """The most that this takes from the stack pointer, if a mask or a comparison limits a variable
    size. Otherwise 0."""
    if step.kind != COMPUTE or step.operator != SUBTRACT:
        return 0
    left, size = state.value(cython.address(step.left)), state.value(cython.address(step.right))
    if not is_below(size, LARGEST_ARRAY) or not are_equal(left, state.stack_pointer()):
        return 0
    return size.base + size.stride * (size.count - 1)


def is_resuming(target: ValueRef, state: State) -> cython.bint:
    """Whether a jump ends the restoring of a saved context, as in `longjmp`, the unwinder and a
    switch of coroutines."""
    if not state.switched or not may_be_loaded(target):
        return False
    steps, preserved = state.context.steps, state.context.machine.preserved
    loaded = [name for name in preserved if may_be_loaded(state.get(steps.number_of(name)))]
    return 2 * len(loaded) > len(preserved)


@cython.cfunc
def may_be_loaded(value: ValueRef) -> cython.bint:
    return value.kind in (ANYTHING, FIELD, UNKNOWN, FOREIGN)


def unstack_own_frame(exception_return: u64, state: State) -> Number | None:
    """A Cortex-M's code leaves handler mode by returning through a frame that it has made itself.
    Pop that frame, and give the address at which the code goes on."""
    steps, rows = state.context.steps, state.rows
    if exception_return | 1 != TO_MAIN_THREAD or state.depth() < BASIC_FRAME:
        return None
    top: i64 = BASIC_FRAME - state.depth()
    link, address, status = state.word_at(top - 12), state.word_at(top - 8), state.word_at(top - 4)
    if address.kind != NUMBER or status.kind != NUMBER or status.base & WAS_ALIGNED:
        return None
    # The flow of addresses takes the registers to be as they were.
    for at in range(steps.arguments):
        if not are_equal(state.word_at(4 * at - state.depth()), state.get(FIRST_ARGUMENT + at)):
            return None
    state.put(STACK_POINTER, rows.at_offset(FRAME, top))
    state.put(steps.number_of("ip"), rows.anything)
    state.put(steps.link, link)
    return address.base >> 1 << 1
