"""`system.pxd` for Linux and macOS. It is loaded before any other module, and so imports none."""

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.fitlink.native.atomics import add_relaxed, load_acquire
from cython.cimports.fitlink.native.bits import align_up
from cython.cimports.fitlink.native.bytes import copy_bytes
from cython.cimports.fitlink.native.host import posix_calls as libc
from cython.cimports.fitlink.native.host.posix_calls import Semaphore, SemaphoreRef, Stat, StatRef
from cython.cimports.fitlink.native.types import Bytes, StatusRef, Text, i64, u64
from cython.cimports.libc.errno import EINTR, errno
from cython.cimports.libc.stdlib import calloc, free, malloc, realloc
from cython.cimports.libc.string import strerror

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

IS_LINUX = bool(libc.ON_LINUX)
HUGE_PAGE = cython.declare(u64, 2 << 20)
STAT_BLOCK = cython.declare(u64, 512)
LONGEST_WRITE = cython.declare(u64, 1 << 30)  # macOS refuses 2 GiB.
HUGE_HEAP = cython.declare(u64, 4 << 20)
PYTHON_ARENA = cython.declare(u64, 1 << 20)  # Python takes memory for small objects in these.
RARE_SIZE = 470  # A small object of this size is likely to be the first in its part of an arena.

_bus_error_handlers: "list[Callable[[], object]]" = []
_heap_gap = cython.declare(cython.p_void)


def last_failure() -> cython.int:
    return errno


def os_error(failure: cython.int) -> OSError:
    return OSError(failure, strerror(failure).decode("utf-8", "replace"))


def map_zeros(size: u64) -> Bytes:
    return _map_zeros(cython.NULL, size, libc.PROT_READ | libc.PROT_WRITE)


def enlarge_zeros(start: cython.p_void, size: u64, new_size: u64) -> Bytes:
    if libc.ON_LINUX:
        return _mapped(libc.linux_remap(start, size, new_size))
    if larger := map_zeros(new_size):
        copy_bytes(larger, start, size)
        unmap_zeros(start, size)
    return larger


def unmap_zeros(start: cython.p_void, size: u64) -> cython.void:
    libc.munmap(start, size)


def map_input(descriptor: cython.int, size: u64, place: cython.p_void) -> Bytes:
    flags = libc.MAP_PRIVATE | (libc.MAP_FIXED if place else 0)
    return _mapped(libc.mmap(place, size, libc.PROT_READ, flags, descriptor, 0))


def unmap_input(start: cython.p_void, size: u64) -> cython.void:
    libc.munmap(start, size)


def blank_hole(start: cython.p_void, size: u64) -> cython.int:
    """Reading a file's hole would fill the page cache, but the kernel's own zeros cost nothing."""
    first = align_up(cython.cast(u64, start), HUGE_PAGE)
    end: u64 = (cython.cast(u64, start) + size) // HUGE_PAGE * HUGE_PAGE
    if first < end and not _map_zeros(cython.cast(Bytes, first), end - first, libc.PROT_READ):
        return -1
    return 0


def release_pages(start: cython.p_const_void, size: u64) -> cython.void:
    page: u64 = libc.getpagesize()
    first = align_up(cython.cast(u64, start), page)
    end: u64 = (cython.cast(u64, start) + size) // page * page
    if first < end:
        libc.madvise(cython.cast(Bytes, first), end - first, libc.MADV_DONTNEED)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _map_zeros(place: cython.p_void, size: u64, access: cython.int) -> Bytes:
    flags = libc.MAP_PRIVATE | libc.MAP_ANONYMOUS | libc.MAP_NORESERVE
    start = _mapped(libc.mmap(place, size, access, flags | (libc.MAP_FIXED if place else 0), -1, 0))
    if start:
        libc.linux_use_huge_pages(start, size)
    return start


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _mapped(start: cython.p_void) -> Bytes:
    return cython.cast(Bytes, cython.NULL if start == libc.MAP_FAILED else start)


def open_input(path: Text) -> cython.int:
    return libc.open_file(path, libc.O_RDONLY | libc.O_NONBLOCK | libc.O_CLOEXEC)


def status_of(descriptor: cython.int, status: StatusRef) -> cython.int:
    found = cython.declare(Stat)
    if libc.fstat(descriptor, cython.address(found)):
        return -1
    return _describe(cython.address(found), status)


def status_at(path: Text, status: StatusRef) -> cython.int:
    found = cython.declare(Stat)
    if libc.stat(path, cython.address(found)):
        return -1
    return _describe(cython.address(found), status)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _describe(found: StatRef, status: StatusRef) -> cython.int:
    status.device, status.inode = found.st_dev, found.st_ino
    status.size, status.stored = found.st_size, found.st_blocks * STAT_BLOCK
    status.modified = found.st_mtim.tv_sec * 1_000_000_000 + found.st_mtim.tv_nsec
    status.is_regular = libc.S_ISREG(found.st_mode)
    return 0


