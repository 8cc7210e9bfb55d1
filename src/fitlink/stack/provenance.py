"""What a link knows about its output that the bytes do not show."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from typing import TYPE_CHECKING

from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.model.handles import SymbolHandle, sections_of

if TYPE_CHECKING:
    from fitlink.files import Buffer
    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph

C_LIBRARY = re.compile(rb"lib([cgm]|gcc|nosys|rdimon|rdpmon|gloss|semihost)([_-].*)?\.a")
TAGS = range(1, 4)  # What fits in the low bits of an aligned address.


class Provenance:
    """Which bytes are addresses, and which code is the C library's. Made once the layout is."""

    def __init__(self, graph: Graph, objects: list[InputFile]) -> None:
        self.relocated: set[int] = set()
        self.tagged: list[tuple[int, int]] = []  # Where a function's address has a tag added.
        self.sections: list[tuple[int, int, bool]] = []
        for file in objects:
            is_library = bool(file.member and C_LIBRARY.fullmatch(os.path.basename(file.path)))
            for section in sections_of(graph, file):
                is_placed = section.live and section.output and section.flags & elf.SHF_ALLOC
                if not is_placed or section.type == elf.SHT_NOBITS or not section.size:
                    continue
                for offset, _, number, addend in section.relocations:
                    self.relocated.add(place := section.address_of(offset))
                    symbol = SymbolHandle(graph, number) if addend in TAGS else None
                    if symbol and symbol.type == elf.STT_FUNC:
                        self.tagged.append((place, symbol.address))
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


class LinkedImage(Image):
    """The output of a link of our own."""

    def __init__(self, data: Buffer, provenance: Provenance) -> None:
        super().__init__(data, "the program")
        self.provenance = provenance
