"""Where the bytes of a program came from: what a link knows, and else what DWARF says."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError
from fitlink.dwarf.images import sections_of as debug_sections_of
from fitlink.dwarf.lines import Ranges
from fitlink.dwarf.tree import read_entries, unit_offsets
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.model.handles import SymbolHandle, sections_of

if TYPE_CHECKING:
    from fitlink.files import Buffer
    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph

# The archives of the C library and the compiler's runtime, and the folders of their sources.
C_LIBRARY = re.compile(rb"lib([cgm]|gcc|nosys|rd[ip]mon|gloss|semihost|s(td|up)c\+\+)([_-].*)?\.a")
LIBRARY_SOURCES = re.compile(rb"(^|/)(newlib/lib[cm]|libgloss|libgcc|libstdc\+\+-v3)/")
AT_NAME = 0x03
TAGS = range(1, 4)  # What fits in the low bits of an aligned address.
BRANCH_ADDENDS = (-4, -8)  # These allow for how far the program counter has gone on.


class Provenance:
    """Which bytes are addresses, and which code is the C library's. Made once the layout is."""

    def __init__(self, graph: Graph, objects: list[InputFile]) -> None:
        self.relocated: set[int] = set()
        self.tagged: list[tuple[int, int]] = []  # Where a function's address has a tag added.
        self.has_offsets = False  # Whether any has a number of whatever size added.
        self.sections: list[tuple[int, int, bool]] = []
        for file in objects:
            is_library = bool(file.member and C_LIBRARY.fullmatch(os.path.basename(file.path)))
            for section in sections_of(graph, file):
                is_placed = section.live and section.output and section.flags & elf.SHF_ALLOC
                if not is_placed or section.type == elf.SHT_NOBITS or not section.size:
                    continue
                is_code = section.flags & elf.SHF_EXECINSTR
                for offset, _, number, addend in section.relocations:
                    self.relocated.add(place := section.address_of(offset))
                    is_plain = not addend or (is_code and addend in BRANCH_ADDENDS)
                    symbol = None if is_plain else SymbolHandle(graph, number)
                    if symbol and symbol.type == elf.STT_FUNC:
                        self.has_offsets = True
                        self.tagged += [(place, symbol.address)] if addend in TAGS else []
                if not section.flags & elf.SHF_MERGE:
                    start = section.address
                    self.sections.append((start, start + section.size, is_library))
        self.sections.sort()
        self.starts = [start for start, _, _ in self.sections]

    def section_at(self, address: int) -> tuple[int, int, bool] | None:
        index = bisect_right(self.starts, address) - 1
        return self.sections[index] if index >= 0 and address < self.sections[index][1] else None

    def holds_address(self, place: int) -> bool | None:
        """None for bytes that the link made itself, as for a script's `LONG`."""
        return place in self.relocated or (False if self.section_at(place) else None)

    def is_in_c_library(self, address: int) -> bool:
        section = self.section_at(address)
        return section is not None and section[2]


def library_units(image: Image) -> Ranges[bool]:
    """The code that DWARF describes, and whether each part was compiled from a C library."""
    rows = []
    try:
        sections = debug_sections_of(image)
        for offset in unit_offsets(sections):
            for unit in read_entries(sections, offset, root_only=True):
                name = unit.attributes.get(AT_NAME)
                is_library = isinstance(name, bytes) and bool(LIBRARY_SOURCES.search(name))
                # Code that the link dropped is said to be at 0, over whatever is there.
                rows += [(start & ~1, end, is_library) for start, end in unit.ranges if start > 1]
    except LinkError:  # Damaged DWARF shows nothing to be a library's.
        return Ranges(())
    return Ranges(rows)


class LinkedImage(Image):
    """The output of a link of our own."""

    def __init__(self, data: Buffer, provenance: Provenance) -> None:
        super().__init__(data, "the program")
        self.provenance = provenance
