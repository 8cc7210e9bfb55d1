"""One row for all the local labels of dropped code.

For RISC-V an object has a label for every line and every unwind step, and most of a C++ object's
are in COMDAT groups that lost. Debug information learns nothing from such a label but that it is
dropped. One that a loaded section uses keeps its own row, since an error may name it.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import header_at, widen_relocations
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, ObjectRef
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, Indices

ENTRIES_AHEAD = cython.declare(Index, 96)
IS_USED = cython.declare(Index, 1)  # In Object.symbol_ids, for a moment.


def share_dropped_labels(graph: Graph, files: list[int]) -> None:
    """Give those labels that id, and count them in each file's `first_local`."""
    shared = graph.add_symbols(1)
    symbol = graph.symbols + shared
    symbol.name, symbol.state, symbol.section = (
        graph.symbols[0].name,
        kinds.DEFINED,
        kinds.DISCARDED,
    )
    LabelSharer(graph, files, shared).run(len(files), graph.thread_pool)


@cython.final
@cython.cclass
class LabelSharer(Task):
    graph: Graph
    files: Indices
    shared: Index

    def __init__(self, graph: Graph, files: list[int], shared: Index) -> None:
        self.graph, self.shared = graph, shared
        self.files = cython.cast(Indices, graph.arena.allocate(len(files) * cython.sizeof(Index)))
        for i in range(len(files)):
            self.files[i] = files[i]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + self.files[item]
        self.mark_used(file)
        view, ids, sections = file.view, file.symbol_ids, file.section_ids
        section_count: Index = min(view.section_count, elf.SHN_LORESERVE)
        count: Index = 0
        for i in range(1, view.first_global):
            entry = view.symbols + i
            prefetch(entry + ENTRIES_AHEAD)
            is_shared: cython.bint = (
                ids[i] != IS_USED
                and entry.info in (elf.STT_NOTYPE, elf.STT_SECTION)
                and entry.section < section_count
                and sections[entry.section] == kinds.DISCARDED
                and view.headers[entry.section].flags & elf.SHF_ALLOC
            )
            ids[i] = self.shared if is_shared else 0
            count += is_shared != 0
        file.first_local = count
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def mark_used(self, file: ObjectRef) -> cython.int:
        view = cython.address(file.view)
        count: Index = 0
        for index in range(1, view.section_count):
            header = view.headers + index
            if (
                header.type not in (elf.SHT_RELA, elf.SHT_REL, elf.SHT_CREL)
                or not header_at(view, header.info).flags & elf.SHF_ALLOC
                or file.section_ids[header.info] == kinds.DISCARDED
            ):
                continue
            rows = widen_relocations(self.graph.arena, view, header, cython.address(count))
            for i in range(count):
                if 0 < rows[i].symbol < view.first_global:
                    file.symbol_ids[rows[i].symbol] = IS_USED
        return 0
