cimport cython

from fitlink.elf.constants cimport SHN_ABS, SHN_LORESERVE, SHN_XINDEX, STV_MASK
from fitlink.elf.view cimport RelaRef, View, damaged
from fitlink.model.files cimport InputFile
from fitlink.model.kinds cimport ABSOLUTE, DIRECT_SYMBOLS
from fitlink.native.hashing cimport HashTable
from fitlink.native.memory cimport Arena, Vector
from fitlink.native.threads cimport ThreadPool
from fitlink.native.bits cimport count_ones
from fitlink.native.bytes cimport read32
from fitlink.native.types cimport Bytes, Index, Indices, Span, i64, u8, u16, u32, u64

# Where the bytes of a merged or edited section went: those from `input` on are at `output`.
cdef struct Piece:
    u32 input
    u32 output

ctypedef Piece* PieceRef

# 64 bytes of input: a bit for each that begins a row, and the last row to begin before them.
cdef struct Shortcut:
    u64 starts
    i64 row

ctypedef Shortcut* ShortcutRef

cdef struct Pieces:
    PieceRef rows       # in order, from input 0, and followed by one row that ends them
    Index count
    Index holder        # the section that the outputs are offsets into
    ShortcutRef shortcuts
    u64 input_size

ctypedef Pieces* PiecesRef

cdef struct Section:
    u64 address
    PiecesRef pieces
    u32 state
    u32 flags
    u64 size
    Bytes data          # NULL if it is all zeros
    RelaRef relocations
    Index relocation_count
    Index file
    Bytes name
    Index output        # the number of its output section
    Index rule          # the number of the script rule that takes it, or 0
    Index parent        # the section that SHF_LINK_ORDER names
    Index dependents    # the first section of which this is the parent
    Index sibling       # the next one with the same parent
    Index frames        # its first unwind record in Object.frames, from 1
    u32 type
    u16 entry_size
    u8 alignment        # as a power of two

cdef struct Symbol:
    u64 value           # an offset in its section; the alignment of a common symbol
    Index section
    u32 flags
    u8 state
    u8 binding
    u8 type
    u8 other
    u32 name_size
    Bytes name
    u64 size
    Index file          # which defines it, or else the first that refers to it
    Index index         # in that file's symbol table
    Index slots         # its row in Graph.slots, or 0
    Index group_owner   # the file whose COMDAT group of this name is kept
    Index offer         # its entry in an archive's index, from 1
    u16 version

# A symbol's places in the linker's tables. Offsets are in .got.
cdef struct GotPltEntries:
    Index got
    Index tp
    Index pair
    Index descriptor
    Index plt
    Index dynamic

# A word that the dynamic linker must fill in.
cdef struct DynamicRelocation:
    u64 offset
    i64 addend
    Index section
    Index symbol
    Index kind

# A COMDAT group, or a .gnu.linkonce section.
cdef struct Group:
    Index header
    Index signature     # the id of the symbol that names it

# A record of .eh_frame: a CIE, or an FDE with the code that it describes.
cdef struct Frame:
    Index section
    u32 offset
    u32 size
    Index first_relocation
    Index relocation_count
    Index cie           # an FDE's CIE in Object.frames, from 1
    Index code
    Index next          # the next FDE of the same code, from 1
    Index new_section   # where it is in the output, or 0
    u32 new_offset
    bint used

ctypedef Section* SectionRef
ctypedef Symbol* SymbolRef
ctypedef GotPltEntries* GotPltEntriesRef
ctypedef DynamicRelocation* DynamicRelocationRef
ctypedef Group* GroupRef
ctypedef Frame* FrameRef

cdef struct DynamicRelocationVector:
    DynamicRelocationRef data
    Index count, capacity

ctypedef DynamicRelocationVector* DynamicRelocationVectorRef

cdef struct GotPltEntriesVector:
    GotPltEntriesRef data
    Index count, capacity

cdef struct GroupVector:
    GroupRef data
    Index count, capacity

cdef struct FrameVector:
    FrameRef data
    Index count, capacity

cdef struct Object:
    View view
    Indices symbol_ids
    Indices section_ids
    Index first_section
    Index section_count
    Index first_local
    Index common_section
    Index first_unwind  # the range of section ids in which any are .eh_frame
    Index unwind_end
    Index stack_note    # indexes of the sections that describe the file as a whole
    Index properties
    Index attributes
    GroupVector groups
    FrameVector frames
    DynamicRelocationVector dynamic_relocations
    bint relocatable    # as opposed to a shared library, or the linker itself
    bint mapped
    bint has_commons
    bint has_debug_groups
    bint has_unnamed_groups

