cimport cython

from fitlink.elf.view cimport ElfSymbolRef, HeaderRef, ViewRef
from fitlink.native.types cimport Index, Text, u8, u32, u64

cdef enum:
    MOST_RANGES = 16

@cython.final
cdef class Validator:
    cdef u32 type_ranges[MOST_RANGES][2]
    cdef Index range_count
    cdef u32 first_user_type
    cdef u64 known_flags, removed_flags
    cdef u8 is_known_symbol[256]    # by st_info
    cdef u8 known_marks

    cdef int check_section(self, ViewRef view, HeaderRef header) except -1 nogil
    cdef int check_type(self, ViewRef view, HeaderRef header) except -1 nogil
    cdef int refuse_symbol(self, ViewRef view, ElfSymbolRef entry) except -1 with gil

cdef int refuse_section(ViewRef view, HeaderRef header, Text problem, u64 value) except -1 with gil


cdef inline int check_symbol(Validator validator, ViewRef view, Index index) except -1 nogil:
    cdef ElfSymbolRef entry = view.symbols + index
    if (
        not validator.is_known_symbol[entry.info]
        or entry.other & ~validator.known_marks
        or (index < view.first_global and entry.info >> 4)
    ):
        validator.refuse_symbol(view, entry)
    return 0
