"""Reading and writing users' files, with errors that name them.

No other module opens a file for writing. Every output but a log goes through `Outputs.write`.
"""

from __future__ import annotations

import sys

from fitlink.diagnostics import LinkError, error, show
from fitlink.native import host
from fitlink.native.host import builtin_os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from io import BufferedWriter
    from typing import BinaryIO, TypeAlias, TypeVar

    from fitlink.parameters import Buffer as Buffer
    from fitlink.parameters import Path as Path

    Contents: TypeAlias = Buffer | Callable[[BinaryIO], object]
    Result = TypeVar("Result")

ENCODING = sys.getfilesystemencoding()
BYTE_ORDER_MARKS = {b"\xef\xbb\xbf": "utf-8", b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}
SMALLEST_MAPPED = 1 << 20  # Reading less is quicker than importing `mmap`.

# A mapped file that is cut short raises SIGBUS. Only a command catches that, and then sets this.
catches_bus_errors = False
_drafts: set[bytes] = set()  # For the handler of that signal, which cannot unwind the stack.


def failure(action: str, path: Path, cause: OSError) -> LinkError:
    name = encode_path(path)
    message = f"cannot {action}: {host.explain(cause, name)}"
    return error(f"cannot-{action}", message, place=show(name))


def encode_path(path: Path) -> bytes:
    """`os.fsencode`. Importing `os` would add a tenth to a small link."""
    name = builtin_os.fspath(path)
    return name if isinstance(name, bytes) else name.encode(ENCODING, host.PATH_ERRORS)


def beside(path: bytes, name: bytes) -> bytes:
    """The path of a name that is relative to another file's folder, unless it is absolute."""
    name = host.normalize_path(name)
    return name if host.is_absolute(name) else host.split_path(path)[0] + name


def under_root(root: bytes, folder: bytes, path: bytes) -> bytes:
    """Where a copy of a file is, in a tree that mirrors the host's. A drive is a folder there."""
    from os.path import join, normpath, splitdrive

    full = host.normalize_path(normpath(join(folder, path)))
    drive, rest = splitdrive(full)
    return full if root == b"/" else root + (drive and b"/" + drive.strip(b":/")) + rest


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
        with open(_for_system(path), "rb", buffering=0) as file:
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
        with open(_for_system(path), "rb") as file:
            if (size := file.seek(0, 2)) < SMALLEST_MAPPED:
                file.seek(0)
                return memoryview(file.read(size))
            return (map_file if catches_bus_errors else copy_file)(file.fileno())
    except OSError as cause:
        raise failure("read", path, cause) from None


def load_named(source: Path | Buffer, label: str = "") -> tuple[memoryview, str]:
    """As `read_named`, for contents that may be large."""
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        return load_file(source), show_path(source)
    return memoryview(source).cast("B"), label


def map_file(descriptor: int) -> memoryview:
    """Map a file that is not empty. Reading it raises SIGBUS once the file has been cut short."""
    import mmap

    return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))


def copy_file(descriptor: int) -> memoryview:
    """Read a file into memory that no later change to it can reach. Its holes take no memory."""
    if not (size := builtin_os.lseek(descriptor, 0, 2)):
        return memoryview(b"")
    copy = host.zeros(size)
    for stored in host.stored_ranges(descriptor, size):
        start = stored.start
        while count := host.read_at(descriptor, copy[start : stored.stop], start):
            start += count
    if builtin_os.lseek(descriptor, 0, 2) != size:
        raise OSError("its size changed while it was read")
    return copy.toreadonly()


def append_to_file(path: Path, text: bytes) -> None:
    """Add to a log that others write too. It may be in /tmp, so a symbolic link is refused."""
    flags = builtin_os.O_WRONLY | builtin_os.O_CREAT | builtin_os.O_APPEND | builtin_os.O_NOFOLLOW
    try:
        with open(builtin_os.open(path, flags, 0o600), "ab") as file:
            file.write(text)
    except OSError as cause:
        raise failure("write", path, cause) from None


def identity_of(path: Path) -> tuple[int, int] | None:
    """What tells a regular file from all others, under whatever name."""
    return host.identity_of(encode_path(path))


def is_file(path: Path) -> bool:
    return identity_of(path) is not None


def is_stream(path: Path) -> bool:
    return host.is_stream(encode_path(path))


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
            if is_stream(path) or not host.exists(beside(path, b".")):
                continue
            folder = builtin_os.stat(host.system_path(beside(path, b".")))
            entry = folder.st_dev, folder.st_ino, host.fold_case(host.split_path(path)[1])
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
                with open(host.open_stream(path), "wb") as file:
                    _fill(file, contents)
            else:
                mode = 0o777 if executable else 0o666
                with_draft(path, contents, lambda draft: host.replace(path, draft), mode)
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
    draft = beside(neighbour, b".fitlink-" + builtin_os.urandom(8).hex().encode())
    for_system = host.system_path(draft)
    try:
        _drafts.add(draft)
        with host.create(draft, mode) as file:  # Windows cannot remove it until it is closed.
            _fill(file, contents)
        return use(draft)
    finally:
        try:  # noqa: SIM105
            builtin_os.unlink(for_system)
        except OSError:
            pass
        _drafts.discard(draft)


def remove_drafts() -> None:
    for draft in _drafts:
        _unlink(draft)


def make_folder(folder: Path) -> None:
    from os import makedirs

    try:
        makedirs(_for_system(folder), exist_ok=True)
    except OSError as cause:
        raise failure("write", folder, cause) from None


def write_folder(folder: str, fill: Callable[[str], None]) -> None:
    """Have a function fill a new folder, which gets its name only once it is complete."""
    from os.path import abspath, dirname
    from tempfile import TemporaryDirectory

    try:
        with TemporaryDirectory(prefix=".fitlink-", dir=dirname(abspath(folder))) as scratch:
            builtin_os.mkdir(draft := f"{scratch}/draft")
            fill(draft)
            builtin_os.rename(draft, folder)
    except OSError as cause:
        raise failure("write", folder, cause) from None


def copy_link(link: str, copy: str) -> None:
    builtin_os.symlink(builtin_os.readlink(link), copy)


def _for_system(path: Path) -> bytes:
    return host.system_path(encode_path(path))


def _fill(file: BufferedWriter, contents: Contents) -> None:
    try:
        if callable(contents):
            contents(file)
        else:
            file.write(contents)
    except BaseException:
        file.raw.close()  # Without a flush, which would wait for a pipe that nobody reads.
        raise


def _unlink(path: bytes) -> None:
    try:  # noqa: SIM105 (importing contextlib takes milliseconds)
        builtin_os.unlink(host.system_path(path))
    except OSError:
        pass
