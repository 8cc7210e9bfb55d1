from fitlink.native.memory cimport Vector
from fitlink.native.types cimport Index, u8, u64
from fitlink.passes.sections.icf.candidates cimport NodeRef

# The likeness that one thread is writing.
cdef struct Draft:
    NodeRef node
    Vector text
    Vector edges
    u8 spacing[88]      # so that no two threads' drafts share a cache line

# Some bytes of a section, with their relocations.
cdef struct Extent:
    u64 start
    u64 size
    Index first_relocation
    Index relocation_count

ctypedef Draft* DraftRef
