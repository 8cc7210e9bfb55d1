cimport cython

from fitlink.native.hashing cimport HashTable
from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Bytes, Index, Indices, u8, u64

cdef struct TrieNode:
    Index parent
    Index patterns      # the first pattern whose literal prefix ends here, from 1
    Index last_pattern
    u8 letter

cdef struct Pattern:
    Bytes rest          # what follows the literal prefix
    u64 rest_size
    Index next

ctypedef TrieNode* TrieNodeRef
ctypedef Pattern* PatternRef

cdef struct TrieNodeVector:
    TrieNodeRef data
    Index count, capacity

cdef struct PatternVector:
    PatternRef data
    Index count, capacity

cdef bint glob_matches(Bytes pattern, u64 pattern_size, Bytes text, u64 size) noexcept nogil

cdef class PatternSet:
    cdef Arena arena
    cdef TrieNodeVector nodes
    cdef HashTable edges    # a slot's value is a node, found by its parent and its letter
    cdef PatternVector patterns

    cpdef Index add(self, bytes pattern, bint literal=*)
    cdef Index descend(self, Index parent, u8 letter) except 0
    cdef bint accepts(self, Index pattern, void* context) noexcept nogil
    cdef Index first_match(self, Bytes text, u64 size, void* context) noexcept nogil
