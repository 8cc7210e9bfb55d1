"""Reading and writing users' files, with errors that name them."""

from __future__ import annotations

import posix
import sys
from _stat import S_ISREG

from fitlink.diagnostics import LinkError, error, show

TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike
    from typing import TypeAlias

    Path: TypeAlias = str | bytes | PathLike[str] | PathLike[bytes]
    Buffer: TypeAlias = bytes | bytearray | memoryview

ENCODING = sys.getfilesystemencoding()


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


def read_file(path: Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as cause:
        raise failure("read", path, cause) from None


def write_file(path: Path, data: Buffer) -> None:
    with NewFile(path) as descriptor, open(descriptor, "wb", closefd=False) as file:
        file.write(data)


def is_special(path: Path) -> bool:
    """Whether this is a device or a pipe, which must be written into and never replaced."""
    try:
        return not S_ISREG(posix.stat(path).st_mode)
    except OSError:
        return False


class NewFile:
    """A context that gives a descriptor to write to. The file takes its name only on success.

    It is written beside its destination and renamed, so a running program or a full disk comes
    to no harm. An `OSError` raised inside the context is reported as a failure to write it.
    """

    def __init__(self, path: Path, *, executable: bool = False) -> None:
        self.path = encode_path(path)
        self.mode = 0o777 if executable else 0o666
        self.draft = b""
        self.descriptor = -1

    def __enter__(self) -> int:
        try:
            if is_special(self.path):
                self.descriptor = posix.open(self.path, posix.O_WRONLY)
            else:
                name = _draft_prefix() + posix.urandom(6).hex().encode()
                self.draft = beside(self.path, name)
                self.descriptor = posix.open(
                    self.draft, posix.O_RDWR | posix.O_CREAT | posix.O_EXCL, self.mode
                )
        except OSError as cause:
            raise failure("write", self.path, cause) from None
        return self.descriptor

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        try:
            posix.close(self.descriptor)
            if self.draft and cause is None:
                # ext4 flushes a file that is renamed over another, which takes longer than a link.
                remove_file(self.path)
                posix.rename(self.draft, self.path)
                return
        except OSError as late:
            cause = cause or late
        if self.draft:
            remove_file(self.draft)
        if isinstance(cause, OSError):
            raise failure("write", self.path, cause) from None


def _draft_prefix() -> bytes:
    return b".fitlink-%x-" % posix.getpid()


def remove_drafts(path: Path) -> None:
    """Remove this process's drafts beside a file, for a command that is cut off anywhere."""
    folder = beside(encode_path(path), b".")
    for name in posix.listdir(folder) if posix.access(folder, posix.R_OK) else ():
        if name.startswith(_draft_prefix()):
            remove_file(beside(folder, name))


def remove_file(path: Path) -> None:
    """Remove a regular file, if there is one and it can be removed."""
    if not is_special(path):
        try:  # noqa: SIM105 (importing contextlib takes milliseconds)
            posix.unlink(path)
        except OSError:
            pass
