"""Giving each relaxed section the bytes and relocations of the forms that were chosen for it."""

import cython
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, address_in
from cython.cimports.fitlink.native.bytes import copy_bytes, fits, write16, write32
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, u32, u64
from cython.cimports.fitlink.targets.riscv import constants as rv
from cython.cimports.fitlink.targets.riscv.relocations import destination, set_base
from cython.cimports.fitlink.targets.riscv.steps import (
    UNITS_IN_A_BATCH,
    UnitRef,
    UnitVector,
    follows_label,
)


def rewrite_units(graph: Graph, units: UnitVector) -> cython.int:
    rewriter = Rewriter()
    rewriter.graph, rewriter.units = graph, units.data
    return rewriter.run_in_batches(units.count, UNITS_IN_A_BATCH, graph.thread_pool)


@cython.final
@cython.cclass
class Rewriter(Task):
    graph: Graph
    units: UnitRef

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for i in range(first, end):
            self.rewrite(self.units + i)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def rewrite(self, unit: UnitRef) -> cython.int:
        """Give the section its new bytes and rows. From then on it is like any other."""
        if not unit.steps:
            return 0
        section = self.graph.sections + unit.section
        code = section.data = self.graph.arena.allocate(section.size)
        section.state &= ~kinds.MAPPED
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
            if step.relaxable and follows_label(row.type) and not unit.steps[step.operand].becomes:
                _inherit(new, unit.rows + step.operand)
                if row.type == rv.TLSDESC_ADD_LO12 and fits(offset, 4, section.size):
                    set_base(code + offset, rv.ZERO)
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _inherit(low: RelaRef, high: RelaRef) -> cython.void:
    """Make a low part stand for the symbol of its high part, which has gone."""
    low.symbol, low.addend = high.symbol, high.addend
    if low.type == rv.TLSDESC_ADD_LO12:
        low.type = rv.TPREL_LO12_I
    else:
        low.type += rv.GPREL_I - rv.PCREL_LO12_I


@cython.cfunc
@cython.nogil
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
@cython.nogil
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
@cython.nogil
@cython.exceptval(check=False)
def _pad(code: Bytes, size: u32) -> cython.void:
    """An odd byte can only follow data, and stays 0."""
    words: u32 = size // 4
    for i in range(words):
        write32(code + (size & 1) + 4 * i, rv.NOP)
    if size & 2:
        write16(code + size - 2, rv.C_NOP)
