"""RISC-V's relocations (the ELF psABI, "Relocations" and "Thread Local Storage").

An address is made by two instructions: lui or auipc gives the high 20 bits, and the next adds a
signed 12. A PC-relative low part names only the label of its auipc, whose relocation holds the
value. Since relaxation moves code, an assembler cannot subtract labels: it leaves a pair of
relocations, of which one adds an address to a field and the other takes one away.

In an executable, a call of a TLS descriptor is rewritten to find the offset itself:

    descriptor          initial exec        local exec
    auipc t, hi         auipc t, hi         lui   t, hi
    ld    u, lo(t)      nop                 nop
    addi  a0, t, lo     ld    a0, lo(t)     addi  a0, t, lo
    jalr  t0, u         nop                 nop
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    PiecesRef,
    SectionRef,
    SymbolRef,
    address_in,
    address_of,
    symbol_of,
)
from cython.cimports.fitlink.native.bytes import fits, read32, to_bytes, write32
from cython.cimports.fitlink.native.types import Bytes, Index, i64, u8, u32, u64
from cython.cimports.fitlink.targets.relocate import (
    FOR_CALLS,
    LONG_WAY,
    HowtoRef,
    Relocator,
    Site,
    SiteRef,
    Table,
    decode,
    evaluate,
    in_range,
    retype,
    target_address,
)
from cython.cimports.fitlink.targets.riscv import constants as rv
from cython.cimports.fitlink.targets.riscv.relocations import (
    high_part,
    in_register,
    is_immediate,
    set_base,
)

from fitlink.targets.base import Stub, either, signed, unsigned
from fitlink.targets.relocate import ANY

I_TYPE = ((0, 12, 20),)
S_TYPE = ((0, 5, 7), (5, 7, 25))
U_TYPE = ((12, 20, 12),)
B_TYPE = ((1, 4, 8), (5, 6, 25), (11, 1, 7), (12, 1, 31))
J_TYPE = ((1, 10, 21), (11, 1, 20), (12, 8, 12), (20, 1, 31))
CB_TYPE = ((1, 2, 3), (3, 2, 10), (5, 1, 2), (6, 2, 5), (8, 1, 12))
CJ_TYPE = (
    *((1, 3, 3), (4, 1, 11), (5, 1, 2), (6, 1, 7)),
    *((7, 1, 6), (8, 2, 9), (10, 1, 8), (11, 1, 12)),
)
CI_TYPE = ((12, 5, 2), (17, 1, 12))
ROUNDING = 0x800  # Added before the high part is taken.
LONGEST_ULEB128 = cython.declare(u64, 16)


def make_table(word_size: int) -> Table:
    table = Table("R_RISCV_", rv.SLOT_HI20, rv.ULEB128_9 + 1)
    _add_code_types(table, word_size)
    _add_data_types(table)
    return table


def _add_code_types(table: Table, word_size: int) -> None:
    add = table.add
    zero, place = kinds.FROM_ZERO, kinds.FROM_PLACE
    nothing, patched = kinds.NOTHING, kinds.PATCHED
    reach = ANY if word_size == 4 else (-(2**31) - ROUNDING, 2**31 - ROUNDING - 1)
    for number, name, size, bits, slices in (
        (rv.BRANCH, "BRANCH", 4, 13, B_TYPE),
        (rv.JAL, "JAL", 4, 21, J_TYPE),
        (rv.RVC_BRANCH, "RVC_BRANCH", 2, 9, CB_TYPE),
        (rv.RVC_JUMP, "RVC_JUMP", 2, 12, CJ_TYPE),
    ):
        add(number, name, kinds.CALLEE, place, size, signed(bits), slices, patched, alignment=2)
    for number, name, subject, origin, size, flags in (
        (rv.CALL, "CALL", kinds.CALLEE, place, 8, patched),
        (rv.CALL_PLT, "CALL_PLT", kinds.CALLEE, place, 8, patched),
        (rv.GOT_HI20, "GOT_HI20", kinds.GOT_SLOT, place, 4, 0),
        (rv.TLS_GOT_HI20, "TLS_GOT_HI20", kinds.TP_SLOT, place, 4, 0),
        (rv.TLS_GD_HI20, "TLS_GD_HI20", kinds.TLS_PAIR, place, 4, 0),
        (rv.PCREL_HI20, "PCREL_HI20", kinds.SYMBOL, place, 4, patched),
        (rv.HI20, "HI20", kinds.SYMBOL, zero, 4, 0),
        (rv.TPREL_HI20, "TPREL_HI20", kinds.TP_OFFSET, zero, 4, 0),
        (rv.TLSDESC_HI20, "TLSDESC_HI20", kinds.TLS_DESCRIPTOR, place, 4, kinds.RELAXABLE),
        (rv.SLOT_HI20, "PCREL_HI20", kinds.PLT_SLOT, place, 4, 0),
        (rv.DESCRIPTOR_TO_IE, "TLS_GOT_HI20", kinds.TP_SLOT, place, 4, 0),
        (rv.DESCRIPTOR_TO_LE, "TPREL_HI20", kinds.TP_OFFSET, zero, 4, patched),
    ):
        add(number, name, subject, origin, size, reach, U_TYPE, flags, bias=ROUNDING)
    for number, name, subject, limits, flags in (
        (rv.PCREL_LO12_I, "PCREL_LO12", nothing, ANY, patched),
        (rv.LO12_I, "LO12", kinds.SYMBOL, ANY, 0),
        (rv.TPREL_LO12_I, "TPREL_LO12", kinds.TP_OFFSET, ANY, 0),
        (rv.GPREL_I, "GPREL", kinds.SYMBOL, signed(12), patched),
        (rv.TPREL_I, "TPREL", kinds.TP_OFFSET, signed(12), patched),
    ):
        add(number, f"{name}_I", subject, zero, 4, limits, I_TYPE, flags)
        add(number + 1, f"{name}_S", subject, zero, 4, limits, S_TYPE, flags)
    add(rv.TLSDESC_LOAD_LO12, "TLSDESC_LOAD_LO12", nothing, zero, 4, ANY, I_TYPE, patched)
    add(rv.TLSDESC_ADD_LO12, "TLSDESC_ADD_LO12", nothing, zero, 4, ANY, I_TYPE, patched)
    add(rv.TLSDESC_CALL, "TLSDESC_CALL", nothing, zero, 4, flags=patched)
    add(rv.SLOT_LO12, "PCREL_LO12_I", kinds.PLT_SLOT, place, 4, ANY, I_TYPE)
    add(rv.PLACE_LO12, "PCREL_LO12_I", kinds.SYMBOL, place, 4, ANY, I_TYPE)
    small = (-(2**17) - ROUNDING, 2**17 - ROUNDING - 1)
    add(rv.RVC_LUI, "RVC_LUI", kinds.SYMBOL, zero, 2, small, CI_TYPE, bias=ROUNDING)
    add(rv.TPREL_ADD, "TPREL_ADD", nothing, zero, 4)
    add(rv.ALIGN, "ALIGN", nothing, flags=patched)
    add(rv.RELAX, "RELAX", nothing)


def _add_data_types(table: Table) -> None:
    add = table.add
    zero, place = kinds.FROM_ZERO, kinds.FROM_PLACE
    nothing, patched = kinds.NOTHING, kinds.PATCHED
    add(rv.NONE, "NONE", nothing)
    add(rv.ABS32, "32", kinds.SYMBOL, zero, 4, either(32))
    add(rv.ABS64, "64", kinds.SYMBOL, zero, 8)
    add(8, "TLS_DTPREL32", kinds.DTP_OFFSET, zero, 4, either(32))
    add(9, "TLS_DTPREL64", kinds.DTP_OFFSET, zero, 8)
    add(41, "GOT32_PCREL", kinds.GOT_SLOT, place, 4, signed(32))
    add(57, "32_PCREL", kinds.SYMBOL, place, 4, signed(32))
    add(59, "PLT32", kinds.CALLEE, place, 4, signed(32))
    for power, bits in enumerate((8, 16, 32, 64)):
        limits = ANY if bits == 64 else either(bits)
        add(rv.ADD8 + power, f"ADD{bits}", nothing, zero, bits // 8, flags=patched)
        add(rv.SUB8 + power, f"SUB{bits}", nothing, zero, bits // 8, limits, flags=patched)
        if bits < 64:
            add(rv.SET8 + power, f"SET{bits}", nothing, zero, bits // 8, flags=patched)
    add(rv.SET6, "SET6", nothing, zero, 1, flags=patched)
    add(rv.SUB6, "SUB6", nothing, zero, 1, unsigned(6), flags=patched)
    add(rv.SET_ULEB128, "SET_ULEB128", nothing, zero, 1, flags=patched)
    add(rv.SUB_ULEB128, "SUB_ULEB128", nothing, zero, 1, flags=patched)
    for length in range(1, 10):
        add(rv.ULEB128_1 + length - 1, "SUB_ULEB128", nothing, limits=unsigned(7 * length))


def make_registration(word_size: int) -> Stub:
    """auipc t1, table; addi t1, t1, %pcrel_lo; three loads from t1, to a0, a1 and t1; jr t1."""
    loads = "03350300 83358300 03330301" if word_size == 8 else "03250300 83254300 03238300"
    return Stub(
        f"17030000 13030300 {loads} 67000300",
        (0, rv.PCREL_HI20, "symbol", 0),
        (4, rv.PCREL_LO12_I, "start", 0),
    )


def make_plt(word_size: int) -> tuple[Stub, Stub]:
    """The header and an entry. The loads and the scale are all that depend on the word's size."""
    wide = word_size == 8
    # auipc t2, slots; sub t1, t1, t3; ld t3, slots(t2); addi t1, t1, -44; addi t0, t2, slots;
    # srli t1, t1, 1; ld t0, 8(t0); jr t3
    header = Stub(
        f"97030000 3303c341 {'03be0300' if wide else '03ae0300'} 130343fd 93820300"
        f"{'13531300 83b28200' if wide else '13532300 83a24200'} 67000e00",
        (0, rv.PCREL_HI20, "slots", 0),
        (8, rv.PLACE_LO12, "slots", 8),
        (16, rv.PLACE_LO12, "slots", 16),
    )
    # auipc t3, slot; ld t3, slot(t3); jalr t1, t3; nop
    entry = Stub(
        f"170e0000 {'033e0e00' if wide else '032e0e00'} 67030e00 13000000",
        (0, rv.SLOT_HI20, "symbol", 0),
        (4, rv.SLOT_LO12, "symbol", 4),
    )
    return header, entry


