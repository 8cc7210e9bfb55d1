"""Shortening RISC-V code once addresses are known (the ELF psABI, "Linker Relaxation").

An assembler emits the longest form of each call and address, and marks with R_RISCV_RELAX those
that may change. It pads for the worst case of each alignment, and marks that with R_RISCV_ALIGN.

    auipc ra; jalr ra       c.jal or c.j, jal, or jalr from x0
    lui or auipc; use       the use alone, from x0 or gp; or c.lui
    lui; add tp; use        the use alone, from tp

Every form is chosen afresh from the addresses of each round, so a choice needs no margin, and the
last round proves them all. The first guess is that every call is as short as can be: growing from
there also finds the calls that fit only if one another do. A pass touches each relocation once and
moves only the section's map of offsets. Bytes are copied when nothing changes any more.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    Graph,
    Piece,
    PieceRef,
    SectionRef,
    SymbolRef,
    address_in,
    address_of,
    symbol_of,
)
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bits import align_up, bit
from cython.cimports.fitlink.native.bytes import copy_bytes, fits, write16, write32
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.types import Bytes, Index, i64, u8, u32, u64
from cython.cimports.fitlink.targets.relocate import (
    in_range,
    plt_address,
    sort_relocations,
    target_address,
)
from cython.cimports.fitlink.targets.riscv import constants as rv
from cython.cimports.fitlink.targets.riscv.relax import (
    Known,
    KnownRef,
    Step,
    StepRef,
    Unit,
    UnitRef,
    UnitVector,
)
from cython.cimports.fitlink.targets.riscv.relocations import (
    RiscvRelocator,
    destination,
    find_high_part,
    high_part,
    in_register,
    is_immediate,
    set_base,
)

from fitlink.model.statements import OutputSection

COMPRESSED = cython.declare(u32, 1)  # EF_RISCV_RVC
LARGEST = cython.declare(u64, 1 << 30)  # Offsets in a relaxed section are 32-bit.

# Shortening one sequence can put another out of range. So that the layout always settles, forms
# may only grow after some rounds, and after more the longest ones are taken.
GUESSES = cython.declare(Index, 8)
ROUNDS_OF_SHRINKING = cython.declare(Index, 12)
ROUNDS_OF_GROWING = cython.declare(Index, 60)


@cython.final
@cython.cclass
class Relaxer:
    relocator: RiscvRelocator
    graph: Graph
    units: UnitVector  # In address order.
    code_outputs: Bytes  # For each output section's number, whether it holds code.
    symbols: KnownRef
    passes: Index
    pointer: u64  # The value of gp.
    rounds: Index
    guessed: cython.bint
    hopeful: cython.bint
    stale: cython.bint  # Whether forms have changed since the bytes were rewritten.

    def __init__(self, relocator: RiscvRelocator, outputs: list[OutputSection]) -> None:
        self.relocator = relocator
        self.graph = graph = relocator.graph
        size = graph.symbol_count * cython.sizeof(Known)
        self.symbols = cython.cast(KnownRef, graph.arena.allocate(size))
        self.code_outputs = graph.arena.allocate(len(outputs) + 1)
        for output in outputs:
            self.code_outputs[output.number] = bool(output.flags & elf.SHF_EXECINSTR)
        for output in outputs:
            forced = output.subalign if isinstance(output.subalign, int) else 0
            if output.allocated:
                for rule in output.rules:
                    self.add_units(rule.members, 0 if forced & (forced - 1) else forced)

    def relax(self) -> bool:
        """Do one round, and return whether any size changed."""
        changed = self.run_pass() if self.guessed else self.guess()
        self.rounds = self.rounds + 1 if changed else 0
        if self.stale and not changed:
            for i in range(self.units.count):
                self.rewrite(self.unit(i))
            self.stale = False
        return bool(changed)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def unit(self, position: Index) -> UnitRef:
        return self.units.data + position

    # Finding what may change

    @cython.cfunc
    def add_units(self, members: Members, forced_alignment: u64) -> cython.int:
        for i in range(members.ids.count):
            number = members.ids.data[i]
            section = self.graph.sections + number
            sort_relocations(self.graph, section)  # Low parts search by offset, in data too.
            if not self.code_outputs[section.output]:
                continue
            added = push(self.graph.arena, cython.address(self.units), cython.sizeof(Unit))
            unit = self.units.data + added
            unit.section = number
            unit.alignment = forced_alignment or bit(section.alignment)
            code: u32 = elf.SHF_ALLOC | elf.SHF_EXECINSTR
            own: cython.bint = section.state & kinds.SYNTHETIC
            if section.flags & code == code and not own and section.size < LARGEST:
                self.find_steps(unit, section)
        return 0

    @cython.cfunc
    def find_steps(self, unit: UnitRef, section: SectionRef) -> cython.int:
        """The scan has checked each row's type, and that its field lies in the section."""
        count = section.relocation_count
        if not count:
            return 0
        unit.code, unit.input_size, unit.changed = section.data, section.size, True
        unit.rows = cython.cast(RelaRef, self.graph.arena.allocate(count * cython.sizeof(Rela)))
        unit.steps = cython.cast(StepRef, self.graph.arena.allocate(count * cython.sizeof(Step)))
        compressed: cython.bint = self.graph.objects[section.file].view.flags & COMPRESSED
        for i in range(count):
            row, step = section.relocations + i, unit.steps + unit.count
            if row.type == rv.RELAX:
                continue
            unit.rows[unit.count] = row[0]
            unit.count += 1
            step.symbol, step.becomes = symbol_of(self.graph, section, row), row.type
            marked: cython.bint = (
                i + 1 < count and row[1].type == rv.RELAX and row[1].offset == row.offset
            )
            code = unit.code + row.offset
            step.relaxable = row.type == rv.ALIGN or (
                marked and self.relocator.relax and self.may_relax(row, step, code)
            )
            step.compressible = compressed and self.has_short_form(row.type, code)
        section.relocations, section.relocation_count = unit.rows, unit.count
        self.pair_up(unit, section)
        return self.map_offsets(unit, section)

    @cython.cfunc
    @cython.exceptval(check=False)
    def may_relax(self, row: RelaRef, step: StepRef, code: Bytes) -> cython.bint:
        symbol = self.graph.symbols + step.symbol
        moving: cython.bint = self.relocator.position_independent
        if row.type in (rv.CALL, rv.CALL_PLT):
            return not moving or symbol.section > kinds.ABSOLUTE or symbol.flags & kinds.NEEDS_PLT
        if row.type == rv.HI20:
            return code[0] & rv.OPCODE_MASK == rv.LUI
        if row.type == rv.PCREL_HI20:
            # As in GNU ld, the address of code stays relative: start-up code finds itself by it.
            return not moving and not self.is_code(symbol)
        if row.type == rv.TLSDESC_HI20:
            return not self.relocator.shared
        return rv.PCREL_LO12_I <= row.type <= rv.TPREL_ADD

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def has_short_form(self, kind: u32, code: Bytes) -> cython.bint:
        if kind in (rv.CALL, rv.CALL_PLT):
            link = destination(code + 4)
            return link == rv.ZERO or (link == rv.RA and self.relocator.word_size == 4)
        return kind == rv.HI20 and destination(code) not in (rv.ZERO, rv.SP)

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_code(self, symbol: SymbolRef) -> cython.bint:
        section = self.graph.sections + symbol.section
        if section.type == elf.SHT_NULL:  # A script's symbol
            return self.code_outputs[section.output]
        return section.flags & elf.SHF_EXECINSTR

    @cython.cfunc
    def pair_up(self, unit: UnitRef, section: SectionRef) -> cython.int:
        """An auipc may go only if all that use it can do without."""
        for i in range(unit.count):
            row, step = unit.rows + i, unit.steps + i
            if not _follows_label(row.type):
                continue
            position = find_high_part(self.relocator, section, row)
            if position < 0:
                step.relaxable = False
                continue
            step.high = position
            high = unit.steps + position
            if row.type >= rv.TLSDESC_HI20:
                step.relaxable = high.relaxable
            elif not step.relaxable or row.addend:
                high.relaxable = False
        return 0

    @cython.cfunc
    def map_offsets(self, unit: UnitRef, section: SectionRef) -> cython.int:
        """Start a piece after each stretch of bytes that may change its size."""
        size = (unit.count + 2) * cython.sizeof(Piece)
        pieces = cython.cast(PieceRef, self.graph.arena.allocate(size))
        count: Index = 1
        end: u64 = 0
        for i in range(unit.count):
            row, step = unit.rows + i, unit.steps + i
            length = _length(row) if step.relaxable else 0
            if length and (row.offset < end or not fits(row.offset, length, section.size)):
                step.relaxable = False
            elif length:
                step.length = step.size = length
                end = row.offset + length
                pieces[count] = Piece(end, end)
                count += 1
            if row.type == rv.ALIGN and step.relaxable:
                step.becomes, unit.has_padding = rv.NONE, True
            unit.has_low_parts |= step.relaxable and not length
        if count > 1:
            section.pieces = self.graph.make_pieces(pieces, count, section.size)
            section.pieces.holder = unit.section
        self.stale = True
        return 0

    # Choosing forms

    @cython.cfunc
    def guess(self) -> cython.bint:
        """Get close with estimated addresses, which cost far less than the script's."""
        self.guessed = self.hopeful = True
        changed: cython.bint = self.run_pass()
        self.hopeful = False
        for _ in range(GUESSES):
            if not self.run_pass():
                break
            changed = True
        return changed

    @cython.cfunc
    def run_pass(self) -> cython.bint:
        if gp := self.relocator.global_pointer:
            self.pointer = address_of(self.graph, self.graph.symbols + gp)
        self.passes += 1
        for i in range(self.units.count):
            self.choose_low_parts(self.unit(i))
        for i in range(self.units.count):
            self.choose_forms(self.unit(i))
        return self.resize()

    @cython.cfunc
    @cython.exceptval(check=False)
    def choose_low_parts(self, unit: UnitRef) -> cython.void:
        """An absolute low part names its own symbol, so which lui it uses cannot be told."""
        if not unit.has_low_parts:
            return
        for i in range(unit.count):
            row, step = unit.rows + i, unit.steps + i
            if not step.relaxable or step.length:
                continue
            kind: u32 = row.type
            if kind in (rv.LO12_I, rv.LO12_S):
                address = self.address(step, row)
                if self.is_near(step, address):
                    kind += rv.GPREL_I - rv.LO12_I
                else:
                    self.known(step.symbol).pins |= self.pin(address)
                self.decide(unit, step, kind)
            elif kind in (rv.TPREL_LO12_I, rv.TPREL_LO12_S):
                near: cython.bint = self.is_near_thread(step, row)
                self.decide(unit, step, kind + rv.TPREL_I - rv.TPREL_LO12_I if near else kind)

    @cython.cfunc
    @cython.exceptval(check=False)
    def choose_forms(self, unit: UnitRef) -> cython.void:
        section = self.graph.sections + unit.section
        piece = section.pieces.rows if section.pieces else cython.NULL
        for i in range(unit.count):
            row, step = unit.rows + i, unit.steps + i
            if not step.length:
                continue
            place: u64 = section.address + piece.output + (row.offset - piece.input)
            piece += 1
            least: u32 = 0
            if self.rounds >= ROUNDS_OF_SHRINKING:
                least = step.size if self.rounds < ROUNDS_OF_GROWING else step.length
            if row.type in (rv.CALL, rv.CALL_PLT):
                self.decide(unit, step, self.call_form(unit, i, place, least))
            elif row.type != rv.ALIGN:
                self.decide(unit, step, self.other_form(unit, i, least))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def call_form(self, unit: UnitRef, position: Index, place: u64, least: u32) -> u32:
        row, step = unit.rows + position, unit.steps + position
        symbol = self.graph.symbols + step.symbol
        callee: i64 = self.address(step, row)
        if symbol.flags & kinds.NEEDS_PLT:
            callee = plt_address(self.relocator, symbol) + row.addend
        if least > 4 or callee & 1:
            return row.type
        distance: i64 = 0 if self.hopeful else in_register(self.relocator, callee - place)
        forms = self.relocator.table.rows
        if step.compressible and least <= 2 and in_range(forms + rv.RVC_JUMP, distance):
            return rv.RVC_JUMP
        if in_range(forms + rv.JAL, distance):
            return rv.JAL
        if is_immediate(callee) and not self.relocator.position_independent:
            return row.type if symbol.flags & kinds.NEEDS_PLT else rv.GPREL_I
        return row.type

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def other_form(self, unit: UnitRef, position: Index, least: u32) -> u32:
        row, step = unit.rows + position, unit.steps + position
        if row.type in (rv.TLSDESC_LOAD_LO12, rv.TLSDESC_CALL):
            return rv.NONE
        if row.type not in (rv.HI20, rv.PCREL_HI20):
            return rv.NONE if not least and self.is_near_thread(step, row) else row.type
        address = self.address(step, row)
        if not least and self.is_near(step, address):
            shared: cython.bint = row.type == rv.HI20 and not is_immediate(address)
            if not (shared and self.known(step.symbol).pins & self.pin(address)):
                return rv.NONE
        high = high_part(address)
        if step.compressible and least <= 2 and high and -32 <= high < 32:
            return rv.RVC_LUI
        return row.type

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def decide(self, unit: UnitRef, step: StepRef, kind: u32) -> cython.void:
        if step.becomes != kind:
            step.becomes = kind
            self.stale = unit.changed = True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def known(self, symbol: Index) -> KnownRef:
        """A symbol's address in this round, cached because finding it is most of the work."""
        row = self.symbols + symbol
        if row.passes != self.passes:
            address = target_address(self.relocator, self.graph.symbols + symbol, 0)
            row[0] = Known(address, self.passes, 0)
        return row

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def address(self, step: StepRef, row: RelaRef) -> i64:
        if not row.addend:
            return in_register(self.relocator, self.known(step.symbol).address)
        symbol = self.graph.symbols + step.symbol
        return in_register(self.relocator, target_address(self.relocator, symbol, row.addend))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def is_near(self, step: StepRef, address: i64) -> cython.bint:
        """Whether x0 or gp reaches it. Code that asks for gp's own value is about to set gp."""
        if is_immediate(address):
            return True
        if not self.relocator.global_pointer or step.symbol == self.relocator.global_pointer:
            return False
        return is_immediate(in_register(self.relocator, address - self.pointer))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def is_near_thread(self, step: StepRef, row: RelaRef) -> cython.bint:
        symbol = self.graph.symbols + step.symbol
        if not symbol.section:
            return False
        offset = address_of(self.graph, symbol) + row.addend - self.relocator.thread_pointer
        return is_immediate(in_register(self.relocator, offset))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def pin(self, address: i64) -> u8:
        """The bit for an address's high part, or 0 if gp reaches nothing that has it."""
        start: u64 = (cython.cast(u64, high_part(address)) << 12) - 0x800
        distance = in_register(self.relocator, start - (self.pointer - 0x800))
        return 1 << (high_part(address) & 1) if -0x1000 < distance < 0x1000 else 0

    # Moving bytes

    @cython.cfunc
    @cython.exceptval(check=False)
    def resize(self) -> cython.bint:
        """Apply the choices to sizes and offsets. A section that abuts another moves with it."""
        changed: cython.bint = False
        old_end: u64 = 0
        end: u64 = 0
        for i in range(self.units.count):
            unit = self.unit(i)
            section = self.graph.sections + unit.section
            if section.state & kinds.SYNTHETIC and not section.size:
                continue
            abuts: cython.bint = section.address == align_up(old_end, unit.alignment)
            old_end = section.address + section.size
            if abuts:
                section.address = align_up(end, unit.alignment)
            if section.pieces and (unit.changed or unit.has_padding):
                changed |= self.resize_unit(unit, section)
            end = section.address + section.size
        self.stale |= changed
        return changed

    @cython.cfunc
    @cython.exceptval(check=False)
    def resize_unit(self, unit: UnitRef, section: SectionRef) -> cython.bint:
        changed: cython.bint = False
        unit.changed = False
        piece = section.pieces.rows
        for i in range(unit.count):
            row, step = unit.rows + i, unit.steps + i
            if not step.length:
                continue
            offset: u64 = piece.output + (row.offset - piece.input)
            size: u32 = self.relocator.table.rows[step.becomes].size
            if row.type == rv.ALIGN:
                size = -(section.address + offset) & _alignment_mask(step.length)
            changed |= size != step.size
            step.size = size
            piece += 1
            piece.output = offset + size
        section.size = piece.output + (unit.input_size - piece.input)
        return changed

    @cython.cfunc
    def rewrite(self, unit: UnitRef) -> cython.int:
        """Give the section its new bytes and rows. From then on it is like any other."""
        if not unit.steps:
            return 0
        section = self.graph.sections + unit.section
        code = self.graph.fill_section(unit.section, section.size)
        _copy_code(unit, code)
        rows = cython.cast(RelaRef, self.graph.arena.allocate(unit.count * cython.sizeof(Rela)))
        section.relocations, section.relocation_count = rows, 0
        for i in range(unit.count):
            row, step = unit.rows + i, unit.steps + i
            if step.becomes == rv.NONE:
                continue
            offset = address_in(self.graph, unit.section, row.offset) - section.address
            new = rows + section.relocation_count
            section.relocation_count += 1
            new[0] = Rela(offset, step.becomes, row.symbol, row.addend)
            if step.relaxable and _follows_label(row.type) and not unit.steps[step.high].becomes:
                _inherit(new, unit.rows + step.high)
                if row.type == rv.TLSDESC_ADD_LO12 and fits(offset, 4, section.size):
                    set_base(code + offset, rv.ZERO)
        return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _follows_label(kind: u32) -> cython.bint:
    return kind in (rv.PCREL_LO12_I, rv.PCREL_LO12_S) or kind > rv.TLSDESC_HI20


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _length(row: RelaRef) -> u64:
    """How many bytes a relaxable row may replace. A low part only changes its base register."""
    if row.type == rv.ALIGN:
        return row.addend
    if row.type in (rv.CALL, rv.CALL_PLT):
        return 8
    if row.type in (rv.HI20, rv.PCREL_HI20, rv.TPREL_HI20, rv.TPREL_ADD):
        return 4
    return 4 if row.type in (rv.TLSDESC_HI20, rv.TLSDESC_LOAD_LO12, rv.TLSDESC_CALL) else 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _alignment_mask(padding: u32) -> u32:
    """The alignment is the first power of two above the padding."""
    mask: u32 = 1
    while mask < padding:
        mask = 2 * mask + 1
    return mask


