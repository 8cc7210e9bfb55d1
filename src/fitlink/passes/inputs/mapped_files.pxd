cimport cython

from fitlink.elf.view cimport ViewRef
from fitlink.model.graph cimport Graph
from fitlink.native.bytes cimport starts_with
from fitlink.native.types cimport Bytes, Span, Text, i64, u32, u64

cdef extern from "<sys/stat.h>" nogil:
    ctypedef struct Moment "struct timespec":
        i64 tv_sec
        i64 tv_nsec
    ctypedef struct Status "struct stat":
        u64 st_dev
        u64 st_ino
        u32 st_mode
        u64 st_size
        u64 st_blocks
        Moment st_mtim
    int stat(const char* path, Status* status)
    int fstat(int descriptor, Status* status)
    bint S_ISREG(u32 mode)

cdef extern from "<fcntl.h>" nogil:
    int O_RDONLY
    int O_NONBLOCK
    int O_CLOEXEC
    int open_file "open"(const char* path, int flags)

cdef extern from "<unistd.h>" nogil:
    ssize_t read(int descriptor, void* data, size_t size)
    int close(int descriptor)

ctypedef Status* StatusRef

cdef struct Opening:
    Text path
    void* source
    bint may_map

ctypedef Opening* OpeningRef

@cython.final
cdef class Source:
    cdef Span span
    cdef readonly bint mapped
    cdef object owner
    cdef Status status
    cdef int descriptor, failure

    cpdef Source part(self, u64 offset, u64 size)

cdef ViewRef view_of(Graph graph, Source source, bytes label) except NULL


cdef inline bint is_bytecode_section(Bytes name) noexcept nogil:
    return (
        starts_with(name, b".gnu.lto_")
        or starts_with(name, b".gnu.offload_lto_")
        or starts_with(name, b".llvm.lto")
    )
