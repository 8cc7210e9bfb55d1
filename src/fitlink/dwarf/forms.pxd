from fitlink.dwarf.sections cimport Sections
from fitlink.dwarf.units cimport UnitRef
from fitlink.native.cursor cimport CursorRef
from fitlink.native.types cimport Bytes, Index, u32, u64

cdef struct Attribute:
    u64 value           # a number, an offset or an index; the size of a block
    Bytes data          # a block, or a string that is held in place
    u32 name
    u32 form

ctypedef Attribute* AttributeRef

cdef struct AttributeVector:
    AttributeRef data
    Index count, capacity

# What form_size gives for the forms that have no fixed size.
cdef enum:
    LEB128 = -1
    UNBOUNDED = -2
    UNKNOWN = -3

cdef enum:
    LONGEST_LEB128 = 16  # 10 bytes hold any number, but assemblers may pad one

cdef int form_size(UnitRef unit, u32 form) noexcept nogil
cdef int read_value(Sections sections, UnitRef unit, CursorRef cursor, AttributeRef attribute) except -1 nogil
cdef bint is_address(u32 form) noexcept nogil
cdef u64 table_entry(Sections sections, UnitRef unit, Index section, u64 base, u64 index) except? 0 nogil
cdef u64 address_of(Sections sections, UnitRef unit, AttributeRef attribute) except? 0 nogil
cdef Bytes string_at(Sections sections, UnitRef unit, Index section, u64 offset) except NULL nogil
cdef Bytes string_of(Sections sections, UnitRef unit, AttributeRef attribute) except? NULL nogil
