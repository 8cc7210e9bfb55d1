"""Fewer page faults in Python's heap and the C library's. Only for a command.

Starting up fills 3 MiB of them, and a fault for each page of that is a sixth of a small link.
All of this is advice to Linux and glibc, which changes nothing where it is not taken.
"""

import cython
from cython.cimports.fitlink.native.bits import align_up
from cython.cimports.fitlink.native.memory import MADV_HUGEPAGE, getpagesize, madvise
from cython.cimports.fitlink.native.types import u64
from cython.cimports.libc.stdlib import free, malloc, realloc

MADV_POPULATE_WRITE = cython.declare(cython.int, 23)  # Only recent headers have it.
HUGE_PAGE = cython.declare(u64, 2 << 20)
HUGE_HEAP = cython.declare(u64, 4 << 20)
PYTHON_ARENA = cython.declare(u64, 1 << 20)  # Python takes memory for small objects in these.
RARE_SIZE = 470  # A small object of this size is likely to be the first in its part of an arena.

_gap = cython.declare(cython.p_void)


def prepare_heaps() -> None:
    """Call this once, before the imports."""
    _use_huge_pages()
    _fill_arena()


@cython.cfunc
def _use_huge_pages() -> cython.void:
    """Grow the C heap, and free again all of the new part that can be in huge pages."""
    global _gap
    size = HUGE_HEAP + HUGE_PAGE
    free(realloc(malloc(1), size))  # glibc keeps so large a block off its heap until one is freed.
    if room := malloc(size):
        start = align_up(cython.cast(u64, room), HUGE_PAGE)
        madvise(cython.cast(cython.p_void, start), HUGE_HEAP, MADV_HUGEPAGE)
        _gap = realloc(room, start - cython.cast(u64, room) + 1)


@cython.cfunc
def _fill_arena() -> cython.void:
    """Fault in, with one call, the arena from which Python is about to take objects."""
    newest = [bytes(RARE_SIZE) for _ in range(64)][-1]
    start = align_up(id(newest), getpagesize())
    madvise(cython.cast(cython.p_void, start), PYTHON_ARENA, MADV_POPULATE_WRITE)
