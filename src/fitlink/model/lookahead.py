"""Prefetching for the passes that follow relocations, whose time is nearly all cache misses.

A section's row leads to its relocations and its bytes. The row is fetched some sections before
they are, and they before they are needed, so the misses overlap. What relocations say of symbols
comes from tables small enough to stay in the cache, which each of those passes makes for itself.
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
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, u64

STAGE = cython.declare(Index, 6)  # How many sections apart the stages of prefetching are.
LONG_RUN = cython.declare(Index, 96)
MOST_BYTES = cython.declare(u64, 512)  # From here on the processor sees the pattern by itself.
SAMPLE = cython.declare(Index, 8)  # This many relocations show which maps a run reads.
CACHE_LINE = cython.declare(u64, 64)


def look_ahead(
    graph: Graph, sections: Indices, count: Index, with_data: cython.bint
) -> cython.void:
    """Call this before handling the first of `count` sections that will be handled in order."""
    if count > 2 * STAGE:
        _fetch(graph.sections + sections[2 * STAGE], cython.sizeof(graph.sections[0]))
    if count > STAGE:
        section = graph.sections + sections[STAGE]
        size: u64 = section.relocation_count * cython.sizeof(section.relocations[0])
        _fetch(section.relocations, min(size, MOST_BYTES))
        if with_data and section.data:
            _fetch(section.data, min(section.size, MOST_BYTES))


def fetch_pieces(graph: Graph, section: SectionRef, first: Index, end: Index) -> u64:
    """Load whole the maps of merged strings that a long run of relocations will read at random.

    A processor ignores most of so many prefetches, so the maps are read. The result means nothing.
    """
    if end - first < LONG_RUN:
        return 0
    fetched: PiecesRef = cython.NULL
    total: u64 = 0
    for i in range(first, first + SAMPLE):
        pieces = graph.sections[_symbol(graph, section, i).section].pieces
        if pieces and pieces != fetched and SAMPLE <= pieces.count < 4 * (end - first):
            fetched = pieces
            total += _load(pieces.rows, pieces.count * cython.sizeof(Piece))
            total += _load(pieces.shortcuts, (pieces.input_size >> 6) * cython.sizeof(Shortcut))
    return total


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _load(start: cython.p_const_void, size: u64) -> u64:
    total: u64 = 0
    for line in range((size + CACHE_LINE - 1) // CACHE_LINE):
        total += cython.cast(Bytes, start)[line * CACHE_LINE]
    return total


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fetch(start: cython.p_const_void, size: u64) -> cython.void:
    done: u64 = 0
    while done < size + CACHE_LINE - 1:
        prefetch(cython.cast(Bytes, start) + done)
        done += CACHE_LINE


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
