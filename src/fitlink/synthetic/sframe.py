""".sframe, the table for stack tracers (binutils, "The SFrame Format", versions 1 to 3).

A table is a header, an index with an entry (FDE) for each function, and the rows (FREs) that say
where each function's caller is. A tracer reads one table, by binary search. So the inputs' tables
are taken apart, and those functions that reach the output are put into one, in order of address.

Rows are alike in all versions, and are copied as they are. The output has the latest version of
any input.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.validate import refuse_section
from cython.cimports.fitlink.elf.view import (
    HeaderRef,
    Rela,
    RelaRef,
    ViewRef,
    contents_of,
    damaged,
    widen_relocations,
)
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, ObjectRef, address_in, defining_section
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import (
    copy_bytes,
    fits,
    read16,
    read32,
    to_bytes,
    write16,
    write32,
    write64,
)
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.types import Bytes, Index, Span, Words, i32, i64, u8, u32, u64
from cython.cimports.fitlink.synthetic.sframe import (
    FunctionEntry,
    FunctionEntryRef,
    FunctionEntryVector,
)
from cython.cimports.fitlink.targets.relocate import HowtoRef, Relocator

from fitlink.diagnostics import error
from fitlink.elf.known import SHT_GNU_SFRAME
from fitlink.targets.base import Target

MAGIC = cython.declare(u32, 0xDEE2)
HEADER_SIZE = cython.declare(u64, 28)
ATTRIBUTES_SIZE = cython.declare(u64, 5)  # From version 3, part of an FDE lies before its rows.
SORTED = cython.declare(u8, 1)
FRAME_POINTER = cython.declare(u8, 2)
FROM_FIELD = cython.declare(u8, 4)  # A function's start is relative to its field, not the table.
SIGN = cython.declare(u32, 1 << 31)


@cython.final
@cython.cclass
class SFrame:
    """The inputs are read at once. Call `measure` when it is known what is live, then `finish`."""

    relocator: Relocator
    graph: Graph
    section: Index
    functions: FunctionEntryVector
    version: u8
    flags: u8  # Those that all inputs have.
    abi: u8
    convention: bytes  # The ABI and its two fixed offsets, as a header has them.

    def __init__(
        self, graph: Graph, target: Target, section: Index, places: list[tuple[int, int]]
    ) -> None:
        self.relocator, self.graph, self.section = target.relocator, graph, section
        self.flags = FRAME_POINTER | FROM_FIELD
        self.abi = target.cpu.sframe_abi
        self.convention = b""
        for file, index in places:
            self.read_section(self.graph.objects + cython.cast(Index, file), index)
        if self.version > 2 or self.flags & FROM_FIELD:  # Older readers do not know the type.
            self.graph.sections[section].type = SHT_GNU_SFRAME

    @cython.cfunc
    def read_section(self, file: ObjectRef, index: Index) -> cython.int:
        """A linker that does not know the format leaves several tables in one section."""
        view, contents = cython.address(file.view), cython.declare(Span)
        header = view.headers + index
        contents_of(view, header, cython.address(contents))
        count: Index = 0
        relocations: RelaRef = cython.NULL
        for i in range(1, view.section_count):
            table = view.headers + (index + i) % view.section_count  # It is usually the next.
            if table.type in (elf.SHT_RELA, elf.SHT_CREL) and table.info == index:
                relocations = widen_relocations(
                    self.graph.arena, view, table, cython.address(count)
                )
                break
        start: u64 = 0
        while start < contents.size:
            if not contents.data[start]:
                start += 1
                continue
            size = self.check_header(view, header, contents.data + start, contents.size - start)
            functions = read32(contents.data + start + 8)
            if functions > count:
                damaged(view, "a function in .sframe has no relocation")
            for i in range(functions):
                self.read_function(file, contents.data, start, i, relocations + i)
            relocations, count, start = relocations + functions, count - functions, start + size
        if count:
            damaged(view, "a relocation in .sframe is not for a function")
        return 0

    @cython.cfunc
    def check_header(self, view: ViewRef, header: HeaderRef, table: Bytes, room: u64) -> u64:
        """Return the size of the table."""
        if room < HEADER_SIZE or read16(table) != MAGIC:
            damaged(view, "a table in .sframe has no header")
        version, flags = table[2], table[3]
        if not 1 <= version <= 3:
            refuse_section(view, header, "has the SFrame version {}", version)
        if flags & ~(SORTED | FRAME_POINTER | FROM_FIELD):
            refuse_section(view, header, "has the SFrame flags {:#x}", flags)
        if table[4] != self.abi or not self.abi:
            refuse_section(view, header, "is for the SFrame ABI {}", table[4])
        if table[7]:
            refuse_section(view, header, "has an auxiliary SFrame header", 0)
        self.convention = self.convention or to_bytes(table + 4, 3)
        if self.convention != to_bytes(table + 4, 3):
            refuse_section(view, header, "differs from an earlier one in its fixed offsets", 0)
        self.version, self.flags = max(self.version, version), self.flags & flags
        index_end: u64 = read32(table + 20) + read32(table + 8) * _entry_size(version)
        rows_end: u64 = cython.cast(u64, read32(table + 24)) + read32(table + 16)
        if max(index_end, rows_end) > room - HEADER_SIZE:
            damaged(view, "a table in .sframe is cut short")
        return HEADER_SIZE + max(index_end, rows_end)

    @cython.cfunc
    def read_function(
        self, file: ObjectRef, contents: Bytes, start: u64, position: u64, relocation: RelaRef
    ) -> cython.int:
        view, table = cython.address(file.view), contents + start
        version = table[2]
        entry = table + HEADER_SIZE + read32(table + 20) + position * _entry_size(version)
        rules = self.relocator.table
        howto = rules.rows + (relocation.type if relocation.type < rules.public_count else 0)
        if contents + relocation.offset != entry or relocation.symbol >= view.symbol_count:
            damaged(view, "a relocation in .sframe is not for a function")
        if not relocation.symbol:  # A partial link dropped the code.
            return 0
        if not _is_distance(howto, _start_size(version)):
            damaged(view, "a function's start in .sframe is not a distance")
        added = push(self.graph.arena, cython.address(self.functions), cython.sizeof(FunctionEntry))
        function = self.functions.data + added
        function.symbol, function.addend = file.symbol_ids[relocation.symbol], relocation.addend
        function.code = defining_section(file, relocation.symbol)
        fields = entry + _start_size(version)
        function.size = read32(fields)
        rows = table + HEADER_SIZE + read32(table + 24)
        offset: u64 = read32(fields + 4)
        room: u64 = read32(table + 16)
        if version < 3:
            function.row_count, function.info = read32(fields + 8), fields[12]
            function.repeat_size = fields[13] if version == 2 else 0
        elif fits(offset, ATTRIBUTES_SIZE, room):
            fields, offset = rows + offset, offset + ATTRIBUTES_SIZE
            function.row_count, function.info = read16(fields), fields[2]
            function.more_info, function.repeat_size = fields[3], fields[4]
        else:
            damaged(view, "a function's rows lie outside .sframe")
        function.rows = rows + offset
        function.rows_size = _end_of_rows(view, function, rows, offset, room) - offset
        return 0

    def measure(self) -> None:
        """Keep the functions whose code is in the output, and was not folded into other code."""
        functions = self.functions.data
        count: Index = 0
        size: u64 = HEADER_SIZE
        if not self.graph.sections[self.section].state & kinds.LIVE:
            self.functions.count = 0
        for i in range(self.functions.count):
            code = functions[i].code
            is_kept: cython.bint = (
                code >= kinds.FIRST_SECTION
                and self.graph.sections[code].state & kinds.LIVE
                and self.graph.symbols[functions[i].symbol].section == code
            )
            # Version 3 cannot count more rows. A tracer then stops there, as for any unknown code.
            if is_kept and (self.version < 3 or functions[i].row_count <= 0xFFFF):
                functions[count] = functions[i]
                count += 1
                size += _entry_size(self.version) + functions[i].rows_size
                size += ATTRIBUTES_SIZE if self.version == 3 else 0
        if size >> 32:
            raise error("too-large", ".sframe would be over 4 GiB")
        self.functions.count = count
        if count:
            self.graph.fill_section(self.section, size)
        if count and self.relocator.relocatable:
            self.write(cython.NULL)
            self.add_relocations()

    def finish(self) -> None:
        """Write the table of a final link."""
        section, count = self.graph.sections + self.section, self.functions.count
        if not count or self.relocator.relocatable:
            return
        keys = cython.cast(Words, self.graph.arena.allocate(count * cython.sizeof(u64)))
        for i in range(count):
            function = self.functions.data + i
            offset = self.graph.symbols[function.symbol].value + function.addend
            distance: i64 = address_in(self.graph, function.code, offset) - section.address
            nearest: i64 = distance - section.size
            if distance != cython.cast(i32, distance) or nearest != cython.cast(i32, nearest):
                notes = ["a script can send .sframe to /DISCARD/"]
                raise error("out-of-range", "some code is over 2 GiB from .sframe", notes=notes)
            keys[i] = cython.cast(u64, cython.cast(u32, distance) ^ SIGN) << 32 | i
        self.write(sort_by_high_half(self.graph.arena, keys, count))

    @cython.cfunc
    def write(self, keys: Words) -> cython.int:
        """Each key is a function's distance and position. With none, the starts are left as 0."""
        table, count = self.graph.sections[self.section].data, self.functions.count
        version, entry_size = self.version, _entry_size(self.version)
        flags: u8 = FROM_FIELD if version == 3 else self.flags
        rows = table + HEADER_SIZE + count * entry_size
        offset: u64 = 0
        row_count: u32 = 0
        for i in range(count):
            function = self.functions.data
            function += cython.cast(Index, keys[i]) if keys else i
            entry = table + HEADER_SIZE + i * entry_size
            start: i64 = 0
            if keys:
                start = cython.cast(i32, keys[i] >> 32 ^ SIGN)
                start -= entry - table if flags & FROM_FIELD else 0
            fields = entry + _start_size(version)
            write32(fields, function.size)
            write32(fields + 4, offset)
            if version == 3:
                write64(entry, start)
                fields, offset = rows + offset, offset + ATTRIBUTES_SIZE
                write16(fields, function.row_count)
                fields[2], fields[3] = function.info, function.more_info
                fields[4] = function.repeat_size
            else:
                write32(entry, start)
                write32(fields + 8, function.row_count)
                fields[12] = function.info
                if version == 2:
                    fields[13] = function.repeat_size
            copy_bytes(rows + offset, function.rows, function.rows_size)
            offset += function.rows_size
            row_count += function.row_count
        write16(table, MAGIC)
        table[2], table[3] = version, flags | (SORTED if keys else 0)
        table[4], table[5], table[6] = self.convention[0], self.convention[1], self.convention[2]
        write32(table + 8, count)
        write32(table + 12, row_count)
        write32(table + 16, offset)
        write32(table + 24, count * entry_size)
        return 0

    @cython.cfunc
    def add_relocations(self) -> cython.int:
        """Make the table like an input's, with a relocation for each function's start."""
        kind: Index = 0
        while not _is_distance(self.relocator.table.rows + kind, _start_size(self.version)):
            kind += 1
        section, count = self.graph.sections + self.section, self.functions.count
        rows = cython.cast(RelaRef, self.graph.arena.allocate(count * cython.sizeof(Rela)))
        for i in range(count):
            function = self.functions.data + i
            offset = HEADER_SIZE + i * _entry_size(self.version)
            rows[i] = Rela(offset, kind, function.symbol, function.addend)
        section.relocations, section.relocation_count = rows, count
        section.state &= ~kinds.SYNTHETIC
        return 0


