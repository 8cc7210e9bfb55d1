"""Reading and writing users' files, with errors that name them.

No other module opens a file for writing. Every output but a log goes through `Outputs.write`.
"""

from __future__ import annotations

import posix
import sys
from _stat import S_ISLNK, S_ISREG

from fitlink.diagnostics import LinkError, error, show

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import BinaryIO, TypeAlias, TypeVar

    from fitlink.parameters import Buffer as Buffer
    from fitlink.parameters import Path as Path

    Contents: TypeAlias = Buffer | Callable[[BinaryIO], object]
    Result = TypeVar("Result")

ENCODING = sys.getfilesystemencoding()
BYTE_ORDER_MARKS = {b"\xef\xbb\xbf": "utf-8", b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}
MOST_SYMBOLIC_LINKS = 40  # As many as the kernel follows.
DESCRIPTOR_FOLDER = rb"/dev/fd|/proc/(self|thread-self|\d+)(/task/\d+)?/fd"
LAST_STANDARD_STREAM = 2
SMALLEST_MAPPED = 1 << 20  # Reading less is quicker than importing `mmap`.
MAP_NORESERVE = 0x4000

# A mapped file that is cut short raises SIGBUS. Only a command catches that, and then sets this.
catches_bus_errors = False
_drafts: set[bytes] = set()  # For the handler of that signal, which cannot unwind the stack.


def failure(action: str, path: Path, cause: OSError) -> LinkError:
    return error(
        f"cannot-{action}", f"cannot {action}: {cause.strerror or cause}", place=show_path(path)
    )


def encode_path(path: Path) -> bytes:
    """`os.fsencode`. Importing `os` would add a tenth to a small link."""
    name = posix.fspath(path)
    return name if isinstance(name, bytes) else name.encode(ENCODING, "surrogateescape")


def beside(path: bytes, name: bytes) -> bytes:
    """The path of a name that is relative to another file's folder, unless it is absolute."""
    return name if name.startswith(b"/") else path[: path.rfind(b"/") + 1] + name


def show_path(path: Path) -> str:
    return show(encode_path(path))


def split_encoding(text: bytes) -> tuple[str, bytes]:
    """The encoding that a byte order mark declares, or else UTF-8, and the text after the mark."""
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if text.startswith(mark):
            return encoding, text[len(mark) :]
    return "utf-8", text


def read_file(path: Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as cause:
        raise failure("read", path, cause) from None


def read_named(source: Path | Buffer, label: str = "") -> tuple[bytes, str]:
    """The contents and the name of a path, or of bytes, which are called `label`."""
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        return read_file(source), show_path(source)
    return bytes(source), label


def load_file(path: Path) -> memoryview:
    """The bytes of a file that may be large. A command maps it, and a library call copies it."""
    try:
        with open(path, "rb") as file:
            if (size := file.seek(0, 2)) < SMALLEST_MAPPED:
                return memoryview(posix.pread(file.fileno(), size, 0))
            return (map_file if catches_bus_errors else copy_file)(file.fileno())
    except OSError as cause:
        raise failure("read", path, cause) from None


def map_file(descriptor: int) -> memoryview:
    """Map a file that is not empty. Reading it raises SIGBUS once the file has been cut short."""
    import mmap

    return memoryview(mmap.mmap(descriptor, 0, prot=mmap.PROT_READ))


def copy_file(descriptor: int) -> memoryview:
    """Read a file into memory that no later change to it can reach. Its holes take no memory."""
    import errno
    import mmap

    if not (size := posix.lseek(descriptor, 0, 2)):
        return memoryview(b"")
    copy = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE))
    start = 0
    try:
        while (start := posix.lseek(descriptor, start, posix.SEEK_DATA)) < size:
            end = posix.lseek(descriptor, start, posix.SEEK_HOLE)
            start += posix.preadv(descriptor, [copy[start:end]], start)
    except OSError as cause:
        if cause.errno != errno.ENXIO:  # Which only says that no data follow.
            raise
    if posix.lseek(descriptor, 0, 2) != size:
        raise OSError("its size changed while it was read")
    return copy.toreadonly()


def append_to_file(path: Path, text: bytes) -> None:
    """Add to a log that others write too. It may be in /tmp, so a symbolic link is refused."""
    flags = posix.O_WRONLY | posix.O_CREAT | posix.O_APPEND | posix.O_NOFOLLOW
    try:
        with open(posix.open(path, flags, 0o600), "ab") as file:
            file.write(text)
    except OSError as cause:
        raise failure("write", path, cause) from None


def identity_of(path: Path) -> tuple[int, int] | None:
    """What tells a regular file from all others, under whatever name."""
    try:
        status = posix.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if S_ISREG(status.st_mode) else None


def is_special(path: Path) -> bool:
    """Whether a name leads to something other than a regular file, such as a device or a pipe."""
    return posix.access(path, posix.F_OK) and identity_of(path) is None


def is_stream(path: Path) -> bool:
    """Whether a name leads to a device, a pipe or a descriptor, and so must never be replaced."""
    return is_special(path) or _descriptor_link(encode_path(path)) is not None


