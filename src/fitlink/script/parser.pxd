cimport cython

from fitlink.model.statements cimport Script
from fitlink.native.types cimport Index
from fitlink.script.scanner cimport Scanner

@cython.final
cdef class Parser:
    cdef Script script
    cdef Scanner scanner
    cdef object options, mode, read_include
    cdef list open_paths
    cdef Index includes, constraints
    cdef readonly list statements, inputs, mentions
    cdef readonly bint has_sections

    cdef _item(self, read_item)
