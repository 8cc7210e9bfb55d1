# Arithmetic on the bits of a word, atomic operations and prefetching.

from fitlink.native.types cimport i64, u32, u64

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)
    int trailing_zeros "__builtin_ctzll"(u64 value)
    u64 reverse_bytes "__builtin_bswap64"(u64 value)
    u32 atomic_add "__sync_fetch_and_add"(u32* place, u32 value)
    u32 atomic_or "__sync_fetch_and_or"(u32* place, u32 value)
    bint atomic_replace "__sync_bool_compare_and_swap"(u32* place, u32 old, u32 new)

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
