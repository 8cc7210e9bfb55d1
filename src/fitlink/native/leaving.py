"""Ending a command without waiting for its memory to be freed, which is a twentieth of a link.

The kernel frees an address space when its last user ends. So a child shares ours and outlives us.
"""

from posix import pipe, sched_setaffinity

import cython
from cython.cimports.fitlink.native.leaving import (
    CLONE_VM,
    clone,
    dup2,
    read,
    sched_getcpu,
    syscall,
)
from cython.cimports.fitlink.native.types import Bytes, i64, u8, u64
from cython.cimports.libc.stdlib import calloc

STACK_SIZE = cython.declare(u64, 32 << 10)
CLOSE_RANGE = cython.declare(i64, 436)  # On every processor. Older C libraries do not name it.


def leave_memory_to_child() -> None:
    """Call this last. If any step fails, the process just ends as slowly as any other."""
    try:
        # The kernel keeps freed pages with the processor that frees them. Keep ours in stock.
        sched_setaffinity(0, [sched_getcpu()])
        ended: i64 = pipe()[0]
    except (OSError, ValueError):
        return
    stack = cython.cast(Bytes, calloc(STACK_SIZE, 1))
    if stack:
        function = cython.cast(cython.p_void, _outlive)
        clone(function, stack + STACK_SIZE, CLONE_VM, cython.cast(cython.p_void, ended))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _outlive(ended: cython.p_void) -> cython.int:
    """Hold no file that a caller may wait on. The pipe ends once the parent's memory is let go."""
    nothing: u8 = 0
    if dup2(cython.cast(i64, ended), 0) == 0 and syscall(CLOSE_RANGE, 1, -1, 0) == 0:
        read(0, cython.address(nothing), 1)
    return 0
