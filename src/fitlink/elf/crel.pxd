from fitlink.elf.constants cimport SHT_CREL, SHT_REL
from fitlink.native.types cimport Bytes, u32

# Compact relocations (SHT_CREL), as LLVM proposed them for the gABI. A section starts with a
# ULEB128 that holds the count above these bits.
cdef enum:
    CREL_SHIFT = 3          # how many low bits are zero in every offset
    CREL_HAS_ADDENDS = 4
    CREL_HEADER_BITS = 3

# Each relocation starts with a ULEB128 that holds the step in its offset above these bits. They
# say which SLEB128 steps follow. The last bit is there only if the section has addends.
cdef enum:
    CREL_NEW_SYMBOL = 1
    CREL_NEW_TYPE = 2
    CREL_NEW_ADDEND = 4


# For a relocation section of any type. One of CREL has at least a byte, once it has been read.
cdef inline bint has_implicit_addends(u32 type, Bytes contents) noexcept nogil:
    return type == SHT_REL or (type == SHT_CREL and not contents[0] & CREL_HAS_ADDENDS)
