"""The parts of ordering that visit every symbol or section."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import (
    HeaderRef,
    contents_of,
    damaged,
    header_at,
    widen_relocations,
)
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, ObjectRef
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bytes import read64
from cython.cimports.fitlink.native.hashing import hash_bytes
from cython.cimports.fitlink.native.types import Index, Indices, Span, u64

SHT_LLVM_CALL_GRAPH_PROFILE = cython.declare(Index, 0x6FFF4C09)


def sections_named(graph: Graph, names: list[bytes]) -> dict[bytes, list[int]]:
    """For each name, the live sections of the global symbol and of all local ones."""
    found: dict[bytes, list[int]] = {name: [] for name in names}
    lists = {graph.name_symbol(name): sections for name, sections in found.items()}
    size: u64 = graph.symbol_count
    is_listed = graph.arena.allocate(size)
    named: Index
    for named, sections in lists.items():
        is_listed[named] = True
        if section := _live_section(graph, named):
            sections.append(section)
    count: Index = len(graph.files)
    for number in range(count):
        file = graph.objects + number
        for i in range(1, file.view.first_global if file.relocatable else 0):
            symbol = graph.symbols + file.symbol_ids[i]
            if symbol.name_size and symbol.type != elf.STT_FILE:
                key = hash_bytes(symbol.name, symbol.name_size)
                named = graph.find(symbol.name, symbol.name_size, key)
                if is_listed[named] and (section := _live_section(graph, file.symbol_ids[i])):
                    lists[named].append(section)
    return found


@cython.cfunc
@cython.exceptval(check=False)
def _live_section(graph: Graph, symbol: Index) -> Index:
    number = graph.symbols[symbol].section
    section = graph.sections + number
    return number if section.file and section.state & kinds.LIVE else 0


def recorded_calls(graph: Graph) -> list[tuple[int, int, int]]:
    """The caller, callee and count of each call that clang noted from a profile."""
    calls: list[tuple[int, int, int]] = []
    count: Index = len(graph.files)
    for number in range(count):
        file = graph.objects + number
        view = cython.address(file.view)
        for index in range(1, view.section_count if file.relocatable else 0):
            table = view.headers + index
            if table.type in (elf.SHT_REL, elf.SHT_RELA, elf.SHT_CREL):
                profile = header_at(view, table.info)
                if profile.type == SHT_LLVM_CALL_GRAPH_PROFILE:
                    calls += _read_profile(graph, file, profile, table)
    return calls


@cython.cfunc
def _read_profile(
    graph: Graph, file: ObjectRef, profile: HeaderRef, table: HeaderRef
) -> list[tuple[int, int, int]]:
    """The section holds the counts. Each has two relocations, for the caller and the callee."""
    view, counts = cython.address(file.view), cython.declare(Span)
    contents_of(view, profile, cython.address(counts))
    row_count: Index = 0
    rows = widen_relocations(graph.arena, view, table, cython.address(row_count))
    if row_count != counts.size // 8 * 2:
        damaged(view, "a call graph profile does not have two relocations for each count")
    calls = []
    for i in range(row_count // 2):
        if max(rows[2 * i].symbol, rows[2 * i + 1].symbol) >= view.symbol_count:
            damaged(view, "a relocation names a symbol that does not exist")
        caller = _live_section(graph, file.symbol_ids[rows[2 * i].symbol])
        callee = _live_section(graph, file.symbol_ids[rows[2 * i + 1].symbol])
        if caller and callee:
            calls.append((caller, callee, read64(counts.data + 8 * cython.cast(u64, i))))
    return calls


@cython.final
@cython.cclass
class Ranks:
    """The place of each chosen section in the order, from 1."""

    ranks: Indices
    count: Index

    def __init__(self, graph: Graph) -> None:
        size: u64 = graph.section_count * cython.sizeof(Index)
        self.ranks = cython.cast(Indices, graph.arena.allocate(size))

    def add(self, sections: list[int]) -> None:
        """A section that is named twice keeps its first place."""
        section: Index
        for section in sections:
            if not self.ranks[section]:
                self.count += 1
                self.ranks[section] = self.count

    def take(self, members: Members) -> list[int]:
        """Remove the chosen sections from a rule's, and return them."""
        taken = []
        ids, count = members.ids.data, members.ids.count
        members.ids.count = 0
        for i in range(count):
            if self.ranks[ids[i]]:
                taken.append(ids[i])
            else:
                ids[members.ids.count] = ids[i]
                members.ids.count += 1
        return taken

    def sort(self, sections: list[int]) -> list[int]:
        pairs = [(self.ranks[cython.cast(Index, section)], section) for section in sections]
        return [section for _, section in sorted(pairs)]
