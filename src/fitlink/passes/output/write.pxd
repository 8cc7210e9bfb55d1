from fitlink.native.types cimport Bytes, Index, u8, u64

# What a chunk holds.
cdef enum:
    WHOLE_SECTIONS
    SECTION_SLICE
    STREAM_PART

# A range of the file that one thread builds and writes at once.
cdef struct Chunk:
    u64 offset
    u64 address
    u64 size
    u8 kind
    u8 gap_fill         # the byte between whole sections
    bint may_be_hole    # it may be all zeros, so its disk blocks are not reserved beforehand
    Index section       # the first of whole sections, or the one that a slice is cut from
    Index first         # whole sections: in Chunks.section_ids; a slice: its relocations
    Index end
    void* stream
    Index stream_part
    Index windows       # the first of those that no later chunk reads, from 1

ctypedef Chunk* ChunkRef

cdef struct ChunkVector:
    ChunkRef data
    Index count, capacity

# A stretch of a mapped input, whose pages are released together.
cdef struct Window:
    Bytes start
    u64 size
    Index next          # another with the same last reader, from 1

ctypedef Window* WindowRef

cdef struct WindowVector:
    WindowRef data
    Index count, capacity
