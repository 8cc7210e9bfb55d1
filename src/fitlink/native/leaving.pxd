cdef extern from "<sched.h>" nogil:
    int CLONE_VM
    int sched_getcpu()
    int clone(void* function, void* stack, int flags, void* argument)

cdef extern from "<unistd.h>" nogil:
    int dup2(int descriptor, int number)
    ssize_t read(int descriptor, void* data, size_t size)
    long syscall(long number, ...)
