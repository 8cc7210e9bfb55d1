"""The debug sections of one object, as if it were linked alone and its code had not been edited.

Each edited section has a range of made-up addresses in `Moves`. Any other address is 0.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, symbol_of
from cython.cimports.fitlink.native.bytes import copy_bytes, fits, text_to_bytes, to_bytes
from cython.cimports.fitlink.native.cursor import Cursor, CursorRef, read_number, read_uleb
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, u64
from cython.cimports.fitlink.shrink.debug_info.tables import AS_LEB128
from cython.cimports.fitlink.shrink.moves import Moves

CORRECTED = (b"info", b"line", b"frame", b"aranges", b"ranges", b"rnglists", b"loc", b"loclists")
NAMES = (b".eh_frame", *[b".debug_" + name for name in (*CORRECTED, b"abbrev", b"addr")])


def read_tables(moves: Moves, file: Index) -> dict[bytes, "Table"]:
    """Return nothing if the object describes no edited code."""
    graph = moves.graph
    members: dict[bytes, list[int]] = {name: [] for name in NAMES}
    bases: dict[int, int] = {}  # Where each section starts, among those of its name.
    sizes = dict.fromkeys(NAMES, 0)
    is_affected: cython.bint = False
    first: Index = graph.objects[file].first_section
    for number in range(first, first + graph.objects[file].section_count):
        section = graph.sections + number
        is_table = not section.flags & elf.SHF_ALLOC or section.state & kinds.UNWIND
        if not is_table or not section.state & kinds.LIVE or not section.data:
            continue
        name = text_to_bytes(section.name)
        name = b".debug_line" if name.startswith(b".debug_line.") else name
        if name in members:
            members[name].append(number)
            bases[number] = sizes[name]
            sizes[name] += section.size
            is_affected = is_affected or _names_edited_code(moves, number)
    if not is_affected:
        return {}
    return {name: Table(moves, members[name], bases, sizes[name]) for name in NAMES}


@cython.cfunc
def _names_edited_code(moves: Moves, number: Index) -> cython.bint:
    section = moves.graph.sections + number
    for i in range(section.relocation_count):
        symbol = symbol_of(moves.graph, section, section.relocations + i)
        if moves.has_moved(moves.graph.symbols[symbol].section):
            return True
    return False


class Table:
    """All of an object's sections of one name. Reading does not see the corrections."""

    def __init__(self, moves: Moves, members: list[int], bases: dict[int, int], size: u64) -> None:
        self.moves, self.members, self.size = moves, members, size
        self.arena = Arena()
        self.corrected: Bytes = self.arena.allocate(size)
        # For each byte with a relocation, one more than the address that the first one names.
        self.named: Indices = cython.cast(Indices, self.arena.allocate(size * cython.sizeof(Index)))
        resolved = self.arena.allocate(size)
        number: Index
        for number in members:
            section = moves.graph.sections + number
            base: u64 = bases[number]
            copy_bytes(self.corrected + base, section.data, section.size)
            copy_bytes(resolved + base, section.data, section.size)
            _resolve(moves, number, bases, resolved + base, self.named + base)
        self.resolved = to_bytes(resolved, size)

    def open(self, cursor: CursorRef, offset: u64) -> cython.void:
        data = cython.cast(Bytes, cython.cast(cython.p_char, self.resolved))
        cursor[0] = Cursor(data, min(offset, self.size), self.size, False)

    def is_relocated(self, offset: u64) -> cython.bint:
        return offset < self.size and self.named[offset] != 0

    def address_at(self, offset: u64) -> u64:
        return self.named[offset] - 1 if self.is_relocated(offset) else 0

    def store(self, offset: u64, end: u64, value: u64, is_leb128: cython.bint) -> u64:
        """Write a number in a field that has been read, and return as much of it as fits.

        Only a distance to a section's end can fail to, and then it falls short by some padding.
        """
        width: u64 = 7 if is_leb128 else 8
        if (end - offset) * width < 64:
            value = min(value, (cython.cast(u64, 1) << (end - offset) * width) - 1)
        rest = value
        for at in range(offset, end):
            self.corrected[at] = rest & 0x7F | (0x80 if at + 1 < end else 0) if is_leb128 else rest
            rest >>= width
        return value

    def correct(self, cursor: CursorRef, size: u64, base: u64) -> u64:
        """Read a distance from an address, and correct it. Return it as it was."""
        offset = cursor.offset
        distance = read_uleb(cursor) if size == AS_LEB128 else read_number(cursor, size)
        if base and not cursor.failed and not self.is_relocated(offset):
            new = self.moves.new_address(base + distance) - self.moves.new_address(base)
            self.store(offset, cursor.offset, new, size == AS_LEB128)
        return distance

    def write_back(self) -> None:
        graph: Graph = self.moves.graph
        data = self.corrected
        number: Index
        for number in self.members:
            size = graph.sections[number].size
            copy_bytes(graph.fill_section(number, size), data, size)
            data += size


@cython.cfunc
def _resolve(
    moves: Moves, number: Index, bases: dict[int, int], data: Bytes, named: Indices
) -> None:
    graph, table = moves.graph, moves.relocator.table
    section = graph.sections + number
    for i in range(section.relocation_count):
        row = section.relocations + i
        if not 0 < row.type < table.public_count or row.offset >= section.size:
            continue
        symbol = graph.symbols + symbol_of(graph, section, row)
        value: u64 = 0
        if moves.has_moved(symbol.section):
            value = moves.made_up_address(symbol.section, symbol.value + row.addend)
        elif not graph.sections[symbol.section].flags & (elf.SHF_ALLOC | elf.SHF_MERGE):
            value = bases.get(symbol.section, 0) + symbol.value + row.addend & 0xFFFF_FFFF
        size = table.rows[row.type].size
        if not named[row.offset]:
            named[row.offset] = value + 1
            # One of a pair gives a difference, which is left as the assembler wrote it.
            is_paired = i + 1 < section.relocation_count and row[1].offset == row.offset
            if size in (4, 8) and not is_paired and fits(row.offset, size, section.size):
                copy_bytes(data + row.offset, cython.address(value), size)
