"""Prefetching for the passes that follow relocations, whose time is nearly all cache misses.

A section's row leads to its relocations, those to symbols, and those to other sections. Each link
of that chain is fetched some sections before the next needs it, so the misses overlap.
"""

import cython
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    Graph,
    Piece,
    PiecesRef,
    SectionRef,
    Shortcut,
    SymbolRef,
)
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, prefetch, u64

STAGE = cython.declare(Index, 3)  # The sections between one link of the chain and the next.
MOST_RELOCATIONS = cython.declare(Index, 96)  # More would be evicted before they were used.
MOST_BYTES = cython.declare(u64, 512)  # From here on the processor sees the pattern by itself.
SAMPLE = cython.declare(Index, 8)
LINE = cython.declare(u64, 64)


def look_ahead(
    graph: Graph, sections: Indices, count: Index, with_data: cython.bint
) -> cython.void:
    """Call this before handling the first of `count` sections that will be handled in order."""
    if count > 4 * STAGE:
        _fetch(graph.sections + sections[4 * STAGE], cython.sizeof(graph.sections[0]))
    if count > 3 * STAGE:
        section = graph.sections + sections[3 * STAGE]
        size: u64 = section.relocation_count * cython.sizeof(section.relocations[0])
        _fetch(section.relocations, min(size, MOST_BYTES))
        if with_data and section.data:
            _fetch(section.data, min(section.size, MOST_BYTES))
    if count > 2 * STAGE:
        section = graph.sections + sections[2 * STAGE]
        for i in range(min(section.relocation_count, MOST_RELOCATIONS)):
            prefetch(_symbol(graph, section, i))
    if count > STAGE:
        section = graph.sections + sections[STAGE]
        for i in range(min(section.relocation_count, MOST_RELOCATIONS)):
            prefetch(graph.sections + _symbol(graph, section, i).section)


def fetch_pieces(graph: Graph, section: SectionRef, first: Index, end: Index) -> cython.void:
    """Load whole the maps of merged strings that a long run of relocations will read at random."""
    fetched: PiecesRef = cython.NULL
    for i in range(first, first + SAMPLE if end - first >= MOST_RELOCATIONS else 0):
        pieces = graph.sections[_symbol(graph, section, i).section].pieces
        if pieces and pieces != fetched and SAMPLE <= pieces.count < 4 * (end - first):
            fetched = pieces
            _fetch(pieces.rows, pieces.count * cython.sizeof(Piece))
            _fetch(pieces.shortcuts, (pieces.input_size >> 6) * cython.sizeof(Shortcut))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fetch(start: cython.p_const_void, size: u64) -> cython.void:
    done: u64 = 0
    while done < size + LINE - 1:
        prefetch(cython.cast(Bytes, start) + done)
        done += LINE


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _symbol(graph: Graph, section: SectionRef, position: Index) -> SymbolRef:
    """A relocation's symbol. A bad index is left for the pass itself to report."""
    index = section.relocations[position].symbol
    if section.state & kinds.DIRECT_SYMBOLS:
        return graph.symbols + index
    file = graph.objects + section.file
    return graph.symbols + (file.symbol_ids[index] if index < file.view.symbol_count else 0)
