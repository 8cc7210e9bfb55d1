"""Reading and writing users' files, with errors that name them."""

from __future__ import annotations

import os
import stat

from fitlink.diagnostics import LinkError, error, show

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias

    Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
    Buffer: TypeAlias = bytes | bytearray | memoryview


def failure(action: str, path: Path, cause: OSError) -> LinkError:
    return error(
        f"cannot-{action}", f"cannot {action}: {cause.strerror or cause}", place=show_path(path)
    )


def show_path(path: Path) -> str:
    return show(os.fsencode(path))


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
        return not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


class NewFile:
    """A context that gives a descriptor to write to. The file takes its name only on success.

    It is written beside its destination and renamed, so a running program or a full disk comes
    to no harm. An `OSError` raised inside the context is reported as a failure to write it.
    """

    def __init__(self, path: Path, *, executable: bool = False) -> None:
        self.path = os.fsencode(path)
        self.mode = 0o777 if executable else 0o666
        self.draft = b""
        self.descriptor = -1

    def __enter__(self) -> int:
        try:
            if is_special(self.path):
                self.descriptor = os.open(self.path, os.O_WRONLY)
            else:
                name = _draft_prefix() + os.urandom(6).hex().encode()
                self.draft = os.path.join(os.path.dirname(self.path), name)
                self.descriptor = os.open(self.draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, self.mode)
        except OSError as cause:
            raise failure("write", self.path, cause) from None
        return self.descriptor

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        try:
            os.close(self.descriptor)
            if self.draft and cause is None:
                # ext4 flushes a file that is renamed over another, which takes longer than a link.
                remove_file(self.path)
                os.rename(self.draft, self.path)
                return
        except OSError as late:
            cause = cause or late
        if self.draft:
            remove_file(self.draft)
        if isinstance(cause, OSError):
            raise failure("write", self.path, cause) from None


def _draft_prefix() -> bytes:
    return b".fitlink-%x-" % os.getpid()


def remove_drafts(path: Path) -> None:
    """Remove this process's drafts beside a file, for a command that is cut off anywhere."""
    folder = os.path.dirname(os.fsencode(path)) or b"."
    for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
        if name.startswith(_draft_prefix()):
            remove_file(os.path.join(folder, name))


def remove_file(path: Path) -> None:
    """Remove a regular file, if there is one and it can be removed."""
    if not is_special(path):
        try:  # noqa: SIM105 (importing contextlib takes milliseconds)
            os.unlink(path)
        except OSError:
            pass
