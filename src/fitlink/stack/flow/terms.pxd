cimport cython

@cython.final
cdef class Term:
    cdef readonly Py_ssize_t source
    cdef readonly str role
    cdef readonly object offset, stride, bias, first, span
    cdef Py_hash_t digest

    cdef tuple fields(self)

cpdef bint is_exact(Term term, Py_ssize_t source=*) except -1
cpdef bint is_number(Term term) except -1
