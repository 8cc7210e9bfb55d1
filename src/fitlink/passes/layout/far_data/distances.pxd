from fitlink.native.types cimport Index, i64, u64

# The relocation of some type that is nearest to the end of its range.
cdef struct Tightest:
    i64 slack           # negative if it is past the end
    i64 value
    u64 offset
    Index section       # 0 if there is no such relocation
    Index symbol
    Index applied_type
    u64 failures        # how many of the type are out of range

ctypedef Tightest* TightestRef
