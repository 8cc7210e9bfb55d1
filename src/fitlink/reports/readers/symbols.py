"""Reading a linked file's symbol table into a report's."""

import cython
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.native.bytes import find_byte, read16, read32, read64, starts_with
from cython.cimports.fitlink.native.types import Bytes, Index, Span, u8, u64
from cython.cimports.fitlink.reports import item_kinds
from cython.cimports.fitlink.reports.rows import NO_SECTION, RowTable, row_at, symbol_kind

from fitlink.elf.image import Image
from fitlink.targets.cpus import cpu_of


def read_symbols(image: Image) -> RowTable:
    """A row's section is its index in the file less one. A stripped file has its dynamic ones.

    An object's common symbols follow one another in a section after its last.
    """
    tables = {each.type: each for each in image.sections}
    table = tables.get(elf.SHT_SYMTAB) or tables.get(elf.SHT_DYNSYM)
    if not table:
        return RowTable()
    extension = tables.get(elf.SHT_SYMTAB_SHNDX)
    entries = _span(image.contents(table))
    names = _span(image.contents(image.linked_section(table)))
    indexes = _span(image.contents(extension)) if extension else Span(cython.NULL, 0)
    thread_data: u64 = {each.type: each.address for each in image.segments}.get(elf.PT_TLS, 0)
    code_bit: u64 = cpu_of(image).code_bit
    wide: cython.bint = image.word_size == 8
    width: u64 = 24 if wide else 16

    found = RowTable(image)
    common_size: u64 = 0
    for i in range(entries.size // width):
        entry = entries.data + i * width
        info: u8 = entry[4 if wide else 12]
        section: Index = read16(entry + (6 if wide else 14))
        address: u64 = read64(entry + 8) if wide else read32(entry + 4)
        size: u64 = read64(entry + 16) if wide else read32(entry + 8)
        if section == elf.SHN_XINDEX and i < indexes.size // 4:
            section = read32(indexes.data + 4 * i)
        elif section == elf.SHN_ABS and info & 15 == elf.STT_OBJECT:
            section = cython.cast(Index, NO_SECTION) + 1
        elif section == elf.SHN_COMMON:
            section, address = len(image.sections), common_size
            common_size += size
        elif section >= elf.SHN_LORESERVE:
            continue
        kind: u8 = symbol_kind(info & 15, size)
        if not section or kind == item_kinds.LABEL:
            continue
        name = _name_at(names, read32(entry))
        if not name.data:
            raise image.damaged("a name lies outside its string table")
        if not name.size or starts_with(name.data, b".L"):
            continue
        if info & 15 == elf.STT_TLS:
            address += thread_data
        elif kind == item_kinds.FUNCTION:
            address &= ~code_bit
        found.add(section - 1, address, size, name, kind).binding = info >> 4
    found.sort()
    return found


def move_symbols(
    symbols: RowTable, places: dict[int, tuple[int, int, int]], moved: RowTable
) -> None:
    """Copy an object's symbols. Each section's place is a new section, an address and a size."""
    for i in range(symbols.vector.count):
        row = row_at(symbols, i)
        section, start, size = places.get(row.section, (0, 0, 0))
        if row.address < size:
            name = Span(moved.arena.copy(row.name.data, row.name.size + 1), row.name.size)
            moved.add(section, start + row.address, row.size, name, row.kind).binding = row.binding


@cython.cfunc
def _span(data: object) -> Span:
    """Of a memoryview of the image, whose bytes live as long as it does."""
    buffer = PyMemoryView_GET_BUFFER(data)
    return Span(cython.cast(Bytes, buffer.buf), buffer.len)


@cython.cfunc
@cython.exceptval(check=False)
def _name_at(names: Span, offset: u64) -> Span:
    if offset >= names.size:
        return Span(cython.NULL, 0)
    end = cython.cast(Bytes, find_byte(names.data + offset, 0, names.size - offset))
    return Span(names.data + offset, end - names.data - offset) if end else Span(cython.NULL, 0)
