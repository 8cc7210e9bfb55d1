"""Single rows of the tables as Python objects, for the code that is not hot."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    Graph,
    SectionRef,
    SymbolRef,
    address_in,
    address_of,
    merged_other,
    name_of,
    symbol_of,
)
from cython.cimports.fitlink.native.bits import bit, trailing_zeros
from cython.cimports.fitlink.native.bytes import copy_bytes, span_of, text_to_bytes, to_bytes
from cython.cimports.fitlink.native.memory import push_index
from cython.cimports.fitlink.native.types import Index, u64

from fitlink.model.files import InputFile


@cython.final
@cython.cclass
class SectionHandle:
    graph: Graph
    id = cython.declare(Index, visibility="readonly")

    def __init__(self, graph: Graph, section: Index) -> None:
        if section >= graph.section_count:
            raise IndexError(section)
        self.graph = graph
        self.id = section

    @cython.cfunc
    def row(self) -> SectionRef:
        return self.graph.sections + self.id

    @property
    def name(self) -> bytes:
        return text_to_bytes(self.row().name)

    @property
    def file(self) -> InputFile:
        return self.graph.files[self.row().file]

    @property
    def index(self) -> int:
        """Its index in its file, or 0 if the linker made it."""
        file = self.graph.objects + self.row().file
        if file.relocatable:
            for index in range(file.view.section_count):
                if file.section_ids[index] == self.id:
                    return index
        return 0

    @property
    def type(self) -> int:
        return self.row().type

    @property
    def flags(self) -> int:
        return self.row().flags

    @property
    def state(self) -> int:
        return self.row().state

    @property
    def live(self) -> bool:
        return bool(self.row().state & kinds.LIVE)

    @property
    def parent(self) -> int:
        return self.row().parent

    @property
    def output(self) -> int:
        """The number of its output section, or 0."""
        return self.row().output

    @output.setter
    def output(self, number: int) -> None:
        self.row().output = number

    @property
    def address(self) -> int:
        return self.row().address

    @address.setter
    def address(self, address: int) -> None:
        self.row().address = address

    def address_of(self, offset: u64) -> int:
        """The final address of a byte of the input, wherever merging or editing put it."""
        return address_in(self.graph, self.id, offset)

    @property
    def entry_size(self) -> int:
        return self.row().entry_size

    @property
    def alignment(self) -> int:
        return bit(self.row().alignment)

    @alignment.setter
    def alignment(self, alignment: int) -> None:
        self.row().alignment = trailing_zeros(alignment)

    @property
    def size(self) -> int:
        return self.row().size

    def reserve(self, size: u64) -> None:
        """Make the section `size` zero bytes."""
        row = self.row()
        row.data = cython.NULL
        row.size = size

    @property
    def contents(self) -> bytes:
        """Its bytes before relocation."""
        row = self.row()
        return to_bytes(row.data, row.size) if row.data else bytes(row.size)

    @contents.setter
    def contents(self, contents: bytes) -> None:
        source = span_of(contents)
        copy_bytes(self.graph.fill_section(self.id, source.size), source.data, source.size)

    @property
    def relocations(self) -> list[tuple[int, int, int, int]]:
        """Rows of offset, type, symbol id and addend."""
        row = self.row()
        rows = []
        for i in range(row.relocation_count):
            relocation = row.relocations + i
            symbol = symbol_of(self.graph, row, relocation)
            rows.append((relocation.offset, relocation.type, symbol, relocation.addend))
        return rows

    @relocations.setter
    def relocations(self, rows: list[tuple[int, int, int, int]]) -> None:
        table = cython.cast(RelaRef, self.graph.arena.allocate(len(rows) * cython.sizeof(Rela)))
        for i, (offset, kind, symbol, addend) in enumerate(rows):
            table[i] = Rela(offset, kind, SymbolHandle(self.graph, symbol).id, addend)
        row = self.row()
        row.relocations = table
        row.relocation_count = len(rows)
        row.state |= kinds.DIRECT_SYMBOLS

    def mark(self, state: Index) -> None:
        self.row().state |= state

    def drop(self) -> None:
        """Make it dead. The caller takes it out of its rule."""
        self.row().state &= ~kinds.LIVE
        self.row().output = 0


@cython.final
@cython.cclass
class SymbolHandle:
    graph: Graph
    id = cython.declare(Index, visibility="readonly")

    def __init__(self, graph: Graph, symbol: Index) -> None:
        if symbol >= graph.symbol_count:
            raise IndexError(symbol)
        self.graph = graph
        self.id = symbol

    @cython.cfunc
    def row(self) -> SymbolRef:
        return self.graph.symbols + self.id

    @property
    def name(self) -> bytes:
        row = self.row()
        if row.type == elf.STT_SECTION:
            return text_to_bytes(self.graph.sections[row.section].name)
        return name_of(row)

    @property
    def file(self) -> InputFile:
        return self.graph.files[self.row().file]

    @property
    def state(self) -> int:
        return self.row().state

    @property
    def defined(self) -> bool:
        return self.row().state >= kinds.COMMON

    @property
    def flags(self) -> int:
        return self.row().flags

    @property
    def section(self) -> SectionHandle:
        return SectionHandle(self.graph, self.row().section)

    @property
    def value(self) -> int:
        return self.row().value

    @property
    def address(self) -> int:
        return address_of(self.graph, self.row())

    @property
    def size(self) -> int:
        return self.row().size

    @size.setter
    def size(self, size: int) -> None:
        self.row().size = size

    @property
    def type(self) -> int:
        return self.row().type

    @type.setter
    def type(self, kind: int) -> None:
        self.row().type = kind

    @property
    def binding(self) -> int:
        return self.row().binding

    @binding.setter
    def binding(self, binding: int) -> None:
        self.row().binding = binding

    @property
    def visibility(self) -> int:
        return self.row().other & elf.STV_MASK

    def mark(self, flags: Index) -> None:
        self.row().flags |= flags

    def unmark(self, flags: Index) -> None:
        self.row().flags &= ~flags

    def hide(self) -> None:
        self.restrict(elf.STV_HIDDEN)

    def restrict(self, visibility: Index) -> None:
        """Lower its visibility. One that is already lower stays."""
        self.row().other = merged_other(self.row().other, visibility)

    def define(self, section: Index, value: u64) -> None:
        """Define it, or move it, to an offset in a section."""
        row = self.row()
        if row.state < kinds.DEFINED:
            row.state = kinds.DEFINED
            row.type = elf.STT_NOTYPE
            row.size = row.file = row.index = 0
            row.version = elf.VER_NDX_GLOBAL
        if row.binding != elf.STB_LOCAL:
            row.binding = elf.STB_GLOBAL
        row.section = SectionHandle(self.graph, section).id
        row.value = value


def find_symbol(graph: Graph, name: bytes) -> SymbolHandle | None:
    """The global symbol of this name, if anything defines it or refers to it."""
    symbol = graph.lookup(name)
    return SymbolHandle(graph, symbol) if symbol and graph.symbols[symbol].state else None


def global_symbol(graph: Graph, name: bytes) -> SymbolHandle:
    return SymbolHandle(graph, graph.name_symbol(name))


def symbols_of(graph: Graph, file: InputFile) -> list[SymbolHandle]:
    """What each entry of an object's symbol table was resolved to."""
    row = graph.objects + cython.cast(Index, file.number)
    count = row.view.symbol_count if row.relocatable else 0
    return [SymbolHandle(graph, row.symbol_ids[i]) for i in range(count)]


