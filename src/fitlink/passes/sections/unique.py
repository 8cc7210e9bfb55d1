"""--unique: choosing the input sections that each get an output section of their own.

Some stay where they are, because they work only together with their neighbours: what a rule keeps,
such as .init, the linker's own and unwind tables, and those that __start_ and __stop_ enclose.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.patterns import PatternSet
from cython.cimports.fitlink.model.statements import Rule, Script
from cython.cimports.fitlink.native.bytes import text_length, text_to_bytes
from cython.cimports.fitlink.native.types import Index

from fitlink.model.options import Options


def take_unique(
    graph: Graph, script: Script, rules: list[Rule], orphans: dict[bytes, Members], options: Options
) -> list[Members]:
    """Take those sections from the rules and the orphans, and return them in input order."""
    patterns: PatternSet = PatternSet(graph.arena)
    for glob in options.unique_sections:
        patterns.add(glob)
    taken: list[int] = []
    bounded = [each for each in script.outputs() if _has_bounds(graph, each.name)]
    enclosed = {rule for section in bounded for rule in section.rules}
    for rule in rules:
        if rule not in enclosed:
            _take(graph, rule.members, patterns, taken)
    if options.unique_orphans:
        patterns.add(b"*")
    for members in orphans.values():
        _take(graph, members, patterns, taken)
    return [Members(graph, number) for number in sorted(taken)]


@cython.cfunc
def _take(graph: Graph, members: Members, patterns: PatternSet, taken: list[int]) -> None:
    kept: Index = 0
    for i in range(members.ids.count):
        number = members.ids.data[i]
        section = graph.sections + number
        size = text_length(section.name)
        if (
            _stands_alone(section)
            and patterns.first_match(section.name, size, cython.NULL)
            and not _has_bounds(graph, text_to_bytes(section.name))
        ):
            section.rule = 0
            taken.append(number)
        else:
            members.ids.data[kept] = number
            kept += 1
    members.ids.count = kept


@cython.cfunc
def _has_bounds(graph: Graph, name: bytes) -> bool:
    return bool(graph.lookup(b"__start_" + name) or graph.lookup(b"__stop_" + name))


@cython.cfunc
@cython.exceptval(check=False)
def _stands_alone(section: SectionRef) -> cython.bint:
    return (
        section.type in (elf.SHT_PROGBITS, elf.SHT_NOBITS)
        and section.flags & (elf.SHF_ALLOC | elf.SHF_LINK_ORDER) == elf.SHF_ALLOC
        and not section.state & (kinds.KEPT | kinds.SYNTHETIC | kinds.UNWIND)
    )
