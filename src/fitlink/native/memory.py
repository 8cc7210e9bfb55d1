"""The memory of one link: an arena that hands out zeroed bytes and gives them all back at once.

Nothing is freed piece by piece, so a failed link cannot leak and a table can hold bare pointers.
Page faults are a large share of a link's time, so all but a small link's memory is in huge pages.
"""

import cython
from cython.cimports.fitlink.native.atomics import (
    add_relaxed64,
    load_count,
    load_pointer,
    store_pointer,
)
from cython.cimports.fitlink.native.bits import align_up
from cython.cimports.fitlink.native.bytes import copy_bytes
from cython.cimports.fitlink.native.host import system
from cython.cimports.fitlink.native.memory import Block, BlockRef, ByteVectorRef
from cython.cimports.fitlink.native.types import Bytes, u64
from cython.cimports.libc.stdlib import calloc, free

HUGE_PAGE = cython.declare(u64, 2 << 20)
LARGEST_PAGE = cython.declare(u64, 64 << 10)
SMALL = cython.declare(u64, 3 << 19)  # Up to here, huge pages would be mostly cleared in vain.
SMALL_BLOCK = cython.declare(u64, 48 << 10)
SMALL_TABLE = cython.declare(u64, 1 << 20)
BLOCK = cython.declare(u64, 64 << 20)
LARGEST = cython.declare(u64, 1 << 40)
MOST_ITEMS = cython.declare(u64, 1 << 31)


@cython.no_gc
@cython.cclass
class Arena:
    def __cinit__(self) -> None:
        self.mappings: dict[int, int] = {}
        self.tables: dict[int, int] = {}
        self.lock = system.new_semaphore(1)
        self.latest: BlockRef = cython.NULL
        self.current: BlockRef = cython.NULL
        self.heap_left = SMALL

    def __dealloc__(self) -> None:
        system.free_semaphore(self.lock)
        for address, size in self.mappings.items():
            system.unmap_input(cython.cast(Bytes, cython.cast(u64, address)), size)
        for address, size in self.tables.items():
            system.unmap_zeros(cython.cast(Bytes, cython.cast(u64, address)), size)
        while self.latest:
            block, self.latest = self.latest, self.latest.earlier
            if block.is_mapped:
                system.unmap_zeros(block, block.size)
            else:
                free(block)

    def expect_much(self) -> None:
        self.heap_left = 0

    def map(self, size: u64, descriptor: cython.int, room: u64) -> Bytes:
        """Map a file, read-only, after `room` writable bytes. The descriptor may then be closed."""
        place: Bytes = cython.NULL
        if room:
            room = align_up(room, LARGEST_PAGE)
            start = _map_zeros(room + size)
            if not start:
                raise MemoryError
            self.tables[cython.cast(u64, start)] = room + size
            place = start + room
        address = system.map_input(descriptor, size, place)
        if not address:
            raise system.os_error(system.last_failure())
        if room:
            self.tables[cython.cast(u64, place - room)] = room
        self.mappings[cython.cast(u64, address)] = size
        return address

    def resize(self, table: cython.p_void, used: u64, size: u64) -> Bytes:
        """Enlarge a table, or make one from NULL. It may move, but a large one is not copied."""
        if size <= SMALL_TABLE:
            return cython.cast(Bytes, copy_bytes(self.allocate(size), table, used))
        size = align_up(size, HUGE_PAGE)
        mapped: u64 = self.tables.get(cython.cast(u64, table), 0)
        if mapped >= size:
            return cython.cast(Bytes, table)
        address = system.enlarge_zeros(table, mapped, size) if mapped else _map_zeros(size)
        if not address:
            raise MemoryError
        if mapped:
            del self.tables[cython.cast(u64, table)]
        else:
            copy_bytes(address, table, used)
        self.tables[cython.cast(u64, address)] = size
        return address

    def allocate(self, size: u64) -> Bytes:
        """Return zeroed bytes. Any thread may call this."""
        size = align_up(min(size, LARGEST) + 1, 16)
        result = _carve(cython.cast(BlockRef, load_pointer(cython.address(self.current))), size)
        if result:
            return result
        system.wait(self.lock)
        result = _carve(self.current, size)
        if not result:
            result = self.add_block(size)
        system.post(self.lock)
        if not result:
            raise MemoryError
        return result

    def add_block(self, size: u64) -> Bytes:
        """Return `size` bytes of a new block, or NULL. The block with more room stays in use."""
        size += cython.sizeof(Block)
        whole: u64 = max(size, SMALL_BLOCK)
        if whole <= self.heap_left:
            self.heap_left -= whole
            block = cython.cast(BlockRef, calloc(whole, 1))
            if not block:
                return cython.cast(Bytes, cython.NULL)
        else:
            self.heap_left = 0
            whole = align_up(size, HUGE_PAGE) if size > BLOCK // 4 else BLOCK
            block = cython.cast(BlockRef, _map_zeros(whole))
            if not block:
                return cython.cast(Bytes, cython.NULL)
            block.is_mapped = True
        block.earlier, self.latest = self.latest, block
        block.size, block.used = whole, size
        if not self.current or whole - size + _used(self.current) > self.current.size:
            store_pointer(cython.address(self.current), block)
        return cython.cast(Bytes, block + 1)

    def copy(self, data: cython.p_const_void, size: u64) -> Bytes:
        """Return a copy of some bytes, followed by a zero."""
        return cython.cast(Bytes, copy_bytes(self.allocate(size), data, size))

    def grow(self, any_vector: cython.p_void, item_size: u64, extra: u64) -> cython.int:
        """Make room for `extra` more items in a vector of any element type."""
        vector = cython.cast(ByteVectorRef, any_vector)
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


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _used(block: BlockRef) -> u64:
    return load_count(cython.address(block.used))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _carve(block: BlockRef, size: u64) -> Bytes:
    """Take no lock: a thread that had to wait for one would sleep far longer than this takes."""
    if block and _used(block) + size <= block.size:
        start = add_relaxed64(cython.address(block.used), size)
        if start + size <= block.size:
            return cython.cast(Bytes, block) + start
    return cython.cast(Bytes, cython.NULL)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _map_zeros(size: u64) -> Bytes:
    return system.map_zeros(size) if size <= LARGEST else cython.cast(Bytes, cython.NULL)
