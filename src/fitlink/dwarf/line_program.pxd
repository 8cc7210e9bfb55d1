from fitlink.dwarf.sections cimport Sections
from fitlink.dwarf.units cimport Unit
from fitlink.native.cursor cimport Cursor, CursorRef
from fitlink.native.types cimport Bytes, i64, u64

cdef enum:
    LNCT_DIRECTORY_INDEX = 2

cdef class LineProgram:
    cdef Sections sections
    cdef Unit unit
    cdef Cursor body
    cdef CursorRef cursor
    # From the header. Each file and folder is a name, and the number of the folder that it is in.
    cdef list folders, files
    cdef u64 instruction_size, line_range, opcode_base
    cdef i64 line_base
    cdef Bytes operand_counts
    # The registers.
    cdef u64 address, file, line

    cdef int open(self, u64 offset) except -1
    cdef int run(self) except -1
    cdef int add_row(self, bint is_last) except -1
    cdef int check(self, bint is_sound) except -1
    cdef list read_paths(self)
    cdef int read_older_paths(self) except -1
    cdef int run_standard(self, u64 opcode) except -1
    cdef int run_extended(self) except -1
