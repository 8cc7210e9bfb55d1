from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Words, u64

cdef Words sort_by_high_half(Arena arena, Words items, u64 count) except NULL nogil
