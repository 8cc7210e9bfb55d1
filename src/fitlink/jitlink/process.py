"""What loaded code needs of this process: its symbols, its unwinder and its list of destructors.

The last two are in the Itanium C++ ABI ("DSO Object Destruction API") and in libgcc.
"""

import cython
from cython.cimports.fitlink.jitlink.process import (
    AT_HWCAP,
    RTLD_NOW,
    call_at,
    dlopen,
    dlsym,
    dlvsym,
    environ,
    getauxval,
    is_thread_local,
)
from cython.cimports.fitlink.native.types import Text, u64

from fitlink.jitlink.survey import thread_local_error

EVERYWHERE = 0  # RTLD_DEFAULT
UNWINDER = b"libgcc_s.so.1"
# What a compiler's driver would add to the link. Python loads its extensions' libraries privately,
# so these are not in the global scope even if they are in the process.
RUNTIME_LIBRARIES = (b"libm.so.6", UNWINDER, b"libstdc++.so.6")
NO_ARGUMENTS = cython.declare(u64, 0)  # An empty argv.

_handles: dict[bytes, object] = {}


def find_in_library(handle: u64, name: bytes) -> int:
    """The address of `name@VERSION`, or of a plain name at its default version, or else 0."""
    library = cython.cast(cython.p_void, handle)
    plain: bytes
    version: bytes
    plain, _, version = name.partition(b"@")
    found = dlvsym(library, plain, version) if version else dlsym(library, plain)
    # For a thread-local name, that is the address of the calling thread's copy.
    if found and is_thread_local(found):
        raise thread_local_error(name)
    return cython.cast(u64, found)


def find_in_process(name: bytes) -> int:
    if address := find_in_library(EVERYWHERE, name):
        return address
    for library in RUNTIME_LIBRARIES:
        if address := _find_in_runtime(library, name):
            return address
    return 0


@cython.cfunc
def _find_in_runtime(library: bytes, name: bytes) -> int:
    if library not in _handles:
        path: Text = library
        with cython.nogil:
            handle = dlopen(path, RTLD_NOW)
        _handles[library] = cython.cast(u64, handle)
    known = cython.cast(u64, _handles[library])
    return find_in_library(known, name) if known else 0


@cython.cfunc
def _call(address: u64, first: u64, second: u64 = 0, third: u64 = 0) -> u64:
    """The code may wait for a thread that runs Python, so the GIL is released."""
    with cython.nogil:
        return call_at(address, first, second, third)


def resolve_ifunc(resolver: int) -> int:
    return _call(resolver, getauxval(AT_HWCAP))


def construct(constructor: int) -> None:
    """glibc passes a constructor the arguments of `main`."""
    arguments = cython.cast(u64, cython.address(NO_ARGUMENTS))
    _call(constructor, 0, arguments, cython.cast(u64, environ))


def add_destructor(destructor: int, handle: int) -> None:
    """Have it run by `run_destructors`, or else when the process exits."""
    if cython.cast(cython.int, _call(find_in_process(b"__cxa_atexit"), destructor, 0, handle)):
        raise MemoryError


def run_destructors(handle: int) -> None:
    """Run those that were added under this `__dso_handle`, the latest first."""
    _call(find_in_process(b"__cxa_finalize"), handle)


def register_frames(eh_frame: int) -> None:
    _tell_unwinder(b"__register_frame", eh_frame)


def deregister_frames(eh_frame: int) -> None:
    _tell_unwinder(b"__deregister_frame", eh_frame)


@cython.cfunc
def _tell_unwinder(name: bytes, eh_frame: int) -> None:
    """On a system without libgcc's unwinder, nothing would read the records."""
    if function := _find_in_runtime(UNWINDER, name):
        _call(function, eh_frame)
