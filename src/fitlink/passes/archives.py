"""Choosing archive members, in the order that GNU ld does.

GNU ld sweeps the index from start to end, loads each member that defines a wanted name, and sweeps
again until nothing is added. The same order comes from marking entries as their names become
wanted and jumping from mark to mark, without looking any name up twice.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import View, ViewRef, open_view, string_in
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, name_of
from cython.cimports.fitlink.native.memory import index_at
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    Indices,
    Span,
    Words,
    find_byte,
    span_of,
    text_to_bytes,
    u64,
)
from cython.cimports.fitlink.passes.resolve import Resolver, is_wanted, split_version
from cython.cimports.fitlink.passes.sources import Source

from fitlink.elf.archive import INDEX_WORD_SIZES, Archive, Member
from fitlink.model.files import InputFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


@cython.final
@cython.cclass
class Shelf:
    """An archive in a link: its index, and which members have been taken.

    One with no path is a list of files, as --start-lib gives.
    """

    resolver: Resolver
    graph: Graph
    path: bytes
    source: Source
    archive: Archive
    open_member: "Callable[[bytes], Source]"
    add_member: "Callable[[InputFile, Source], None]"
    taken: set[int]
    indexed = cython.declare(cython.bint, visibility="readonly")
    count: Index
    symbols: Indices
    later: Indices  # For each entry, the next one of the same name, from 1.
    positions: Words
    marks: Bytes

    def __init__(
        self,
        resolver: Resolver,
        path: bytes,
        source: Source,
        archive: Archive,
        open_member: "Callable[[bytes], Source]",
        add_member: "Callable[[InputFile, Source], None]",
    ) -> None:
        self.resolver = resolver
        self.graph = resolver.graph
        self.path = path
        self.source = source
        self.archive = archive
        self.open_member = open_member
        self.add_member = add_member
        self.taken = set()
        self.indexed = False

    def first_member(self) -> Source | None:
        for member in self.archive.members():
            return self.contents(member)
        return None

    def contents(self, member: Member) -> Source:
        if not self.archive.thin:
            return self.source.part(member.offset, member.size)
        folder = b"" if member.name.startswith(b"/") else self.path[: self.path.rfind(b"/") + 1]
        return self.open_member(folder + member.name)

    def file_of(self, member: Member) -> InputFile:
        return InputFile(self.path, member.name or b"?") if self.path else InputFile(member.name)

    def take_all(self) -> None:
        for member in self.archive.members():
            if member.header not in self.taken:
                self.take(member, 0)

    def take(self, member: Member, symbol: Index) -> None:
        self.taken.add(member.header)
        file = self.file_of(member)
        file.extracted_for = symbol
        file.extracted_by = self.graph.symbols[symbol].file
        self.add_member(file, self.contents(member))

    def search(self) -> bool:
        """Load the members that are wanted now, and return whether there were any."""
        if not self.indexed:
            self.read_index()
        graph = self.graph
        entry = self.count
        while entry:  # Backwards, so that a name's first entry is the one remembered.
            symbol = graph.symbols + self.symbols[entry - 1]
            if symbol.state < kinds.DEFINED:
                self.later[entry - 1] = symbol.offer if symbol.offer > entry else 0
                symbol.offer = entry
            self.marks[entry - 1] = is_wanted(symbol) or symbol.state == kinds.COMMON
            entry -= 1

        before = len(self.taken)
        seen = self.resolver.wanted.count
        while True:
            mark = cython.cast(Bytes, find_byte(self.marks + entry, 1, self.count - entry))
            if not mark and not entry:
                return len(self.taken) > before
            if not mark:
                entry = 0
                continue
            mark[0] = 0
            entry = mark - self.marks + 1
            self.consider(self.symbols[entry - 1], self.positions[entry - 1])
            while seen < self.resolver.wanted.count:
                self.mark_offer(index_at(cython.address(self.resolver.wanted), seen))
                seen += 1

    @cython.cfunc
    def mark_offer(self, symbol: Index) -> cython.int:
        offer = self.graph.symbols[symbol].offer
        while 0 < offer <= self.count and self.symbols[offer - 1] == symbol:
            self.marks[offer - 1] = 1
            offer = self.later[offer - 1]
        return 0

    @cython.cfunc
    def consider(self, symbol: Index, position: u64) -> cython.int:
        row = self.graph.symbols + symbol
        if (row.state != kinds.COMMON and not is_wanted(row)) or position in self.taken:
            return 0
        member = self.archive.member_at(position)
        # Initialised data replaces a common symbol, as Fortran's BLOCK DATA needs.
        if row.state != kinds.COMMON or name_of(row) in self.definitions(member, True):
            self.take(member, symbol)
        return 0

    def read_index(self) -> None:
        self.indexed = True
        index = self.archive.index
        if index is None:
            self.make_index()
            return
        width: u64 = INDEX_WORD_SIZES[index.name]
        part: Source = self.source.part(index.offset, index.size)
        table = part.span
        count = _big_endian(table.data, width) if table.size >= width else 0
        if table.size < width or count > table.size // width - 1:
            raise self.archive.damaged("the index is cut short")
        names = width * (count + 1)
        self.name_entries(count, Span(table.data + names, table.size - names))
        for i in range(count):
            self.positions[i] = _big_endian(table.data + width * (i + 1), width)

    def make_index(self) -> None:
        """Stand in for `ranlib`."""
        entries = [
            (name, member.header)
            for member in self.archive.members()
            for name in self.definitions(member, False)
        ]
        names = b"".join([name + b"\0" for name, _ in entries])
        self.graph.kept.append(names)
        self.name_entries(len(entries), span_of(names))
        for i, (_, position) in enumerate(entries):
            self.positions[i] = position

    @cython.cfunc
    def name_entries(self, count: Index, text: Span) -> cython.int:
        arena = self.graph.arena
        self.count = count
        self.symbols = cython.cast(Indices, arena.allocate(count * cython.sizeof(Index)))
        self.later = cython.cast(Indices, arena.allocate(count * cython.sizeof(Index)))
        self.positions = cython.cast(Words, arena.allocate(count * cython.sizeof(u64)))
        self.marks = arena.allocate(count)
        names = self.resolver.names_for(count)
        versioned: cython.bint = find_byte(text.data, ord("@"), text.size) != cython.NULL
        start = text.data
        for i in range(count):
            end = cython.cast(Bytes, find_byte(start, 0, text.data + text.size - start))
            if not end:
                raise self.archive.damaged("the index has too few names")
            names[i].text, names[i].size = start, end - start
            if versioned:
                split_version(names + i)
            start = end + 1
        return self.resolver.intern_all(count, self.symbols)

    def definitions(self, member: Member, strong_data_only: cython.bint) -> list[bytes]:
        source: Source = self.contents(member)
        if not source.elf_kind():
            return []
        label: bytes = self.file_of(member).label
        view = cython.cast(ViewRef, self.graph.arena.allocate(cython.sizeof(View)))
        view.label, view.image = span_of(label).data, source.span
        open_view(self.graph.arena, view)
        names = []
        for i in range(view.first_global, view.symbol_count):
            entry = view.symbols + i
            weaker = (
                entry.section == elf.SHN_COMMON
                or entry.info >> 4 == elf.STB_WEAK
                or entry.info & 15 == elf.STT_FUNC
            )
            if entry.section != elf.SHN_UNDEF and not (strong_data_only and weaker):
                names.append(text_to_bytes(string_in(view, view.symbol_names, entry.name)))
        return names


def is_anything_on_offer(resolver: Resolver) -> bool:
    """Whether a name that is still wanted is in an archive that was passed earlier."""
    for i in range(resolver.wanted.count):
        symbol = resolver.graph.symbols + index_at(cython.address(resolver.wanted), i)
        if symbol.offer and is_wanted(symbol):
            return True
    return False


@cython.cfunc
@cython.exceptval(check=False)
def _big_endian(data: Bytes, width: u64) -> u64:
    value: u64 = 0
    for i in range(width):
        value = value << 8 | data[i]
    return value
