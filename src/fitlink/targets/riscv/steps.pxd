from fitlink.elf.view cimport RelaRef
from fitlink.model.graph cimport PieceRef
from fitlink.native.types cimport Bytes, Index, i64, u8, u32, u64
from fitlink.targets.riscv.constants cimport PCREL_LO12_I, PCREL_LO12_S, TLSDESC_HI20
from fitlink.targets.riscv.relocations cimport RiscvRelocator

cdef enum:
    UNITS_IN_A_BATCH = 256

# What relaxation has decided for one relocation.
cdef struct Step:
    # Its row among the operands. A low part that follows a label has none: this is the position
    # of its high part.
    Index operand
    u32 length          # the bytes of input that it may replace,
    u32 size            # and how many it puts there now
    u8 type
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
    PieceRef pieces     # its map of offsets, or NULL if no size can change
    Bytes code
    u64 input_size
    u64 size            # with the forms that were chosen last
    u64 alignment
    bint has_low_parts  # any that name their own symbol
    bint has_padding
    bint changed        # whether a choice has changed in this pass
    bint resized        # whether the size of one has

ctypedef Unit* UnitRef

cdef struct UnitVector:
    UnitRef data
    Index count, capacity

# A symbol and an addend that steps refer to, and what this pass knows of them.
cdef struct Operand:
    i64 address
    i64 addend
    Index symbol
    Index plain         # the operand that has the same symbol and no addend
    u8 has_plt
    u8 is_near_thread
    # The high parts that some low part still needs. Only two overlap gp's reach, and they are
    # neighbours, so a bit for the even one and a bit for the odd one will do.
    u8 pins

ctypedef Operand* OperandRef

cdef struct OperandVector:
    OperandRef data
    Index count, capacity

cdef UnitVector find_units(RiscvRelocator relocator, list outputs) except *
cdef OperandVector list_operands(RiscvRelocator relocator, UnitVector units) except *


cdef inline bint follows_label(u32 kind) noexcept nogil:
    return kind == PCREL_LO12_I or kind == PCREL_LO12_S or kind > TLSDESC_HI20
