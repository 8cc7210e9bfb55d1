from fitlink.dwarf.entries cimport EntryReaderRef
from fitlink.dwarf.sections cimport Sections
from fitlink.native.types cimport Index, u64

cdef struct Range:
    u64 start
    u64 end

ctypedef Range* RangeRef

cdef struct RangeVector:
    RangeRef data
    Index count, capacity

ctypedef RangeVector* RangeVectorRef

cdef int read_ranges(Sections sections, EntryReaderRef reader, RangeVectorRef ranges) except -1 nogil
