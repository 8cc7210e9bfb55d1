from fitlink.elf.view cimport RelaRef
from fitlink.native.types cimport Bytes, Index, u8, u32, u64

# What relaxation has decided for one relocation.
cdef struct Step:
    Index symbol
    Index high          # for a low part, the position of its high part
    u32 length          # the bytes of input that it may replace,
    u32 size            # and how many it puts there now
    u8 becomes          # its type from now on; NONE if it goes
    u8 relaxable
    u8 compressible     # whether a two-byte instruction could do its work

ctypedef Step* StepRef

# An input section among code, and what it was before relaxation.
cdef struct Unit:
    Index section
    Index count
    StepRef steps       # one for each row, or NULL if nothing can change
    RelaRef rows
    Bytes code
    u64 input_size
    u64 alignment
    bint has_low_parts
    bint has_padding
    bint changed        # whether a choice has changed since it was last resized

ctypedef Unit* UnitRef

cdef struct UnitVector:
    UnitRef data
    Index count, capacity

# What one pass knows of a symbol.
cdef struct Known:
    u64 address
    Index passes        # the pass that the rest is from
    # The high parts that some low part still needs. Only two overlap gp's reach, and they are
    # neighbours, so a bit for the even one and a bit for the odd one will do.
    u8 pins

ctypedef Known* KnownRef
