"""The lines of source at chosen addresses, without making an object for every row of the table."""

from __future__ import annotations

from collections.abc import Container

import cython
from cython.cimports.fitlink.dwarf.line_program import LineProgram
from cython.cimports.fitlink.dwarf.sections import LINE, Sections
from cython.cimports.fitlink.native.types import u64


def first_lines(sections: Sections, starts: Container[int]) -> dict[int, tuple[bytes, int]]:
    """The file's name and the line of each row that starts at one of these addresses."""
    program: FirstLines = FirstLines(sections, starts)
    while program.unit.end < sections.spans[LINE].size:
        if program.open(program.unit.end):
            program.run()
    return program.found


@cython.final
@cython.cclass
class FirstLines(LineProgram):
    starts: Container[int]
    found: dict[int, tuple[bytes, int]]
    # The row that the next one ends, if it is in the same sequence.
    is_open: cython.bint
    row_start: u64
    row_file: u64
    row_line: u64
    is_dropped: cython.bint
    previous_end: u64

    def __init__(self, sections: Sections, starts: Container[int]) -> None:
        super().__init__(sections)
        self.starts, self.found = starts, {}

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_row(self, is_last: cython.bint) -> cython.int:
        start = self.row_start
        if self.is_open and start < self.address:
            # The rows of code that the link dropped run on from address 0, over whatever is there.
            self.is_dropped = not start or (self.is_dropped and start == self.previous_end)
            self.previous_end = self.address
            if self.row_line and not self.is_dropped and start in self.starts:
                name = self.files[self.row_file][0] if self.row_file < len(self.files) else b""
                if name:
                    self.found[start] = name, self.row_line
        self.is_open = not is_last
        self.row_start, self.row_file, self.row_line = self.address, self.file, self.line
        return 0