class RiscvRelocator(Relocator):
    global_pointer: Index

    def takes_own_address(self, section: SectionRef) -> cython.bint:
        """An AUIPC with no relocation is one that the assembler aimed into this section."""
        offset: u64 = 0
        row: Index = 0
        while offset + 4 <= section.size:
            while row < section.relocation_count and section.relocations[row].offset < offset:
                row += 1
            if section.data[offset] & rv.OPCODE_MASK == rv.AUIPC and (
                row == section.relocation_count or section.relocations[row].offset != offset
            ):
                return True
            offset += 4 if section.data[offset] & 3 == 3 else 2
        return False

    def relax_type(self, site: SiteRef) -> cython.int:
        if not self.shared:
            imported: cython.bint = site.symbol.flags & kinds.PREEMPTIBLE
            retype(self, site, rv.DESCRIPTOR_TO_IE if imported else rv.DESCRIPTOR_TO_LE)
        return 0

    def patch(self, site: SiteRef, contents: Bytes) -> cython.int:
        kind = site.howto.type
        code = contents + site.offset
        if _is_label_term(kind):
            _accumulate(site.howto, code, _label(self, site.symbol_id, site.addend))
            if site.section.flags & elf.SHF_ALLOC:
                _check_difference(self, site)
            else:
                _accumulate_following(self, site, contents)
            return 1
        if kind in (rv.SET_ULEB128, rv.SUB_ULEB128):
            _subtract_in_uleb128(self, site, code)
            return 1
        if kind == rv.ALIGN:  # Relaxation has removed all those that make sense.
            self.report(site, kinds.UNEXPECTED_CODE)
        elif site.howto.subject == kinds.NOTHING:
            return _follow_high_part(self, site, code)
        elif kind in (rv.CALL, rv.CALL_PLT, rv.PCREL_HI20, rv.DESCRIPTOR_TO_LE):
            if kind == rv.DESCRIPTOR_TO_LE or _make_absolute(self, site):
                write32(code, read32(code) & ~rv.OPCODE_MASK | rv.LUI)
            if site.howto.size == 8:
                write32(code + 4, read32(code + 4) & 0xF_FFFF | site.value << 20)
        elif kind in (rv.GPREL_I, rv.GPREL_S):
            _choose_base(self, site, code)
        elif kind in (rv.TPREL_I, rv.TPREL_S):
            set_base(code, rv.TP)
        elif _is_missing(site.symbol) and not in_range(site.howto, site.value):
            site.value = 0  # A branch to a missing weak function is never taken.
        return 0

    def add_label(self, kind: int, field: bytes, label: int) -> bytes | None:
        if not _is_label_term(kind):
            return None
        howto = self.table.rows + cython.cast(Index, kind)
        word: u64 = int.from_bytes(field, "little")
        place = cython.cast(Bytes, cython.address(word))
        _accumulate(howto, place, label)
        return to_bytes(place, howto.size)

    def report(self, site: SiteRef, problem: cython.int) -> cython.int:
        """Name the place as the input has it, since that is what symbols and DWARF describe."""
        original: Site = site[0]
        row: Rela = site.relocation[0]
        original.relocation = cython.address(row)
        if site.section.pieces:
            row.offset = _input_offset(site.section.pieces, row.offset)
        return Relocator.report(self, cython.address(original), problem)


