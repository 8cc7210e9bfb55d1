cimport cython

from fitlink.model.statements cimport Script
from fitlink.native.types cimport Index, Span, u64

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

cdef class ScriptReader:
    cdef Script script
    cdef Scanner scanner
    cdef object options, mode, read_include
    cdef list open_paths
    cdef Index includes, constraints
    cdef readonly list statements, inputs, mentions
    cdef readonly bint has_sections

    cdef _item(self, read_item)
