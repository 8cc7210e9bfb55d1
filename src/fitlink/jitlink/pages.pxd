cdef extern from "<sys/mman.h>" nogil:
    int mprotect(void* address, size_t size, int protection)
    int PROT_EXEC
    int PROT_NONE

cdef extern from * nogil:
    void clear_cache "__builtin___clear_cache"(void* start, void* end)
