"""What `posix.py` gives, for Windows. Paths are bytes in UTF-8."""

# ruff: noqa: E402

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _signal  # type: ignore[import-not-found]
import _thread
import nt
from _stat import S_ISDIR, S_ISFIFO, S_ISREG, S_IWRITE
from io import BufferedWriter, FileIO, TextIOWrapper
from time import sleep

from fitlink.diagnostics import error
from fitlink.native.host.system import enable_colors
from fitlink.native.host.system import identity_of as identity_of
from fitlink.native.host.system import set_size as set_size
from fitlink.native.host.system import system_path as system_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from mmap import mmap
    from os import PathLike

builtin_os = nt

LINUX_MACHINE = None
PATH_ERRORS = "surrogatepass"
MOVES_MAPPED_FILES = False
NULL_DEVICE = b"NUL"
STANDARD_OUTPUT = b"/dev/stdout"
ENDING_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGBREAK)

_LONGEST_TRANSFER = 1 << 30
_EINVAL = 22
_ERROR_USER_MAPPED_FILE = 1224
# A virus scanner or an indexer holds a new file for a moment.
_MOST_TRIES, _PAUSE = 20, 0.05

# Windows has no way to read or write at an offset that leaves a file's position alone.
_position_lock = _thread.allocate_lock()


def require_linux(feature: str) -> None:
    raise error("unsupported", f"{feature} works only on Linux")


def cpu_count() -> int:
    return nt.cpu_count() or 1


def getenv(name: bytes) -> bytes:
    """`os.environ` is a copy here, so a caller's changes to it do not reach `nt.environ`."""
    variables = sys.modules["os"].environ if "os" in sys.modules else nt.environ
    value: str = variables.get(name.decode(), "")
    return value.encode("utf-8", PATH_ERRORS)


def explain(cause: OSError, path: bytes) -> str:
    """Windows has several phrases for a missing file, and only "access is denied" for a folder."""
    if isinstance(cause, FileNotFoundError):
        return "No such file or directory"
    if isinstance(cause, PermissionError) and cause.filename in (None, system_path(path)):
        try:
            if S_ISDIR(nt.stat(system_path(path)).st_mode):
                return "Is a directory"
        except OSError:
            pass
    return cause.strerror or str(cause)


def lost_reader(cause: OSError) -> bool:
    """The C library calls a write to such a pipe an invalid argument."""
    is_pipe = cause.errno == _EINVAL and S_ISFIFO(nt.fstat(1).st_mode)
    return is_pipe or isinstance(cause, BrokenPipeError)


def prepare_streams() -> None:
    """Python would write to a pipe in the local code page, with a CR in each line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    enable_colors()


def normalize_path(path: bytes) -> bytes:
    """What is not UTF-8 is in the local code page, in which gcc and ar write names."""
    try:
        text = path.decode("utf-8", PATH_ERRORS)
    except UnicodeDecodeError:
        text = path.decode("mbcs", "replace")
    text = text.replace("\\", "/")
    if text.startswith("//?/UNC/"):
        text = "//" + text.removeprefix("//?/UNC/")
    elif text.startswith("//?/") and text[5:6] == ":":
        text = text.removeprefix("//?/")
    return NULL_DEVICE if text == "/dev/null" else text.encode("utf-8", PATH_ERRORS)


def normalize_glob(glob: bytes) -> bytes:
    """GNU ld needs the backslashes doubled where there is a wildcard. Here they need not be."""
    start = 2 if glob.startswith(b"\\\\") and glob[2:3] != b"\\" else 0  # Of a network path.
    return normalize_path(glob[:start] + glob[start:].replace(b"\\\\", b"\\"))


def to_gnu_quoting(text: bytes) -> bytes:
    """gcc, clang and rustc write GNU's quoting here too, but Ninja and people write Windows's.

    A lone backslash before a name would escape nothing, and so shows that it is the second. There
    only double quotes group, and backslashes are special only before one of those.
    """
    if b"\\" not in (unpaired := text.replace(b"\\\\", b"")):
        return text
    import re

    def escape(match: re.Match[bytes]) -> bytes:
        found = match[0]
        return found if found.endswith(b'"') else b"\\'" if found == b"'" else 2 * found

    is_windows = re.search(rb"\\[\w.\x80-\xff]", unpaired)
    return re.sub(rb"""\\+"?|'""", escape, text) if is_windows else text


