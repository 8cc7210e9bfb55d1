"""Releasing pages of mapped inputs that the link has finished with, to lower its peak memory.

That is always safe: a page that is read again is faulted in from the file.
"""

import cython
from cython.cimports.fitlink.elf.view import ElfSymbol, Header
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.host.system import release_pages
from cython.cimports.fitlink.native.types import Bytes, Index, u64

WORTH_RELEASING = cython.declare(u64, 24 << 10)
SMALLEST_LINK = 32 << 20  # Below this, the time that it takes matters more than the memory.


def keep_small_inputs(graph: Graph, size: int) -> None:
    """Before the parse, mark a small link's inputs as unmapped, so that no pass releases them."""
    count: Index = len(graph.files) if size < SMALLEST_LINK else 0
    for number in range(count):
        graph.objects[number].mapped = False


def release_tables(graph: Graph) -> None:
    """Release section headers, their names and symbols: a quarter of a C++ object."""
    count: Index = len(graph.files)
    for number in range(count):
        file = graph.objects + number
        if not file.relocatable or not file.mapped or file.view.word_size != 8:
            continue
        start = cython.cast(Bytes, file.view.headers)
        end = start + file.view.section_count * cython.sizeof(Header)
        names = file.view.section_names
        gap: u64 = start - (names.data + names.size)
        if names.data != file.view.symbol_names.data and gap < cython.sizeof(Header):
            start = names.data
        if end - start >= WORTH_RELEASING:
            release_pages(start, end - start)
        size: u64 = file.view.symbol_count * cython.sizeof(ElfSymbol)
        if size >= WORTH_RELEASING:
            release_pages(file.view.symbols, size)
