# The C types that compiled modules share, and inline access to little-endian bytes.
# Pointer types have names so that they can stand in Python annotations.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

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

cdef extern from "<string.h>" nogil:
    void* copy_bytes "memcpy"(void* target, const void* source, size_t size)
    void* fill_bytes "memset"(void* target, int value, size_t size)
    int compare_bytes "memcmp"(const void* left, const void* right, size_t size)
    void* find_byte "memchr"(const void* data, int value, size_t size)
    size_t text_length "strlen"(const void* text)
    int compare_text "strcmp"(const void* left, Text right)
    int compare_prefix "strncmp"(const void* left, Text right, size_t size)

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)
    int trailing_zeros "__builtin_ctzll"(u64 value)
    u64 reverse_bytes "__builtin_bswap64"(u64 value)
    u32 atomic_add "__sync_fetch_and_add"(u32* place, u32 value)
    u64 atomic_add64 "__sync_fetch_and_add"(u64* place, u64 value)
    u32 atomic_or "__sync_fetch_and_or"(u32* place, u32 value)
    bint atomic_replace "__sync_bool_compare_and_swap"(u32* place, u32 old, u32 new)


cdef inline u16 read16(const u8* place) noexcept nogil:
    cdef u16 value
    memcpy(&value, place, 2)
    return value

cdef inline u32 read32(const u8* place) noexcept nogil:
    cdef u32 value
    memcpy(&value, place, 4)
    return value

cdef inline u64 read64(const u8* place) noexcept nogil:
    cdef u64 value
    memcpy(&value, place, 8)
    return value

cdef inline void write16(u8* place, u16 value) noexcept nogil:
    memcpy(place, &value, 2)

cdef inline void write32(u8* place, u32 value) noexcept nogil:
    memcpy(place, &value, 4)

cdef inline void write64(u8* place, u64 value) noexcept nogil:
    memcpy(place, &value, 8)

# Whether `size` bytes at `offset` lie within `limit`, without the sum that could wrap.
cdef inline bint fits(u64 offset, u64 size, u64 limit) noexcept nogil:
    return offset <= limit and size <= limit - offset

cdef inline u64 align_up(u64 value, u64 alignment) noexcept nogil:
    return (value + alignment - 1) & ~(alignment - 1)

# One bit in 64. A literal 1 would be shifted as a 32-bit int.
cdef inline u64 bit(int position) noexcept nogil:
    return (<u64>1) << position

# Sums of 2, 4 and 8 bits. The baseline x86-64 has no instruction for this.
cdef inline u64 count_ones(u64 value) noexcept nogil:
    value -= value >> 1 & 0x5555555555555555ULL
    value = (value & 0x3333333333333333ULL) + (value >> 2 & 0x3333333333333333ULL)
    return ((value + (value >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56

cdef inline i64 sign_extend(u64 value, int width) noexcept nogil:
    return <i64>(value << (64 - width)) >> (64 - width)

cdef inline bytes to_bytes(const u8* data, u64 size):
    return (<const char*>data)[:size]

# The span is valid for as long as the caller keeps `data` alive.
cdef inline Span span_of(bytes data):
    return Span(<Bytes><char*>data, len(data))

cdef inline bytes text_to_bytes(const u8* text):
    return <const char*>text

cdef inline bint starts_with(const u8* text, Text prefix) noexcept nogil:
    return compare_prefix(text, prefix, text_length(prefix)) == 0