def find_high_part(relocator: Relocator, section: SectionRef, low: RelaRef) -> i64:
    """The position of the relocation that a low part's label stands at, or -1."""
    label = relocator.graph.symbols + symbol_of(relocator.graph, section, low)
    if relocator.graph.sections + label.section != section:
        return -1
    offset: u64 = label.value + (low.addend if label.type == elf.STT_SECTION else 0)
    offset = address_in(relocator.graph, label.section, offset) - section.address
    first: Index = 0
    last: Index = section.relocation_count
    while first < last:
        middle: Index = (first + last) // 2
        if section.relocations[middle].offset < offset:
            first = middle + 1
        else:
            last = middle
    described: cython.bint = low.type >= rv.TLSDESC_HI20
    # A label's own relocations are few, so a longer run of them is not searched.
    for position in range(first, min(first + 8, section.relocation_count)):
        row = section.relocations + position
        if row.offset == offset and (
            row.type == rv.TLSDESC_HI20 if described else rv.GOT_HI20 <= row.type <= rv.PCREL_HI20
        ):
            return position
    return -1


@cython.cfunc
@cython.exceptval(check=False)
def _input_offset(pieces: PiecesRef, offset: u64) -> u64:
    low: Index = 0
    high: Index = pieces.count
    while high - low > 1:
        middle: Index = (low + high) // 2
        if pieces.rows[middle].output <= offset:
            low = middle
        else:
            high = middle
    return offset - pieces.rows[low].output + pieces.rows[low].input


