cimport cython

from fitlink.native.types cimport Index, Span, u32

cdef class InputFile:
    cdef public bytes path, member, identity, properties, attributes
    cdef public Index number, extracted_for, extracted_by
    cdef public u32 flags
    cdef public bint has_stack_note, needs_executable_stack
    cdef public dict features

@cython.final
cdef class Library(InputFile):
    cdef public bytes soname, run_path, audit
    cdef public bint needed
    cdef public int turn
    cdef public list dependencies, required, reasons
    cdef public dict version_names, versioned_needs
    cdef Span versions
