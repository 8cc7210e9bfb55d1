from fitlink.elf.constants cimport SHF_EXECINSTR, STT_NOTYPE
from fitlink.model.graph cimport Graph, SectionRef, SymbolRef
from fitlink.native.threads cimport Task
from fitlink.native.bytes cimport starts_with
from fitlink.native.types cimport Index, Indices, Span, u32
from fitlink.targets.relocate cimport Relocator, SiteRef

# An input section. It may fold only into one with the same `fold_scope`.
cdef struct Entry:
    Index section
    Index fold_scope
    u32 quick_hash      # of its size and first bytes, or 0 if it may not fold

# A section that may have a twin.
cdef struct Node:
    Span key            # all that a twin must share, but for what `edges` lead to
    Indices edges       # the nodes that it refers to
    Index edge_count
    u32 digest
    Index section
    Index fold_scope
    Index group         # its class so far
    bint distinct       # its address is significant

ctypedef Entry* EntryRef
ctypedef Node* NodeRef

cdef struct EntryVector:
    EntryRef data
    Index count, capacity

cdef class Candidates(Task):
    cdef Relocator relocator
    cdef Graph graph
    cdef bint implicit_addends
    cdef EntryVector entries
    cdef NodeRef nodes          # numbered from 1
    cdef Index count
    cdef Indices node_of        # by section id

    cdef int work_on_rows(self, Index first, Index end, Index worker) except? -1 nogil
    cdef int choose_nodes(self) except -1
    cdef bint may_fold(self, SectionRef section) noexcept nogil


cdef inline bint is_exception_table(SectionRef section) noexcept nogil:
    return starts_with(section.name, b".gcc_except_table") or starts_with(section.name, b".ARM.extab")

cdef inline bint is_call(Relocator relocator, SiteRef site) noexcept nogil:
    return site.section.flags & SHF_EXECINSTR != 0 and relocator.is_call(site)

# A compiler's label within a function, which RISC-V's relocations name.
cdef inline bint is_inner_label(SymbolRef symbol) noexcept nogil:
    return symbol.type == STT_NOTYPE and starts_with(symbol.name, b".L")
