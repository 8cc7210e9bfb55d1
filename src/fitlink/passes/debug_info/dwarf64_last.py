"""Putting 32-bit DWARF before 64-bit, where a debug section is too large for 32-bit offsets.

A program that is compiled with -gdwarf64 still links libraries that are not. Their offsets fit as
long as their part of each section comes first. A section that is small enough keeps its order.
"""

import cython
from cython.cimports.fitlink.model.graph import Graph, SectionRef
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.statements import OutputSection
from cython.cimports.fitlink.native.cursor import Cursor, read_number, skip
from cython.cimports.fitlink.native.types import Index, u64

REACH = 1 << 32
DWARF64_MARK = cython.declare(u64, 0xFFFF_FFFF)
HAS_32_BIT, HAS_64_BIT = 1, 2
# A file from -r may have both. One with no units may have 32-bit line tables.
RANKS = {0: 0, HAS_32_BIT: 0, HAS_32_BIT | HAS_64_BIT: 1, HAS_64_BIT: 2}


def put_dwarf64_last(graph: Graph, outputs: list[OutputSection]) -> None:
    debugging = [each for each in outputs if each.name.startswith(b".debug_")]
    large = [each for each in debugging if sum([_size(r.members) for r in each.rules]) >= REACH]
    if not large:
        return
    formats = [0] * len(graph.files)
    number: Index
    for output in debugging:
        for rule in output.rules if output.name == b".debug_info" else ():
            for number in rule.members.to_list():
                formats[graph.sections[number].file] |= _formats(graph.sections + number)
    for rule in [rule for output in large for rule in output.rules]:
        ranked: list[list[int]] = [[], [], []]
        for number in rule.members.to_list():
            ranked[RANKS[formats[graph.sections[number].file]]].append(number)
        rule.members.replace([each for rank in ranked for each in rank])


@cython.cfunc
def _size(members: Members) -> u64:
    size: u64 = 0
    for i in range(members.ids.count):
        size += members.graph.sections[members.ids.data[i]].size
    return size


@cython.cfunc
def _formats(section: SectionRef) -> int:
    units = Cursor(section.data, 0, section.size if section.data else 0, False)
    cursor, found = cython.address(units), 0
    while length := read_number(cursor, 4):
        found |= HAS_64_BIT if length == DWARF64_MARK else HAS_32_BIT
        skip(cursor, read_number(cursor, 8) if length == DWARF64_MARK else length)
    return found
