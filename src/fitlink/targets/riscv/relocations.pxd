from fitlink.elf.view cimport RelaRef
from fitlink.model.graph cimport SectionRef, SymbolRef
from fitlink.native.bits cimport sign_extend
from fitlink.native.bytes cimport read32, write32
from fitlink.native.types cimport Bytes, Index, i64, u32, u64
from fitlink.targets.relocate cimport Relocator, SiteRef

cdef class RiscvRelocator(Relocator):
    cdef public Index global_pointer    # the symbol that gp holds, or 0

    cdef bint takes_own_address(self, SectionRef section) noexcept nogil
    cdef int relax_type(self, SiteRef site) except? -1 nogil
    cdef int patch(self, SiteRef site, Bytes contents) except? -1 nogil
    cdef int report(self, SiteRef site, int problem) except -1 with gil

cdef i64 find_high_part(Relocator relocator, SectionRef section, RelaRef low) except -2 nogil


# A value as a register holds it. On RV32, the top of memory is just below address 0.
cdef inline i64 in_register(Relocator relocator, u64 value) noexcept nogil:
    return sign_extend(value, 8 * relocator.word_size)

cdef inline bint is_immediate(i64 value) noexcept nogil:
    return -0x800 <= value < 0x800

# What lui or auipc must supply, given that the low part is signed.
cdef inline i64 high_part(i64 value) noexcept nogil:
    return <i64>(<u64>value + 0x800) >> 12

cdef inline u32 destination(Bytes code) noexcept nogil:
    return read32(code) >> 7 & 31

cdef inline void set_base(Bytes code, u32 base) noexcept nogil:
    write32(code, read32(code) & ~(31 << 15) | base << 15)
