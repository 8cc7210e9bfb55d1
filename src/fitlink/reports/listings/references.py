"""Which files define and refer to each symbol: --cref, --trace-symbol and --why-extract."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, name_of
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.memory import Vector, push_index
from cython.cimports.fitlink.native.types import Index, Indices
from cython.cimports.fitlink.reports.listings.text_buffer import TextBuffer, end_line, pad, put

from fitlink.diagnostics import show
from fitlink.model.options import Options
from fitlink.model.patterns import matches
from fitlink.passes.inputs.loaded import Inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FILE_COLUMN = cython.declare(Index, 50)
ROLES = {elf.SHN_UNDEF: "reference to", elf.SHN_COMMON: "common definition of"}


def speller(options: Options) -> "Callable[[bytes], bytes]":
    if not options.demangle:
        return bytes
    return _Spellings().__getitem__ if options.map and options.cross_references else _demangled


class _Spellings(dict[bytes, bytes]):
    """Demangling is most of the work of both a map and its table, and they list the same names."""

    def __missing__(self, name: bytes) -> bytes:
        spelling = self[name] = _demangled(name)
        return spelling


def _demangled(name: bytes) -> bytes:
    """The demangler is slow to import, and a C program does not need it."""
    if not name.startswith((b"_Z", b"_R")):
        return name
    import fitlink.demangling

    return fitlink.demangling.demangled(name)


def extracted_members(inputs: Inputs) -> list[tuple[bytes, bytes, bytes]]:
    """Each member, the file that wanted it and the symbol. Either is empty if there is none."""
    graph: Graph = inputs.graph
    spell = speller(inputs.options)
    return [
        (
            file.label,
            graph.files[file.extracted_by].label if file.extracted_by else b"",
            spell(name_of(graph.symbols + cython.cast(Index, file.extracted_for))),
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


def write_cross_references(
    graph: Graph, spell: "Callable[[bytes], bytes]", text: TextBuffer
) -> None:
    """Each global symbol with the file that defines it, followed by the others that name it."""
    labels: list[bytes] = [file.label for file in graph.files]
    # Each symbol has a chain of uses, the latest first. A use is the one before it and a file.
    latest = cython.cast(Indices, graph.arena.allocate(graph.symbol_count * cython.sizeof(Index)))
    uses = Vector(cython.NULL, 0, 0)
    number: Index
    for number in range(1, len(labels)):
        file = graph.objects + number
        if not file.relocatable:
            continue
        for i in range(file.view.first_global, file.view.symbol_count):
            push_index(graph.arena, cython.address(uses), latest[file.symbol_ids[i]])
            latest[file.symbol_ids[i]] = uses.count
            push_index(graph.arena, cython.address(uses), number)

    ids: list[int] = []
    names: list[bytes] = []
    for number in range(graph.symbol_count):
        if latest[number]:
            ids.append(number)
            names.append(spell(name_of(graph.symbols + number)))
    text.add(b"\nCross Reference Table\n\n" + b"Symbol".ljust(FILE_COLUMN) + b"File\n")
    for position in sorted(range(len(names)), key=names.__getitem__):
        number = ids[position]
        name, symbol = span_of(names[position]), graph.symbols + number
        put(text, name)
        indent: Index = FILE_COLUMN - min(name.size, FILE_COLUMN - 1)
        definer: Index = symbol.file if symbol.state > kinds.UNDEFINED else 0
        if definer:
            indent = _list_file(text, indent, labels[definer])
        use: Index = latest[number]
        while use:
            if uses.data[use] != definer:
                indent = _list_file(text, indent, labels[uses.data[use]])
            use = uses.data[use - 1]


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
    found = []
    for number in range(1, graph.symbol_count):
        symbol = graph.symbols + number
        if symbol.section >= kinds.FIRST_SECTION and symbol.type != elf.STT_SECTION:
            name = name_of(symbol)
            if matches(glob, name) or (could_be_demangled and matches(glob, _demangled(name))):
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
