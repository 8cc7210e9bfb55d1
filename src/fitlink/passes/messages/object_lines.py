"""The line tables of one object, whether or not the link has given its sections addresses."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.crel import has_implicit_addends
from cython.cimports.fitlink.elf.view import (
    HeaderRef,
    ViewRef,
    contents_of,
    damaged,
    header_at,
    string_in,
    widen_relocations,
)
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.native.bytes import copy_bytes, fits, span_of, text_to_bytes, to_bytes
from cython.cimports.fitlink.native.types import Index, Span, u64
from cython.cimports.fitlink.targets.relocate import Relocator, encode, is_absolute

from fitlink.diagnostics import show
from fitlink.dwarf.sections import Sections
from fitlink.elf.compression import CompressedSection

LINE_TABLES = b".debug_line"
WANTED = (LINE_TABLES, b".debug_line_str", b".debug_str")


def line_sections(relocator: Relocator, number: Index) -> tuple[Sections, dict[int, int]]:
    """In an object every section starts at 0. Also return where each is put, by its index."""
    file = relocator.graph.objects + number
    view = cython.address(file.view)
    starts: dict[int, int] = {}
    end: u64 = 1  # Address 0 stands for code that was dropped.
    contents: dict[bytes, bytes] = {}
    tables: list[Index] = []
    for index in range(1, view.section_count if file.relocatable else 0):
        header = view.headers + index
        if header.flags & elf.SHF_EXECINSTR:
            starts[index] = end
            end += header.size
        elif header.type in (elf.SHT_REL, elf.SHT_RELA, elf.SHT_CREL):
            if _plain_name(view, header_at(view, header.info)) == LINE_TABLES:
                tables.append(index)
        elif (name := _plain_name(view, header)) in WANTED and name not in contents:
            contents[name] = _contents(view, header)
    if len(tables) == 1 and LINE_TABLES in contents:
        table = view.headers + tables[0]
        contents[LINE_TABLES] = _relocated(relocator, view, table, contents[LINE_TABLES], starts)
    else:
        contents.clear()
    return Sections(contents, show(text_to_bytes(view.label))), starts


@cython.cfunc
def _plain_name(view: ViewRef, header: HeaderRef) -> bytes:
    name = text_to_bytes(string_in(view, view.section_names, header.name))
    return name.replace(b".zdebug", b".debug")


@cython.cfunc
def _contents(view: ViewRef, header: HeaderRef) -> bytes:
    span = cython.declare(Span)
    contents_of(view, header, cython.address(span))
    name = text_to_bytes(string_in(view, view.section_names, header.name))
    data = to_bytes(span.data, span.size)
    if header.flags & elf.SHF_COMPRESSED or name.startswith(b".zdebug"):
        place = show(text_to_bytes(view.label))
        return CompressedSection(name, data, view.word_size, place).contents()
    return data


@cython.cfunc
def _relocated(
    relocator: Relocator, view: ViewRef, table: HeaderRef, data: bytes, starts: dict[int, int]
) -> bytes:
    """Return nothing if a relocation is neither a plain address nor a term of a difference."""
    arena = relocator.graph.arena
    count: Index = 0
    rows = widen_relocations(arena, view, table, cython.address(count))
    size: u64 = len(data)
    copy = arena.copy(span_of(data).data, size)
    for i in range(count):
        row = rows + i
        howto = relocator.table.rows + (row.type if row.type < relocator.table.public_count else 0)
        if row.symbol >= view.symbol_count or not fits(row.offset, howto.size, size):
            damaged(view, "a relocation of a line table is malformed")
        addend = row.addend
        if has_implicit_addends(table.type, view.image.data + table.offset):
            addend = relocator.implicit_addend(howto, copy + row.offset)
        symbol = view.symbols + row.symbol
        if symbol.section == elf.SHN_XINDEX:
            return b""
        start: u64 = starts.get(symbol.section, 0)
        value: u64 = start + symbol.value + addend
        place = copy + row.offset
        if howto.subject == kinds.SYMBOL and howto.flags & kinds.PLAIN and is_absolute(howto):
            encode(howto, place, value)
        elif field := relocator.add_label(howto.type, to_bytes(place, howto.size), value):
            copy_bytes(place, span_of(field).data, howto.size)
        else:
            return b""
    return to_bytes(copy, size)
