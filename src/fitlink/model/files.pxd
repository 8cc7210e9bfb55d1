from fitlink.native.types cimport Index, u32

cdef class InputFile:
    cdef public bytes path, member, identity, properties, attributes
    cdef public Index number, extracted_for, extracted_by
    cdef public u32 flags
    cdef public bint has_stack_note, needs_executable_stack
    cdef public dict features

cdef class Library(InputFile):
    cdef public bytes soname
    cdef public bint needed
    cdef public list dependencies, required
    cdef public dict version_names
