from fitlink.native.types cimport Bytes, Index, i64, u8, u32

# What an FDE of any version says.
cdef struct FunctionEntry:
    Bytes rows          # its frame row entries (FREs), in the input
    i64 addend          # it starts this far past its symbol
    Index symbol
    Index code          # the section that it is in
    u32 size
    u32 rows_size
    u32 row_count
    u8 info
    u8 more_info
    u8 repeat_size

ctypedef FunctionEntry* FunctionEntryRef

cdef struct FunctionEntryVector:
    FunctionEntryRef data
    Index count, capacity
