"""NOCROSSREFS and NOCROSSREFS_TO: output sections that may not refer to one another."""

import cython
from cython.cimports.fitlink.model.graph import Graph, symbol_of
from cython.cimports.fitlink.model.kinds import FIRST_SECTION, LIVE
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.types import Index

from fitlink.diagnostics import Diagnostic, demangle, show
from fitlink.model.handles import SectionHandle, SymbolHandle
from fitlink.model.statements import OutputSection, Script

MOST_REPORTED = 20


def check_cross_references(graph: Graph, script: Script) -> list[Diagnostic]:
    outputs = script.outputs()
    numbers: dict[bytes, list[int]] = {}
    for section in outputs:
        numbers.setdefault(section.name, []).append(section.number)
    # For each output section, the bans on references to it, and those on references from it.
    bans_to: dict[int, set[int]] = {}
    bans_from: dict[int, set[int]] = {}
    for ban, (names, to_first, _) in enumerate(script.cross_reference_bans):
        for position, name in enumerate(names):
            for number in numbers.get(name, ()):
                bans_from.setdefault(number, set()).add(ban)
                if not position or not to_first:
                    bans_to.setdefault(number, set()).add(ban)

    found: list[Diagnostic] = []
    involved = bytes([number in bans_from for number in range(len(outputs) + 1)])
    for (source, home), reference in _crossings(graph, involved).items():
        broken = bans_from[source] & bans_to.get(home, set())
        if broken and outputs[source - 1].name != outputs[home - 1].name:
            place = script.cross_reference_bans[min(broken)][2]
            found.append(_explain(graph, outputs, reference, place))
    return found[:MOST_REPORTED]


@cython.cfunc
def _crossings(graph: Graph, involved: bytes) -> dict[tuple[int, int], tuple[int, int, int]]:
    """The first reference between each pair of these outputs: its section, offset and symbol."""
    flags = span_of(involved).data
    first: dict[tuple[int, int], tuple[int, int, int]] = {}
    for number in range(FIRST_SECTION, graph.section_count):
        section = graph.sections + number
        if not section.state & LIVE or not flags[section.output]:
            continue
        known: Index = section.output
        for i in range(section.relocation_count):
            symbol = symbol_of(graph, section, section.relocations + i)
            home: Index = graph.sections[graph.symbols[symbol].section].output
            if flags[home] and home not in (section.output, known):
                known = home
                reference = number, section.relocations[i].offset, symbol
                first.setdefault((section.output, home), reference)
    return first


def _explain(
    graph: Graph, outputs: list[OutputSection], reference: tuple[int, int, int], place: str
) -> Diagnostic:
    section, symbol = SectionHandle(graph, reference[0]), SymbolHandle(graph, reference[2])
    source, home = outputs[section.output - 1], outputs[symbol.section.output - 1]
    name = demangle(symbol.name)
    return Diagnostic(
        "cross-reference",
        f"prohibited cross reference from {show(source.name)} to {name} in {show(home.name)}",
        place=f"{section.file}:({show(section.name)}+{reference[1]:#x})",
        notes=[f"prohibited by NOCROSSREFS at {place}"],
        symbol=name,
    )
