from fitlink.native.types cimport Index, i64

cdef struct Thunk:
    i64 addend
    i64 island
    void* stub          # which of the target's stubs it is
    Index symbol        # where it leads, with the addend
    Index output        # the output section whose branches may use it
    Index entry         # the symbol that names it
    Index earlier       # the thunk before it with the same hash, or 0

ctypedef Thunk* ThunkRef

cdef struct ThunkVector:
    ThunkRef data
    Index count, capacity
