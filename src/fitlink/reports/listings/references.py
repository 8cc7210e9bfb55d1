"""Which files define and refer to each symbol: --cref, --trace-symbol and --why-extract."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, name_of
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.memory import Vector, push_index
from cython.cimports.fitlink.native.types import Index, Indices, u64
from cython.cimports.fitlink.reports.listings.text_buffer import TextBuffer, end_line, pad, put

from fitlink.diagnostics import show
from fitlink.model.patterns import matches
from fitlink.passes.inputs.loaded import Inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FILE_COLUMN = cython.declare(Index, 50)
AHEAD = cython.declare(Index, 8)
ROLES = {elf.SHN_UNDEF: "reference to", elf.SHN_COMMON: "common definition of"}


@cython.final
@cython.cclass
class Speller:
    """Demangling is most of the work of a map, and its cross references name the same symbols."""

    graph: Graph
    demangles: cython.bint
    demangled: "Callable[[bytes], bytes] | None"
    spellings: list[bytes | None]  # By symbol, if it `remembers`.

    def __init__(self, graph: Graph, demangles: bool, remembers: bool = False) -> None:
        self.graph, self.demangles = graph, demangles
        self.spellings = [None] * (graph.symbol_count if remembers else 0)

    @cython.ccall
    def spell(self, name: bytes) -> bytes:
        if not self.demangles or not name.startswith((b"_Z", b"_R")):
            return name
        if self.demangled is None:  # It is slow to import, and a C program does not need it.
            from fitlink.demangling import demangled

            self.demangled = demangled
        return self.demangled(name)

    @cython.ccall
    def spell_symbol(self, number: Index) -> bytes:
        spelling = self.spellings[number] if self.spellings else None
        if spelling is None:
            spelling = self.spell(name_of(self.graph.symbols + number))
            if self.spellings:
                self.spellings[number] = spelling
        return spelling


def extracted_members(inputs: Inputs) -> list[tuple[bytes, bytes, bytes]]:
    """Each member, the file that wanted it and the symbol. Either is empty if there is none."""
    graph: Graph = inputs.graph
    speller: Speller = Speller(graph, inputs.options.demangle)
    return [
        (
            file.label,
            graph.files[file.extracted_by].label if file.extracted_by else b"",
            speller.spell_symbol(file.extracted_for),
        )
        for file in graph.files
        if file.member
    ]


def why_extract(inputs: Inputs) -> bytes:
    """lld's table, in which a row's first column leads to the row before it in the chain."""
    rows = [
        b"%s\t%s\t%s\n" % (wanted_by or b"<command line or script>", member, symbol)
        for member, wanted_by, symbol in extracted_members(inputs)
        if symbol
    ]
    return b"".join([b"reference\textracted\tsymbol\n", *rows])


def write_cross_references(graph: Graph, speller: Speller, text: TextBuffer) -> None:
    """Each global symbol with the file that defines it, followed by the others that name it."""
    labels: list[bytes] = [file.label for file in graph.files]
    size: u64 = (graph.symbol_count + 1) * cython.sizeof(Index)
    starts = cython.cast(Indices, graph.arena.allocate(size))
    users = _list_users(graph, starts)
    number: Index
    named = [number for number in range(graph.symbol_count) if starts[number] < starts[number + 1]]
    order = Vector(cython.NULL, 0, 0)
    for number in sorted(named, key=speller.spell_symbol):
        push_index(graph.arena, cython.address(order), number)

    text.add(b"\nCross Reference Table\n\n" + b"Symbol".ljust(FILE_COLUMN) + b"File\n")
    for i in range(order.count):
        if i + 2 * AHEAD < order.count:
            prefetch(cython.address(graph.symbols[order.data[i + 2 * AHEAD]].file))
            prefetch(starts + order.data[i + 2 * AHEAD])
            prefetch(users + starts[order.data[i + AHEAD]])
        number = order.data[i]
        spelling, symbol = speller.spell_symbol(number), graph.symbols + number
        name = span_of(spelling)
        put(text, name)
        indent: Index = FILE_COLUMN - min(name.size, FILE_COLUMN - 1)
        definer: Index = symbol.file if symbol.state > kinds.UNDEFINED else 0
        if definer:
            indent = _list_file(text, indent, labels[definer])
        for use in range(starts[number], starts[number + 1]):
            if users[use] != definer:
                indent = _list_file(text, indent, labels[users[use]])


@cython.cfunc
def _list_users(graph: Graph, starts: Indices) -> Indices:
    """The objects that name each global symbol, the latest first, and where each list `starts`."""
    number: Index
    objects = [number for number in range(len(graph.files)) if graph.objects[number].relocatable]
    for number in objects:
        file = graph.objects + number
        for i in range(file.view.first_global, file.view.symbol_count):
            starts[file.symbol_ids[i]] += 1
    for symbol in range(graph.symbol_count):
        starts[symbol + 1] += starts[symbol]
    size: u64 = starts[graph.symbol_count] * cython.sizeof(Index)
    users = cython.cast(Indices, graph.arena.allocate(size))
    for number in objects:
        file = graph.objects + number
        for i in range(file.view.first_global, file.view.symbol_count):
            starts[file.symbol_ids[i]] -= 1
            users[starts[file.symbol_ids[i]]] = number
    return users


@cython.cfunc
def _list_file(text: TextBuffer, indent: Index, label: bytes) -> Index:
    """Return the next line's indent."""
    pad(text, indent)
    put(text, span_of(label))
    end_line(text)
    return FILE_COLUMN


def symbols_matching(graph: Graph, glob: bytes) -> list[int]:
    """The ids of the definitions, local ones too, whose stored or demangled name matches."""
    could_be_demangled = b"::" in glob or b"(" in glob
    speller: Speller = Speller(graph, True)
    found = []
    for number in range(1, graph.symbol_count):
        symbol = graph.symbols + number
        if symbol.section >= kinds.FIRST_SECTION and symbol.type != elf.STT_SECTION:
            name = name_of(symbol)
            if matches(glob, name) or (could_be_demangled and matches(glob, speller.spell(name))):
                found.append(number)
    return found


def trace_symbols(inputs: Inputs) -> list[str]:
    graph: Graph = inputs.graph
    traced = {graph.lookup(name) for name in inputs.options.traced_symbols} - {0}
    lines = []
    for number in range(1, len(graph.files)):
        file = graph.objects + number
        for i in range(file.view.first_global, file.view.symbol_count):
            if file.symbol_ids[i] in traced:
                section = file.view.symbols[i].section
                what = ROLES.get(section, "definition of")
                name = name_of(graph.symbols + file.symbol_ids[i])
                lines.append(f"{graph.files[number]}: {what} {show(name)}")
    return lines
