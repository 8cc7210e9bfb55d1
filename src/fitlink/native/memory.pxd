from fitlink.native.types cimport Bytes, Index, Indices, Words, i64, u64

# A growing array of ids, whose memory belongs to an arena. All zeros is the empty vector.
# A vector of anything else is a struct of the same shape, declared beside its element.
cdef struct Vector:
    Indices data
    Index count, capacity

cdef struct ByteVector:
    Bytes data
    Index count, capacity

cdef struct WordVector:
    Words data
    Index count, capacity

ctypedef Vector* VectorRef
ctypedef ByteVector* ByteVectorRef

# The start of each run of memory that an arena hands out.
cdef struct Block:
    Block* earlier
    u64 size
    u64 used            # once it is full, this may pass its size
    u64 is_mapped       # or else it is from the C library's heap

ctypedef Block* BlockRef

cdef class Arena:
    cdef void* lock
    cdef BlockRef latest, current
    cdef u64 heap_left
    cdef dict mappings      # the size of each mapped file, by its address
    cdef dict tables        # the same for other memory that is not in a block

    cdef Bytes map(self, u64 size, int descriptor, u64 room) except NULL
    cdef Bytes resize(self, void* table, u64 used, u64 size) except NULL
    cdef Bytes allocate(self, u64 size) except NULL nogil
    cdef Bytes add_block(self, u64 size) noexcept nogil
    cdef Bytes copy(self, const void* data, u64 size) except NULL nogil
    cdef int grow(self, void* any_vector, u64 item_size, u64 extra) except -1 nogil


# Add a zeroed item to a vector and return its position. Earlier items may move.
cdef inline i64 push(Arena arena, void* any_vector, u64 item_size) except -1 nogil:
    cdef ByteVectorRef vector = <ByteVectorRef>any_vector
    if vector.count == vector.capacity:
        arena.grow(vector, item_size, 1)
    vector.count += 1
    return vector.count - 1

cdef inline int push_index(Arena arena, VectorRef vector, Index value) except -1 nogil:
    cdef i64 added = push(arena, vector, sizeof(Index))
    vector.data[added] = value
    return 0

# A few vectors for each thread, so far apart that no two threads share a cache line.
cdef enum:
    VECTORS_FOR_A_THREAD = 8

cdef inline VectorRef thread_vectors(Arena arena, Index threads) except NULL:
    return <VectorRef>arena.allocate(threads * VECTORS_FOR_A_THREAD * sizeof(Vector))

cdef inline VectorRef own_vectors(VectorRef vectors, Index worker) noexcept nogil:
    return vectors + worker * VECTORS_FOR_A_THREAD