def split_folders(folders: bytes) -> list[bytes]:
    import re

    return re.split(rb";|(?<!^[A-Za-z])(?<![;:][A-Za-z]):", folders)


def fold_case(name: bytes) -> bytes:
    return name.decode("utf-8", "replace").lower().encode()


def exists(path: bytes) -> bool:
    return _is_device(full := system_path(path)) or nt.access(full, nt.F_OK)


def _is_device(full: str) -> bool:
    """Such as NUL or a pipe. To ask the system about a pipe would use up a connection to it."""
    return full.startswith("\\\\.\\") and full[5:6] != ":"


def is_absolute(path: bytes) -> bool:
    return path.startswith((b"/", b"\\")) or path[1:2] == b":"


def split_path(path: bytes) -> tuple[bytes, bytes]:
    cut = max(path.rfind(b"/"), path.rfind(b"\\"), 1 if path[1:2] == b":" else -1) + 1
    return path[:cut], path[cut:]


def create(path: bytes, mode: int) -> BufferedWriter:
    return BufferedWriter(FileIO(system_path(path), "x+"))


def replace(path: bytes, draft: bytes) -> None:
    """A file that is open can be moved only if its holder allows that, which `fopen` does not.

    Then it is overwritten, as by GNU ld, so that a link works while a debugger has the old output.
    """
    try:
        nt.replace(system_path(draft), system_path(path))
        return
    except PermissionError:
        pass
    for _ in range(_MOST_TRIES):
        try:
            if _move_away(path, draft + b".old"):
                nt.rename(system_path(draft), system_path(path))
            else:
                _overwrite(path, draft)
            return
        except OSError as cause:
            if not isinstance(cause, PermissionError) and cause.winerror != _ERROR_USER_MAPPED_FILE:
                raise
        sleep(_PAUSE)
    raise OSError("another program has it open, or it is protected")


def _move_away(path: bytes, spare: bytes) -> bool:
    """Return whether the name is free. A deleted file would keep it until its holder let go."""
    moved = system_path(spare)
    try:
        nt.rename(system_path(path), moved)
    except FileNotFoundError:
        return True
    except PermissionError:
        return False
    try:
        nt.unlink(moved)
    except PermissionError:  # It is read-only or mapped, and can be deleted only as it is closed.
        nt.chmod(moved, S_IWRITE)
        nt.close(nt.open(moved, nt.O_RDONLY | nt.O_TEMPORARY))
    return True


def _overwrite(path: bytes, draft: bytes) -> None:
    from shutil import copyfileobj

    with open(system_path(draft), "rb") as new, open(system_path(path), "r+b") as old:
        set_size(old.fileno(), 0)  # This fails, before any harm is done, if the file is mapped.
        copyfileobj(new, old)


def set_permissions(descriptor: int, mode: int) -> None:
    """A new file takes the permissions of its folder."""


def read_at(descriptor: int, room: memoryview, offset: int) -> int:
    return _transfer_at(
        descriptor, "r", offset, lambda file: file.readinto(room[:_LONGEST_TRANSFER])
    )


def write_at(descriptor: int, data: memoryview, offset: int) -> int:
    return _transfer_at(descriptor, "w", offset, lambda file: file.write(data[:_LONGEST_TRANSFER]))


def _transfer_at(descriptor: int, mode: str, offset: int, transfer: Callable[[FileIO], int]) -> int:
    with _position_lock, FileIO(descriptor, mode, closefd=False) as file:
        position = file.tell()
        try:
            file.seek(offset)
            return transfer(file)
        finally:
            file.seek(position)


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
    name = nt.fspath(path)
    full = system_path(name if isinstance(name, bytes) else name.encode("utf-8", PATH_ERRORS))
    try:
        return _is_device(full) or not S_ISREG(nt.stat(full).st_mode)
    except OSError:
        return False


def is_stream(path: bytes) -> bool:
    return path == STANDARD_OUTPUT or is_special(path)


def open_stream(path: bytes) -> int:
    if path == STANDARD_OUTPUT:
        return nt.dup(1)
    return nt.open(system_path(path), nt.O_WRONLY | nt.O_BINARY)


def read_stream(descriptor: int, most: int) -> bytes:
    with open(descriptor, "rb", closefd=False) as file:
        return file.read(most)


def appends(descriptor: int) -> bool:
    """Only the standard output can, and Windows does not say whether it does."""
    return nt.fstat(descriptor)[1:3] == nt.fstat(1)[1:3]
