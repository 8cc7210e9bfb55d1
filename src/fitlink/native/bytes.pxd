# Inline access to little-endian bytes and to C strings.

from fitlink.native.types cimport Bytes, Span, Text, u8, u16, u32, u64

cdef extern from "<string.h>" nogil:
    void* copy_bytes "memcpy"(void* target, const void* source, size_t size)
    void* fill_bytes "memset"(void* target, int value, size_t size)
    int compare_bytes "memcmp"(const void* left, const void* right, size_t size)
    void* find_byte "memchr"(const void* data, int value, size_t size)
    size_t text_length "strlen"(const void* text)
    int compare_text "strcmp"(const void* left, Text right)
    int compare_prefix "strncmp"(const void* left, Text right, size_t size)

cdef inline u16 read16(const u8* place) noexcept nogil:
    cdef u16 value
    copy_bytes(&value, place, 2)
    return value

cdef inline u32 read32(const u8* place) noexcept nogil:
    cdef u32 value
    copy_bytes(&value, place, 4)
    return value

cdef inline u64 read64(const u8* place) noexcept nogil:
    cdef u64 value
    copy_bytes(&value, place, 8)
    return value

cdef inline void write16(u8* place, u16 value) noexcept nogil:
    copy_bytes(place, &value, 2)

cdef inline void write32(u8* place, u32 value) noexcept nogil:
    copy_bytes(place, &value, 4)

cdef inline void write64(u8* place, u64 value) noexcept nogil:
    copy_bytes(place, &value, 8)

# Whether `size` bytes at `offset` lie within `limit`, without the sum that could wrap.
cdef inline bint fits(u64 offset, u64 size, u64 limit) noexcept nogil:
    return offset <= limit and size <= limit - offset

cdef inline bytes to_bytes(const u8* data, u64 size):
    return (<const char*>data)[:size]

# The span is valid for as long as the caller keeps `data` alive.
cdef inline Span span_of(bytes data):
    return Span(<Bytes><char*>data, len(data))

cdef inline bytes text_to_bytes(const u8* text):
    return <const char*>text

cdef inline bint starts_with(const u8* text, Text prefix) noexcept nogil:
    return compare_prefix(text, prefix, text_length(prefix)) == 0
