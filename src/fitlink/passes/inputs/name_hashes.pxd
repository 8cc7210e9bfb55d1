from fitlink.elf.view cimport ViewRef
from fitlink.native.bits cimport reverse_bytes
from fitlink.native.bytes cimport find_byte, read32, read64
from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Bytes, Index, Indices, Span, i64, u32, u64

cdef struct Name:
    Bytes text
    u32 size
    u32 hash

ctypedef Name* NameRef

cdef struct NameVector:
    NameRef data
    Index count, capacity

# An archive's index: the position of a member for each name, and then the names.
cdef struct Directory:
    Bytes positions
    u64 width
    Index count
    Span text

ctypedef Directory* DirectoryRef

cdef i64 measure_symbols(Arena arena, ViewRef view, Indices ids, NameRef names, bint cuts_versions) except -1 nogil
cdef int measure_some(Arena arena, ViewRef view, Indices indexes, Index count, NameRef names) except -1 nogil
cdef int measure_directory(Arena arena, DirectoryRef directory, NameRef names) except -1 nogil


cdef inline bint has_versions(Span text) noexcept nogil:
    return find_byte(text.data, c'@', text.size) != NULL

cdef inline u64 big_endian(Bytes data, u64 width) noexcept nogil:
    return reverse_bytes(read64(data)) if width == 8 else reverse_bytes(read32(data)) >> 32

cdef inline u64 position_of(DirectoryRef directory, Index entry) noexcept nogil:
    return big_endian(directory.positions + directory.width * entry, directory.width)
