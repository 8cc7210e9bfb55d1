"""The memory of loaded code. It is writable until it is filled, and only then executable."""

import posix

import cython
from cython.cimports.fitlink.jitlink.pages import PROT_EXEC, PROT_NONE, clear_cache, mprotect
from cython.cimports.fitlink.jitlink.process import AT_RANDOM, getauxval
from cython.cimports.fitlink.native.bits import align_up
from cython.cimports.fitlink.native.host.posix_calls import (
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_FIXED,
    MAP_NORESERVE,
    MAP_PRIVATE,
    PROT_READ,
    PROT_WRITE,
    getpagesize,
    mmap,
    munmap,
)
from cython.cimports.fitlink.native.types import Bytes, Words, u64
from cython.cimports.libc.errno import errno

from fitlink.diagnostics import error

PAGE_SIZE = getpagesize()
MOST_PROBES = 1000
ROOM_FOR_STACK = 256 << 20  # Below the main thread's stack, which grows into it.


@cython.final
@cython.cclass
class Pages:
    """They stay until `release`, since the addresses of code outlive any Python object."""

    start = cython.declare(u64, visibility="readonly")
    size = cython.declare(u64, visibility="readonly")

    def __init__(self, size: int, lowest: int, highest: int) -> None:
        """Map them between two addresses, or else anywhere: relocating then says what is too far.

        The kernel takes an address as a hint, and chooses another if it is in use. Trying at random
        costs the same however many mappings the process has.
        """
        size = align_up(size, PAGE_SIZE)
        self.map(0, size)
        stack = getauxval(AT_RANDOM)
        room = highest - lowest - size - PAGE_SIZE
        for _ in range(MOST_PROBES if room > 0 else 0):
            if lowest <= self.start <= highest - size:
                return
            hint = align_up(lowest + int.from_bytes(posix.urandom(8)) % room, PAGE_SIZE)
            if not stack - ROOM_FOR_STACK - size < hint < stack:
                self.release()
                self.map(hint, size)

    @cython.cfunc
    def map(self, hint: u64, size: u64) -> None:
        access, flags = PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS
        start = mmap(cython.cast(Bytes, hint), size, access, flags, -1, 0)
        if start == MAP_FAILED:
            raise _failure(errno, f"map {size} bytes")
        self.start, self.size = cython.cast(u64, start), size

    def make_executable(self, start: u64, end: u64) -> None:
        clear_cache(cython.cast(Bytes, start), cython.cast(Bytes, end))
        # qemu-user refuses an empty range, which Linux takes.
        if start < end and mprotect(cython.cast(Bytes, start), end - start, PROT_READ | PROT_EXEC):
            raise _failure(errno, "make the code executable")

    def make_constant(self, start: u64, end: u64) -> None:
        if start < end and mprotect(cython.cast(Bytes, start), end - start, PROT_READ):
            raise _failure(errno, "make the constants read-only")

    def read_pointers(self, start: u64, size: u64) -> list[int]:
        words = cython.cast(Words, start)
        return [words[i] for i in range(size // cython.sizeof(u64))]

    def write_pointer(self, address: u64, value: u64) -> None:
        cython.cast(Words, address)[0] = value

    def release(self) -> None:
        if self.size:
            munmap(cython.cast(Bytes, self.start), self.size)
        self.size = 0

    def retire(self) -> None:
        """Give back the memory, but keep the addresses from being used again."""
        flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED
        mmap(cython.cast(Bytes, self.start), self.size, PROT_NONE, flags, -1, 0)
        self.size = 0


@cython.cfunc
def _failure(code: cython.int, action: str) -> Exception:
    return error("cannot-load", f"cannot {action}: {posix.strerror(code)}")
