"""Finding the instructions that relaxation may shorten, and the addresses that they depend on."""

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
    symbol_of,
)
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import fits
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, u32, u64
from cython.cimports.fitlink.targets.relocate import sort_relocations
from cython.cimports.fitlink.targets.riscv import constants as rv
from cython.cimports.fitlink.targets.riscv.relocations import (
    RiscvRelocator,
    destination,
    find_high_part,
)
from cython.cimports.fitlink.targets.riscv.steps import (
    UNITS_IN_A_BATCH,
    Operand,
    OperandVector,
    Step,
    StepRef,
    Unit,
    UnitRef,
    UnitVector,
    follows_label,
)

from fitlink.model.statements import OutputSection

COMPRESSED = cython.declare(u32, 1)  # EF_RISCV_RVC
LARGEST = cython.declare(u64, 1 << 30)  # Offsets in a relaxed section are 32-bit.


def find_units(relocator: RiscvRelocator, outputs: list[OutputSection]) -> UnitVector:
    """The input sections among code, in address order, each with its steps."""
    finder = StepFinder(relocator, outputs)
    finder.run_in_batches(finder.units.count, UNITS_IN_A_BATCH, relocator.graph.thread_pool)
    return finder.units


def list_operands(relocator: RiscvRelocator, units: UnitVector) -> OperandVector:
    """Finding an address is slow, so steps that name a symbol with no addend share an operand."""
    graph = relocator.graph
    operands = OperandVector(cython.NULL, 0, 0)
    push(graph.arena, cython.address(operands), cython.sizeof(Operand))
    plain = cython.cast(Indices, graph.arena.allocate(graph.symbol_count * cython.sizeof(Index)))
    for number in range(units.count):
        unit = units.data + number
        for i in range(unit.count):
            row, step = unit.rows + i, unit.steps + i
            if not step.relaxable or step.type == rv.ALIGN or follows_label(step.type):
                continue
            symbol: Index = symbol_of(graph, graph.sections + unit.section, row)
            if not plain[symbol]:
                plain[symbol] = push(graph.arena, cython.address(operands), cython.sizeof(Operand))
                operand = operands.data + plain[symbol]
                operand.symbol, operand.plain = symbol, plain[symbol]
            step.operand = plain[symbol]
            if row.addend:
                step.operand = push(graph.arena, cython.address(operands), cython.sizeof(Operand))
                operand = operands.data + step.operand
                operand.symbol, operand.plain, operand.addend = symbol, plain[symbol], row.addend
    return operands


@cython.final
@cython.cclass
class StepFinder(Task):
    relocator: RiscvRelocator
    graph: Graph
    units: UnitVector
    code_outputs: Bytes  # For each output section's number, whether it holds code.

    def __init__(self, relocator: RiscvRelocator, outputs: list[OutputSection]) -> None:
        self.relocator = relocator
        self.graph = graph = relocator.graph
        self.code_outputs = graph.arena.allocate(len(outputs) + 1)
        for output in outputs:
            self.code_outputs[output.number] = bool(output.flags & elf.SHF_EXECINSTR)
        for output in outputs:
            forced = output.subalign if isinstance(output.subalign, int) else 0
            if output.allocated:
                for rule in output.rules:
                    self.add_units(rule.members, 0 if forced & (forced - 1) else forced)

    @cython.cfunc
    def add_units(self, members: Members, forced_alignment: u64) -> cython.int:
        for i in range(members.ids.count):
            number = members.ids.data[i]
            section = self.graph.sections + number
            if not self.code_outputs[section.output]:
                sort_relocations(self.graph, section)  # Low parts search by offset, in data too.
                continue
            added = push(self.graph.arena, cython.address(self.units), cython.sizeof(Unit))
            unit = self.units.data + added
            unit.section = number
            unit.alignment = forced_alignment or bit(section.alignment)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        code: u32 = elf.SHF_ALLOC | elf.SHF_EXECINSTR
        for i in range(first, end):
            unit = self.units.data + i
            section = self.graph.sections + unit.section
            sort_relocations(self.graph, section)
            own: cython.bint = section.state & kinds.SYNTHETIC
            if section.flags & code == code and not own and section.size < LARGEST:
                self.find_steps(unit, section)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def find_steps(self, unit: UnitRef, section: SectionRef) -> cython.int:
        """The scan has checked each row's type, and that its field lies in the section."""
        count = section.relocation_count
        if not count:
            return 0
        kept: u64 = 0
        for i in range(count):
            kept += section.relocations[i].type != rv.RELAX
        unit.code, unit.input_size, unit.size = section.data, section.size, section.size
        unit.steps = cython.cast(StepRef, self.graph.arena.allocate(kept * cython.sizeof(Step)))
        unit.rows = section.relocations
        if self.relocator.word_size == 8:  # ELF32's rows were widened, and so are a copy already.
            unit.rows = cython.cast(RelaRef, self.graph.arena.allocate(kept * cython.sizeof(Rela)))
        compressed: cython.bint = self.graph.objects[section.file].view.flags & COMPRESSED
        for i in range(count):
            row, step = section.relocations + i, unit.steps + unit.count
            if row.type == rv.RELAX:
                continue
            unit.rows[unit.count] = row[0]
            unit.count += 1
            step.type = step.becomes = row.type
            symbol = self.graph.symbols + symbol_of(self.graph, section, row)
            marked: cython.bint = (
                i + 1 < count and row[1].type == rv.RELAX and row[1].offset == row.offset
            )
            code = unit.code + row.offset
            step.relaxable = row.type == rv.ALIGN or (
                marked and self.relocator.relax and self.may_relax(row, symbol, code)
            )
            step.compressible = compressed and self.has_short_form(row.type, code)
        section.relocations, section.relocation_count = unit.rows, unit.count
        self.pair_up(unit, section)
        return self.map_offsets(unit, section)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def may_relax(self, row: RelaRef, symbol: SymbolRef, code: Bytes) -> cython.bint:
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
    @cython.nogil
    @cython.exceptval(check=False)
    def has_short_form(self, kind: u32, code: Bytes) -> cython.bint:
        if kind in (rv.CALL, rv.CALL_PLT):
            link = destination(code + 4)
            return link == rv.ZERO or (link == rv.RA and self.relocator.word_size == 4)
        return kind == rv.HI20 and destination(code) not in (rv.ZERO, rv.SP)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_code(self, symbol: SymbolRef) -> cython.bint:
        section = self.graph.sections + symbol.section
        if section.type == elf.SHT_NULL:  # A script's symbol
            return self.code_outputs[section.output]
        return section.flags & elf.SHF_EXECINSTR

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def pair_up(self, unit: UnitRef, section: SectionRef) -> cython.int:
        """An auipc may go only if all that use it can do without."""
        for i in range(unit.count):
            row, step = unit.rows + i, unit.steps + i
            if not follows_label(row.type):
                continue
            position = find_high_part(self.relocator, section, row)
            if position < 0:
                step.relaxable = False
                continue
            step.operand = position
            high = unit.steps + position
            if row.type >= rv.TLSDESC_HI20:
                step.relaxable = high.relaxable
            elif not step.relaxable or row.addend:
                high.relaxable = False
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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
            if step.relaxable and not length and not follows_label(row.type):
                unit.has_low_parts = True
        if count > 1:
            section.pieces = self.graph.make_pieces(pieces, count, section.size)
            section.pieces.holder, unit.pieces = unit.section, pieces
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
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
