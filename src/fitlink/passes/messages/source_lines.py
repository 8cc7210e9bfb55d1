"""Saying where a byte of an input section came from: its function and its line of source."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError
from fitlink.dwarf.lines import Ranges, source_lines
from fitlink.elf import constants as elf
from fitlink.model.handles import SectionHandle, SymbolHandle, symbols_of
from fitlink.passes.messages.object_lines import line_sections

if TYPE_CHECKING:
    from fitlink.model.files import InputFile
    from fitlink.targets.relocate import Relocator


class Locator:
    """Reads each object's symbols and lines once, however many errors it has."""

    def __init__(self, relocator: Relocator) -> None:
        self.relocator, self.graph = relocator, relocator.graph
        self.symbols: dict[InputFile, dict[int, Ranges[SymbolHandle]]] = {}
        self.lines: dict[InputFile, tuple[dict[int, int], Ranges[str]]] = {}

    def enclosing_symbol(self, section: SectionHandle, offset: int) -> SymbolHandle | None:
        if section.file not in self.symbols:
            self.symbols[section.file] = _by_section(symbols_of(self.graph, section.file))
        ranges = self.symbols[section.file].get(section.id)
        return ranges.at(offset) if ranges else None

    def source_line(self, section: SectionHandle, offset: int) -> str | None:
        if section.file not in self.lines:
            self.lines[section.file] = _read_lines(self.relocator, section.file)
        starts, ranges = self.lines[section.file]
        return ranges.at(starts[section.index] + offset) if section.index in starts else None


def _by_section(symbols: list[SymbolHandle]) -> dict[int, Ranges[SymbolHandle]]:
    rows: dict[int, list[tuple[int, int, SymbolHandle]]] = {}
    for each in symbols:
        if each.type in (elf.STT_FUNC, elf.STT_OBJECT) and each.size:
            row = each.value & ~1, each.value + each.size, each
            rows.setdefault(each.section.id, []).append(row)
    return {section: Ranges(inside) for section, inside in rows.items()}


def _read_lines(relocator: Relocator, file: InputFile) -> tuple[dict[int, int], Ranges[str]]:
    """An address for each section of code, and the line at each address."""
    try:
        sections, starts = line_sections(relocator, file.number)
        return starts, source_lines(sections)
    except LinkError:  # The line is a courtesy, and must not hide the error that it belongs to.
        return {}, Ranges([])
