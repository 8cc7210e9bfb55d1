from fitlink.native.types cimport Index, u8, u32

# What the input sections of an output section have in common.
cdef struct Summary:
    Index count
    Index first
    u32 type
    u32 entry_size
    u32 any_flags
    u32 all_flags
    u32 any_state
    u8 alignment
    bint has_bytes

ctypedef Summary* SummaryRef
