# The Win32 API, and the C runtime that Python uses. Only windows_system.py includes these headers.

from fitlink.native.types cimport i64, u16, u32, u64

cdef extern from "<windows.h>" nogil:
    u32 GetLastError()
    void SetLastError(u32 failure)

    void* VirtualAlloc(void* address, size_t size, u32 kind, u32 protection)
    bint VirtualFree(void* address, size_t size, u32 kind)
    bint VirtualUnlock(void* address, size_t size)
    void* CreateFileMappingW(void* file, void* security, u32 protection, u32 high, u32 low, void* name)
    void* MapViewOfFile(void* mapping, u32 access, u32 high, u32 low, size_t size)
    bint UnmapViewOfFile(void* address)
    u32 MEM_COMMIT
    u32 MEM_RESERVE
    u32 MEM_RELEASE
    u32 PAGE_READONLY
    u32 PAGE_READWRITE
    u32 FILE_MAP_READ

    ctypedef struct FILETIME:
        u32 dwLowDateTime
        u32 dwHighDateTime
    ctypedef struct FileInformation "BY_HANDLE_FILE_INFORMATION":
        FILETIME ftLastWriteTime
        u32 dwVolumeSerialNumber
        u32 nFileSizeHigh
        u32 nFileSizeLow
        u32 nFileIndexHigh
        u32 nFileIndexLow
    ctypedef struct OVERLAPPED:
        u32 Offset
        u32 OffsetHigh
    int MultiByteToWideChar(u32 page, u32 flags, const char* text, int size, void* wide, int room)
    u32 GetFullPathNameW(void* path, u32 room, void* full, void* name)
    void* CreateFileW(void* path, u32 access, u32 sharing, void* security, u32 how, u32 flags, void* model)
    u32 GetFileType(void* file)
    bint GetFileInformationByHandle(void* file, FileInformation* information)
    bint SetFileInformationByHandle(void* file, int kind, void* information, u32 size)
    bint ReadFile(void* file, void* data, u32 size, void* done, OVERLAPPED* place)
    bint WriteFile(void* file, const void* data, u32 size, void* done, OVERLAPPED* place)
    bint CloseHandle(void* handle)
    void* INVALID_HANDLE_VALUE
    u32 CP_UTF8
    u32 GENERIC_READ
    u32 FILE_SHARE_READ
    u32 FILE_SHARE_WRITE
    u32 FILE_SHARE_DELETE
    u32 OPEN_EXISTING
    u32 FILE_TYPE_DISK
    int FileEndOfFileInfo
    u32 ERROR_FILENAME_EXCED_RANGE
    u32 ERROR_HANDLE_EOF
    u32 ERROR_TOO_MANY_OPEN_FILES

    void* GetStdHandle(u32 stream)
    bint GetConsoleMode(void* console, void* mode)
    bint SetConsoleMode(void* console, u32 mode)
    u32 STD_ERROR_HANDLE
    u32 ENABLE_VIRTUAL_TERMINAL_PROCESSING

    ctypedef struct SRWLOCK:
        pass
    ctypedef struct CONDITION_VARIABLE:
        pass
    void AcquireSRWLockExclusive(SRWLOCK* lock)
    void ReleaseSRWLockExclusive(SRWLOCK* lock)
    bint SleepConditionVariableSRW(CONDITION_VARIABLE* condition, SRWLOCK* lock, u32 wait, u32 flags)
    void WakeConditionVariable(CONDITION_VARIABLE* condition)
    bint SwitchToThread()
    u32 INFINITE

cdef extern from "<io.h>" nogil:
    i64 _get_osfhandle(int descriptor)
    int _open_osfhandle(i64 handle, int flags)
    int _close(int descriptor)

cdef extern from "<stdlib.h>" nogil:
    void _exit(int status)

cdef extern from "Python.h":
    object PyErr_SetFromWindowsErr(int failure)
    str PyUnicode_FromWideChar(void* text, ssize_t size)

# These are in units of UTF-16.
cdef enum:
    LONGEST_PATH = 32768
    PREFIX_ROOM = 8
    LONGEST_WITH_PREFIX = PREFIX_ROOM + LONGEST_PATH

cdef struct PathRoom:
    u16 given[LONGEST_PATH]
    u16 full[LONGEST_WITH_PREFIX]

ctypedef PathRoom* PathRoomRef

# Unlike the kernel's semaphores, this costs no system call unless a thread must sleep.
cdef struct Semaphore:
    SRWLOCK lock
    CONDITION_VARIABLE posted
    u32 count

ctypedef Semaphore* SemaphoreRef
