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
    MAP_NORESERVE,
    MAP_PRIVATE,
    PROT_READ,
    PROT_WRITE,
    VectorRef,
    madvise,
    mmap,
    munmap,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)
from cython.cimports.fitlink.native.types import Bytes, align_up, copy_bytes, u64
from cython.cimports.libc.errno import errno

HUGE_PAGE = cython.declare(u64, 2 << 20)
FIRST_BLOCK = cython.declare(u64, 1 << 20)
BLOCK = cython.declare(u64, 64 << 20)
LARGEST = cython.declare(u64, 1 << 40)
MOST_ITEMS = cython.declare(u64, 1 << 31)


class Arena:
    def __cinit__(self) -> None:
        self.mappings: list[tuple[int, int]] = []
        self.free: Bytes = cython.NULL
        self.room = 0
        self.used = 0
        self.lock: object

    def __dealloc__(self) -> None:
        for address, size in self.mappings or ():
            munmap(cython.cast(Bytes, cython.cast(u64, address)), size)

    def map(self, size: u64, descriptor: cython.int) -> Bytes:
        """Map a file read-only, or fresh memory if the descriptor is -1."""
        protection, flags = PROT_READ, MAP_PRIVATE
        if descriptor < 0:
            protection |= PROT_WRITE
            flags |= MAP_ANONYMOUS | MAP_NORESERVE
        address = mmap(cython.NULL, size, protection, flags, descriptor, 0)
        if address == MAP_FAILED:
            raise MemoryError if descriptor < 0 else OSError(errno, os.strerror(errno))
        self.mappings.append((cython.cast(u64, address), size))
        return cython.cast(Bytes, address)

    def reserve(self, size: u64, large: cython.bint) -> Bytes:
        """Set aside addresses for a table that must never move. Only what is touched costs."""
        if size > LARGEST:
            raise MemoryError
        if not large:
            return self.map(size, -1)
        unaligned = cython.cast(u64, self.map(size + HUGE_PAGE, -1))
        start = cython.cast(Bytes, align_up(unaligned, HUGE_PAGE))
        madvise(start, size, MADV_HUGEPAGE)
        return start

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
            self.used += max(size, FIRST_BLOCK)
            large = self.used > FIRST_BLOCK
            if size > BLOCK // 4:
                return self.reserve(size, large)
            room = BLOCK if large else FIRST_BLOCK
            result = self.reserve(room, large)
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
