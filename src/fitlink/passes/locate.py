"""Saying where a byte of an input section came from: its function and its line of source."""

from __future__ import annotations

import io
import itertools
from typing import TYPE_CHECKING, Any

from fitlink.diagnostics import show
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.model.handles import SectionHandle, SymbolHandle, contents_of, symbols_of

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.graph import Graph

# In an object every section starts at 0, so the one in question is moved here to tell it apart.
APART = 0x4000_0000
LARGEST_FILE = 64 << 20  # Reading the DWARF of a larger object would hold the error up.


def enclosing_symbol(graph: Graph, section: SectionHandle, offset: int) -> SymbolHandle | None:
    inside = [
        symbol
        for symbol in symbols_of(graph, section.file)
        if symbol.section.id == section.id
        and symbol.type in (elf.STT_FUNC, elf.STT_OBJECT)
        and symbol.value & ~1 <= offset < symbol.value + symbol.size
    ]
    return inside[-1] if inside else None


def source_line(graph: Graph, section: SectionHandle, offset: int) -> str | None:
    data = contents_of(graph, section.file, LARGEST_FILE)
    if b".debug_line\0" not in data:
        return None
    try:
        return next(_lines_at(_moved_apart(data, section.index), APART + offset), None)
    except Exception:  # The line is a courtesy, and pyelftools fails in many ways on odd DWARF.
        return None


def _moved_apart(data: bytes, index: int) -> bytes:
    image = Image(data)
    moved = bytearray(data)
    table = next(section for section in image.sections if section.type == elf.SHT_SYMTAB)
    for number, symbol in enumerate(image.read_symbols(table)):
        if symbol.section == index:
            value_at = table.offset + number * image.layouts.symbol.size + image.word_size
            image.layouts.word.pack_into(moved, value_at, symbol.address + APART)
    return bytes(moved)


def _lines_at(data: bytes, address: int) -> Iterator[str]:
    from elftools.elf.elffile import ELFFile

    dwarf: Any = ELFFile(io.BytesIO(data)).get_dwarf_info(follow_links=False)
    for unit in dwarf.iter_CUs():
        program = dwarf.line_program_for_CU(unit)
        rows = [entry.state for entry in program.get_entries() if entry.state] if program else []
        for row, following in itertools.pairwise(rows):
            if not row.end_sequence and row.address <= address < following.address:
                file = program["file_entry"][row.file - (program["version"] < 5)]
                yield f"{show(file.name)}:{row.line}"