class Outputs:
    """The files that one command or call writes, and the inputs that they must not replace."""

    def __init__(
        self, is_input: Callable[[bytes], bool] | None = None, code: str = "output-is-input"
    ) -> None:
        self.is_input = is_input
        self.code = code  # Of the error for an output that would replace another file.
        self.written: list[bytes] = []

    @classmethod
    def made_from(cls, sources: Iterable[object]) -> Outputs:
        """Each source is a path, as `str` or `Path`, or else is not a file."""
        from os import PathLike

        inputs = {identity_of(each) for each in sources if isinstance(each, str | PathLike)}
        inputs.discard(None)
        return cls(lambda path: identity_of(path) in inputs)

    def check(self, paths: Iterable[Path]) -> None:
        """Refuse a set of outputs, before any is written, if one is an input or two are one."""
        taken: set[tuple[int, int, bytes]] = set()
        for path in map(encode_path, paths):
            if self._is_input(path):
                raise error(self.code, "this output would replace an input", place=show(path))
            if is_stream(path) or not posix.access(beside(path, b"."), posix.F_OK):
                continue
            folder = posix.stat(beside(path, b"."))
            entry = folder.st_dev, folder.st_ino, path.rpartition(b"/")[2]
            if entry in taken:
                raise error(self.code, "this output would replace another", place=show(path))
            taken.add(entry)

    def write(self, path: Path, contents: Contents, *, executable: bool = False) -> None:
        """Write bytes, or whatever a function writes to the file that it is given.

        A stream is written into. Anything else, a symbolic link too, is replaced by a finished
        draft, so a running program or a full disk comes to no harm.
        """
        path = encode_path(path)
        self.check([path])
        try:
            if is_stream(path):
                _fill(_open_stream(path), contents)
            else:
                mode = 0o777 if executable else 0o666
                with_draft(path, contents, lambda draft: _replace(path, draft), mode)
        except OSError as cause:
            raise failure("write", path, cause) from None
        self.written.append(path)

    def remove(self, paths: Iterable[bytes]) -> None:
        """Remove those of these outputs that are neither inputs nor streams."""
        for path in paths:
            if not is_stream(path) and not self._is_input(path):
                _unlink(path)

    def _is_input(self, path: bytes) -> bool:
        return self.is_input is not None and self.is_input(path)


def with_draft(
    neighbour: bytes, contents: Contents, use: Callable[[bytes], Result], mode: int = 0o600
) -> Result:
    """Write a file with a new name beside another, call a function with it, and remove it.

    A signal's exception may come between any two calls, even those of a context manager. So one
    `try` covers the draft's whole life, and removing the draft is the first call after it.
    """
    draft = beside(neighbour, b".fitlink-" + posix.urandom(8).hex().encode())
    try:
        _drafts.add(draft)
        _fill(posix.open(draft, posix.O_RDWR | posix.O_CREAT | posix.O_EXCL, mode), contents)
        return use(draft)
    finally:
        try:  # noqa: SIM105
            posix.unlink(draft)
        except OSError:
            pass
        _drafts.discard(draft)


def remove_drafts() -> None:
    for draft in _drafts:
        _unlink(draft)


def make_folder(folder: Path) -> None:
    from os import makedirs

    try:
        makedirs(folder, exist_ok=True)
    except OSError as cause:
        raise failure("write", folder, cause) from None


def write_folder(folder: str, fill: Callable[[str], None]) -> None:
    """Have a function fill a new folder, which gets its name only once it is complete."""
    from os.path import abspath, dirname
    from tempfile import TemporaryDirectory

    try:
        with TemporaryDirectory(prefix=".fitlink-", dir=dirname(abspath(folder))) as scratch:
            posix.mkdir(draft := f"{scratch}/draft")
            fill(draft)
            posix.rename(draft, folder)
    except OSError as cause:
        raise failure("write", folder, cause) from None


def copy_link(link: str, copy: str) -> None:
    posix.symlink(posix.readlink(link), copy)


def _fill(descriptor: int, contents: Contents) -> None:
    with open(descriptor, "wb") as file:
        try:
            if callable(contents):
                contents(file)
            else:
                file.write(contents)
        except BaseException:
            file.raw.close()  # Without a flush, which would wait for a pipe that nobody reads.
            raise


def _replace(path: bytes, draft: bytes) -> None:
    _unlink(path)  # ext4 flushes a file that is renamed over another, which is slower than a link.
    posix.rename(draft, path)


def _unlink(path: bytes) -> None:
    try:  # noqa: SIM105 (importing contextlib takes milliseconds)
        posix.unlink(path)
    except OSError:
        pass


def _descriptor_link(path: bytes) -> bytes | None:
    """The entry of /proc/PID/fd that a name leads to, even if that descriptor is closed."""
    try:
        if not S_ISLNK(posix.lstat(path).st_mode):
            return None
        import re
        from os.path import realpath

        for _ in range(MOST_SYMBOLIC_LINKS):
            folder = realpath(beside(path, b"."))
            if re.fullmatch(DESCRIPTOR_FOLDER, folder):
                return b"%s/%s" % (folder, path.rpartition(b"/")[2])
            path = beside(path, posix.readlink(path))
    except OSError:  # The chain ends in something that is no link.
        pass
    return None


def _open_stream(path: bytes) -> int:
    """Join one of our own descriptors where it stands, as in `{ echo; ld -Map=/dev/stdout; } >log`.

    A file that was opened for reading too, such as a caller's memfd, is rewritten from its start.
    """
    link = _descriptor_link(path)
    if link and link.startswith(b"/proc/%s/" % posix.readlink(b"/proc/self")):
        import fcntl

        posix.lstat(link)  # It fails if the descriptor is closed.
        number = int(link.rpartition(b"/")[2])
        is_sink = fcntl.fcntl(number, fcntl.F_GETFL) & (posix.O_WRONLY | posix.O_APPEND)
        if is_sink or number <= LAST_STANDARD_STREAM or is_special(link):
            return posix.dup(number)
    return posix.open(path, posix.O_WRONLY | posix.O_TRUNC)
