"""Shortening RISC-V code once addresses are known (the ELF psABI, "Linker Relaxation").

An assembler emits the longest form of each call and address, and marks with R_RISCV_RELAX those
that may change. It pads for the worst case of each alignment, and marks that with R_RISCV_ALIGN.

    auipc ra; jalr ra       c.jal or c.j, jal, or jalr from x0
    lui or auipc; use       the use alone, from x0 or gp; or c.lui
    lui; add tp; use        the use alone, from tp

Every form is chosen afresh from the addresses of each round, so a choice needs no margin, and the
last round proves them all. The first guess is that every call is as short as can be: growing from
there also finds the calls that fit only if one another do. A pass looks up each operand's
address first, so that threads can then choose forms in any order. It moves only each section's map
of offsets. `steps` finds what may change, and `rewriting` copies the bytes once nothing does.
"""

import cython
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef, address_of
from cython.cimports.fitlink.native.bits import align_up, prefetch
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, Words, i64, u8, u32, u64
from cython.cimports.fitlink.targets.relocate import Howto, HowtoRef, plt_address, target_address
from cython.cimports.fitlink.targets.riscv import constants as rv
from cython.cimports.fitlink.targets.riscv.relocations import (
    RiscvRelocator,
    high_part,
    in_register,
    is_immediate,
)
from cython.cimports.fitlink.targets.riscv.rewriting import rewrite_units
from cython.cimports.fitlink.targets.riscv.steps import (
    UNITS_IN_A_BATCH,
    OperandRef,
    OperandVector,
    StepRef,
    UnitRef,
    UnitVector,
    find_units,
    follows_label,
    list_operands,
)

from fitlink.model.statements import OutputSection

# Shortening one sequence can put another out of range. So that the layout always settles, forms
# may only grow after some rounds, and after more the longest ones are taken.
GUESSES = cython.declare(Index, 8)
ROUNDS_OF_SHRINKING = cython.declare(Index, 12)
ROUNDS_OF_GROWING = cython.declare(Index, 60)
AHEAD = cython.declare(Index, 4)
ALL_BITS = cython.declare(u64, 0xFFFF_FFFF_FFFF_FFFF)


@cython.final
@cython.cclass
class OperandTabulator(Task):
    relocator: RiscvRelocator
    operands: OperandVector
    callees: Words  # Where a call of each goes. Calls read only this, which stays in the cache.

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        symbols, sections = self.relocator.graph.symbols, self.relocator.graph.sections
        for i in range(first, end):
            operand = self.operands.data + i
            if i + 4 * AHEAD < end:  # An address lies behind four pointers, each likely to miss.
                prefetch(symbols + operand[4 * AHEAD].symbol)
                prefetch(sections + symbols[operand[3 * AHEAD].symbol].section)
                prefetch(sections[symbols[operand[2 * AHEAD].symbol].section].pieces)
                if pieces := sections[symbols[operand[AHEAD].symbol].section].pieces:
                    prefetch(pieces.shortcuts)
                    prefetch(pieces.rows)
            symbol = symbols + operand.symbol
            address = target_address(self.relocator, symbol, operand.addend)
            operand.address = self.callees[i] = in_register(self.relocator, address)
            operand.has_plt, operand.pins = symbol.flags & kinds.NEEDS_PLT != 0, 0
            if operand.has_plt:
                self.callees[i] = plt_address(self.relocator, symbol) + operand.addend
            address = address_of(self.relocator.graph, symbol) + operand.addend
            offset = in_register(self.relocator, address - self.relocator.thread_pointer)
            operand.is_near_thread = symbol.section != 0 and is_immediate(offset)
        return 0


