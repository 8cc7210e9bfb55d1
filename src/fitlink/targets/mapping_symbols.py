"""Mapping symbols, which say where each kind of code begins in a section, and where data does."""

import cython
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.types import Index

DATA = b"d"


@cython.final
@cython.cclass
class MappingSymbols:
    graph: Graph
    by_file: dict[int, dict[int, list[tuple[int, bytes]]]]

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.by_file = {}

    def of(self, section: Index) -> list[tuple[int, bytes]]:
        """The offset and the letter of each, in order. At one offset, code follows data."""
        number: Index = self.graph.sections[section].file
        if number not in self.by_file:
            file = self.graph.objects + number
            labels = self.by_file[number] = {}
            for i in range(1, file.view.first_global):
                symbol = self.graph.symbols + file.symbol_ids[i]
                name = symbol.name
                if name[0] == ord("$") and name[1] in b"adtx" and name[2] in b"\0.":
                    labels.setdefault(symbol.section, []).append((symbol.value, bytes([name[1]])))
        return sorted(self.by_file[number].get(section, ()), key=_code_last)


def _code_last(label: tuple[int, bytes]) -> tuple[int, bool]:
    return label[0], label[1] != DATA
