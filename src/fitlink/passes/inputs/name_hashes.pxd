from fitlink.elf.view cimport ViewRef
from fitlink.native.bits cimport reverse_bytes
from fitlink.native.bytes cimport read32, read64
from fitlink.native.types cimport Bytes, Index, Span, u32, u64

cdef struct Name:
    Bytes text
    u32 size
    u32 hash

ctypedef Name* NameRef

cdef struct NameVector:
    NameRef data
    Index count, capacity

# The names of an object's global symbols, or of an archive's index, ready to be looked up.
cdef struct Names:
    NameRef rows
    bint may_have_versions

ctypedef Names* NamesRef

# An archive's index: the position of a member for each name, and then the names.
cdef struct Directory:
    Bytes positions
    u64 width
    Index count
    Span text

ctypedef Directory* DirectoryRef

cdef int measure_symbols(ViewRef view, Index first, NamesRef names) except -1 nogil
cdef bint measure_directory(DirectoryRef directory, NamesRef names) noexcept nogil
cdef Bytes split_version(NameRef name) noexcept nogil


cdef inline u64 big_endian(Bytes data, u64 width) noexcept nogil:
    return reverse_bytes(read64(data)) if width == 8 else reverse_bytes(read32(data)) >> 32

cdef inline u64 position_of(DirectoryRef directory, Index entry) noexcept nogil:
    return big_endian(directory.positions + directory.width * entry, directory.width)
