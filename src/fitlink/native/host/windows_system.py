"""`system.pxd` for Windows. It is loaded before any other module, and so imports none."""

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.fitlink.native.bytes import copy_bytes, fill_bytes
from cython.cimports.fitlink.native.host import windows_calls as win32
from cython.cimports.fitlink.native.host.windows_calls import (
    LONGEST_PATH,
    OVERLAPPED,
    PREFIX_ROOM,
    FileInformation,
    PathRoom,
    PathRoomRef,
    Semaphore,
    SemaphoreRef,
)
from cython.cimports.fitlink.native.types import Bytes, Status, StatusRef, Text, i64, u32, u64
from cython.cimports.libc.stdlib import calloc, free

IS_LINUX = False
LONGEST_TRANSFER = cython.declare(u64, 1 << 30)
TICK = cython.declare(u64, 100)  # The nanoseconds in a unit of a file's time.


def last_failure() -> cython.int:
    return win32.GetLastError()


def os_error(failure: cython.int) -> OSError:
    try:
        win32.PyErr_SetFromWindowsErr(failure)
    except OSError as cause:
        return cause
    raise AssertionError


def map_zeros(size: u64) -> Bytes:
    kind = win32.MEM_RESERVE | win32.MEM_COMMIT
    return cython.cast(Bytes, win32.VirtualAlloc(cython.NULL, size, kind, win32.PAGE_READWRITE))


def enlarge_zeros(start: cython.p_void, size: u64, new_size: u64) -> Bytes:
    if larger := map_zeros(new_size):
        copy_bytes(larger, start, size)
        unmap_zeros(start, size)
    return larger


def unmap_zeros(start: cython.p_void, size: u64) -> cython.void:
    win32.VirtualFree(start, 0, win32.MEM_RELEASE)


def map_input(descriptor: cython.int, size: u64, place: cython.p_void) -> Bytes:
    """A view cannot replace other memory, so a file that has a place is read into it."""
    start = cython.cast(Bytes, place)
    done: u64 = 0
    while start and done < size:
        count = _read_at(descriptor, start + done, size - done, done)
        if count <= 0:
            return cython.cast(Bytes, cython.NULL)
        done += count
    if not start:
        file, access = _handle(descriptor), win32.PAGE_READONLY
        if mapping := win32.CreateFileMappingW(file, cython.NULL, access, 0, 0, cython.NULL):
            start = cython.cast(
                Bytes, win32.MapViewOfFile(mapping, win32.FILE_MAP_READ, 0, 0, size)
            )
            win32.CloseHandle(mapping)
    return start


def unmap_input(start: cython.p_void, size: u64) -> cython.void:
    """This fails for a file that was read into zeros, which is freed with them."""
    win32.UnmapViewOfFile(start)


def blank_hole(start: cython.p_void, size: u64) -> cython.int:
    return 0


def release_pages(start: cython.p_const_void, size: u64) -> cython.void:
    """Unlocking pages that are not locked takes them out of the working set."""
    win32.VirtualUnlock(cython.cast(cython.p_void, start), size)


def open_input(path: Text) -> cython.int:
    return _open(path, win32.GENERIC_READ)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _system_path(path: Text, room: PathRoomRef) -> cython.p_void:
    r"""Only a path that begins with \\?\ may be longer than 259 letters, and it must be in full."""
    full = room.full + PREFIX_ROOM
    if not win32.MultiByteToWideChar(win32.CP_UTF8, 0, path, -1, room.given, LONGEST_PATH):
        win32.SetLastError(win32.ERROR_FILENAME_EXCED_RANGE)
        return cython.NULL
    if not 0 < win32.GetFullPathNameW(room.given, LONGEST_PATH, full, cython.NULL) < LONGEST_PATH:
        return room.given  # Whatever is wrong with it, the call that uses it will say.
    prefix: Text = b"\\\\?\\"
    size = 4
    if full[0] == ord("\\"):
        if full[2] in (ord("?"), ord(".")) and full[3] == ord("\\"):  # Such as \\.\NUL
            return full
        prefix, size, full = b"\\\\?\\UNC", 7, full + 1
    for i in range(size):
        full[i - size] = prefix[i]
    return full - size


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _open(path: Text, access: u32) -> cython.int:
    room = cython.declare(PathRoom)
    if not (wide := _system_path(path, cython.address(room))):
        return -1
    sharing = win32.FILE_SHARE_READ | win32.FILE_SHARE_WRITE | win32.FILE_SHARE_DELETE
    how = win32.OPEN_EXISTING
    file = win32.CreateFileW(wide, access, sharing, cython.NULL, how, 0, cython.NULL)
    if file == win32.INVALID_HANDLE_VALUE:
        return -1
    descriptor = win32._open_osfhandle(cython.cast(i64, file), 0)
    if descriptor < 0:
        win32.CloseHandle(file)
        win32.SetLastError(win32.ERROR_TOO_MANY_OPEN_FILES)
    return descriptor


def status_of(descriptor: cython.int, status: StatusRef) -> cython.int:
    found = cython.declare(FileInformation)
    status.is_regular = win32.GetFileType(_handle(descriptor)) == win32.FILE_TYPE_DISK
    if not status.is_regular:
        return 0
    if not win32.GetFileInformationByHandle(_handle(descriptor), cython.address(found)):
        return -1
    status.device = found.dwVolumeSerialNumber
    status.inode = _joined(found.nFileIndexHigh, found.nFileIndexLow)
    status.size = status.stored = _joined(found.nFileSizeHigh, found.nFileSizeLow)
    written = found.ftLastWriteTime
    status.modified = _joined(written.dwHighDateTime, written.dwLowDateTime) * TICK
    return 0


