from fitlink.dwarf.forms cimport AttributeVector
from fitlink.dwarf.sections cimport Sections
from fitlink.dwarf.units cimport UnitRef
from fitlink.native.cursor cimport CursorRef
from fitlink.native.types cimport Index, u32, u64

cdef struct Abbreviation:
    u64 code
    u32 tag
    Index first         # its attributes in AbbreviationTable.attributes
    Index count
    bint has_children

ctypedef Abbreviation* AbbreviationRef

cdef struct AbbreviationVector:
    AbbreviationRef data
    Index count, capacity

# All zeros is an empty table. Reading another into it uses its memory again.
cdef struct AbbreviationTable:
    AbbreviationVector rows
    AttributeVector attributes

ctypedef AbbreviationTable* AbbreviationTableRef

cdef int read_abbreviations(Sections sections, UnitRef unit, CursorRef cursor, AbbreviationTableRef table) except -1 nogil
cdef AbbreviationRef find_abbreviation(Sections sections, UnitRef unit, AbbreviationTableRef table, u64 code) except NULL nogil
