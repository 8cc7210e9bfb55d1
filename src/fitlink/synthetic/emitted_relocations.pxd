from fitlink.native.types cimport Index, u64

# An input section whose relocations are written out, and how many precede them in their table.
cdef struct SourceSection:
    Index section
    u64 row

ctypedef SourceSection* SourceSectionRef

cdef struct SourceSectionVector:
    SourceSectionRef data
    Index count, capacity
