"""What `posix.py` gives, for Windows. Paths are bytes in UTF-8."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _signal  # noqa: E402
import nt  # noqa: E402
from _stat import S_ISREG  # noqa: E402

from fitlink.diagnostics import error  # noqa: E402
from fitlink.native.host.system import read_at as read_at  # noqa: E402
from fitlink.native.host.system import write_at as write_at  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from mmap import mmap
    from os import PathLike

builtin_os = nt

LINUX_MACHINE = None
PATH_ERRORS = "surrogatepass"
NULL_DEVICE = b"NUL"
STANDARD_OUTPUT = b"/dev/stdout"
ENDING_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGBREAK)


def require_linux(feature: str) -> None:
    raise error("unsupported", f"{feature} works only on Linux")


def cpu_count() -> int:
    return nt.cpu_count() or 1


def getenv(name: bytes) -> bytes:
    return nt.environ.get(name.decode(), "").encode("utf-8", PATH_ERRORS)


def is_absolute(path: bytes) -> bool:
    return path.startswith((b"/", b"\\")) or path[1:2] == b":"


def split_path(path: bytes) -> tuple[bytes, bytes]:
    cut = max(path.rfind(b"/"), path.rfind(b"\\"), 1 if path[1:2] == b":" else -1) + 1
    return path[:cut], path[cut:]


def create(path: bytes, mode: int) -> int:
    return nt.open(path, nt.O_RDWR | nt.O_CREAT | nt.O_EXCL | nt.O_BINARY, mode)


def replace(path: bytes, draft: bytes) -> None:
    nt.replace(draft, path)


def set_permissions(descriptor: int, mode: int) -> None:
    """A new file takes the permissions of its folder."""


def reserve(descriptor: int, offset: int, size: int) -> None:
    """NTFS needs no such advice."""


def stored_ranges(descriptor: int, size: int) -> Iterator[range]:
    yield range(size)


def zeros(size: int) -> memoryview:
    import mmap

    return memoryview(mmap.mmap(-1, size))


def release(mapping: mmap) -> None:
    """Windows takes back a mapped file's pages when it needs them."""


def is_special(path: str | bytes | PathLike[str] | PathLike[bytes]) -> bool:
    try:
        return not S_ISREG(nt.stat(path).st_mode)
    except OSError:
        return False


def is_stream(path: bytes) -> bool:
    return path == STANDARD_OUTPUT or is_special(path)


def open_stream(path: bytes) -> int:
    return nt.dup(1) if path == STANDARD_OUTPUT else nt.open(path, nt.O_WRONLY | nt.O_BINARY)


def read_stream(descriptor: int, most: int) -> bytes:
    with open(descriptor, "rb", closefd=False) as file:
        return file.read(most)


def appends(descriptor: int) -> bool:
    """Only the standard output can, and Windows does not say whether it does."""
    return nt.fstat(descriptor)[1:3] == nt.fstat(1)[1:3]
