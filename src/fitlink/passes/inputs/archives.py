"""Choosing archive members, in the order that GNU ld does.

GNU ld sweeps the index from start to end, loads each member that defines a wanted name, and sweeps
again until nothing is added. The same order comes from marking entries as their names become
wanted and jumping from mark to mark, without looking any name up twice.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.archive import Archive, Member
from cython.cimports.fitlink.elf.view import string_in
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.files import InputFile
from cython.cimports.fitlink.model.graph import Graph, name_of
from cython.cimports.fitlink.native.bytes import find_byte, span_of, text_to_bytes
from cython.cimports.fitlink.native.memory import Vector
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Span, u8, u64
from cython.cimports.fitlink.passes.inputs.mapped_files import Source, view_of
from cython.cimports.fitlink.passes.inputs.name_hashes import (
    Directory,
    big_endian,
    measure_directory,
    position_of,
)
from cython.cimports.fitlink.passes.inputs.resolve import Resolver, is_wanted

from fitlink.elf.archive import INDEX_WORD_SIZES
from fitlink.files import beside
from fitlink.native.host import normalize_path
from fitlink.targets.cpus import cpu_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MOST_ENTRIES = cython.declare(u64, 1 << 30)
WANTED = cython.declare(u8, 1)  # On an entry of the index: the link needs its name.
WAS_DEFINED = cython.declare(u8, 2)  # Its name was already defined when the search began.
SLIM_MARKER = b"__gnu_lto_slim"  # All that the symbol table of gcc's bytecode has.


@cython.final
@cython.cclass
class LazyArchive:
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
    directory: Directory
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

    @cython.cfunc
    def contents(self, member: Member) -> Source:
        if not self.archive.thin:
            return self.source.part(member.offset, member.size)
        return self.open_member(beside(self.path, member.name))

    @cython.cfunc
    def file_of(self, member: Member) -> InputFile:
        name = normalize_path(member.name) if self.archive.thin else member.name
        return InputFile(self.path, name or b"?") if self.path else InputFile(name)

    def take_all(self, again: bool) -> None:
        """An archive that is named twice as a whole is linked twice, as an object would be."""
        for member in self.archive.members():
            if again or member.header not in self.taken:
                self.take(member, 0)

    @cython.cfunc
    def take(self, member: Member, symbol: Index) -> cython.int:
        self.taken.add(member.header)
        file = self.file_of(member)
        file.extracted_for = symbol
        file.extracted_by = self.graph.symbols[symbol].file
        source = self.contents(member)
        if not self.resolver.add_if_usual(file, source):
            self.add_member(file, source)
        return 0

    def search(self) -> bool:
        """Load the members that are wanted now, and return whether there were any."""
        if not self.indexed:
            self.read_index()
        graph = self.graph
        entry = self.count
        while entry:  # Backwards, so that a name's first entry is the one remembered.
            symbol = graph.symbols + self.symbols[entry - 1]
            if symbol.state < kinds.DEFINED or symbol.binding == elf.STB_WEAK:
                self.later[entry - 1] = symbol.offer if symbol.offer > entry else 0
                symbol.offer = entry
            if is_wanted(symbol) or symbol.state == kinds.COMMON:
                self.marks[entry - 1] = WANTED
            else:
                self.marks[entry - 1] = WAS_DEFINED if symbol.state >= kinds.IMPORTED else 0
            entry -= 1

        before = len(self.taken)
        seen = self.resolver.wanted.count
        swept: Index = 0
        while True:
            mark = cython.cast(Bytes, find_byte(self.marks + entry, WANTED, self.count - entry))
            if not mark and not entry:
                return len(self.taken) > before
            if not mark:
                entry, swept = 0, self.count
                continue
            mark[0] = 0
            entry = mark - self.marks + 1
            swept = max(swept, entry)
            self.consider(self.symbols[entry - 1], entry - 1)
            while seen < self.resolver.wanted.count:
                self.mark_offer(self.resolver.wanted.data[seen], swept)
                seen += 1

    @cython.cfunc
    def mark_offer(self, symbol: Index, swept: Index) -> cython.int:
        """GNU ld does not go back, for a common symbol, to a name that it has seen defined."""
        row = self.graph.symbols + symbol
        offer = row.offer
        while 0 < offer <= self.count and self.symbols[offer - 1] == symbol:
            if row.state != kinds.COMMON or offer > swept or self.marks[offer - 1] != WAS_DEFINED:
                self.marks[offer - 1] = WANTED
            offer = self.later[offer - 1]
        return 0

    @cython.cfunc
    def consider(self, symbol: Index, entry: Index) -> cython.int:
        row = self.graph.symbols + symbol
        if row.flags & kinds.SCRIPTED or not (row.state == kinds.COMMON or is_wanted(row)):
            return 0
        position = position_of(cython.address(self.directory), entry)
        if position in self.taken:
            return 0
        member = self.archive.member_at(position)
        if row.state != kinds.COMMON:
            return self.take(member, symbol)
        # Initialised data replaces a common symbol, as Fortran's BLOCK DATA needs.
        if self.is_only_bytecode(member):
            # Only a plugin can tell, so the loader is free to leave the member out.
            count = len(self.graph.files)
            self.take(member, symbol)
            if len(self.graph.files) == count:
                self.taken.remove(position)
        elif name_of(row) in self.definitions(member, True):
            self.take(member, symbol)
        return 0

    def is_only_bytecode(self, member: Member) -> bool:
        is_elf = self.contents(member).elf_kind()
        return not is_elf or SLIM_MARKER in self.definitions(member, False)

    def request_read_ahead(self, is_whole: bool) -> None:
        if self.archive.index is not None:
            self.find_directory()
            image = Span(self.source.span.data, 0 if self.archive.thin else self.source.span.size)
            self.resolver.read_ahead.expect_archive(image, self.directory, is_whole)

    @cython.cfunc
    def find_directory(self) -> cython.int:
        index = self.archive.index
        assert index is not None
        width: u64 = INDEX_WORD_SIZES[index.name]
        table = self.source.part(index.offset, index.size).span
        count = big_endian(table.data, width) if table.size >= width else 0
        if table.size < width or count > min(table.size // width - 1, MOST_ENTRIES):
            raise self.archive.damaged("the index is cut short")
        start = width * (count + 1)
        text = Span(table.data + start, table.size - start)
        self.directory = Directory(table.data + width, width, count, text)
        return 0

    @cython.cfunc
    def make_index(self) -> cython.int:
        """Make the index that an archive lacks, as `ranlib` would."""
        symbols, positions = Vector(cython.NULL, 0, 0), []
        for member in self.archive.members():
            source, before = self.contents(member), symbols.count
            if source.elf_kind():
                self.resolver.name_definitions(
                    self.file_of(member), source, cython.address(symbols)
                )
                positions.append(member.header.to_bytes(8) * (symbols.count - before))
        table = b"".join(positions)
        self.graph.kept.append(table)
        self.directory = Directory(span_of(table).data, 8, symbols.count, Span(cython.NULL, 0))
        self.symbols = symbols.data
        return 0

    @cython.cfunc
    def name_entries(self) -> cython.int:
        arena, count = self.graph.arena, self.directory.count
        self.symbols = cython.cast(Indices, arena.allocate(count * cython.sizeof(Index)))
        if not self.resolver.read_ahead.take_index(self.directory, self.symbols):
            names = self.resolver.names_for(count)
            if not measure_directory(arena, cython.address(self.directory), names):
                raise self.archive.damaged("the index has too few names")
            self.resolver.intern_all(names, count, self.symbols)
        return 0

    def read_index(self) -> None:
        self.indexed = True
        if self.archive.index is None:
            self.make_index()
        else:
            self.find_directory()
            self.name_entries()
        arena, self.count = self.graph.arena, self.directory.count
        self.later = cython.cast(Indices, arena.allocate(self.count * cython.sizeof(Index)))
        self.marks = arena.allocate(self.count)

    def thin_paths(self) -> list[bytes]:
        members = self.archive.members() if self.archive.thin else ()
        return [beside(self.path, member.name) for member in members]

    def definitions(self, member: Member, strong_data_only: cython.bint) -> list[bytes]:
        source: Source = self.contents(member)
        if not source.elf_kind():
            return []
        view = view_of(self.graph, source, self.file_of(member).label)
        names = []
        large_common: Index = cpu_for(view.machine, view.word_size).large_common
        for i in range(view.first_global, view.symbol_count):
            entry = view.symbols + i
            weaker = (
                entry.section in (elf.SHN_COMMON, large_common)
                or entry.info >> 4 == elf.STB_WEAK
                or entry.info & 15 == elf.STT_FUNC
            )
            if entry.section != elf.SHN_UNDEF and not (strong_data_only and weaker):
                names.append(text_to_bytes(string_in(view, view.symbol_names, entry.name)))
        return names


def is_anything_on_offer(resolver: Resolver) -> bool:
    """Whether a name that is still wanted is in an archive that was passed earlier."""
    for i in range(resolver.wanted.count):
        symbol = resolver.graph.symbols + resolver.wanted.data[i]
        if symbol.offer and is_wanted(symbol):
            return True
    return False