@cython.cfunc
@cython.exceptval(check=False)
def _entry_size(version: u8) -> u64:
    return 17 if version == 1 else 20 if version == 2 else 16


@cython.cfunc
@cython.exceptval(check=False)
def _start_size(version: u8) -> u64:
    return 8 if version == 3 else 4


@cython.cfunc
@cython.exceptval(check=False)
def _is_distance(howto: HowtoRef, size: u64) -> cython.bint:
    is_plain: cython.bint = howto.subject == kinds.SYMBOL and howto.flags & kinds.WHOLE
    return is_plain and howto.origin == kinds.FROM_PLACE and howto.size == size


@cython.cfunc
def _end_of_rows(
    view: ViewRef, function: FunctionEntryRef, rows: Bytes, offset: u64, room: u64
) -> u64:
    """A row is an offset in the function, a byte with a count and a size, and as many words."""
    if function.info & 15 > 2:
        damaged(view, "a function in .sframe has an unknown type of row")
    start_size = bit(function.info & 15)
    remaining = function.row_count
    while remaining and fits(offset, start_size + 1, room):
        info = rows[offset + start_size]
        offset += start_size + 1 + (info >> 1 & 15) * bit(info >> 5 & 3)
        remaining -= 1
    if remaining or offset > room:
        damaged(view, "a function's rows lie outside .sframe")
    return offset
