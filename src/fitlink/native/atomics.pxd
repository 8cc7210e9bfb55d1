# Bytes, words and flags that several threads read and write at once.
#
# Unless its comment says otherwise, an operation orders no other memory.

from fitlink.native.types cimport Bytes, Indices, Words, u8, u32, u64

cdef extern from * nogil:
    int __ATOMIC_RELAXED
    int __ATOMIC_ACQUIRE
    int __ATOMIC_SEQ_CST
    u32 _load_word "__atomic_load_n"(Indices place, int order)
    void _store_word "__atomic_store_n"(Indices place, u32 value, int order)
    u32 _add_word "__atomic_fetch_add"(Indices place, u32 value, int order)
    u64 _add_count "__atomic_fetch_add"(Words place, u64 value, int order)
    u8 _load_byte "__atomic_load_n"(Bytes place, int order)
    void _store_byte "__atomic_store_n"(Bytes place, u8 value, int order)
    bint _load_flag "__atomic_load_n"(bint* place, int order)
    void _store_flag "__atomic_store_n"(bint* place, bint value, int order)
    u64 _load_count "__atomic_load_n"(Words place, int order)
    void* _load_pointer "__atomic_load_n"(void** place, int order)
    void _store_pointer "__atomic_store_n"(void** place, void* value, int order)
    u8 or_byte "__sync_fetch_and_or"(Bytes place, u8 value)
    bint replace_byte "__sync_bool_compare_and_swap"(Bytes place, u8 old, u8 new)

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

cdef inline void mark_word(Indices place) noexcept nogil:
    if not _load_word(place, __ATOMIC_RELAXED):
        _store_word(place, 1, __ATOMIC_RELAXED)

# These two return the old value. A counter that all threads use must not order memory, or
# ThreadSanitizer would take their work to be in turn, and miss its races.
cdef inline u32 add_relaxed(Indices place, u32 value) noexcept nogil:
    return _add_word(place, value, __ATOMIC_RELAXED)

cdef inline u64 add_relaxed64(Words place, u64 value) noexcept nogil:
    return _add_count(place, value, __ATOMIC_RELAXED)

cdef inline u64 load_count(Words place) noexcept nogil:
    return _load_count(place, __ATOMIC_RELAXED)

# Whoever loads a pointer also sees all that was written before it was stored.
cdef inline void* load_pointer(void* place) noexcept nogil:
    return _load_pointer(<void**>place, __ATOMIC_SEQ_CST)

cdef inline void store_pointer(void* place, void* value) noexcept nogil:
    _store_pointer(<void**>place, value, __ATOMIC_SEQ_CST)
