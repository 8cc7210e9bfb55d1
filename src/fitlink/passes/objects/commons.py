"""Giving room to common symbols, the tentative definitions of C and Fortran (gABI, SHN_COMMON)."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import alignment_power, damaged
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, ObjectRef, SectionRef
from cython.cimports.fitlink.native.bits import align_up, bit
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.types import Index, u64

from fitlink.model.handles import find_symbol
from fitlink.model.options import Options
from fitlink.model.statements import Script
from fitlink.script.evaluator import symbol_assignments, symbols_in

LARGEST = cython.declare(u64, 1 << 60)
DIRECTIONS = {"": 0, "ascending": 1, "descending": -1}  # Of --sort-common.


def allocate_commons(
    graph: Graph, files: list[int], script: Script, large_flag: int, options: Options
) -> None:
    if not options.relocatable:
        _empty_overridden(graph, script)
    for number in files:
        _allocate(graph, number, large_flag, options)


def _empty_overridden(graph: Graph, script: Script) -> None:
    """A common symbol needs no room if a script gives it an address, and never reads its own."""
    if script.insertions or script.overwrites:
        return
    assignments = [each for each, _ in symbol_assignments(script.statements)]
    assigned = [find_symbol(graph, each.name) for each in assignments if not each.provide]
    if commons := [symbol for symbol in assigned if symbol and symbol.state == kinds.COMMON]:
        read = {name for each in assignments for name in symbols_in(each.value)}
        for symbol in commons:
            symbol.size = symbol.size if symbol.name in read else 0


def _allocate(graph: Graph, number: Index, large_flag: int, options: Options) -> None:
    """Define the common symbols for which resolution chose this file."""
    file = graph.objects + number
    # A file with common symbols has these sections too, whose names are those of GNU ld's scripts.
    sections = (b"COMMON", 0), (b"LARGE_COMMON", large_flag), (b".tcommon", elf.SHF_TLS)
    for i in range(len(sections)):
        name, flags = sections[i]
        _make_section(graph.sections + file.common_section + i, number, name, flags)
    if options.relocatable and not options.define_commons:
        return
    won = []
    for i in range(file.view.first_global, file.view.symbol_count):
        symbol = graph.symbols + file.symbol_ids[i]
        if symbol.state == kinds.COMMON and symbol.file == number and symbol.index == i:
            won.append((DIRECTIONS[options.sort_common] * int(symbol.value), file.symbol_ids[i], i))
    for _, _, index in sorted(won):  # Otherwise in the order of first mention, as in lld.
        _define(graph, file, index)


@cython.cfunc
def _make_section(section: SectionRef, file: Index, name: bytes, flags: Index) -> None:
    section.name, section.file, section.type = span_of(name).data, file, elf.SHT_NOBITS
    section.flags = elf.SHF_ALLOC | elf.SHF_WRITE | flags
    section.state = kinds.SYNTHETIC


@cython.cfunc
def _define(graph: Graph, file: ObjectRef, index: Index) -> None:
    view = cython.address(file.view)
    symbol = graph.symbols + file.symbol_ids[index]
    entry = view.symbols + index
    # gfortran makes a common block thread-local for OpenMP's `threadprivate`.
    is_tls: cython.bint = entry.info & 15 == elf.STT_TLS
    symbol.section = file.common_section + (2 if is_tls else entry.section != elf.SHN_COMMON)
    section = graph.sections + symbol.section
    alignment = alignment_power(view, symbol.value)
    if max(symbol.size, section.size) > LARGEST:
        damaged(view, "a common symbol is larger than memory")
    symbol.state, symbol.type = kinds.DEFINED, elf.STT_TLS if is_tls else elf.STT_OBJECT
    symbol.value = align_up(section.size, bit(alignment))
    section.size = symbol.value + symbol.size
    section.alignment = max(section.alignment, alignment)
