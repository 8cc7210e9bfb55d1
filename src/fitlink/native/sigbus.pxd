cdef extern from "<signal.h>" nogil:
    int SIGBUS
    void* signal(int number, void* handler)
