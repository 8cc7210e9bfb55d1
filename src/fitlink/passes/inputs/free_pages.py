"""Giving back mapped input that has served its purpose. To read it again is only slower."""

import cython
from cython.cimports.fitlink.elf.view import ElfSymbol, Header
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.memory import release_pages
from cython.cimports.fitlink.native.types import Bytes, Index, u64

WORTH_RELEASING = cython.declare(u64, 24 << 10)
SMALLEST_LINK = 32 << 20  # Below this, the time that it takes matters more than the memory.


def keep_small_inputs(graph: Graph, size: int) -> None:
    """Call this before the parse. No pass gives back what it does not know to be mapped."""
    count: Index = len(graph.files) if size < SMALLEST_LINK else 0
    for number in range(count):
        graph.objects[number].mapped = False


def release_tables(graph: Graph) -> None:
    """Section headers, their names and symbols are a quarter of an object compiled from C++."""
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
