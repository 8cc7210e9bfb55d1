from fitlink.dwarf.sections cimport Sections
from fitlink.native.cursor cimport CursorRef
from fitlink.native.types cimport Index, Text, u8, u16, u64

cdef struct Unit:
    u64 offset
    u64 end
    u64 body            # the offset of what follows the part of the header that has been read
    u64 abbreviations
    u64 signature       # of a type unit, or the id that joins a skeleton to its split unit
    u64 type_offset
    u64 base_address    # this and the three below come from its first entry
    u64 addr_base
    u64 rnglists_base
    u64 str_offsets_base
    Index section
    u16 version
    u8 type
    u8 address_size
    u8 offset_size

ctypedef Unit* UnitRef

cdef struct UnitVector:
    UnitRef data
    Index count, capacity

ctypedef UnitVector* UnitVectorRef

cdef u64 read_length(CursorRef cursor, UnitRef unit) noexcept nogil
cdef int read_header(Sections sections, UnitRef unit, Index section, u64 offset) except -1 nogil
cdef int open_body(Sections sections, UnitRef unit, CursorRef cursor, u64 size) except -1 nogil


cdef inline int refuse(Sections sections, UnitRef unit, Text problem) except -1 nogil:
    return sections.damaged(unit.section, unit.offset, problem)

# Whether an address is -1 or -2, with which a linker marks code that it has dropped.
cdef inline bint is_tombstone(UnitRef unit, u64 address) noexcept nogil:
    return address >= (~(<u64>0) >> (64 - 8 * unit.address_size)) - 1
