from fitlink.native.types cimport Bytes, u32, u64

cdef struct CodeEntry:
    CodeEntry* next
    CodeEntry* previous
    Bytes file
    u64 size

ctypedef CodeEntry* CodeEntryRef

cdef struct Descriptor:
    u32 version
    u32 action
    CodeEntryRef changed
    CodeEntryRef first

cdef public void __jit_debug_register_code() noexcept