@cython.cfunc
@cython.nogil
def _follow_high_part(relocator: RiscvRelocator, site: SiteRef, code: Bytes) -> cython.int:
    """Give a low part the value of its high part. Return 1 if it is to hold none."""
    position = find_high_part(relocator, site.section, site.relocation)
    high = cython.declare(Site)
    if position < 0 or not decode(relocator, cython.address(high), site.section, position):
        relocator.report(site, kinds.UNEXPECTED_CODE)
        return 1
    high.value = evaluate(relocator, cython.address(high))
    if high.howto.type == rv.PCREL_HI20:
        _make_absolute(relocator, cython.address(high))
    site.value = high.value + (0 if site.symbol.type == elf.STT_SECTION else site.addend)
    if high_part(site.value) != high_part(high.value):
        relocator.report(site, kinds.UNEXPECTED_CODE)
    if high.howto.type not in (rv.DESCRIPTOR_TO_IE, rv.DESCRIPTOR_TO_LE):
        return site.howto.type == rv.TLSDESC_CALL
    if site.howto.type != rv.TLSDESC_ADD_LO12:
        write32(code, rv.NOP)
        return 1
    if high.howto.type == rv.DESCRIPTOR_TO_IE:
        width: u32 = 3 if relocator.word_size == 8 else 2
        write32(code, read32(code) & ~rv.OPCODE_MASK | rv.LOAD | width << 12)
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_missing(symbol: SymbolRef) -> cython.bint:
    return symbol.section == kinds.NOWHERE and not symbol.flags & kinds.NEEDS_PLT


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _make_absolute(relocator: RiscvRelocator, site: SiteRef) -> cython.bint:
    """Whether an auipc must become lui, and if so change the value to match.

    Firmware at 0x80000000 is too far from a low address, such as a missing weak symbol's 0, and
    code that moves is at no fixed distance from one.
    """
    if relocator.position_independent:
        if site.symbol.section > kinds.ABSOLUTE or site.symbol.flags & kinds.NEEDS_PLT:
            return False
    elif in_range(site.howto, site.value):
        return False
    address = in_register(relocator, site.value + site.section.address + site.offset)
    if not relocator.position_independent and not in_range(site.howto, address):
        return False
    site.value = address
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _choose_base(relocator: RiscvRelocator, site: SiteRef, code: Bytes) -> cython.void:
    if is_immediate(site.value) or not relocator.global_pointer:
        set_base(code, rv.ZERO)
        return
    set_base(code, rv.GP)
    pointer = address_of(relocator.graph, relocator.graph.symbols + relocator.global_pointer)
    site.value = in_register(relocator, site.value - pointer)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_live(relocator: RiscvRelocator, symbol: SymbolRef) -> cython.bint:
    return relocator.graph.sections[symbol.section].state & kinds.LIVE


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_label_term(kind: Index) -> cython.bint:
    return rv.ADD8 <= kind <= rv.SUB64 or rv.SUB6 <= kind <= rv.SET32


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _label(relocator: RiscvRelocator, number: Index, addend: i64) -> u64:
    """A label of dropped code counts as 0."""
    known: i64 = relocator.addresses[number] if number < relocator.address_count else LONG_WAY
    if known != LONG_WAY and not known & FOR_CALLS:
        return (known >> 1) + addend
    symbol = relocator.graph.symbols + number
    return target_address(relocator, symbol, addend) if _is_live(relocator, symbol) else 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _accumulate(howto: HowtoRef, place: Bytes, label: u64) -> cython.void:
    """Set a field to a label, add one or subtract one."""
    kind = howto.type
    field: u64 = 0
    for i in range(howto.size if kind < rv.SET6 else 0):
        field |= cython.cast(u64, place[i]) << 8 * i
    field = field - label if rv.SUB8 <= kind <= rv.SUB6 else field + label
    if kind in (rv.SET6, rv.SUB6):
        field = place[0] & 0xC0 | field & 0x3F
    for i in range(howto.size):
        place[i] = field >> 8 * i


