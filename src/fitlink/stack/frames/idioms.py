"""Uses of the stack pointer that a walk recognizes by the state around them."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.stack.frames.operations import Compute
from cython.cimports.fitlink.stack.frames.state import State
from cython.cimports.fitlink.stack.frames.values import Field, Frame, Series, Unknown, is_below

from fitlink.stack.frames.operations import SP, Number
from fitlink.stack.frames.values import Value

LARGEST_ARRAY = 1 << 16
# A Cortex-M's return to thread mode on the main stack, and the frame that it then pops: the four
# arguments, ip, lr, the address and the status. One bit of the status says that a word was skipped.
TO_MAIN_THREAD, BASIC_FRAME, WAS_ALIGNED = 0xFFFF_FFF9, 32, 1 << 9


def array_size(operation: Compute, state: State) -> Number:
    """The most that this takes from the stack pointer, if a mask or a comparison limits a variable
    size. Otherwise 0."""
    if operation.operator != "-":
        return 0
    size = state.value(operation.right)
    if not isinstance(size, Series) or size.count is None or not is_below(size, LARGEST_ARRAY):
        return 0
    is_stack = size.base >= 0 and state.value(operation.left) == state.stack_pointer()
    return size.base + size.stride * (size.count - 1) if is_stack else 0


def is_resuming(target: Value, state: State) -> cython.bint:
    """Whether a jump ends the restoring of a saved context, as in `longjmp`, the unwinder and a
    switch of coroutines."""
    if not state.switched or not (target is None or isinstance(target, Field | Unknown)):
        return False
    preserved = state.context.machine.preserved
    loaded = [name for name in preserved if isinstance(state.value(name), Field | Unknown | None)]
    return 2 * len(loaded) > len(preserved)


def unstack_own_frame(exception_return: Number, state: State) -> Number | None:
    """A Cortex-M's code leaves handler mode by returning through a frame that it has made itself.
    Pop that frame, and give the address at which the code goes on."""
    depth, machine = state.depth(), state.context.machine
    if exception_return | 1 != TO_MAIN_THREAD or depth is None or depth < BASIC_FRAME:
        return None
    slots = [state.slots.get(at - depth, (0, None)) for at in range(0, BASIC_FRAME, 4)]
    *arguments, _, link, address, status = [value if size == 4 else None for size, value in slots]
    if not isinstance(address, int) or not isinstance(status, int) or status & WAS_ALIGNED:
        return None
    # The flow of addresses takes the registers to be as they were.
    if arguments != [state.value(name) for name in machine.arguments]:
        return None
    state.put(SP, Frame(BASIC_FRAME - depth))
    state.put("ip", None)
    state.put(machine.link, link)
    return address & ~1
