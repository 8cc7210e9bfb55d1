"""Showing loaded code to gdb and to perf.

gdb ("JIT Compilation Interface" in its manual) keeps a breakpoint in a function of a known name,
and there reads a list of ELF files from memory. One thread at a time changes the list.
perf (its jit-interface.txt) reads a text file that is named after the process.
"""

import posix

import cython
from cython.cimports.fitlink.jitlink.debuggers import CodeEntry, Descriptor
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.types import u32

from fitlink.diagnostics import demangle
from fitlink.files import append_to_file, read_file

STATUS = "/proc/self/status"
REGISTER = cython.declare(u32, 1)
UNREGISTER = cython.declare(u32, 2)
LIST_GUARD = object()  # Where Python has no GIL, a critical section on this stands in for it.

__jit_debug_descriptor = cython.declare(Descriptor, visibility="public")
__jit_debug_descriptor.version = 1


def __jit_debug_register_code() -> cython.void:
    """Another library could override a public function, so the compiler keeps the calls of it."""


@cython.final
@cython.cclass
class DebugFile:
    """An ELF file that gdb knows of until `withdraw`. It must be kept alive until then."""

    contents: bytes
    entry: CodeEntry

    def __init__(self, contents: bytes) -> None:
        self.contents = contents
        self.entry.file, self.entry.size = span_of(contents).data, len(contents)
        with cython.critical_section(LIST_GUARD):
            _add(self)

    def withdraw(self) -> bool:
        """Return whether a debugger is attached, and so may have breakpoints in the code."""
        with cython.critical_section(LIST_GUARD):
            _remove(self)
        return posix.access(STATUS, posix.R_OK) and b"TracerPid:\t0\n" not in read_file(STATUS)


@cython.cfunc
def _add(file: DebugFile) -> None:
    entry = cython.address(file.entry)
    entry.next = __jit_debug_descriptor.first
    if entry.next:
        entry.next.previous = entry
    __jit_debug_descriptor.first = entry
    _announce(file, REGISTER)


@cython.cfunc
def _remove(file: DebugFile) -> None:
    entry = cython.address(file.entry)
    if entry.next:
        entry.next.previous = entry.previous
    if entry.previous:
        entry.previous.next = entry.next
    else:
        __jit_debug_descriptor.first = entry.next
    _announce(file, UNREGISTER)


@cython.cfunc
def _announce(file: DebugFile, action: u32) -> None:
    __jit_debug_descriptor.action = action
    __jit_debug_descriptor.changed = cython.address(file.entry)
    __jit_debug_register_code()


def add_to_perf_map(functions: list[tuple[int, int, bytes]]) -> None:
    """Other compilers in this process, and Python itself, may write to the same file."""
    lines = [f"{address:x} {size:x} {demangle(name)}\n" for address, size, name in functions]
    append_to_file(f"/tmp/perf-{posix.getpid()}.map", "".join(lines).encode())
