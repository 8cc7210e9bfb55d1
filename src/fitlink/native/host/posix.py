"""The host's services to plain Python, on Linux and macOS. Paths are bytes."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import posix
from _stat import S_ISLNK, S_ISREG

from fitlink.diagnostics import error
from fitlink.native.host.system import IS_LINUX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from io import BufferedWriter
    from mmap import mmap
    from os import PathLike

# The part of `os` that is built in. Importing the rest would add a tenth to a small link. Other
# folders use only those of its functions that are the same on every host.
builtin_os = posix

# The CPU whose Linux programs and libraries this host has, as `uname -m` names it.
LINUX_MACHINE = posix.uname().machine if IS_LINUX else None
PATH_ERRORS = "surrogateescape"  # As for `os.fsencode`.
MOVES_MAPPED_FILES = True  # Whether a file that Python has mapped can be renamed or replaced.
NULL_DEVICE = b"/dev/null"
STANDARD_OUTPUT = b"/dev/stdout"
# These end a process from outside.
ENDING_SIGNALS = (
    _signal.SIGHUP,
    _signal.SIGINT,
    _signal.SIGQUIT,
    _signal.SIGTERM,
    _signal.SIGALRM,
    _signal.SIGUSR1,
    _signal.SIGUSR2,
    _signal.SIGXCPU,
)

_MOST_SYMBOLIC_LINKS = 40  # As many as the kernel follows.
_DESCRIPTOR_FOLDER = rb"/dev/fd|/proc/(self|thread-self|\d+)(/task/\d+)?/fd"
_LAST_STANDARD_STREAM = 2
_LONGEST_READ = 1 << 30  # macOS refuses 2 GiB.
_MAP_NORESERVE = 0x4000 * IS_LINUX  # Python has it from 3.13.


def require_linux(feature: str) -> None:
    """Refuse what needs Linux's loader or its calling conventions."""
    if not IS_LINUX:
        raise error("unsupported", f"{feature} works only on Linux")


def cpu_count() -> int:
    """How many CPUs this process may use."""
    return len(posix.sched_getaffinity(0)) if IS_LINUX else posix.cpu_count() or 1


def getenv(name: bytes) -> bytes:
    return posix.environ.get(name, b"")


def explain(cause: OSError, path: bytes) -> str:
    """Why a file could not be used."""
    return cause.strerror or str(cause)


def lost_reader(cause: OSError) -> bool:
    """Whether writing to the standard output failed because it is a pipe that nobody reads."""
    return isinstance(cause, BrokenPipeError)


def prepare_streams() -> None:
    """Make a command print the same bytes on every host."""


def normalize_path(path: bytes) -> bytes:
    """A path from an argument or an input, in the form that a link keeps: with only slashes."""
    return path


# The same, for a script's pattern of files.
normalize_glob = normalize_path
# The form of a path that the functions of `builtin_os` need, whatever its length.
system_path = normalize_path
# The text of a response file or a command, with a backslash before each literal backslash.
to_gnu_quoting = normalize_path


def fold_case(name: bytes) -> bytes:
    """What two names have in common if they may mean one entry of a folder, as on a Mac's disk."""
    return name if IS_LINUX else name.decode("utf-8", "replace").lower().encode()


def split_folders(folders: bytes) -> list[bytes]:
    return folders.split(b":")


def exists(path: bytes) -> bool:
    return posix.access(path, posix.F_OK)


def identity_of(path: bytes) -> tuple[int, int] | None:
    """A regular file's device and inode, as `status_of` in `system.pxd` gives them."""
    try:
        status = posix.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if S_ISREG(status.st_mode) else None


def is_absolute(path: bytes) -> bool:
    return path.startswith(b"/")


def split_path(path: bytes) -> tuple[bytes, bytes]:
    """A path's folder, with its last separator, and the name in that folder."""
    folder, separator, name = path.rpartition(b"/")
    return folder + separator, name


def create(path: bytes, mode: int) -> BufferedWriter:
    """Open a new file, whose descriptor can be read too."""
    return open(posix.open(path, posix.O_RDWR | posix.O_CREAT | posix.O_EXCL, mode), "wb")


def replace(path: bytes, draft: bytes) -> None:
    """Give a finished file its name. A program that has the old file open keeps that."""
    try:  # noqa: SIM105 (importing contextlib takes milliseconds)
        posix.unlink(path)  # ext4 flushes a file that is renamed over another, which is slow.
    except OSError:
        pass
    posix.rename(draft, path)


