from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Index, i64

cdef struct Stretch:
    i64 low
    i64 high

ctypedef Stretch* Stretches

cdef struct StretchVector:
    Stretches data
    Index count, capacity

ctypedef StretchVector* StretchVectorRef

# A shape, and the starts from `lowest` to `highest` to which a search has narrowed its windows.
cdef struct Piece:
    i64 size
    i64 room
    i64 align
    i64 lowest
    i64 highest
    i64 start
    Index first_slice
    Index end_slice
    Index window_count
    Stretches windows

ctypedef Piece* Pieces

cdef class PieceTable:
    cdef Arena arena
    cdef Pieces pieces
    cdef Index count
    cdef Index slice_count


# A start above every window.
cdef inline i64 nowhere() noexcept:
    return (<i64>1) << 61

# The lowest start that a piece's windows allow, at or above `floor`.
cdef inline i64 earliest(Pieces piece, i64 floor) noexcept:
    cdef Index index
    cdef i64 low
    for index in range(piece.window_count):
        if floor <= piece.windows[index].high:
            low = piece.windows[index].low
            return low if floor <= low else low + ((floor - low + piece.align - 1) & -piece.align)
    return nowhere()
