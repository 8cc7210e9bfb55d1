"""Running the programs of .debug_line, which give each address a line of source (section 6.2)."""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.forms import Attribute, read_value, string_of
from cython.cimports.fitlink.dwarf.sections import LINE, TO_THE_END, Sections
from cython.cimports.fitlink.dwarf.units import Unit, open_body, read_header, refuse
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import text_to_bytes
from cython.cimports.fitlink.native.cursor import (
    Cursor,
    CursorRef,
    read_bytes,
    read_number,
    read_sleb,
    read_text,
    read_uleb,
    skip,
)
from cython.cimports.fitlink.native.types import Bytes, i64, u64


def line_rows(sections: Sections) -> list[tuple[int, int, bytes, int]]:
    """The start and end of each run of addresses, with its file's name and its line."""
    program = LineProgram(sections)
    while program.unit.end < sections.spans[LINE].size:
        if read_header(sections, cython.address(program.unit), LINE, program.unit.end):
            program.read_header()
            program.run()
    return program.rows


@cython.final
@cython.cclass
class LineProgram:
    sections: Sections
    unit: Unit
    body: Cursor
    cursor: CursorRef
    rows: list[tuple[int, int, bytes, int]]
    # From the header:
    files: list[bytes]
    instruction_size: u64
    line_base: i64
    line_range: u64
    opcode_base: u64
    operand_counts: Bytes
    # The registers, and what they held at the last row of this sequence:
    address: u64
    file: u64
    line: u64
    previous: tuple[int, bytes, int] | None

    def __init__(self, sections: Sections) -> None:
        self.sections, self.cursor, self.rows = sections, cython.address(self.body), []

    @cython.cfunc
    def check(self, is_sound: cython.bint) -> None:
        if self.cursor.failed or not is_sound:
            refuse(self.sections, cython.address(self.unit), "a line table is malformed")

    @cython.cfunc
    def read_header(self) -> None:
        cursor, unit = self.cursor, cython.address(self.unit)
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
            self.read_paths()  # The folders.
            self.files = self.read_paths()
        else:
            self.files = self.read_older_paths()
        cursor.offset = start
        self.check(skip(cursor, length))

    @cython.cfunc
    def read_paths(self) -> list[bytes]:
        cursor, unit = self.cursor, cython.address(self.unit)
        fields = []
        for _ in range(read_number(cursor, 1)):
            content = read_uleb(cursor)
            fields.append((content, read_uleb(cursor)))
        count = read_uleb(cursor)
        self.check(count <= cursor.end - cursor.offset)
        paths = []
        for _ in range(count):
            for content, form in fields:
                attribute = Attribute(0, cython.NULL, content, min(form, 0xFFFF))
                read_value(self.sections, unit, cursor, cython.address(attribute))
                self.check(True)
                if content == dwarf.LNCT_PATH:
                    text = string_of(self.sections, unit, cython.address(attribute))
                    paths.append(text_to_bytes(text) if text else b"")
        return paths

    @cython.cfunc
    def read_older_paths(self) -> list[bytes]:
        while read_text(self.cursor)[0]:  # The folders.
            pass
        paths = [b""]  # Files are numbered from 1.
        while path := text_to_bytes(read_text(self.cursor)):
            paths.append(path)
            for _ in range(3):  # Its folder, time and size.
                read_uleb(self.cursor)
        return paths

    @cython.cfunc
    def run(self) -> None:
        cursor = self.cursor
        self.begin_sequence()
        while cursor.offset < cursor.end:
            opcode = read_number(cursor, 1)
            if opcode >= self.opcode_base:
                opcode -= self.opcode_base
                self.address += opcode // self.line_range * self.instruction_size
                self.line += self.line_base + opcode % self.line_range
                self.add_row()
            elif opcode:
                self.run_standard(opcode)
            else:
                self.run_extended()
        self.check(True)

    @cython.cfunc
    def run_standard(self, opcode: u64) -> None:
        if opcode == dwarf.LNS_COPY:
            self.add_row()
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

    @cython.cfunc
    def run_extended(self) -> None:
        size = read_uleb(self.cursor)
        opcode = read_number(self.cursor, 1) if size else 0
        if opcode == dwarf.LNE_SET_ADDRESS:
            self.check(size <= 9)
            self.address = read_number(self.cursor, size - 1)
        elif size:
            skip(self.cursor, size - 1)
        if opcode == dwarf.LNE_END_SEQUENCE:
            self.add_row()
            self.begin_sequence()

    @cython.cfunc
    def begin_sequence(self) -> None:
        self.address, self.file, self.line, self.previous = 0, 1, 1, None

    @cython.cfunc
    def add_row(self) -> None:
        """A row lasts up to the address of the next."""
        if self.previous is not None and self.previous[0] < self.address:
            start, file, line = self.previous
            self.rows.append((start, self.address, file, line))
        name = self.files[self.file] if self.file < len(self.files) else b""
        self.previous = self.address, name, self.line
