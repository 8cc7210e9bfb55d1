from fitlink.dwarf.abbreviations cimport AbbreviationRef, AbbreviationTable
from fitlink.dwarf.forms cimport AttributeRef, AttributeVector
from fitlink.dwarf.sections cimport Sections
from fitlink.dwarf.units cimport Unit, UnitRef
from fitlink.native.cursor cimport Cursor
from fitlink.native.types cimport u32, u64

# A place in a unit's tree, and the entry there. It starts as all zeros, and can serve many units.
cdef struct EntryReader:
    Unit unit
    Cursor cursor
    AbbreviationTable table
    u64 offset
    u64 depth           # 0 for the root
    AbbreviationRef abbreviation
    AttributeVector attributes

ctypedef EntryReader* EntryReaderRef

cdef int read_root(Sections sections, EntryReaderRef reader, UnitRef unit, bint goes_on) except -1 nogil
cdef int read_next(Sections sections, EntryReaderRef reader) except -1 nogil
cdef AttributeRef find_attribute(EntryReaderRef reader, u32 name) noexcept nogil
