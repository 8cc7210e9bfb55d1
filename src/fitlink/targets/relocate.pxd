cimport cython

from fitlink.elf.constants cimport SHF_ALLOC, SHF_WRITE
from fitlink.elf.view cimport RelaRef
from fitlink.model.graph cimport Graph, SectionRef, SymbolRef, symbol_of
from fitlink.model.kinds cimport FROM_ZERO, PAGE_OFFSET, PREEMPTIBLE, WHOLE
from fitlink.model.patterns cimport PatternSet
from fitlink.native.memory cimport Arena
from fitlink.native.types cimport Bytes, Index, Words, i64, u8, u32, u64

# `width` bits of the value, from bit `source`, go to bit `target` of the field.
cdef struct Slice:
    u8 source
    u8 width
    u8 target

cdef struct Howto:
    i64 minimum
    i64 maximum
    i64 bias            # added before slicing, where the low part is signed
    u32 type
    u8 subject
    u8 origin
    u8 size
    u8 flags
    u8 misalignment     # the low bits that must be zero
    u8 slice_count
    Slice slices[8]

ctypedef Howto* HowtoRef

# In Relocator.addresses, each symbol's final address is doubled. These are the other values.
cdef enum:
    LONG_WAY = 0        # its row must be read
    FOR_CALLS = 1       # added to the address of a PLT entry; alone, it is a merged section
    DROPPED = -1        # its section is not in the output; this has the bit of FOR_CALLS too

# One relocation on its way through the relocator.
cdef struct Site:
    SectionRef section
    RelaRef relocation
    Index following     # how many relocations of the section come after it
    Index consumed      # how many of those it has made needless
    Index symbol_id
    SymbolRef symbol
    HowtoRef howto
    u64 offset
    i64 addend
    i64 value

ctypedef Site* SiteRef

@cython.final
cdef class Table:
    cdef Arena arena
    cdef HowtoRef rows
    cdef Index count
    cdef Index public_count
    cdef readonly dict names

cdef class Relocator:
    cdef readonly Graph graph
    cdef readonly Table table
    cdef readonly list problems
    cdef Words addresses
    cdef Index address_count
    cdef PatternSet tombstone_sections
    cdef Words tombstones   # by the number of the pattern
    cdef u8 word_size
    cdef u64 code_bit
    cdef bint shared, position_independent, relocatable
    cdef public bint relax, dynamic, has_rel_tables, has_canonical_plt
    cdef public Index got, got_base, plt, got_plt, module_slot
    cdef public u64 plt_header_size, plt_entry_size, plt_code_bit, slots_header_size
    cdef public u64 thread_pointer, module_start, dtp_bias

    cdef int relax_type(self, SiteRef site) except? -1 nogil
    cdef int patch(self, SiteRef site, Bytes contents) except? -1 nogil
    cdef i64 implicit_addend(self, HowtoRef howto, Bytes place) noexcept nogil
    cdef bint is_call(self, SiteRef site) noexcept nogil
    cdef bint needs_thunk(self, SiteRef site) noexcept nogil
    cdef bint takes_own_address(self, SectionRef section) noexcept nogil
    cdef int report(self, SiteRef site, int problem) except -1 with gil

cdef int decode(Relocator relocator, SiteRef site, SectionRef section, Index position) except -1 nogil
cdef u64 target_address(Relocator relocator, SymbolRef symbol, i64 addend) noexcept nogil
cdef u64 plt_address(Relocator relocator, SymbolRef symbol) noexcept nogil
cdef i64 evaluate(Relocator relocator, SiteRef site) noexcept nogil
cdef void encode(HowtoRef howto, Bytes place, i64 value) noexcept nogil
cdef int relocate(Relocator relocator, SectionRef section, Bytes contents) except -1 nogil
cdef int relocate_some(Relocator relocator, SectionRef section, Bytes contents, Index position, Index end) except -1 nogil
cdef int sort_relocations(Graph graph, SectionRef section) except -1 nogil
cdef i64 tombstone(Relocator relocator, SectionRef section) noexcept nogil
cdef int read_addends(Relocator relocator, SectionRef section) except -1 nogil


cdef inline bint in_range(HowtoRef howto, i64 value) noexcept nogil:
    return howto.minimum <= value <= howto.maximum

cdef inline bint is_absolute(HowtoRef howto) noexcept nogil:
    return howto.origin == FROM_ZERO and not howto.flags & PAGE_OFFSET

cdef inline bint is_pointer(Relocator relocator, HowtoRef howto) noexcept nogil:
    return is_absolute(howto) and howto.flags & WHOLE and howto.size == relocator.word_size

# Whether the dynamic linker adds a symbol's address to this word.
cdef inline bint is_bound_at_load(Relocator relocator, SiteRef site) noexcept nogil:
    if not site.symbol.flags & PREEMPTIBLE or not site.section.flags & SHF_ALLOC:
        return False
    return is_pointer(relocator, site.howto) and (relocator.position_independent or site.section.flags & SHF_WRITE)

# Fill in a site as the input has it: not relaxed, and not checked. An unknown type does nothing.
cdef inline int read_site(Relocator relocator, SiteRef site, SectionRef section, Index position) except -1 nogil:
    cdef RelaRef relocation = section.relocations + position
    site.section, site.relocation = section, relocation
    site.offset, site.addend, site.value = relocation.offset, relocation.addend, 0
    site.howto = relocator.table.rows + (relocation.type if relocation.type < relocator.table.public_count else 0)
    site.symbol_id = symbol_of(relocator.graph, section, relocation)
    site.symbol = relocator.graph.symbols + site.symbol_id
    return 0

cdef inline void retype(Relocator relocator, SiteRef site, Index type) noexcept nogil:
    site.howto = relocator.table.rows + type