@cython.final
@cython.cclass
class Relaxer(Task):
    relocator: RiscvRelocator
    graph: Graph
    units: UnitVector  # In address order.
    operands: OperandRef
    tabulator: OperandTabulator
    pointer: u64  # The value of gp.
    rounds: Index
    guessed: cython.bint
    hopeful: cython.bint
    stale: cython.bint  # Whether forms have changed since the bytes were rewritten.

    def __init__(self, relocator: RiscvRelocator, outputs: list[OutputSection]) -> None:
        self.relocator, self.graph = relocator, relocator.graph
        self.units = find_units(relocator, outputs)
        self.tabulator = OperandTabulator()
        self.tabulator.relocator = relocator
        self.tabulator.operands = list_operands(relocator, self.units)
        size: u64 = self.tabulator.operands.count * cython.sizeof(u64)
        self.tabulator.callees = cython.cast(Words, self.graph.arena.allocate(size))
        self.operands, self.stale = self.tabulator.operands.data, True

    def relax(self) -> bool:
        """Do one round, and return whether any size changed."""
        changed = self.run_pass() if self.guessed else self.guess()
        self.rounds = self.rounds + 1 if changed else 0
        if self.stale and not changed:
            rewrite_units(self.graph, self.units)
            self.stale = False
        return bool(changed)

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
        self.tabulator.run_on_rows(self.tabulator.operands.count, self.graph.thread_pool)
        for i in range(self.units.count):
            self.choose_low_parts(self.units.data + i)
        self.run_in_batches(self.units.count, UNITS_IN_A_BATCH, self.graph.thread_pool)
        return self.move_units()

    @cython.cfunc
    @cython.exceptval(check=False)
    def choose_low_parts(self, unit: UnitRef) -> cython.void:
        """An absolute low part names its own symbol, so which lui it uses cannot be told."""
        if not unit.has_low_parts:
            return
        for i in range(unit.count):
            step = unit.steps + i
            if not step.relaxable or step.length or follows_label(step.type):
                continue
            operand = self.operands + step.operand
            kind: u32 = step.type
            if kind in (rv.LO12_I, rv.LO12_S):
                if self.is_near(operand):
                    kind += rv.GPREL_I - rv.LO12_I
                else:
                    self.operands[operand.plain].pins |= self.pin(operand.address)
            elif kind in (rv.TPREL_LO12_I, rv.TPREL_LO12_S) and operand.is_near_thread:
                kind += rv.TPREL_I - rv.TPREL_LO12_I
            _decide(unit, step, kind)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for i in range(first, end):
            unit = self.units.data + i
            section = self.graph.sections + unit.section
            if i + 2 < end:
                prefetch(self.graph.sections + unit[2].section)
                for step in range(0, unit[1].count, 4):  # Four fit in a cache line.
                    prefetch(unit[1].steps + step)
                    prefetch(unit[1].pieces + step)
            if unit.pieces:
                self.choose_forms(unit, section)
                if unit.changed and not unit.has_padding:
                    self.resize(unit, section)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def choose_forms(self, unit: UnitRef, section: SectionRef) -> cython.void:
        # This runs for every call in every pass, so what does not vary is read beforehand.
        piece, steps, callees = unit.pieces, unit.steps, self.tabulator.callees
        start, rounds = section.address, self.rounds
        jump: Howto = self.relocator.table.rows[rv.JAL]
        short_jump: Howto = self.relocator.table.rows[rv.RVC_JUMP]
        # Distances wrap round as a register does. Under an empty mask, everything is in reach.
        mask: u64 = 0 if self.hopeful else ALL_BITS >> 64 - 8 * self.relocator.word_size
        for i in range(unit.count):
            step = steps + i
            if not step.length:
                continue
            piece += 1
            least: u32 = 0
            if rounds >= ROUNDS_OF_SHRINKING:
                least = step.size if rounds < ROUNDS_OF_GROWING else step.length
            form: u32 = step.type
            if form not in (rv.CALL, rv.CALL_PLT):
                if form != rv.ALIGN:
                    _decide(unit, step, self.other_form(step, least))
                continue
            callee: u64 = callees[step.operand]
            if least <= 4 and not callee & 1:
                if is_immediate(callee) and self.may_call_from_zero(step):
                    form = rv.GPREL_I
                # Near and far calls come in no order, so a branch here would be mispredicted.
                distance: u64 = callee - (start + piece.output - step.size)
                form = _select(_reaches(cython.address(jump), distance, mask), rv.JAL, form)
                if step.compressible and least <= 2:
                    is_near: u32 = _reaches(cython.address(short_jump), distance, mask)
                    form = _select(is_near, rv.RVC_JUMP, form)
            _decide(unit, step, form)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def may_call_from_zero(self, step: StepRef) -> cython.bint:
        return not self.relocator.position_independent and not self.operands[step.operand].has_plt

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def other_form(self, step: StepRef, least: u32) -> u32:
        if step.type in (rv.TLSDESC_LOAD_LO12, rv.TLSDESC_CALL):
            return rv.NONE
        operand = self.operands + step.operand
        if step.type not in (rv.HI20, rv.PCREL_HI20):
            return rv.NONE if not least and operand.is_near_thread else step.type
        if not least and self.is_near(operand):
            shared: cython.bint = step.type == rv.HI20 and not is_immediate(operand.address)
            if not (shared and self.operands[operand.plain].pins & self.pin(operand.address)):
                return rv.NONE
        high = high_part(operand.address)
        if step.compressible and least <= 2 and high and -32 <= high < 32:
            return rv.RVC_LUI
        return step.type

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_near(self, operand: OperandRef) -> cython.bint:
        """Whether x0 or gp reaches it. Code that asks for gp's own value is about to set gp."""
        if is_immediate(operand.address):
            return True
        if not self.relocator.global_pointer or operand.symbol == self.relocator.global_pointer:
            return False
        return is_immediate(in_register(self.relocator, operand.address - self.pointer))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def pin(self, address: i64) -> u8:
        """The bit for an address's high part, or 0 if gp reaches nothing that has it."""
        start: u64 = (cython.cast(u64, high_part(address)) << 12) - 0x800
        distance = in_register(self.relocator, start - (self.pointer - 0x800))
        return 1 << (high_part(address) & 1) if -0x1000 < distance < 0x1000 else 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def move_units(self) -> cython.bint:
        """Give the sections their new sizes. A section that abuts another moves with it."""
        changed: cython.bint = False
        old_end: u64 = 0
        end: u64 = 0
        for i in range(self.units.count):
            unit = self.units.data + i
            section = self.graph.sections + unit.section
            if section.state & kinds.SYNTHETIC and not section.size:
                continue
            abuts: cython.bint = section.address == align_up(old_end, unit.alignment)
            old_end = section.address + section.size
            if abuts:
                section.address = align_up(end, unit.alignment)
            if unit.has_padding and unit.pieces:  # Padding depends on the new address.
                self.resize(unit, section)
            if unit.resized:
                section.size, changed = unit.size, True
            self.stale |= unit.changed | unit.resized
            unit.changed = unit.resized = False
            end = section.address + section.size
        return changed

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def resize(self, unit: UnitRef, section: SectionRef) -> cython.void:
        """Apply the choices to a section's map of offsets."""
        piece = unit.pieces
        for i in range(unit.count):
            step = unit.steps + i
            if not step.length:
                continue
            offset: u64 = piece.output + (piece[1].input - step.length - piece.input)
            size: u32 = self.relocator.table.rows[step.becomes].size
            if step.type == rv.ALIGN:
                size = -(section.address + offset) & _alignment_mask(step.length)
            unit.resized |= size != step.size
            step.size = size
            piece += 1
            piece.output = offset + size
        unit.size = piece.output + (unit.input_size - piece.input)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _decide(unit: UnitRef, step: StepRef, kind: u32) -> cython.void:
    if step.becomes != kind:
        step.becomes, unit.changed = kind, True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _reaches(form: HowtoRef, distance: u64, mask: u64) -> cython.bint:
    return (distance - form.minimum) & mask <= cython.cast(u64, form.maximum - form.minimum)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _select(condition: u32, chosen: u32, otherwise: u32) -> u32:
    return otherwise ^ ((chosen ^ otherwise) & -condition)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _alignment_mask(padding: u32) -> u32:
    """The alignment is the first power of two above the padding."""
    mask: u32 = 1
    while mask < padding:
        mask = 2 * mask + 1
    return mask
