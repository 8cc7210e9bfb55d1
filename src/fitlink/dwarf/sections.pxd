from fitlink.native.cursor cimport CursorRef
from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Index, SpanRef, Text, u64

# The sections, in the order of SECTION_NAMES.
cdef enum:
    INFO
    TYPES
    ABBREV
    ADDR
    RANGES
    RNGLISTS
    STR
    STR_OFFSETS
    LINE
    LINE_STR
    NAMES
    GNU_PUBNAMES
    GNU_PUBTYPES
    SECTION_COUNT

cdef enum:
    TO_THE_END = -1     # as a size

cdef class Sections:
    cdef Arena arena
    cdef dict contents
    cdef SpanRef spans
    cdef str place

    cdef int open(self, CursorRef cursor, Index section, u64 offset, u64 size) except -1 nogil
    cdef str place_of(self, Index section, u64 offset)
    cdef int damaged(self, Index section, u64 offset, Text problem) except -1 with gil
