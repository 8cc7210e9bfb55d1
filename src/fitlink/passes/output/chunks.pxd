cimport cython

from fitlink.model.graph cimport Graph
from fitlink.model.statements cimport OutputSection
from fitlink.model.streams cimport Stream
from fitlink.native.memory cimport Vector
from fitlink.native.types cimport Bytes, Index, Words, u8, u64

cdef enum:
    CHUNK_SIZE = 512 << 10
    LONGEST_GAP = 64 << 10      # a longer gap between sections is not filled
    WIDEST_FIELD = 16           # the most bytes that one relocation changes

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

@cython.final
cdef class Chunks:
    cdef Graph graph
    cdef list parts             # this keeps alive the streams that chunks point to
    cdef ChunkVector rows
    cdef Vector section_ids
    cdef Words order            # for each chunk, its first section and then its number
    cdef Words last_readers     # the greatest of those that reads a window; far ones share a slot
    cdef WindowVector windows

    cdef ChunkRef at(self, Index number) noexcept nogil
    cdef void release_after(self, Index position) noexcept nogil
    cdef u64 key_of(self, ChunkRef chunk) noexcept
    cdef void note_read(self, ChunkRef chunk, const void* data, u64 size) noexcept
    cdef ChunkRef add(self, u8 kind, u64 offset, u64 address) except NULL
    cdef void add_windows(self) except *
    cdef void add_sections(self, OutputSection part, u8 gap_fill) except *
    cdef void add_slices(self, Index number, u64 offset) except *
    cdef void add_stream(self, Stream stream, u64 offset) except *
