from fitlink.model.graph cimport PieceRef
from fitlink.native.hashing cimport HashTable
from fitlink.native.memory cimport VectorRef
from fitlink.native.types cimport Bytes, Index, u64

cdef struct PieceVector:
    PieceRef data
    Index count, capacity

ctypedef PieceVector* PieceVectorRef

cdef struct Pools:
    VectorRef data
    Index count, capacity

# The distinct pieces of some sections, as they will be in the output.
cdef struct Pool:
    Bytes data
    u64 size
    HashTable table
    u64 count

ctypedef Pool* PoolRef