def global_names(graph: Graph, shortest: Index, longest: Index) -> list[bytes]:
    """The names with a length in this range that an object, a library or an archive defines."""
    names = []
    for i in range(graph.globals.count):
        symbol = graph.symbols + graph.globals.data[i]
        if shortest <= symbol.name_size <= longest and (
            symbol.state > kinds.UNDEFINED or symbol.offer
        ):
            names.append(name_of(symbol))
    return names


def sections_of(graph: Graph, file: InputFile) -> list[SectionHandle]:
    row = graph.objects + cython.cast(Index, file.number)
    return [SectionHandle(graph, row.first_section + i) for i in range(row.section_count)]


def add_section(
    graph: Graph, name: bytes, kind: Index, flags: Index, alignment: u64 = 1, entry_size: Index = 0
) -> SectionHandle:
    """Add an empty section of the linker's own."""
    handle = SectionHandle(graph, graph.add_sections(1))
    row = handle.row()
    row.name = graph.arena.copy(span_of(name).data, len(name))
    row.type = kind
    row.flags = flags
    row.alignment = trailing_zeros(alignment)
    row.entry_size = entry_size
    row.state = kinds.LIVE | kinds.SYNTHETIC | kinds.DIRECT_SYMBOLS
    return handle


def add_local(
    graph: Graph, name: bytes, section: Index, value: u64, kind: Index = elf.STT_NOTYPE
) -> SymbolHandle:
    """Add a local symbol of the linker's own. It is listed in the output if it has a name."""
    handle = SymbolHandle(graph, graph.add_symbols(1))
    row = handle.row()
    row.name = graph.arena.copy(span_of(name).data, len(name))
    row.name_size = len(name)
    handle.define(section, value)
    row.type = kind
    if name:
        push_index(graph.arena, cython.address(graph.own_locals), handle.id)
    return handle
