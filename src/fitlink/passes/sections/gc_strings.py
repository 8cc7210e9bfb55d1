"""Garbage collection within merged sections: which of their strings and constants are used.

A compiler may put all of a file's literals in one section, even if each function has its own.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, PiecesRef, SymbolRef, piece_at, symbol_of
from cython.cimports.fitlink.native.bytes import starts_with
from cython.cimports.fitlink.native.types import Index, u64


def used_pieces(graph: Graph) -> set[tuple[int, int]]:
    """Return each used piece as the merged section that holds it, and its offset there."""
    used: set[tuple[int, int]] = set()
    number: Index
    symbol: SymbolRef
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        section = graph.sections + number
        if not section.state & kinds.LIVE or not section.flags & elf.SHF_ALLOC:
            continue
        # What was kept on purpose, or can be walked from its __start_ symbol, stays whole.
        kept: cython.bint = section.state & kinds.KEPT or section.flags & elf.SHF_GNU_RETAIN
        if section.pieces and (kept or section.name[0] != ord(".")):
            for i in range(section.pieces.count):
                _use(section.pieces, section.pieces.rows[i].input, used)
        for i in range(section.relocation_count):
            relocation = section.relocations + i
            symbol = graph.symbols + symbol_of(graph, section, relocation)
            chooses: cython.bint = symbol.type == elf.STT_SECTION and relocation.addend >= 0
            offset: u64 = symbol.value + (relocation.addend if chooses else 0)
            _use(graph.sections[symbol.section].pieces, offset, used)
    # A name that the output lists must still have its bytes.
    for number in range(graph.symbol_count):
        symbol = graph.symbols + number
        pieces: PiecesRef = graph.sections[symbol.section].pieces
        if pieces != cython.NULL and symbol.name_size and symbol.type != elf.STT_SECTION:
            is_label: cython.bint = starts_with(symbol.name, b".L") or symbol.name[0] == ord("$")
            if not is_label or symbol.binding != elf.STB_LOCAL:
                _use(pieces, symbol.value, used)
    return used


@cython.cfunc
def _use(pieces: PiecesRef, offset: u64, used: set[tuple[int, int]]) -> cython.int:
    if pieces:
        used.add((pieces.holder, piece_at(pieces, offset).output))
    return 0
