"""Correcting the steps of line number programs (section 6.2.5)."""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.sections import LINE, TO_THE_END, Sections
from cython.cimports.fitlink.dwarf.units import Unit, open_body, read_header, refuse
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.cursor import (
    Cursor,
    CursorRef,
    read_bytes,
    read_number,
    read_uleb,
    skip,
)
from cython.cimports.fitlink.native.types import Bytes, i64, u64
from cython.cimports.fitlink.shrink.debug_info.tables import Table

SET_BASIC_BLOCK = cython.declare(u64, 7)  # It takes one byte, and debuggers pay it no heed.


def correct_lines(sections: Sections, table: Table) -> None:
    program = LineSteps(table)
    unit = cython.declare(Unit)
    unit.end = 0
    while unit.end < table.size:
        if read_header(sections, cython.address(unit), LINE, unit.end):
            open_body(sections, cython.address(unit), program.cursor, TO_THE_END)
            if not program.run(unit.version, unit.offset_size):
                refuse(sections, cython.address(unit), "a line table is malformed")


@cython.final
@cython.cclass
class LineSteps:
    table: Table
    body: Cursor
    cursor: CursorRef
    instruction_size: u64
    line_base: i64
    line_range: u64
    opcode_base: u64
    address: u64  # As it was, or 0 in code that has not been edited.
    written: u64  # The new address that the corrected steps have come to.

    def __init__(self, table: Table) -> None:
        self.table, self.cursor = table, cython.address(self.body)

    @cython.cfunc
    def run(self, version: u64, offset_size: u64) -> cython.bint:
        cursor = self.cursor
        skip(cursor, 2 if version == 5 else 0)
        length = read_number(cursor, offset_size)
        start = cursor.offset
        self.instruction_size = read_number(cursor, 1)
        skip(cursor, 2 if version >= 4 else 1)
        self.line_base = sign_extend(read_number(cursor, 1), 8)
        self.line_range = read_number(cursor, 1)
        self.opcode_base = read_number(cursor, 1)
        operand_counts: Bytes = read_bytes(cursor, self.opcode_base - 1)
        cursor.offset = start
        if not skip(cursor, length) or cursor.failed or not self.line_range * self.instruction_size:
            return False
        self.address = 0
        while cursor.offset < cursor.end:
            opcode = read_number(cursor, 1)
            if opcode >= self.opcode_base:
                self.special(opcode - self.opcode_base)
            elif opcode == dwarf.LNS_CONST_ADD_PC:
                self.constant_step()
            elif opcode in (dwarf.LNS_ADVANCE_PC, dwarf.LNS_FIXED_ADVANCE_PC):
                self.stated_step(opcode == dwarf.LNS_ADVANCE_PC)
            elif opcode:
                for _ in range(operand_counts[opcode - 1]):
                    read_uleb(cursor)
            else:
                self.extended()
        return not cursor.failed

    @cython.cfunc
    @cython.exceptval(check=False)
    def steps_to(self, address: u64, unit: u64) -> u64:
        new = self.table.moves.new_address(address)
        return (new - self.written) // unit if new > self.written else 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def special(self, adjusted: u64) -> cython.void:
        if self.address:
            self.address += adjusted // self.line_range * self.instruction_size
            self.write_special(adjusted % self.line_range)

    @cython.cfunc
    @cython.exceptval(check=False)
    def write_special(self, line: u64) -> cython.void:
        most: u64 = (255 - self.opcode_base - line) // self.line_range
        steps = min(self.steps_to(self.address, self.instruction_size), most)
        opcode = self.opcode_base + line + steps * self.line_range
        self.table.corrected[self.cursor.offset - 1] = opcode
        self.written += steps * self.instruction_size

    @cython.cfunc
    @cython.exceptval(check=False)
    def constant_step(self) -> cython.void:
        """It stays if the distance to the next row is still that long."""
        if not self.address:
            return
        cursor = self.cursor
        steps: u64 = (255 - self.opcode_base) // self.line_range
        self.address += steps * self.instruction_size
        following: u64 = cursor.origin[cursor.offset] if cursor.offset < cursor.end else 0
        row = self.address
        if following >= self.opcode_base:
            row += (following - self.opcode_base) // self.line_range * self.instruction_size
        if self.steps_to(row, self.instruction_size) >= steps:
            self.written += steps * self.instruction_size
        elif following < self.opcode_base and 0 <= -self.line_base < self.line_range:
            self.write_special(-self.line_base)
        else:
            self.table.corrected[cursor.offset - 1] = SET_BASIC_BLOCK

    @cython.cfunc
    @cython.exceptval(check=False)
    def stated_step(self, is_leb128: cython.bint) -> cython.void:
        cursor, offset = self.cursor, self.cursor.offset
        unit: u64 = self.instruction_size if is_leb128 else 1
        steps = read_uleb(cursor) if is_leb128 else read_number(cursor, 2)
        if self.table.is_relocated(offset):
            self.go_to(offset)
        elif self.address and not cursor.failed:
            self.address += steps * unit
            steps = self.steps_to(self.address, unit)
            self.written += unit * self.table.store(offset, cursor.offset, steps, is_leb128)

    @cython.cfunc
    @cython.exceptval(check=False)
    def extended(self) -> cython.void:
        size = read_uleb(self.cursor)
        opcode = read_number(self.cursor, 1) if size else 0
        if opcode == dwarf.LNE_SET_ADDRESS:
            self.go_to(self.cursor.offset)
        elif opcode == dwarf.LNE_END_SEQUENCE:
            self.address = 0
        skip(self.cursor, size - 1 if size else 0)

    @cython.cfunc
    @cython.exceptval(check=False)
    def go_to(self, offset: u64) -> cython.void:
        self.address = self.table.address_at(offset)
        self.written = self.table.moves.new_address(self.address)
