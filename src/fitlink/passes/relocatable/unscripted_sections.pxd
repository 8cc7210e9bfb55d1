from fitlink.native.types cimport Index, u8, u64

# One output section.
cdef struct OutputRow:
    u64 size
    u64 offset
    Index first         # the input section that gives it its name, type and flags
    u8 alignment

ctypedef OutputRow* OutputRowRef

cdef struct OutputRowVector:
    OutputRowRef data
    Index count, capacity
