# The C types that compiled modules share.
# Pointer types have names so that they can stand in Python annotations.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

ctypedef uint8_t u8
ctypedef uint16_t u16
ctypedef uint32_t u32
ctypedef uint64_t u64
ctypedef int16_t i16
ctypedef int32_t i32
ctypedef int64_t i64
ctypedef uint32_t Index
ctypedef uint8_t* Bytes
ctypedef uint32_t* Indices
ctypedef uint64_t* Words
ctypedef const char* Text

cdef struct Span:
    Bytes data
    u64 size

ctypedef Span* SpanRef

# What the host says of a file.
cdef struct Status:
    u64 device, inode
    u64 size
    u64 stored          # fewer bytes than its size, if it has holes
    i64 modified        # in nanoseconds
    bint is_regular

ctypedef Status* StatusRef
