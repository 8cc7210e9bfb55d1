# The C library of Linux and macOS. With FITLINK_PORTABLE, Linux takes the path that macOS does.

from fitlink.native.types cimport i64, u32, u64

cdef extern from "<sys/mman.h>" nogil:
    void* mmap(void* address, size_t size, int protection, int flags, int descriptor, i64 offset)
    int munmap(void* address, size_t size)
    int madvise(void* address, size_t size, int advice)
    void* MAP_FAILED
    int PROT_READ
    int PROT_WRITE
    int MAP_FIXED
    int MAP_PRIVATE
    int MAP_ANONYMOUS
    int MAP_NORESERVE
    int MADV_DONTNEED

cdef extern from "<unistd.h>" nogil:
    ssize_t read(int descriptor, void* data, size_t size)
    ssize_t pwrite(int descriptor, const void* data, size_t size, i64 offset)
    int close(int descriptor)
    int getpagesize()
    void _exit(int status)

cdef extern from "<sys/stat.h>" nogil:
    ctypedef struct Moment "struct timespec":
        i64 tv_sec
        i64 tv_nsec
    ctypedef struct Stat "struct stat":
        u64 st_dev
        u64 st_ino
        u32 st_mode
        u64 st_size
        u64 st_blocks
        Moment st_mtim
    int stat(const char* path, Stat* status)
    int fstat(int descriptor, Stat* status)
    bint S_ISREG(u32 mode)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_mutex_init(pthread_mutex_t* mutex, void* attributes)
    int pthread_mutex_destroy(pthread_mutex_t* mutex)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)
    int pthread_cond_init(pthread_cond_t* condition, void* attributes)
    int pthread_cond_destroy(pthread_cond_t* condition)
    int pthread_cond_signal(pthread_cond_t* condition)
    int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from "<signal.h>" nogil:
    int SIGBUS
    void* signal(int number, void* handler)

cdef extern from "<fcntl.h>" nogil:
    int O_RDONLY
    int O_NONBLOCK
    int O_CLOEXEC
    int open_file "open"(const char* path, int flags)

cdef extern from * nogil:
    """
    #if defined(__linux__) && !defined(FITLINK_PORTABLE)
    #define ON_LINUX 1
    #define linux_remap(start, size, new_size) mremap(start, size, new_size, MREMAP_MAYMOVE)
    #define linux_allocate(descriptor, offset, size) fallocate(descriptor, 0, offset, size)
    #define linux_use_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    /* Only recent headers have MADV_POPULATE_WRITE. */
    #define linux_populate(start, size) madvise(start, size, 23)
    #else
    #define ON_LINUX 0
    #define linux_remap(...) MAP_FAILED
    #define linux_allocate(...)
    #define linux_use_huge_pages(...)
    #define linux_populate(...)
    #endif
    #ifdef __APPLE__
    #define st_mtim st_mtimespec
    #endif
    """
    bint ON_LINUX
    void* linux_remap(void* start, size_t size, size_t new_size)
    void linux_allocate(int descriptor, i64 offset, i64 size)
    void linux_use_huge_pages(void* start, size_t size)
    void linux_populate(void* start, size_t size)

# macOS has no unnamed semaphores.
cdef struct Semaphore:
    pthread_mutex_t mutex
    pthread_cond_t posted
    u32 count

ctypedef Semaphore* SemaphoreRef
ctypedef Stat* StatRef
