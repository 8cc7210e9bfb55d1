from fitlink.native.hashing cimport HashTable
from fitlink.native.types cimport Bytes, u64

# The distinct pieces of some sections, as they will be in the output.
cdef struct Pool:
    Bytes data
    u64 size
    HashTable table
    u64 count

ctypedef Pool* PoolRef
