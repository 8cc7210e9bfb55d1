from fitlink.native.memory cimport Arena
from fitlink.native.bits cimport bit, trailing_zeros
from fitlink.native.types cimport Bytes, Index, Indices, Span, SpanRef, Text, i64, u8, u16, u32, u64

# ELF64's records. They are packed because an archive aligns its members to only two bytes.
cdef packed struct Header:
    u32 name
    u32 type
    u64 flags
    u64 address
    u64 offset
    u64 size
    u32 link
    u32 info
    u64 alignment
    u64 entry_size

cdef packed struct ElfSymbol:
    u32 name
    u8 info
    u8 other
    u16 section
    u64 value
    u64 size

cdef packed struct Rela:
    u64 offset
    u32 type
    u32 symbol
    i64 addend

ctypedef Header* HeaderRef
ctypedef ElfSymbol* ElfSymbolRef
ctypedef Rela* RelaRef

cdef struct View:
    Bytes label
    Span image
    HeaderRef headers
    Index section_count
    Span section_names
    ElfSymbolRef symbols
    Index symbol_table
    Index symbol_count
    Index first_global
    Span symbol_names
    Span extended_indexes
    u32 flags
    u16 type
    u16 machine
    u8 word_size

ctypedef View* ViewRef

cdef int damaged(ViewRef view, Text problem) except -1 with gil
cdef int open_view(Arena arena, ViewRef view) except -1 nogil
cdef HeaderRef header_at(ViewRef view, u64 index) except NULL nogil
cdef int contents_of(ViewRef view, HeaderRef header, SpanRef contents) except -1 nogil
cdef int strings_at(ViewRef view, u64 index, SpanRef strings) except -1 nogil
cdef bint is_in_relro(ViewRef view, u64 address) noexcept nogil
cdef RelaRef widen_relocations(Arena arena, ViewRef view, HeaderRef header, Indices count) except NULL nogil


cdef inline Bytes string_in(ViewRef view, Span strings, u64 offset) except NULL nogil:
    if offset >= strings.size:
        damaged(view, "a name lies outside its string table")
    return strings.data + offset

cdef inline int alignment_power(ViewRef view, u64 alignment) except -1 nogil:
    if alignment & (alignment - 1) or alignment > bit(32):
        damaged(view, "an alignment is not a power of two, or is over 2**32")
    return trailing_zeros(alignment) if alignment else 0
