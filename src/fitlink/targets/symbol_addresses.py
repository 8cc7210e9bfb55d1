"""The final address of every symbol, in a table that is an eighth of the size of their rows.

Nearly all relocations need nothing else of their symbol, so they miss the cache far less often.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import SymbolRef, address_of
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, Words, i64, u64
from cython.cimports.fitlink.targets.relocate import (
    DROPPED,
    FOR_CALLS,
    LONG_WAY,
    Relocator,
    plt_address,
)

LOOK_AHEAD = cython.declare(Index, 16)


def tabulate_addresses(relocator: Relocator) -> None:
    """From here on, no section may move and no symbol may change."""
    graph = relocator.graph
    size: u64 = graph.symbol_count * cython.sizeof(u64)
    relocator.addresses = cython.cast(Words, graph.arena.allocate(size))
    Tabulator(relocator).run_on_rows(graph.symbol_count, graph.thread_pool)
    relocator.address_count = graph.symbol_count


@cython.final
@cython.cclass
class Tabulator(Task):
    relocator: Relocator

    def __init__(self, relocator: Relocator) -> None:
        self.relocator = relocator

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        symbols, sections = self.relocator.graph.symbols, self.relocator.graph.sections
        for number in range(first, end):
            if number + LOOK_AHEAD < end:
                prefetch(sections + symbols[number + LOOK_AHEAD].section)
            self.relocator.addresses[number] = self.entry_for(symbols + number)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def entry_for(self, symbol: SymbolRef) -> i64:
        section = self.relocator.graph.sections + symbol.section
        if symbol.flags & kinds.FOLDED:
            return LONG_WAY
        if not section.state & kinds.LIVE:
            return DROPPED
        if self.relocator.has_rel_tables and symbol.flags & kinds.PREEMPTIBLE:
            return LONG_WAY  # A pointer to it holds only its addend.
        if symbol.flags & kinds.NEEDS_PLT:
            return _doubled(plt_address(self.relocator, symbol), FOR_CALLS)
        if section.pieces and symbol.type == elf.STT_SECTION:
            return FOR_CALLS
        return _doubled(address_of(self.relocator.graph, symbol), 0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _doubled(address: i64, mark: i64) -> i64:
    doubled: i64 = cython.cast(u64, address) << 1
    return doubled | mark if address and doubled >> 1 == address else LONG_WAY