@cython.cfunc
@cython.exceptval(check=False)
def _inherit(low: RelaRef, high: RelaRef) -> cython.void:
    """Make a low part stand for the symbol of its high part, which has gone."""
    low.symbol, low.addend = high.symbol, high.addend
    if low.type == rv.TLSDESC_ADD_LO12:
        low.type = rv.TPREL_LO12_I
    else:
        low.type += rv.GPREL_I - rv.PCREL_LO12_I


@cython.cfunc
@cython.exceptval(check=False)
def _copy_code(unit: UnitRef, code: Bytes) -> cython.void:
    done: u64 = 0
    for i in range(unit.count):
        row, step = unit.rows + i, unit.steps + i
        if not step.length:
            continue
        copy_bytes(code, unit.code + done, row.offset - done)
        code += row.offset - done
        if row.type == rv.ALIGN:
            _pad(code, step.size)
        elif step.size == step.length:
            copy_bytes(code, unit.code + row.offset, step.size)
        elif step.size:
            _write_short_form(code, unit.code + row.offset, step.becomes)
        code += step.size
        done = row.offset + step.length
    copy_bytes(code, unit.code + done, unit.input_size - done)


@cython.cfunc
@cython.exceptval(check=False)
def _write_short_form(code: Bytes, original: Bytes, kind: u32) -> cython.void:
    if kind == rv.RVC_LUI:
        write16(code, rv.C_LUI | destination(original) << 7)
        return
    link = destination(original + 4)
    if kind == rv.RVC_JUMP:
        write16(code, rv.C_JAL if link else rv.C_J)
    else:
        write32(code, (rv.JUMP_AND_LINK if kind == rv.JAL else rv.JALR) | link << 7)


@cython.cfunc
@cython.exceptval(check=False)
def _pad(code: Bytes, size: u32) -> cython.void:
    """An odd byte can only follow data, and stays 0."""
    words: u32 = size // 4
    for i in range(words):
        write32(code + (size & 1) + 4 * i, rv.NOP)
    if size & 2:
        write16(code + size - 2, rv.C_NOP)
