"""A checked view of an input file, in which ELF32 looks like ELF64.

ELF64's records are used where they lie, and ELF32's are widened into the arena, so the rest of the
linker is written once. String tables are checked to end in a zero, so any offset inside one starts
a C string.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf import crel
from cython.cimports.fitlink.elf.view import (
    ElfSymbol,
    ElfSymbolRef,
    Header,
    HeaderRef,
    Rela,
    RelaRef,
    ViewRef,
)
from cython.cimports.fitlink.native.bytes import fits, read16, read32, read64, text_to_bytes
from cython.cimports.fitlink.native.cursor import Cursor, read_number, read_sleb, read_uleb
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    Indices,
    Span,
    SpanRef,
    Text,
    i32,
    u64,
)

from fitlink.diagnostics import LinkError, damaged_elf, foreign_input, show

MOST_RECORDS = cython.declare(u64, 1 << 30)


def damaged(view: ViewRef, problem: Text) -> cython.int:
    raise damaged_elf(show(text_to_bytes(view.label)), show(problem))


def open_view(arena: Arena, view: ViewRef) -> cython.int:
    """Fill in a view whose label and image are set."""
    data = view.image.data
    if view.image.size < 52 or (data[4] == elf.ELFCLASS64 and view.image.size < 64):
        damaged(view, "the file header is cut short")
    if data[5] != elf.ELFDATA2LSB or data[4] not in (elf.ELFCLASS32, elf.ELFCLASS64):
        with cython.gil:
            raise _foreign(view)
    view.word_size = 4 * data[4]
    view.type = read16(data + 16)
    view.machine = read16(data + 18)
    view.flags = read32(data + 24 + 3 * view.word_size)
    _open_sections(arena, view)
    return _open_symbols(arena, view)


@cython.cfunc
def _foreign(view: ViewRef) -> LinkError:
    return foreign_input(show(text_to_bytes(view.label)), "not a little-endian ELF32 or ELF64 file")


def header_at(view: ViewRef, index: u64) -> HeaderRef:
    if index >= view.section_count:
        damaged(view, "a section index is out of range")
    return view.headers + index


def contents_of(view: ViewRef, header: HeaderRef, contents: SpanRef) -> cython.int:
    if not fits(header.offset, header.size, view.image.size):
        damaged(view, "a section runs past the end of the file")
    contents.data = view.image.data + header.offset
    contents.size = header.size
    return 0


def strings_at(view: ViewRef, index: u64, strings: SpanRef) -> cython.int:
    contents_of(view, header_at(view, index), strings)
    if strings.size and strings.data[strings.size - 1]:
        damaged(view, "a string table does not end in a zero")
    return 0


def is_in_relro(view: ViewRef, address: u64) -> cython.bint:
    """Whether a shared library makes an address read-only once it is relocated."""
    word: u64 = view.word_size
    start = _word(view, view.image.data + 24 + word)
    row_size: u64 = 8 + 6 * word
    count: u64 = read16(view.image.data + 32 + 3 * word)
    if not fits(start, count * row_size, view.image.size):
        return False
    for i in range(count):
        row = view.image.data + start + i * row_size
        first, size = _word(view, row + 2 * word), _word(view, row + 5 * word)
        if read32(row) == elf.PT_GNU_RELRO and address - first < size:
            return True
    return False


def widen_relocations(arena: Arena, view: ViewRef, header: HeaderRef, count: Indices) -> RelaRef:
    """Return a relocation section as `Rela` rows. Implicit addends are left as 0."""
    table = cython.declare(Span)
    contents_of(view, header, cython.address(table))
    if header.type == elf.SHT_CREL:
        return _expand_crel(arena, view, table, count)
    explicit: cython.bint = header.type == elf.SHT_RELA
    row_size: u64 = view.word_size * (3 if explicit else 2)
    if table.size % row_size or table.size // row_size > MOST_RECORDS:
        damaged(view, "a relocation section has a wrong size")
    count[0] = table.size // row_size
    if row_size == cython.sizeof(Rela):
        return cython.cast(RelaRef, table.data)
    rows = cython.cast(RelaRef, arena.allocate(count[0] * cython.sizeof(Rela)))
    for i in range(count[0]):
        source = table.data + i * row_size
        if view.word_size == 8:
            rows[i] = Rela(read64(source), read32(source + 8), read32(source + 12), 0)
        else:
            addend = cython.cast(i32, read32(source + 8)) if explicit else 0
            rows[i] = Rela(read32(source), source[4], read32(source + 4) >> 8, addend)
    return rows


@cython.cfunc
@cython.nogil
def _expand_crel(arena: Arena, view: ViewRef, table: Span, count: Indices) -> RelaRef:
    """Each row is stored as its difference from the one before, and the sums wrap at a word."""
    stream = Cursor(table.data, 0, table.size, False)
    cursor = cython.address(stream)
    head = read_uleb(cursor)
    if head >> crel.CREL_HEADER_BITS > min(table.size, MOST_RECORDS):
        damaged(view, "a relocation section has a wrong size")
    count[0] = head >> crel.CREL_HEADER_BITS
    rows = cython.cast(RelaRef, arena.allocate(count[0] * cython.sizeof(Rela)))
    flag_count: u64 = 3 if head & crel.CREL_HAS_ADDENDS else 2
    row = Rela(0, 0, 0, 0)
    for i in range(count[0]):
        first = read_number(cursor, 1)  # The whole number may have more than 64 bits.
        step: u64 = (first & 0x7F) >> flag_count
        if first & 0x80:
            step |= read_uleb(cursor) << (7 - flag_count)
        row.offset += step << (head & crel.CREL_SHIFT)
        if first & crel.CREL_NEW_SYMBOL:
            row.symbol += read_sleb(cursor)
        if first & crel.CREL_NEW_TYPE:
            row.type += read_sleb(cursor)
        if first & crel.CREL_NEW_ADDEND and head & crel.CREL_HAS_ADDENDS:
            row.addend += read_sleb(cursor)
        if view.word_size == 4:
            row.offset, row.addend = cython.cast(Index, row.offset), cython.cast(i32, row.addend)
        rows[i] = row
    if cursor.failed:
        damaged(view, "a relocation section is cut short")
    return rows


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _word(view: ViewRef, place: Bytes) -> u64:
    return read64(place) if view.word_size == 8 else read32(place)


@cython.cfunc
@cython.nogil
def _open_sections(arena: Arena, view: ViewRef) -> cython.int:
    data = view.image.data
    word: u64 = view.word_size
    start = _word(view, data + 24 + 2 * word)
    row_size: u64 = 16 + 6 * word
    if not start or not fits(start, row_size, view.image.size):
        damaged(view, "the section table is missing or cut short")
    # Values too large for the file header are kept in the first section header.
    count: u64 = read16(data + 36 + 3 * word) or _word(view, data + start + 8 + 3 * word)
    names: u64 = read16(data + 38 + 3 * word)
    if names == elf.SHN_XINDEX:
        names = read32(data + start + 8 + 4 * word)
    if count > MOST_RECORDS or not fits(start, count * row_size, view.image.size):
        damaged(view, "the section table runs past the end of the file")

    view.section_count = count
    view.headers = cython.cast(HeaderRef, data + start)
    if word == 4:
        view.headers = cython.cast(HeaderRef, arena.allocate(count * cython.sizeof(Header)))
        for i in range(count):
            row = cython.cast(Indices, data + start + i * row_size)
            view.headers[i] = Header(
                row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9]
            )
    return strings_at(view, names, cython.address(view.section_names))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _find_section(view: ViewRef, kind: Index) -> Index:
    """Search from the end, which is where assemblers put symbol tables."""
    index = view.section_count
    while index > 1:
        index -= 1
        if view.headers[index].type == kind:
            return index
    return 0


@cython.cfunc
@cython.nogil
def _open_symbols(arena: Arena, view: ViewRef) -> cython.int:
    view.symbol_table = _find_section(
        view, elf.SHT_DYNSYM if view.type == elf.ET_DYN else elf.SHT_SYMTAB
    )
    if not view.symbol_table:
        return 0
    header = view.headers + view.symbol_table
    table = cython.declare(Span)
    contents_of(view, header, cython.address(table))
    strings_at(view, header.link, cython.address(view.symbol_names))
    count: u64 = table.size // (8 + 2 * view.word_size)
    if count > MOST_RECORDS or header.info > count:
        damaged(view, "the symbol table has a wrong size")
    view.symbol_count = count
    view.first_global = max(header.info, min(count, 1))
    view.symbols = cython.cast(ElfSymbolRef, table.data)
    if view.word_size == 4:
        view.symbols = cython.cast(ElfSymbolRef, arena.allocate(count * cython.sizeof(ElfSymbol)))
        for i in range(count):
            row = table.data + 16 * i
            view.symbols[i] = ElfSymbol(
                read32(row), row[12], row[13], read16(row + 14), read32(row + 4), read32(row + 8)
            )
    if view.section_count >= elf.SHN_LORESERVE:
        extension = _find_section(view, elf.SHT_SYMTAB_SHNDX)
        if extension:
            contents_of(view, view.headers + extension, cython.address(view.extended_indexes))
    return 0
