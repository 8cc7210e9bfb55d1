from fitlink.native.types cimport Text, u64

cdef extern from "<dlfcn.h>" nogil:
    void* dlopen(Text name, int flags)
    void* dlsym(void* library, Text name)
    void* dlvsym(void* library, Text name, Text version)
    int RTLD_NOW

cdef extern from "<sys/auxv.h>" nogil:
    unsigned long getauxval(unsigned long kind)
    int AT_HWCAP
    int AT_RANDOM

cdef extern from "<unistd.h>" nogil:
    char** environ

cdef extern from "<link.h>" nogil:
    ctypedef struct Segment "Elf64_Phdr":
        unsigned int p_type
        u64 p_memsz

    ctypedef struct Library "struct dl_phdr_info":
        const Segment* dlpi_phdr
        unsigned short dlpi_phnum
        void* dlpi_tls_data

    int dl_iterate_phdr(void* callback, void* data)
    unsigned int PT_TLS

# Whether an address is in this thread's copy of a library's thread-local data.
cdef inline int in_tls_block(Library* library, size_t size, void* address) noexcept nogil:
    cdef int i
    for i in range(library.dlpi_phnum if library.dlpi_tls_data else 0):
        if library.dlpi_phdr[i].p_type == PT_TLS:
            return <u64>address - <u64>library.dlpi_tls_data < library.dlpi_phdr[i].p_memsz
    return 0

cdef inline bint is_thread_local(void* address) noexcept nogil:
    return dl_iterate_phdr(<void*>in_tls_block, address)

# Call machine code. A function that takes fewer arguments ignores the rest.
cdef inline u64 call_at(u64 address, u64 first, u64 second, u64 third) noexcept nogil:
    return (<u64 (*)(u64, u64, u64) noexcept nogil>address)(first, second, third)
