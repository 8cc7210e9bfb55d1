cimport cython

from fitlink.native.types cimport Span, u64

@cython.final
cdef class Scanner:
    cdef readonly bytes text
    cdef Span span
    cdef str path, line_name
    cdef u64 at, counted, line

    cdef int skip(self) except -1
    cpdef bint at_end(self) except -1
    cpdef u64 mark(self) except? 0
    cpdef rewind(self, u64 mark)
    cpdef bint sees(self, bytes literal) except -1
    cpdef bint accept(self, bytes literal) except -1
    cpdef expect(self, bytes literal)
    cpdef bint accept_word(self, bytes keyword, bytes letters=*) except -1
    cpdef bytes bare_word(self, bytes letters)
    cpdef bytes word(self, bytes letters, str what=*)
    cpdef str place(self)
    cpdef str place_here(self)
