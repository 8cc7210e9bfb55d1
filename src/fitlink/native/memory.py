"""The memory of one link: an arena that hands out zeroed bytes and gives them all back at once.

Nothing is freed piece by piece, so a failed link cannot leak and a table can hold bare pointers.
Page faults are a large share of a link's time, so all but a small link's memory is in huge pages.
"""

import os

import cython
from cython.cimports.fitlink.native.memory import (
    MADV_HUGEPAGE,
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_FIXED,
    MAP_NORESERVE,
    MAP_PRIVATE,
    MREMAP_MAYMOVE,
    PROT_READ,
    PROT_WRITE,
    VectorRef,
    madvise,
    mmap,
    mremap,
    munmap,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)
from cython.cimports.fitlink.native.types import Bytes, align_up, copy_bytes, u64
from cython.cimports.libc.errno import errno

HUGE_PAGE = cython.declare(u64, 2 << 20)
LARGEST_PAGE = cython.declare(u64, 64 << 10)
SMALL = cython.declare(u64, 6 << 20)  # Up to here, huge pages would be mostly cleared in vain.
BLOCK = cython.declare(u64, 64 << 20)
LARGEST = cython.declare(u64, 1 << 40)
MOST_ITEMS = cython.declare(u64, 1 << 31)


@cython.no_gc
@cython.cclass
class Arena:
    def __cinit__(self) -> None:
        self.mappings: dict[int, int] = {}
        self.lock: object
        self.free: Bytes = cython.NULL
        self.room = 0
        self.next_block = SMALL

    def __dealloc__(self) -> None:
        for address, size in self.mappings.items():
            munmap(cython.cast(Bytes, cython.cast(u64, address)), size)

    def map(self, size: u64, descriptor: cython.int, room: u64) -> Bytes:
        """Map a file, read-only, after `room` writable bytes. The descriptor may then be closed."""
        room = align_up(room, LARGEST_PAGE)
        start = self.resize(cython.NULL, room + size) + room if room else cython.NULL
        flags = MAP_PRIVATE | (MAP_FIXED if room else 0)
        address = mmap(start, size, PROT_READ, flags, descriptor, 0)
        if address == MAP_FAILED:
            raise OSError(errno, os.strerror(errno))
        if not room:
            self.mappings[cython.cast(u64, address)] = size
        return cython.cast(Bytes, address)

    def blank(self, start: Bytes, size: u64) -> cython.int:
        """Put the kernel's own zeros in place of a mapped file's hole, which would cost pages."""
        first = align_up(cython.cast(u64, start), HUGE_PAGE)
        end: u64 = (cython.cast(u64, start) + size) // HUGE_PAGE * HUGE_PAGE
        if first < end:
            flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED
            if mmap(cython.cast(Bytes, first), end - first, PROT_READ, flags, -1, 0) == MAP_FAILED:
                raise MemoryError
            madvise(cython.cast(Bytes, first), end - first, MADV_HUGEPAGE)
        return 0

    def resize(self, table: cython.p_void, size: u64) -> Bytes:
        """Enlarge a table without copying it, or make one from NULL. It may move."""
        if size > LARGEST:
            raise MemoryError
        if size > SMALL:
            size = align_up(size, HUGE_PAGE)
        if table:
            address = mremap(table, self.mappings[cython.cast(u64, table)], size, MREMAP_MAYMOVE)
        else:
            flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE
            address = mmap(cython.NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0)
        if address == MAP_FAILED:
            raise MemoryError
        self.mappings.pop(cython.cast(u64, table), None)
        self.mappings[cython.cast(u64, address)] = size
        if size > SMALL:
            madvise(address, size, MADV_HUGEPAGE)
        return cython.cast(Bytes, address)

    def allocate(self, size: u64) -> Bytes:
        """Return zeroed bytes. Any thread may call this."""
        size = align_up(min(size, LARGEST) + 1, 16)
        result: Bytes = cython.NULL
        pthread_mutex_lock(cython.address(self.lock))
        if size <= self.room:
            result = self.free
            self.free += size
            self.room -= size
        pthread_mutex_unlock(cython.address(self.lock))
        if result:
            return result

        # The lock is not held while waiting for the GIL, whose holder may be waiting for the lock.
        with cython.gil:
            if size > BLOCK // 4:
                return self.resize(cython.NULL, size)
            room = self.next_block if size <= self.next_block else BLOCK
            self.next_block = BLOCK
            result = self.resize(cython.NULL, room)
        pthread_mutex_lock(cython.address(self.lock))
        self.free = result + size
        self.room = room - size
        pthread_mutex_unlock(cython.address(self.lock))
        return result

    def copy(self, data: cython.p_const_void, size: u64) -> Bytes:
        """Return a copy of some bytes, followed by a zero."""
        return cython.cast(Bytes, copy_bytes(self.allocate(size), data, size))

    def grow(self, vector: VectorRef, item_size: u64, extra: u64) -> cython.int:
        """Make room for `extra` more items."""
        wanted: u64 = vector.count + extra
        if wanted <= vector.capacity:
            return 0
        if wanted >= MOST_ITEMS:
            raise MemoryError
        vector.capacity = max(wanted, 2 * vector.count, 4)
        data = self.allocate(vector.capacity * item_size)
        copy_bytes(data, vector.data, vector.count * item_size)
        vector.data = data
        return 0
