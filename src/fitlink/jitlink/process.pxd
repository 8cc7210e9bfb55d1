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

# Call machine code. A function that takes fewer arguments ignores the rest.
cdef inline u64 call_at(u64 address, u64 first, u64 second, u64 third) noexcept nogil:
    return (<u64 (*)(u64, u64, u64) noexcept nogil>address)(first, second, third)