def status_at(path: Text, status: StatusRef) -> cython.int:
    if (descriptor := _open(path, 0)) < 0:
        return -1
    result = status_of(descriptor, status)
    close_input(descriptor)
    return result


def read_input(descriptor: cython.int, data: cython.p_void, size: u64) -> i64:
    return _read_at(descriptor, data, size, 0)


def close_input(descriptor: cython.int) -> cython.void:
    win32._close(descriptor)


def write_part(descriptor: cython.int, data: cython.p_const_void, size: u64, offset: u64) -> i64:
    done: u32 = 0
    place, file, size = _place(offset), _handle(descriptor), min(size, LONGEST_TRANSFER)
    if win32.WriteFile(file, data, size, cython.address(done), cython.address(place)):
        return done
    return -1


def reserve_blocks(descriptor: cython.int, offset: u64, size: u64) -> cython.void:
    """NTFS reserves them when it is given the file's size."""


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _read_at(descriptor: cython.int, data: cython.p_void, size: u64, offset: u64) -> i64:
    done: u32 = 0
    place, file, size = _place(offset), _handle(descriptor), min(size, LONGEST_TRANSFER)
    if win32.ReadFile(file, data, size, cython.address(done), cython.address(place)):
        return done
    return 0 if win32.GetLastError() == win32.ERROR_HANDLE_EOF else -1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _place(offset: u64) -> OVERLAPPED:
    place = cython.declare(OVERLAPPED)
    fill_bytes(cython.address(place), 0, cython.sizeof(OVERLAPPED))
    place.Offset, place.OffsetHigh = offset, offset >> 32
    return place


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _handle(descriptor: cython.int) -> cython.p_void:
    return cython.cast(cython.p_void, win32._get_osfhandle(descriptor))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _joined(high: u64, low: u64) -> u64:
    return high << 32 | low


def new_semaphore(count: cython.int) -> cython.p_void:
    made = cython.cast(SemaphoreRef, calloc(1, cython.sizeof(Semaphore)))
    if not made:
        raise MemoryError
    made.count = count
    return made


def free_semaphore(semaphore: cython.p_void) -> cython.void:
    free(semaphore)


def post(semaphore: cython.p_void) -> cython.void:
    own = cython.cast(SemaphoreRef, semaphore)
    win32.AcquireSRWLockExclusive(cython.address(own.lock))
    own.count += 1
    win32.ReleaseSRWLockExclusive(cython.address(own.lock))
    win32.WakeConditionVariable(cython.address(own.posted))


def wait(semaphore: cython.p_void) -> cython.void:
    own = cython.cast(SemaphoreRef, semaphore)
    lock = cython.address(own.lock)
    win32.AcquireSRWLockExclusive(lock)
    while not own.count:
        win32.SleepConditionVariableSRW(cython.address(own.posted), lock, win32.INFINITE, 0)
    own.count -= 1
    win32.ReleaseSRWLockExclusive(lock)


def try_wait(semaphore: cython.p_void) -> cython.bint:
    own = cython.cast(SemaphoreRef, semaphore)
    win32.AcquireSRWLockExclusive(cython.address(own.lock))
    is_taken: cython.bint = own.count > 0
    own.count -= is_taken
    win32.ReleaseSRWLockExclusive(cython.address(own.lock))
    return is_taken


def yield_thread() -> cython.void:
    win32.SwitchToThread()


def system_path(path: bytes) -> str:
    room = cython.declare(PathRoom)
    wide = _system_path(path, cython.address(room))
    if not wide or b"\0" in path:  # Python will refuse it.
        return path.decode(errors="replace")
    return win32.PyUnicode_FromWideChar(wide, -1)


def identity_of(path: bytes) -> "tuple[int, int] | None":
    """From Python 3.12 on, `os.stat` gives other numbers than `status_of` does."""
    status = cython.declare(Status)
    if b"\0" in path or status_at(path, cython.address(status)) or not status.is_regular:
        return None
    return status.device, status.inode


def set_size(descriptor: cython.int, size: i64) -> None:
    """`os.ftruncate` would write the zeros, 4 KiB at a time."""
    file, kind = _handle(descriptor), win32.FileEndOfFileInfo
    if not win32.SetFileInformationByHandle(file, kind, cython.address(size), cython.sizeof(i64)):
        raise os_error(last_failure())


def enable_colors() -> None:
    """A console shows a terminal's escape sequences as text, until it is asked to obey them."""
    mode: u32 = 0
    console = win32.GetStdHandle(win32.STD_ERROR_HANDLE)
    if win32.GetConsoleMode(console, cython.address(mode)):
        win32.SetConsoleMode(console, mode | win32.ENABLE_VIRTUAL_TERMINAL_PROCESSING)


def map_for_good(descriptor: cython.int, size: u64) -> "memoryview | None":
    start = cython.cast(cython.p_char, map_input(descriptor, size, cython.NULL))
    return PyMemoryView_FromMemory(start, size, PyBUF_READ) if start else None


def on_bus_error(handler: object) -> None:
    """Windows lets nobody cut short a file that is mapped."""


def exit_now(status: cython.int) -> None:
    win32._exit(status)


def prepare_heaps() -> None:
    """Only Linux takes such advice."""
