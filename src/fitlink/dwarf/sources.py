"""The source file of each run of code and of each variable.

Code goes by the line tables (section 6.2), and a variable by the file that declares it (2.14).
Neither depends on the name of a unit, which after LTO is no source file's.

Linkers give the address 0 to what they drop, and firmware may really start there. So whatever
claims to be at 0 is kept apart, for a caller that knows the symbols to choose from.
"""

import posixpath

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.entries import (
    EntryReader,
    EntryReaderRef,
    find_attribute,
    read_next,
    read_root,
)
from cython.cimports.fitlink.dwarf.forms import AttributeRef, string_of, table_entry
from cython.cimports.fitlink.dwarf.line_program import LineProgram
from cython.cimports.fitlink.dwarf.sections import ADDR, INFO, Sections
from cython.cimports.fitlink.dwarf.sources import (
    AT_ABSTRACT_ORIGIN,
    AT_COMP_DIR,
    AT_DECL_FILE,
    AT_LOCATION,
    AT_STMT_LIST,
    OP_ADDR,
    OP_ADDRX,
    OP_PLUS_UCONST,
    Declaration,
    DeclarationRef,
    DeclarationVector,
    SourceRun,
    SourceRunRef,
    SourceRunVector,
    SourceRunVectorRef,
)
from cython.cimports.fitlink.dwarf.units import Unit, UnitRef, read_header
from cython.cimports.fitlink.native.bytes import text_to_bytes
from cython.cimports.fitlink.native.cursor import Cursor, read_number, read_uleb
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.types import Index, Words, u32, u64

LONGEST_CHAIN = cython.declare(Index, 8)  # Of entries that complete others, lest one be a cycle.


