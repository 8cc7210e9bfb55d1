"""The full symbol table: each object's locals, the globals that became local, then the globals.

The symbols are cut into runs, which are measured and then written in parallel.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SymbolRef
from cython.cimports.fitlink.native.memory import Vector, push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    Indices,
    copy_bytes,
    starts_with,
    u64,
)
from cython.cimports.fitlink.synthetic.entries import EntryWriter, is_local
from cython.cimports.fitlink.synthetic.symtab import Run, RunRef

from fitlink.diagnostics import error
from fitlink.model.handles import SectionHandle, add_section

RUN_LENGTH = cython.declare(Index, 4096)


@cython.final
@cython.cclass
class SymbolTable(Task):
    graph: Graph
    entries: EntryWriter
    runs: Vector
    keep_locals: cython.bint
    keep_labels: cython.bint
    keep_merged_labels: cython.bint
    rows: Bytes
    names: Bytes
    extended: Indices
    first_global = cython.declare(Index, visibility="readonly")
    has_gnu_symbols = cython.declare(cython.bint, visibility="readonly")

    def __init__(self, entries: EntryWriter, discard: str) -> None:
        self.graph = graph = entries.graph
        self.entries = entries
        self.keep_locals = discard != "all"
        self.keep_labels = discard in ("", "none")
        self.keep_merged_labels = discard == "none"
        for number in range(len(graph.files) if self.keep_locals else 0):
            file = graph.objects + number
            if file.relocatable and file.view.first_global:
                self.add_run(file.symbol_ids + 1, file.view.first_global - 1, True)
        self.add_run(cython.cast(Indices, graph.own_locals.data), graph.own_locals.count, True)
        for local in (True, False):
            for start in range(0, graph.globals.count, RUN_LENGTH):
                self.add_run(
                    cython.cast(Indices, graph.globals.data) + cython.cast(Index, start),
                    min(RUN_LENGTH, graph.globals.count - start),
                    local,
                )

    @cython.cfunc
    def add_run(self, ids: Indices, count: Index, local: cython.bint) -> cython.int:
        run = cython.cast(
            RunRef, push(self.graph.arena, cython.address(self.runs), cython.sizeof(Run))
        )
        run.ids, run.count, run.local = ids, count, local
        return 0

    def build(self, extended: cython.bint) -> list[SectionHandle]:
        """Return .symtab, .strtab and, if sections are too many for 16 bits, .symtab_shndx."""
        graph = self.graph
        self.run(self.runs.count, graph.threads)
        count: u64 = 1
        size: u64 = 1
        self.first_global = 1
        for i in range(self.runs.count):
            run = cython.cast(RunRef, self.runs.data) + i
            count, run.row = count + run.row, count
            size, run.name = size + run.name, size
            if run.local:
                self.first_global = count
        if size >> 32:
            raise error(
                "too-large",
                "the symbols' names are over 4 GiB",
                notes=["--strip-all leaves them out"],
            )

        word = self.entries.engine.word_size
        sections = [
            add_section(graph, b".symtab", elf.SHT_SYMTAB, 0, word, self.entries.size),
            add_section(graph, b".strtab", elf.SHT_STRTAB, 0),
        ]
        self.rows = graph.fill_section(sections[0].id, count * self.entries.size)
        self.names = graph.fill_section(sections[1].id, size)
        if extended:
            sections.append(add_section(graph, b".symtab_shndx", elf.SHT_SYMTAB_SHNDX, 0, 4, 4))
            self.extended = cython.cast(Indices, graph.fill_section(sections[2].id, 4 * count))
        self.run(self.runs.count, graph.threads)
        return sections

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        """Count a run's rows and name bytes or, once there is room for them, write them."""
        run = cython.cast(RunRef, self.runs.data) + item
        row, name = run.row, run.name
        for i in range(run.count):
            symbol = self.graph.symbols + run.ids[i]
            if not self.is_listed(symbol) or is_local(symbol) != run.local:
                continue
            if self.rows:
                copy_bytes(self.names + name, symbol.name, symbol.name_size)
                index = self.entries.write(self.rows + row * self.entries.size, symbol, name, False)
                if index:
                    self.extended[row] = index
            elif symbol.state == kinds.DEFINED and (
                symbol.type == elf.STT_GNU_IFUNC or symbol.binding == elf.STB_GNU_UNIQUE
            ):
                self.has_gnu_symbols = True
            row += 1
            name += symbol.name_size + 1
        run.row, run.name = row, name
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_listed(self, symbol: SymbolRef) -> cython.bint:
        if symbol.state < kinds.DEFINED:
            return symbol.flags & kinds.IN_DYNAMIC_TABLE
        if symbol.type == elf.STT_SECTION or not symbol.name_size:
            return False
        section = self.graph.sections + symbol.section
        if not section.state & kinds.LIVE:
            return False
        if symbol.binding != elf.STB_LOCAL or (
            self.keep_labels and not section.state & kinds.ABSORBED
        ):
            return True
        return self.keep_merged_labels or not starts_with(symbol.name, b".L")
