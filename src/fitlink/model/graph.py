"""The tables of a link: files, input sections and symbols, as rows named by 32-bit ids.

A number read from an input is checked before it becomes an id, so ids are used unchecked. A table
moves when it grows, which only serial code makes it do: hold ids across such a call, not pointers.
Plain Python reaches single rows through the handles in `fitlink.model.handles`.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.files import InputFile
from cython.cimports.fitlink.model.graph import (
    GotPltEntries,
    GotPltEntriesVector,
    Object,
    ObjectRef,
    PieceRef,
    Pieces,
    PiecesRef,
    Section,
    SectionRef,
    Shortcut,
    ShortcutRef,
    Symbol,
    SymbolRef,
)
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import compare_bytes, span_of
from cython.cimports.fitlink.native.hashing import (
    HashTable,
    Slot,
    SlotRef,
    first_slot,
    hash_bytes,
    make_room,
    next_slot,
)
from cython.cimports.fitlink.native.memory import Arena, Vector, push
from cython.cimports.fitlink.native.threads import ThreadPool
from cython.cimports.fitlink.native.types import Bytes, Index, u32, u64

from fitlink.diagnostics import error

MOST_ROWS = cython.declare(u64, 1 << 30)


class Graph:
    def __init__(self) -> None:
        self.arena = Arena()
        self.files: list[InputFile] = []
        self.kept: list[object] = []  # Python objects that the tables point into.
        self.thread_pool = ThreadPool()
        self.objects: ObjectRef = cython.NULL
        self.sections: SectionRef = cython.NULL
        self.symbols: SymbolRef = cython.NULL
        self.section_count = self.symbol_count = 0
        self.object_room = self.section_room = self.symbol_room = 0
        self.globals: Vector  # The ids of all named symbols, in the order they were first met.
        self.own_locals: Vector  # The ids of the named local symbols that the linker made.
        self.slots: GotPltEntriesVector
        self.names: HashTable  # A slot's value is a symbol's id.

        nameless = self.arena.allocate(1)
        self.add_file(InputFile(b"<linker>"))
        self.objects[0].view.label = nameless
        self.add_sections(kinds.FIRST_SECTION)
        for section in range(kinds.FIRST_SECTION):
            self.sections[section].name = nameless
            self.sections[section].state = 0 if section == kinds.DISCARDED else kinds.LIVE
        # Symbol 0 is what a relocation with no symbol refers to.
        self.add_symbols(1)
        self.symbols[0].name = nameless
        self.symbols[0].state = kinds.DEFINED
        self.symbols[0].section = kinds.ABSOLUTE
        self.expect_names(1)
        push(self.arena, cython.address(self.slots), cython.sizeof(GotPltEntries))

    def add_file(self, file: InputFile) -> Index:
        number: Index = len(self.files)
        if number == self.object_room:
            self.object_room = _room_for(number + 1, True)
            table = _resize(self, self.objects, cython.sizeof(Object), number, self.object_room)
            self.objects = cython.cast(ObjectRef, table)
        self.files.append(file)
        file.number = number
        return number

    def add_sections(self, count: u64) -> Index:
        """Add zeroed rows and return the id of the first."""
        first = self.section_count
        if first + count > self.section_room:
            self.section_room = _room_for(first + count, count < first)
            table = _resize(self, self.sections, cython.sizeof(Section), first, self.section_room)
            self.sections = cython.cast(SectionRef, table)
        self.section_count += count
        return first

    def add_symbols(self, count: u64) -> Index:
        first = self.symbol_count
        if first + count > self.symbol_room:
            self.symbol_room = _room_for(first + count, count < first)
            table = _resize(self, self.symbols, cython.sizeof(Symbol), first, self.symbol_room)
            self.symbols = cython.cast(SymbolRef, table)
        self.symbol_count += count
        return first

    def expect_names(self, count: u64) -> cython.int:
        """Make room for `count` calls of `intern`, during which nothing will move."""
        self.symbol_count = self.add_symbols(count)
        self.arena.grow(cython.address(self.globals), cython.sizeof(Index), count)
        return make_room(self.arena, cython.address(self.names), self.globals.count + count)

    def find(self, name: Bytes, size: u32, hash: u32) -> Index:
        """Return the id of the global symbol of this name, or 0."""
        return _slot_for(self, name, size, hash).value

    def intern(self, name: Bytes, size: u32, hash: u32) -> Index:
        slot = _slot_for(self, name, size, hash)
        if not slot.value:
            symbol = self.symbols + self.symbol_count
            symbol.name = name
            symbol.name_size = size
            symbol.binding = elf.STB_GLOBAL
            symbol.version = elf.VER_NDX_GLOBAL
            slot[0] = Slot(self.symbol_count, hash)
            self.globals.data[self.globals.count] = self.symbol_count
            self.globals.count += 1
            self.symbol_count += 1
        return slot.value

    def lookup(self, name: bytes) -> Index:
        text = span_of(name)
        return self.find(text.data, text.size, hash_bytes(text.data, text.size))

    def name_symbol(self, name: bytes) -> Index:
        """Return the id of the global symbol of this name, adding it if need be."""
        text = span_of(name)
        self.expect_names(1)
        own = self.arena.copy(text.data, text.size)
        return self.intern(own, text.size, hash_bytes(own, text.size))

    def make_pieces(self, rows: PieceRef, count: Index, input_size: u64) -> PiecesRef:
        """Index at least one row. There must be room after them for one more."""
        blocks: u64 = (input_size >> 6) + 2
        memory = self.arena.allocate(cython.sizeof(Pieces) + blocks * cython.sizeof(Shortcut))
        pieces = cython.cast(PiecesRef, memory)
        shortcuts = cython.cast(ShortcutRef, pieces + 1)
        pieces[0] = Pieces(rows, count, 0, shortcuts, input_size)
        rows[count].input = input_size
        for row in range(count):
            shortcut = shortcuts + (rows[row].input >> 6)
            shortcut.starts |= bit(rows[row].input & 63)
            shortcut[1].row += 1
        shortcuts.row = -1
        for block in range(1, blocks):
            shortcuts[block].row += shortcuts[block - 1].row
        return pieces

    def fill_section(self, section: Index, size: u64) -> Bytes:
        """Give a section fresh zeroed contents, and return them for filling in."""
        row = self.sections + section
        row.data = self.arena.allocate(size)
        row.size = size
        row.state &= ~kinds.MAPPED
        return row.data


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _slot_for(graph: Graph, name: Bytes, size: u32, hash: u32) -> SlotRef:
    slot = first_slot(cython.address(graph.names), hash)
    while slot.value:
        symbol = graph.symbols + slot.value
        if symbol.name_size == size and not compare_bytes(symbol.name, name, size):
            break
        slot = next_slot(cython.address(graph.names), slot)
    return slot


@cython.cfunc
def _room_for(count: u64, gradual: cython.bint) -> Index:
    """A table that grows all at once will seldom grow much again."""
    if count > MOST_ROWS:
        raise error("too-large", f"more than {MOST_ROWS} files, sections or symbols")
    return 2 * count + 32 if gradual else count + count // 8 + 64


@cython.cfunc
def _resize(graph: Graph, table: cython.p_void, row_size: u64, used: u64, room: u64) -> Bytes:
    return graph.arena.resize(table, used * row_size, room * row_size)
