from fitlink.dwarf.abbreviations cimport AbbreviationTable
from fitlink.dwarf.units cimport Unit
from fitlink.native.cursor cimport Cursor
from fitlink.native.types cimport Bytes, Index, Indices, Span, u32, u64

cdef enum:
    DROPPED = -1        # as the new number of a type unit

# One input's index. Its tables have been found to lie inside it.
cdef struct NameIndex:
    Unit unit
    Span augmentation
    u64 unit_count
    u64 local_count
    u64 foreign_count
    u64 name_count
    Bytes units
    Bytes local_types
    Bytes foreign_types
    Bytes hashes        # NULL if it has no hash table
    Bytes strings
    Bytes entry_offsets
    AbbreviationTable abbreviations
    Cursor pool
    # What these become in the merged index:
    Index first_unit
    Index first_row
    Indices type_numbers
    Indices codes       # by the row of the abbreviation

ctypedef NameIndex* NameIndexRef

# One index's part of the entries of a name.
cdef struct Run:
    u64 string          # the name's offset in .debug_str
    u32 hash
    u32 size
    u64 offset          # in the merged pool

ctypedef Run* RunRef