def set_size(descriptor: int, size: int) -> None:
    posix.ftruncate(descriptor, size)


def set_permissions(descriptor: int, mode: int) -> None:
    posix.fchmod(descriptor, mode)


def read_at(descriptor: int, room: memoryview, offset: int) -> int:
    """Return how many bytes were read. Several threads may read at once."""
    return posix.preadv(descriptor, [room[:_LONGEST_READ]], offset)


def write_at(descriptor: int, data: memoryview, offset: int) -> int:
    return posix.pwrite(descriptor, data, offset)


def reserve(descriptor: int, offset: int, size: int) -> None:
    """Advice that a range is about to be written. If the disk is full, writing will say so."""
    if IS_LINUX:
        try:  # noqa: SIM105
            posix.posix_fallocate(descriptor, offset, size)
        except OSError:
            pass


def stored_ranges(descriptor: int, size: int) -> Iterator[range]:
    """The parts of a file's first `size` bytes that are not holes."""
    if not IS_LINUX:  # APFS has been known to report a hole where there are data.
        yield range(size)
        return
    import errno

    end = 0
    try:
        while (start := posix.lseek(descriptor, end, posix.SEEK_DATA)) < size:
            end = min(posix.lseek(descriptor, start, posix.SEEK_HOLE), size)
            yield range(start, end)
    except OSError as cause:
        if cause.errno != errno.ENXIO:  # Which only says that no data follow.
            raise


def zeros(size: int) -> memoryview:
    """Writable memory that starts on a page, and costs nothing until it is written."""
    import mmap

    return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE))


def release(mapping: mmap) -> None:
    """Give back the pages of a mapped file. Reading them maps them again."""
    from mmap import MADV_DONTNEED

    mapping.madvise(MADV_DONTNEED)


def is_special(path: str | bytes | PathLike[str] | PathLike[bytes]) -> bool:
    """Whether a name leads to something other than a regular file, such as a device or a pipe."""
    try:
        return not S_ISREG(posix.stat(path).st_mode)
    except OSError:
        return False


def is_stream(path: bytes) -> bool:
    """Whether a name leads to a device, a pipe or a descriptor, and so must never be replaced."""
    return is_special(path) or _descriptor_link(path) is not None


def open_stream(path: bytes) -> int:
    """Join one of our own descriptors where it stands, as in `{ echo; ld -Map=/dev/stdout; } >log`.

    A file that was opened for reading too, such as a caller's memfd, is rewritten from its start.
    """
    link = _descriptor_link(path)
    if link and (not link.startswith(b"/proc/") or link.startswith(_own_proc_folder())):
        from fcntl import F_GETFL, fcntl

        posix.lstat(link)  # It fails if the descriptor is closed.
        number = int(split_path(link)[1])
        is_sink = fcntl(number, F_GETFL) & (posix.O_WRONLY | posix.O_APPEND)
        if is_sink or number <= _LAST_STANDARD_STREAM or is_special(link):
            return posix.dup(number)
    return posix.open(path, posix.O_WRONLY | posix.O_TRUNC)


def read_stream(descriptor: int, most: int) -> bytes:
    """Read a pipe or a device that `open_input` opened."""
    posix.set_blocking(descriptor, True)
    with open(descriptor, "rb", closefd=False) as file:
        return file.read(most)


def appends(descriptor: int) -> bool:
    """Whether every write goes to the end of the file."""
    from fcntl import F_GETFL, fcntl

    return bool(fcntl(descriptor, F_GETFL) & posix.O_APPEND)


def _own_proc_folder() -> bytes:
    return b"/proc/%s/" % posix.readlink(b"/proc/self")


def _descriptor_link(path: bytes) -> bytes | None:
    """The entry of /proc/PID/fd or /dev/fd that a name leads to, even if it is closed."""
    try:
        # On macOS, the entries of /dev/fd are not links.
        if not path.startswith(b"/dev/fd/") and not S_ISLNK(posix.lstat(path).st_mode):
            return None
        import re
        from os.path import join, realpath

        for _ in range(_MOST_SYMBOLIC_LINKS):
            folder, name = split_path(path)
            if re.fullmatch(_DESCRIPTOR_FOLDER, real := realpath(folder + b".")):
                return join(real, name)
            path = join(folder, posix.readlink(path))
    except OSError:  # The chain ends in something that is no link.
        pass
    return None
