from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Index, i64
from fitlink.placement.table cimport PieceTable, Pieces, StretchVectorRef, Stretches

cdef extern from "<string.h>" nogil:
    void* move_bytes "memmove"(void* target, const void* source, size_t size)

cdef struct ListCursor:
    Stretches next
    Stretches end

ctypedef ListCursor* ListCursors

cdef class FirstFit:
    cdef PieceTable table
    cdef Arena arena
    cdef Index node_count
    cdef Index widest_cover
    cdef StretchVectorRef touched
    cdef StretchVectorRef covered
    cdef ListCursors cursors
    cdef Index cursor_count
    cdef i64 steps

    cdef void gather(self, Pieces piece, Index node, Index first, Index end) noexcept
    cdef i64 lowest_gap(self, Pieces piece) noexcept
    cdef int record(self, Pieces piece, Index node, Index first, Index end) except -1
    cdef int add(self, StretchVectorRef used, i64 low, i64 high) except -1