ctypedef Object* ObjectRef

@cython.final
cdef class Graph:
    cdef readonly Arena arena
    cdef readonly list files
    cdef readonly list kept
    cdef public ThreadPool thread_pool
    cdef ObjectRef objects
    cdef SectionRef sections
    cdef SymbolRef symbols
    cdef readonly Index section_count
    cdef readonly Index symbol_count
    cdef Index object_room, section_room, symbol_room
    cdef Vector globals
    cdef Vector own_locals
    cdef GotPltEntriesVector slots
    cdef HashTable names

    cdef Index add_file(self, InputFile file) except? 0
    cdef Index add_sections(self, u64 count) except? 0
    cdef Index add_symbols(self, u64 count) except? 0
    cdef int expect_names(self, u64 count) except -1
    cdef Index find(self, Bytes name, u32 size, u32 hash) noexcept nogil
    cdef Index intern(self, Bytes name, u32 size, u32 hash) noexcept nogil
    cdef PiecesRef make_pieces(self, PieceRef rows, Index count, u64 input_size) except NULL nogil
    cdef Bytes fill_section(self, Index section, u64 size) except NULL
    cpdef Index lookup(self, bytes name)
    cpdef Index name_symbol(self, bytes name)


# The id of a relocation's symbol.
cdef inline i64 symbol_of(Graph graph, SectionRef section, RelaRef relocation) except -1 nogil:
    cdef ObjectRef file = graph.objects + section.file
    if section.state & DIRECT_SYMBOLS:
        return relocation.symbol
    if relocation.symbol >= file.view.symbol_count:
        if not relocation.symbol:
            return 0
        damaged(&file.view, "a relocation names a symbol that does not exist")
    return file.symbol_ids[relocation.symbol]

cdef inline PieceRef piece_at(PiecesRef pieces, u64 offset) noexcept nogil:
    cdef PieceRef row
    cdef ShortcutRef shortcut
    if offset >= pieces.input_size:
        return pieces.rows + pieces.count - 1
    shortcut = pieces.shortcuts + (offset >> 6)
    row = pieces.rows + shortcut.row + count_ones(shortcut.starts << (63 - (offset & 63)))
    while row[1].input <= offset:  # Only past empty rows, which share a bit with the next.
        row += 1
    return row

# The final address of a byte of an input section.
cdef inline u64 address_in(Graph graph, Index section, u64 offset) noexcept nogil:
    cdef PiecesRef pieces = graph.sections[section].pieces
    cdef PieceRef row
    if not pieces:
        return graph.sections[section].address + offset
    row = piece_at(pieces, offset)
    return graph.sections[pieces.holder].address + row.output + (offset - row.input)

cdef inline u64 address_of(Graph graph, SymbolRef symbol) noexcept nogil:
    return address_in(graph, symbol.section, symbol.value)

cdef inline GotPltEntriesRef entries_of(Graph graph, SymbolRef symbol) noexcept nogil:
    return graph.slots.data + symbol.slots

cdef inline bytes name_of(SymbolRef symbol):
    return (<char*>symbol.name)[:symbol.name_size]

# The section in which an object itself defines one of its symbols, or NOWHERE.
cdef inline i64 defining_section(ObjectRef file, Index symbol) except -1 nogil:
    cdef u64 index = file.view.symbols[symbol].section
    if index == SHN_XINDEX and symbol < file.view.extended_indexes.size // 4:
        index = read32(file.view.extended_indexes.data + 4 * <u64>symbol)
    elif index == SHN_ABS:
        return ABSOLUTE
    elif index >= SHN_LORESERVE:
        index = file.view.section_count
    if index >= file.view.section_count:
        damaged(&file.view, "a symbol is in a section that does not exist")
    return file.section_ids[index]

# Combine two values of st_other: the more restrictive visibility wins, and the other bits add up.
cdef inline u8 merged_other(u8 ours, u8 theirs) noexcept nogil:
    cdef u8 left = ours & STV_MASK, right = theirs & STV_MASK
    return (ours | theirs) & ~STV_MASK | (min(left, right) if left and right else left | right)