def read_input(descriptor: cython.int, data: cython.p_void, size: u64) -> i64:
    return libc.read(descriptor, data, size)


def close_input(descriptor: cython.int) -> cython.void:
    libc.close(descriptor)


def write_part(descriptor: cython.int, data: cython.p_const_void, size: u64, offset: u64) -> i64:
    written = libc.pwrite(descriptor, data, min(size, LONGEST_WRITE), offset)
    return 0 if written < 0 and errno == EINTR else written


def reserve_blocks(descriptor: cython.int, offset: u64, size: u64) -> cython.void:
    libc.linux_allocate(descriptor, offset, size)


def new_semaphore(count: cython.int) -> cython.p_void:
    made = cython.cast(SemaphoreRef, calloc(1, cython.sizeof(Semaphore)))
    if not made:
        raise MemoryError
    libc.pthread_mutex_init(cython.address(made.mutex), cython.NULL)
    libc.pthread_cond_init(cython.address(made.posted), cython.NULL)
    made.count = count
    return made


def free_semaphore(semaphore: cython.p_void) -> cython.void:
    if own := cython.cast(SemaphoreRef, semaphore):
        libc.pthread_cond_destroy(cython.address(own.posted))
        libc.pthread_mutex_destroy(cython.address(own.mutex))
        free(own)


def post(semaphore: cython.p_void) -> cython.void:
    own = cython.cast(SemaphoreRef, semaphore)
    libc.pthread_mutex_lock(cython.address(own.mutex))
    add_relaxed(cython.address(own.count), 1)
    libc.pthread_mutex_unlock(cython.address(own.mutex))
    libc.pthread_cond_signal(cython.address(own.posted))


def wait(semaphore: cython.p_void) -> cython.void:
    own = cython.cast(SemaphoreRef, semaphore)
    libc.pthread_mutex_lock(cython.address(own.mutex))
    while not own.count:
        libc.pthread_cond_wait(cython.address(own.posted), cython.address(own.mutex))
    add_relaxed(cython.address(own.count), -1)
    libc.pthread_mutex_unlock(cython.address(own.mutex))


def try_wait(semaphore: cython.p_void) -> cython.bint:
    """A thread that polls takes the mutex only when there is something to take."""
    own = cython.cast(SemaphoreRef, semaphore)
    if not load_acquire(cython.address(own.count)):
        return False
    libc.pthread_mutex_lock(cython.address(own.mutex))
    is_taken: cython.bint = own.count > 0
    add_relaxed(cython.address(own.count), -is_taken)
    libc.pthread_mutex_unlock(cython.address(own.mutex))
    return is_taken


def yield_thread() -> cython.void:
    libc.sched_yield()


def map_for_good(descriptor: cython.int, size: u64) -> "memoryview | None":
    """Map a file for the life of the process, without the time that importing `mmap` takes."""
    start = cython.cast(cython.p_char, map_input(descriptor, size, cython.NULL))
    return PyMemoryView_FromMemory(start, size, PyBUF_READ) if start else None


def on_bus_error(handler: "Callable[[], object]") -> None:
    """Have a thread that reads past the end of a mapped file call a function that ends the process.

    Python's own handlers run between bytecodes, which the faulting instruction would never reach.
    """
    _bus_error_handlers.append(handler)
    libc.signal(libc.SIGBUS, cython.cast(cython.p_void, _handle_bus_error))


@cython.cfunc
@cython.with_gil
@cython.exceptval(check=False)
def _handle_bus_error(number: cython.int) -> cython.void:
    _bus_error_handlers[0]()


def exit_now(status: cython.int) -> "NoReturn":  # type: ignore[misc]
    """End the process, and flush nothing. The kernel frees memory faster than Python would."""
    libc._exit(status)


def prepare_heaps() -> None:
    """Advise Linux and glibc, once, before a command's imports.

    Starting up fills 3 MiB of heap, and a fault for each page of that is a sixth of a small link.
    """
    global _heap_gap
    if not libc.ON_LINUX:
        return
    # Grow the C heap, and free again all of the new part that can be in huge pages.
    size = HUGE_HEAP + HUGE_PAGE
    free(realloc(malloc(1), size))  # glibc keeps so large a block off its heap until one is freed.
    if room := malloc(size):
        start = align_up(cython.cast(u64, room), HUGE_PAGE)
        libc.linux_use_huge_pages(cython.cast(Bytes, start), HUGE_HEAP)
        _heap_gap = realloc(room, start - cython.cast(u64, room) + 1)
    # Fault in, with one call, the arena from which Python is about to take objects.
    newest = [bytes(RARE_SIZE) for _ in range(64)][-1]
    start = align_up(id(newest), libc.getpagesize())
    libc.linux_populate(cython.cast(Bytes, start), PYTHON_ARENA)
