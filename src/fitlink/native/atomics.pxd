# Bytes, words and flags that several threads read and write at once.
#
# A load or a store costs no more than a plain one. Only `load_acquire` orders other memory.

from fitlink.native.types cimport Bytes, Indices, u8, u32

cdef extern from * nogil:
    int __ATOMIC_RELAXED
    int __ATOMIC_ACQUIRE
    u32 _load_word "__atomic_load_n"(Indices place, int order)
    u8 _load_byte "__atomic_load_n"(Bytes place, int order)
    void _store_byte "__atomic_store_n"(Bytes place, u8 value, int order)
    bint _load_flag "__atomic_load_n"(bint* place, int order)
    void _store_flag "__atomic_store_n"(bint* place, bint value, int order)
    u8 or_byte "__sync_fetch_and_or"(Bytes place, u8 value)
    bint replace_byte "__sync_bool_compare_and_swap"(Bytes place, u8 old, u8 new)
    void* replace_pointer "__sync_val_compare_and_swap"(void** place, void* old, void* new)

cdef inline u8 load_byte(Bytes place) noexcept nogil:
    return _load_byte(place, __ATOMIC_RELAXED)

cdef inline void store_byte(Bytes place, u8 value) noexcept nogil:
    _store_byte(place, value, __ATOMIC_RELAXED)

# Also see all that the thread that wrote the word had written before.
cdef inline u32 load_acquire(Indices place) noexcept nogil:
    return _load_word(place, __ATOMIC_ACQUIRE)

cdef inline bint is_set(bint* flag) noexcept nogil:
    return _load_flag(flag, __ATOMIC_RELAXED)

cdef inline void set_flag(bint* flag) noexcept nogil:
    if not is_set(flag):
        _store_flag(flag, True, __ATOMIC_RELAXED)