class SourceFiles(LineProgram):
    """`code` and `variables` are sorted by address. The first of `paths` stands for no file."""

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self.paths, self.numbers = [b""], {b"": 0}
        self.sequences_at_zero: list[list[tuple[int, int, int]]] = []  # Starts, ends and sources.
        self.variables_at_zero: list[tuple[bytes, int]] = []  # Names and sources.
        self.code: SourceRunVector
        self.variables: SourceRunVector
        self.declarations: DeclarationVector
        self.latest: SourceRun
        self.in_sequence: bool
        self.from_zero: bool

        reader = cython.cast(EntryReaderRef, sections.arena.allocate(cython.sizeof(EntryReader)))
        unit = cython.declare(Unit)
        unit.end = 0
        self.seen: set[int] = set()  # Line tables, which units may share.
        while unit.end < sections.spans[INFO].size:
            found = read_header(sections, cython.address(unit), INFO, unit.end)
            is_wanted: cython.bint = found and unit.type != dwarf.UT_TYPE
            if is_wanted and read_root(sections, reader, cython.address(unit), True):
                self.read_unit(reader)
        self.add_variables()
        self.sort(cython.address(self.code))
        self.sort(cython.address(self.variables))

    def read_unit(self, reader: EntryReaderRef) -> cython.int:
        table = find_attribute(reader, AT_STMT_LIST)
        if not table or not self.open(table.value):
            return 0
        folder = find_attribute(reader, AT_COMP_DIR)
        text = string_of(self.sections, cython.address(reader.unit), folder or table)
        self.unit_folder = text_to_bytes(text) if text else b""
        self.sources: list[int | None] = [None] * len(self.files)
        if table.value not in self.seen:
            self.seen.add(table.value)
            self.in_sequence = False
            self.run()
        while read_next(self.sections, reader):
            tag = reader.abbreviation.tag
            if tag == dwarf.TAG_VARIABLE or (
                tag == dwarf.TAG_MEMBER and find_attribute(reader, dwarf.AT_DECLARATION)
            ):
                self.add_declaration(reader)
        return 0

    def source_of(self, file: u64) -> Index:
        """Most of a unit's files hold only types, so a path is made when it is first needed."""
        if file >= len(self.sources):
            return 0
        number = self.sources[file]
        if number is None:
            name, position = self.files[file]
            folder = self.folders[position][0] if position < len(self.folders) else b""
            base = self.unit_folder if position or not folder else b""  # DWARF 5 lists it first.
            path = join_path(base, folder, name) if name else b""
            number = self.sources[file] = self.numbers.setdefault(path, len(self.paths))
            if number == len(self.paths):
                self.paths.append(path)
        return number

    def add_row(self, is_last: cython.bint) -> cython.int:
        source: Index = 0 if is_last else self.source_of(self.file)
        if not self.in_sequence:
            self.from_zero = self.address == 0
            if self.from_zero:
                self.sequences_at_zero.append([])
        elif is_last or source != self.latest.source:
            self.latest.end = self.address
            if self.from_zero:
                run = self.latest.start, self.latest.end, self.latest.source
                self.sequences_at_zero[len(self.sequences_at_zero) - 1].append(run)
            elif self.latest.start < self.latest.end:
                self.add_run(cython.address(self.code), self.latest)
        else:
            return 0
        self.latest, self.in_sequence = SourceRun(self.address, 0, source), not is_last
        return 0

    def add_declaration(self, reader: EntryReaderRef) -> cython.int:
        unit = cython.address(reader.unit)
        row = Declaration(reader.offset, 0, 0, cython.NULL, 0, False)
        for i in range(reader.attributes.count):
            attribute = reader.attributes.data + i
            if attribute.name == AT_DECL_FILE:
                row.source = self.source_of(attribute.value)
            elif attribute.name == dwarf.AT_NAME:
                row.name = string_of(self.sections, unit, attribute)
            elif attribute.name == AT_LOCATION and attribute.data:
                _read_location(self.sections, unit, attribute, cython.address(row))
            elif attribute.name in (dwarf.AT_SPECIFICATION, AT_ABSTRACT_ORIGIN):
                if attribute.form == dwarf.FORM_REF_ADDR:
                    row.origin = attribute.value
                elif dwarf.FORM_REF1 <= attribute.form <= dwarf.FORM_REF_UDATA:
                    row.origin = unit.offset + attribute.value
        rows = cython.address(self.declarations)
        added = push(self.sections.arena, rows, cython.sizeof(Declaration))
        rows.data[added] = row
        return 0

    def add_variables(self) -> cython.int:
        """A definition leaves out what its declaration says. After LTO, that is in another unit."""
        for i in range(self.declarations.count):
            row = self.declarations.data + i
            if not row.has_address:
                continue
            origin = self.declaration_at(row.origin)
            for _ in range(LONGEST_CHAIN):
                if origin:
                    row.source, row.name = row.source or origin.source, row.name or origin.name
                    origin = self.declaration_at(origin.origin)
            if row.address:
                self.add_run(cython.address(self.variables), SourceRun(row.address, 0, row.source))
            elif row.name:
                self.variables_at_zero.append((text_to_bytes(row.name), row.source))
        return 0

    def declaration_at(self, offset: u64) -> DeclarationRef:
        low: Index = 0
        high: Index = self.declarations.count
        while low < high:
            middle: Index = low + (high - low) // 2
            if self.declarations.data[middle].offset == offset:
                return self.declarations.data + middle
            if self.declarations.data[middle].offset < offset:
                low = middle + 1
            else:
                high = middle
        return cython.cast(DeclarationRef, cython.NULL)

    def add_run(self, runs: SourceRunVectorRef, run: SourceRun) -> cython.int:
        added = push(self.sections.arena, runs, cython.sizeof(SourceRun))
        runs.data[added] = run
        return 0

    def sort(self, runs: SourceRunVectorRef) -> cython.int:
        arena = self.sections.arena
        order = cython.cast(Words, arena.allocate(runs.count * cython.sizeof(u64)))
        for i in range(runs.count):
            order[i] = runs.data[i].start << 32 | i
        order = sort_by_high_half(arena, order, runs.count)
        for i in range(runs.count):
            position = cython.cast(u32, order[i])
            order[i] = runs.data[position].start >> 32 << 32 | position
        order = sort_by_high_half(arena, order, runs.count)
        moved = cython.cast(SourceRunRef, arena.allocate(runs.count * cython.sizeof(SourceRun)))
        for i in range(runs.count):
            moved[i] = runs.data[cython.cast(u32, order[i])]
        runs.data, runs.capacity = moved, runs.count
        return 0


@cython.cfunc
@cython.exceptval(-1)
def _read_location(
    sections: Sections, unit: UnitRef, attribute: AttributeRef, row: DeclarationRef
) -> cython.int:
    """Only an address, with an offset if the compiler merged variables, says where one is kept."""
    expression = Cursor(attribute.data, 0, attribute.value, False)
    cursor = cython.address(expression)
    operation = read_number(cursor, 1)
    if operation == OP_ADDR:
        row.address = read_number(cursor, unit.address_size)
    elif operation == OP_ADDRX:
        row.address = table_entry(sections, unit, ADDR, unit.addr_base, read_uleb(cursor))
    else:
        return 0
    if cursor.offset < cursor.end:
        if read_number(cursor, 1) != OP_PLUS_UCONST or not row.address:
            return 0
        row.address += read_uleb(cursor)
    row.has_address = cursor.offset == cursor.end and not cursor.failed
    return 0


def join_path(*parts: bytes) -> bytes:
    """A compiler that ran on Windows wrote its paths, whichever host reads them."""
    is_rooted = [part[1:3] in (b":/", b":\\") or part.startswith(b"\\\\") for part in parts]
    if any(is_rooted):
        last = len(parts) - 1 - is_rooted[::-1].index(True)
        parts = tuple([part.replace(b"\\", b"/") for part in parts[last:]])
    return posixpath.normpath(posixpath.join(*parts))
