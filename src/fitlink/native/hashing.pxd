from fitlink.native.memory cimport Arena
from fitlink.native.bytes cimport read32, read64
from fitlink.native.types cimport u8, u32, u64

cdef extern from * nogil:
    ctypedef unsigned long long u128 "unsigned __int128"

cdef struct Slot:
    u32 value           # 0 if the slot is free
    u32 hash

ctypedef Slot* SlotRef

# Open addressing with linear probing. The keys are elsewhere, and the table's user compares them.
cdef struct HashTable:
    SlotRef slots
    u64 mask

ctypedef HashTable* HashTableRef

cdef int make_room(Arena arena, HashTableRef table, u64 count) except -1 nogil


# Where the search for a hash begins, which is worth prefetching.
cdef inline SlotRef home_slot(HashTableRef table, u32 hash) noexcept nogil:
    return table.slots + (hash & table.mask)

cdef inline SlotRef probe(HashTableRef table, u64 position, u32 hash) noexcept nogil:
    cdef SlotRef slot = table.slots + (position & table.mask)
    while slot.value and slot.hash != hash:
        position += 1
        slot = table.slots + (position & table.mask)
    return slot

# The first slot that holds a hash, or else the free one in which it belongs.
cdef inline SlotRef first_slot(HashTableRef table, u32 hash) noexcept nogil:
    return probe(table, hash, hash)

# The same, for a search that goes on because `slot` holds another key with this hash.
cdef inline SlotRef next_slot(HashTableRef table, SlotRef slot) noexcept nogil:
    return probe(table, slot + 1 - table.slots, slot.hash)

cdef inline u64 fold(u64 left, u64 right) noexcept nogil:
    cdef u128 product = <u128>left * right
    return <u64>product ^ <u64>(product >> 64)

# A hash for tables of names. It reads 16 bytes a step, and never outside the data.
cdef inline u32 hash_bytes(const u8* data, u64 size) noexcept nogil:
    cdef u64 salt = 0x9E3779B97F4A7C15ULL, state = 0xD6E8FEB86659FD93ULL + size
    cdef u64 head = 0, tail = 0, done = 0
    while size - done > 16:
        state = fold(read64(data + done) ^ salt, read64(data + done + 8) ^ state)
        done += 16
    if size >= 8:
        head, tail = read64(data + (size - 16 if size >= 16 else 0)), read64(data + size - 8)
    elif size >= 4:
        head, tail = read32(data), read32(data + size - 4)
    elif size:
        head, tail = data[0] << 8 | data[size >> 1], data[size - 1]
    return <u32>fold(fold(head ^ salt, tail ^ state), salt)
