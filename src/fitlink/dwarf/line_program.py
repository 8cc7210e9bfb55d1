"""Running the programs of .debug_line, which give each address a line of source (section 6.2)."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.forms import Attribute, read_value, string_of
from cython.cimports.fitlink.dwarf.line_program import LNCT_DIRECTORY_INDEX
from cython.cimports.fitlink.dwarf.sections import LINE, TO_THE_END, Sections
from cython.cimports.fitlink.dwarf.units import Unit, open_body, read_header, refuse
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import text_to_bytes
from cython.cimports.fitlink.native.cursor import (
    Cursor,
    read_bytes,
    read_number,
    read_sleb,
    read_text,
    read_uleb,
    skip,
)
from cython.cimports.fitlink.native.types import u64

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container


def line_rows(
    sections: Sections, starts: Container[int] | None = None
) -> list[tuple[int, int, bytes, int]]:
    """The start, end, file and line of each run of addresses, or of those that begin at `starts`.

    Linkers give address 0 to the code that they drop. So a sequence that starts there is left out,
    or in firmware its rows would lie over those of other code.
    """
    program: LineRows = LineRows(sections, starts)
    while program.unit.end < sections.spans[LINE].size:
        if program.open(program.unit.end):
            program.run()
    return program.rows


class LineProgram:
    """A subclass overrides `add_row` to keep what it needs of the registers."""

    def __init__(self, sections: Sections) -> None:
        self.sections, self.cursor = sections, cython.address(self.body)
        self.body: Cursor
        self.unit: Unit
        self.folders: list[tuple[bytes, int]] = []
        self.files: list[tuple[bytes, int]] = []

    def add_row(self, is_last: cython.bint) -> cython.int:
        """A row lasts up to the address of the next. The last of a sequence only marks its end."""
        raise NotImplementedError

    def check(self, is_sound: cython.bint) -> cython.int:
        if self.cursor.failed or not is_sound:
            refuse(self.sections, cython.address(self.unit), "a line table is malformed")
        return 0

    def open(self, offset: u64) -> cython.int:
        """Read the header of a program, or return 0 if there is only padding."""
        cursor, unit = self.cursor, cython.address(self.unit)
        if not read_header(self.sections, unit, LINE, offset):
            return 0
        open_body(self.sections, unit, cursor, TO_THE_END)
        if unit.version == 5:
            unit.address_size = read_number(cursor, 1)
            skip(cursor, 1)
        length = read_number(cursor, unit.offset_size)
        start = cursor.offset
        self.instruction_size = read_number(cursor, 1)
        skip(cursor, 2 if unit.version >= 4 else 1)  # Operations in a bundle, and is_stmt.
        self.line_base = sign_extend(read_number(cursor, 1), 8)
        self.line_range = read_number(cursor, 1)
        self.opcode_base = read_number(cursor, 1)
        self.operand_counts = read_bytes(cursor, self.opcode_base - 1)
        self.check(self.line_range != 0)
        if unit.version == 5:
            self.folders = self.read_paths()
            self.files = self.read_paths()
        else:
            self.read_older_paths()
        cursor.offset = start
        self.check(skip(cursor, length))
        return 1

    def read_paths(self) -> list[tuple[bytes, int]]:
        cursor, unit = self.cursor, cython.address(self.unit)
        fields = []
        for _ in range(read_number(cursor, 1)):
            content = read_uleb(cursor)
            fields.append((content, read_uleb(cursor)))
        count = read_uleb(cursor)
        self.check(count <= cursor.end - cursor.offset)
        paths = []
        for _ in range(count):
            name, folder = b"", 0
            for content, form in fields:
                attribute = Attribute(0, cython.NULL, content, min(form, 0xFFFF))
                read_value(self.sections, unit, cursor, cython.address(attribute))
                self.check(True)
                if content == dwarf.LNCT_PATH:
                    text = string_of(self.sections, unit, cython.address(attribute))
                    name = text_to_bytes(text) if text else b""
                elif content == LNCT_DIRECTORY_INDEX:
                    folder = int(attribute.value)
            paths.append((name, folder))
        return paths

    def read_older_paths(self) -> cython.int:
        self.folders, self.files = [(b"", 0)], [(b"", 0)]  # Both are numbered from 1.
        while path := text_to_bytes(read_text(self.cursor)):
            self.folders.append((path, 0))
        while path := text_to_bytes(read_text(self.cursor)):
            self.files.append((path, read_uleb(self.cursor)))
            for _ in range(2):  # Its time and size.
                read_uleb(self.cursor)
        return 0

    def run(self) -> cython.int:
        cursor = self.cursor
        self.address, self.file, self.line = 0, 1, 1
        while cursor.offset < cursor.end:
            opcode = read_number(cursor, 1)
            if opcode >= self.opcode_base:
                opcode -= self.opcode_base
                self.address += opcode // self.line_range * self.instruction_size
                self.line += self.line_base + opcode % self.line_range
                self.add_row(False)
            elif opcode:
                self.run_standard(opcode)
            else:
                self.run_extended()
        return self.check(True)

    def run_standard(self, opcode: u64) -> cython.int:
        if opcode == dwarf.LNS_COPY:
            self.add_row(False)
        elif opcode == dwarf.LNS_ADVANCE_PC:
            self.address += read_uleb(self.cursor) * self.instruction_size
        elif opcode == dwarf.LNS_ADVANCE_LINE:
            self.line += read_sleb(self.cursor)
        elif opcode == dwarf.LNS_SET_FILE:
            self.file = read_uleb(self.cursor)
        elif opcode == dwarf.LNS_CONST_ADD_PC:
            self.address += (255 - self.opcode_base) // self.line_range * self.instruction_size
        elif opcode == dwarf.LNS_FIXED_ADVANCE_PC:
            self.address += read_number(self.cursor, 2)
        else:
            for _ in range(self.operand_counts[opcode - 1]):
                read_uleb(self.cursor)
        return 0

    def run_extended(self) -> cython.int:
        size = read_uleb(self.cursor)
        opcode = read_number(self.cursor, 1) if size else 0
        if opcode == dwarf.LNE_SET_ADDRESS:
            self.check(size <= 9)
            self.address = read_number(self.cursor, size - 1)
        elif size:
            skip(self.cursor, size - 1)
        if opcode == dwarf.LNE_END_SEQUENCE:
            self.add_row(True)
            self.address, self.file, self.line = 0, 1, 1
        return 0


@cython.final
@cython.cclass
class LineRows(LineProgram):
    rows: list[tuple[int, int, bytes, int]]
    starts: Container[int] | None
    # The row that the next one ends, if it is in the same sequence.
    is_open: cython.bint
    row_start: u64
    row_file: u64
    row_line: u64
    is_dropped: cython.bint

    def __init__(self, sections: Sections, starts: Container[int] | None) -> None:
        super().__init__(sections)
        self.rows, self.starts = [], starts

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_row(self, is_last: cython.bint) -> cython.int:
        if not self.is_open:
            self.is_dropped = not self.address
        elif self.row_start < self.address and not self.is_dropped:
            self.keep_row()
        self.is_open = not is_last
        self.row_start, self.row_file, self.row_line = self.address, self.file, self.line
        return 0

    @cython.cfunc
    def keep_row(self) -> cython.int:
        if self.starts is None or self.row_start in self.starts:
            name = self.files[self.row_file][0] if self.row_file < len(self.files) else b""
            self.rows.append((self.row_start, self.address, name, self.row_line))
        return 0
