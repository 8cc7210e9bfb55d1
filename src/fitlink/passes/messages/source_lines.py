"""Saying where a byte of an input section came from: its function and its line of source."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.elf.lines import Ranges, line_rows
from fitlink.model.handles import SectionHandle, SymbolHandle, contents_of, symbols_of

if TYPE_CHECKING:
    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph

LARGEST_FILE = 64 << 20  # Reading the DWARF of a larger object would hold the error up.


class Locator:
    """Reads each object's symbols and lines once, however many errors it has."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.symbols: dict[InputFile, dict[int, Ranges[SymbolHandle]]] = {}
        self.lines: dict[InputFile, tuple[dict[int, int], Ranges[str]]] = {}

    def enclosing_symbol(self, section: SectionHandle, offset: int) -> SymbolHandle | None:
        if section.file not in self.symbols:
            self.symbols[section.file] = _by_section(symbols_of(self.graph, section.file))
        ranges = self.symbols[section.file].get(section.id)
        return ranges.at(offset) if ranges else None

    def source_line(self, section: SectionHandle, offset: int) -> str | None:
        if section.file not in self.lines:
            data = contents_of(self.graph, section.file, LARGEST_FILE)
            self.lines[section.file] = _read_lines(data)
        starts, ranges = self.lines[section.file]
        return ranges.at(starts[section.index] + offset) if section.index in starts else None


def _by_section(symbols: list[SymbolHandle]) -> dict[int, Ranges[SymbolHandle]]:
    rows: dict[int, list[tuple[int, int, SymbolHandle]]] = {}
    for each in symbols:
        if each.type in (elf.STT_FUNC, elf.STT_OBJECT) and each.size:
            row = each.value & ~1, each.value + each.size, each
            rows.setdefault(each.section.id, []).append(row)
    return {section: Ranges(inside) for section, inside in rows.items()}


def _read_lines(data: bytes) -> tuple[dict[int, int], Ranges[str]]:
    """An address for each section of code, and the line at each address."""
    if b".debug_line\0" not in data:
        return {}, Ranges([])
    try:
        starts, moved = _moved_apart(data)
        return starts, Ranges(line_rows(moved))
    except Exception:  # The line is a courtesy, and pyelftools fails in many ways on odd DWARF.
        return {}, Ranges([])


def _moved_apart(data: bytes) -> tuple[dict[int, int], bytes]:
    """In an object every section starts at 0, so they are put one after another."""
    image, moved = Image(data), bytearray(data)
    sizes = {
        index: section.size
        for index, section in enumerate(image.sections)
        if section.flags & elf.SHF_EXECINSTR
    }
    starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    table = next(section for section in image.sections if section.type == elf.SHT_SYMTAB)
    for number, symbol in enumerate(image.read_symbols(table)):
        if symbol.section in starts:
            value_at = table.offset + number * image.layouts.symbol.size + image.word_size
            image.layouts.word.pack_into(moved, value_at, symbol.address + starts[symbol.section])
    return starts, bytes(moved)
