"""The input sections that one rule of the layout takes, in the order they are placed."""

import cython
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.lookahead import section_at
from cython.cimports.fitlink.native.bits import align_up, bit
from cython.cimports.fitlink.native.memory import Vector, push_index
from cython.cimports.fitlink.native.types import Index, u64

from fitlink.model.handles import SectionHandle

END_OF_MEMORY = cython.declare(u64, 0xFFFF_FFFF_FFFF_FFFF)


class Members:
    def __init__(self, graph: Graph, *sections: int) -> None:
        self.graph = graph
        self.ids: Vector
        for section in sections:
            self.append(section)

    def __len__(self) -> int:
        return self.ids.count

    def to_list(self) -> list[int]:
        return [self.ids.data[i] for i in range(self.ids.count)]

    def handles(self) -> list[SectionHandle]:
        return [SectionHandle(self.graph, number) for number in self.to_list()]

    def append(self, section: Index) -> None:
        if section >= self.graph.section_count:
            raise IndexError(section)
        push_index(self.graph.arena, cython.address(self.ids), section)

    def replace(self, sections: list[int]) -> None:
        self.ids.count = 0
        for section in sections:
            self.append(section)

    def discard_inputs(self) -> None:
        """Drop all but the linker's own."""
        everything = self.to_list()
        self.ids.count = 0
        number: Index
        for number in everything:
            section = self.graph.sections + number
            if section.file:
                section.state = section.state & ~kinds.LIVE | kinds.SCRIPT_DISCARDED
            else:
                self.append(number)

    def gaps(self, address: u64) -> list[tuple[int, int]]:
        """The start and end of each gap that aligning left, from `address` on."""
        found = []
        for i in range(self.ids.count):
            section = self.graph.sections + self.ids.data[i]
            if section.address > address:
                found.append((address, section.address))
            address = section.address + section.size
        return found

    def place(self, address: u64, forced_alignment: u64) -> int:
        """Give the sections consecutive addresses and return their end, or 2**64 if it wraps."""
        for i in range(self.ids.count):
            section = self.graph.sections + section_at(self.graph, cython.address(self.ids), i)
            section.address = address
            if section.size or not section.state & kinds.SYNTHETIC:
                section.address = align_up(address, forced_alignment or bit(section.alignment))
            if section.address < address or section.size > END_OF_MEMORY - section.address:
                return int(END_OF_MEMORY) + 1
            address = section.address + section.size
        return address