@cython.cfunc
@cython.nogil
def _accumulate_following(relocator: RiscvRelocator, site: SiteRef, contents: Bytes) -> cython.int:
    """A line table is mostly runs of these, which need none of the engine's other work."""
    section = site.section
    while site.consumed < site.following:
        row = site.relocation + 1 + site.consumed
        if not _is_label_term(row.type):
            break
        howto = relocator.table.rows + row.type
        if not fits(row.offset, howto.size, section.size):
            break
        label = _label(relocator, symbol_of(relocator.graph, section, row), row.addend)
        _accumulate(howto, contents + row.offset, label)
        site.consumed += 1
    return 0


@cython.cfunc
@cython.nogil
def _check_difference(relocator: RiscvRelocator, site: SiteRef) -> cython.int:
    subtracts: cython.bint = rv.SUB8 <= site.howto.type <= rv.SUB6
    if site.symbol.flags & kinds.PREEMPTIBLE and not site.symbol.section:
        return relocator.report(site, kinds.NOT_POSITION_INDEPENDENT)
    if subtracts and _find_difference(relocator, site) and not in_range(site.howto, site.value):
        return relocator.report(site, kinds.OUT_OF_RANGE)
    return 0


@cython.cfunc
@cython.nogil
def _find_difference(relocator: RiscvRelocator, site: SiteRef) -> cython.int:
    """If a subtraction ends a pair, set its value to the pair's and return 1."""
    first = site.relocation - 1
    if site.relocation == site.section.relocations or first.offset != site.offset:
        return 0
    adds: cython.bint = rv.ADD8 <= first.type <= rv.ADD64 or rv.SET6 <= first.type <= rv.SET32
    if not adds and first.type != rv.SET_ULEB128:
        return 0
    symbol = relocator.graph.symbols + symbol_of(relocator.graph, site.section, first)
    site.value = 0
    if _is_live(relocator, symbol) and _is_live(relocator, site.symbol):
        start = target_address(relocator, site.symbol, site.addend)
        site.value = in_register(relocator, target_address(relocator, symbol, first.addend) - start)
    return 1


@cython.cfunc
@cython.nogil
def _subtract_in_uleb128(relocator: RiscvRelocator, site: SiteRef, place: Bytes) -> cython.int:
    """The second of the pair does the work. The field keeps the length that it was given."""
    section, row = site.section, site.relocation
    if site.howto.type == rv.SET_ULEB128:
        last: cython.bint = row + 1 == section.relocations + section.relocation_count
        if last or row[1].type != rv.SUB_ULEB128 or row[1].offset != row.offset:
            relocator.report(site, kinds.UNEXPECTED_CODE)
        return 0
    if not _find_difference(relocator, site) or (row - 1).type != rv.SET_ULEB128:
        return relocator.report(site, kinds.UNEXPECTED_CODE)
    rest: u64 = site.value
    length: u64 = 0
    more: u8 = 0x80
    while more:
        if site.offset + length == section.size:
            return relocator.report(site, kinds.OUTSIDE_SECTION)
        if length == LONGEST_ULEB128:
            return relocator.report(site, kinds.UNEXPECTED_CODE)
        more = place[length] & 0x80
        place[length] = more | rest & 0x7F
        rest >>= 7
        length += 1
    if rest:
        retype(relocator, site, rv.ULEB128_1 + length - 1)
        relocator.report(site, kinds.OUT_OF_RANGE)
    return 0
