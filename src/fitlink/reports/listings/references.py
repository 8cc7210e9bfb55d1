"""Which files define and refer to each symbol: --cref, --trace-symbol and --why-extract."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, name_of
from cython.cimports.fitlink.native.types import Index

from fitlink.diagnostics import demangle, show
from fitlink.model.options import Options
from fitlink.model.patterns import matches
from fitlink.passes.inputs.loaded import Inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FILE_COLUMN = 50
ROLES = {elf.SHN_UNDEF: "reference to", elf.SHN_COMMON: "common definition of"}


def speller(options: Options) -> "Callable[[bytes], bytes]":
    return _demangled if options.demangle else bytes


def _demangled(name: bytes) -> bytes:
    return demangle(name).encode() if name.startswith((b"_Z", b"_R")) else name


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


def cross_references(inputs: Inputs) -> bytes:
    """Each global symbol with the file that defines it, followed by the others that name it."""
    graph: Graph = inputs.graph
    labels = [file.label for file in inputs.graph.files]
    users: dict[int, list[bytes]] = {}
    for number in range(len(labels) - 1, 0, -1):
        file = graph.objects + number
        if not file.relocatable:
            continue
        for i in range(file.view.first_global, file.view.symbol_count):
            symbol = file.symbol_ids[i]
            row = graph.symbols + symbol
            if symbol not in users:
                is_defined = row.file != 0 and row.state > kinds.UNDEFINED
                users[symbol] = [labels[row.file]] if is_defined else []
            if row.file != number or row.state == kinds.UNDEFINED:
                users[symbol].append(labels[number])

    spell = speller(inputs.options)
    names = [(spell(name_of(graph.symbols + cython.cast(Index, each))), each) for each in users]
    lines = [b"\nCross Reference Table\n\n", b"Symbol".ljust(FILE_COLUMN), b"File\n"]
    below = b"\n" + b" " * FILE_COLUMN
    for name, each in sorted(names):
        lines += [(name + b" ").ljust(FILE_COLUMN), below.join(users[each]), b"\n"]
    return b"".join(lines)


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
