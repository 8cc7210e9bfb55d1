from fitlink.native.memory cimport ByteVector, Vector
from fitlink.native.types cimport Index, u8, u64
from fitlink.passes.sections.icf.candidates cimport NodeRef

# The key that one thread is writing.
cdef struct KeyBuffer:
    NodeRef node
    ByteVector text
    Vector edges
    u8 spacing[88]      # so that no two threads' buffers share a cache line

# Some bytes of a section, with their relocations.
cdef struct Extent:
    u64 start
    u64 size
    Index first_relocation
    Index relocation_count

ctypedef KeyBuffer* KeyBufferRef
