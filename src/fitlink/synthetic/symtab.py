"""The full symbol table: each object's locals, the globals that became local, then the globals.

The symbols are cut into runs, which are measured and then written in parallel. If the output
has relocations, the table begins with a symbol for each section, at that section's own index.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbol
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SymbolRef, name_of
from cython.cimports.fitlink.native.memory import Vector, push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    Indices,
    copy_bytes,
    prefetch,
    starts_with,
    text_length,
    u64,
)
from cython.cimports.fitlink.synthetic.entries import EntryWriter
from cython.cimports.fitlink.synthetic.symtab import Run, RunRef

from fitlink.diagnostics import error
from fitlink.model.handles import SectionHandle, add_section
from fitlink.targets.base import Target

RUN_LENGTH = cython.declare(Index, 4096)
LOOK_AHEAD = cython.declare(Index, 8)


def restore_default_versions(graph: Graph, versioned: dict[tuple[int, int], bytes]) -> None:
    """Give definitions back their @@VERSION, which is for the final link to act on."""
    number: Index
    index: Index
    for number, index in versioned:
        file = graph.objects + number
        symbol = graph.symbols + file.symbol_ids[index]
        if symbol.file == number and symbol.index == index:
            symbol.name = file.view.symbol_names.data + file.view.symbols[index].name
            symbol.name_size = text_length(symbol.name)


@cython.final
@cython.cclass
class SymbolTable(Task):
    graph: Graph
    entries: EntryWriter
    runs: Vector
    keep_locals: cython.bint
    keep_labels: cython.bint
    keep_merged_labels: cython.bint
    keep_undefined: cython.bint
    retained: Bytes  # If only some names are to be listed, whether each symbol has one.
    rows: Bytes
    names: Bytes
    extended: Indices
    first_global = cython.declare(Index, visibility="readonly")
    has_gnu_symbols = cython.declare(cython.bint, visibility="readonly")

    def __init__(self, target: Target, entries: EntryWriter) -> None:
        options = target.options
        discard = options.discard or ("" if target.keeps_labels else "locals")
        self.graph = graph = entries.graph
        self.entries = entries
        self.keep_locals = discard != "all" and options.strip != "all"
        self.keep_labels = discard in ("", "none")
        self.keep_merged_labels = discard == "none"
        self.keep_undefined = options.relocatable and not options.gc_sections
        if options.retained_symbols is not None:
            self.retain(options.retained_symbols)
        for number in range(len(graph.files) if self.keep_locals or entries.positions else 0):
            file = graph.objects + number
            if file.relocatable and file.view.first_global:
                self.add_runs(file.symbol_ids + 1, file.view.first_global - 1)
        self.add_runs(cython.cast(Indices, graph.own_locals.data), graph.own_locals.count)
        self.add_runs(cython.cast(Indices, graph.globals.data), graph.globals.count)

    @cython.cfunc
    def add_runs(self, ids: Indices, count: Index) -> cython.int:
        done: Index = 0
        while done < count:
            run = cython.cast(
                RunRef, push(self.graph.arena, cython.address(self.runs), cython.sizeof(Run))
            )
            run.ids, run.count = ids + done, min(RUN_LENGTH, count - done)
            done += run.count
        return 0

    def build(self) -> list[SectionHandle]:
        """Return .symtab, .strtab and, if sections are too many for 16 bits, .symtab_shndx."""
        graph = self.graph
        self.run(self.runs.count, graph.threads)
        section_symbols: Index = self.entries.last_index if self.entries.positions else 0
        count: u64 = 1 + section_symbols
        size: u64 = 1
        local: Index
        for local in (1, 0):
            self.first_global = count
            for i in range(self.runs.count):
                run = cython.cast(RunRef, self.runs.data) + i
                count, run.rows[local] = count + run.rows[local], count
                size, run.names[local] = size + run.names[local], size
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
        if self.entries.last_index >= elf.SHN_LORESERVE:
            sections.append(add_section(graph, b".symtab_shndx", elf.SHT_SYMTAB_SHNDX, 0, 4, 4))
            self.extended = cython.cast(Indices, graph.fill_section(sections[2].id, 4 * count))
        for index in range(1, section_symbols + 1):
            address: u64 = 0 if self.entries.relocatable else self.entries.addresses[index]
            entry = ElfSymbol(0, elf.STT_SECTION, 0, 0, address, 0)
            if self.entries.store(self.rows + index * self.entries.size, entry, index):
                self.extended[index] = index
        self.run(self.runs.count, graph.threads)
        return sections

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        run = cython.cast(RunRef, self.runs.data) + item
        return self.write(run) if self.rows else self.measure(run)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def measure(self, run: RunRef) -> cython.int:
        symbols, positions = self.graph.symbols, self.entries.positions
        listed = cython.cast(Indices, self.graph.arena.allocate(run.count * cython.sizeof(Index)))
        count: Index = 0
        for i in range(run.count):
            if i + 2 * LOOK_AHEAD < run.count:
                prefetch(symbols + run.ids[i + 2 * LOOK_AHEAD])
                prefetch(self.graph.sections + symbols[run.ids[i + LOOK_AHEAD]].section)
            symbol = symbols + run.ids[i]
            needed: cython.bint = positions[run.ids[i]] != 0 if positions else False
            if not needed and not self.is_listed(symbol):
                continue
            listed[count] = run.ids[i]
            count += 1
            local: Index = self.entries.is_local(symbol) != 0
            run.rows[local] += 1
            run.names[local] += symbol.name_size + 1
            if symbol.state == kinds.DEFINED and (
                symbol.type == elf.STT_GNU_IFUNC or symbol.binding == elf.STB_GNU_UNIQUE
            ):
                self.has_gnu_symbols = True
        run.ids, run.count = listed, count
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def write(self, run: RunRef) -> cython.int:
        symbols = self.graph.symbols
        for i in range(run.count):
            if i + 2 * LOOK_AHEAD < run.count:
                prefetch(symbols + run.ids[i + 2 * LOOK_AHEAD])
                ahead = symbols + run.ids[i + LOOK_AHEAD]
                prefetch(self.graph.sections + ahead.section)
                prefetch(ahead.name)
                prefetch(ahead.name + ahead.name_size)
            symbol = symbols + run.ids[i]
            local: Index = self.entries.is_local(symbol) != 0
            row, name = run.rows[local], run.names[local]
            run.rows[local] += 1
            run.names[local] += symbol.name_size + 1
            copy_bytes(self.names + name, symbol.name, symbol.name_size)
            index = self.entries.write(self.rows + row * self.entries.size, symbol, name, False)
            if index:
                self.extended[row] = index
            if self.entries.positions:
                self.entries.positions[run.ids[i]] = row
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_listed(self, symbol: SymbolRef) -> cython.bint:
        if self.retained and not self.retained[symbol - self.graph.symbols]:
            return False
        if symbol.state < kinds.COMMON:
            return symbol.flags & kinds.IN_DYNAMIC_TABLE or (
                self.keep_undefined and symbol.flags & kinds.REFERENCED
            )
        if symbol.type == elf.STT_SECTION or not symbol.name_size:
            return False
        section = self.graph.sections + symbol.section
        if not section.state & kinds.LIVE:
            return False
        if symbol.binding != elf.STB_LOCAL:
            return True
        if not self.keep_locals:  # The next link tells code from data by the mapping symbols.
            return self.entries.relocatable and symbol.name[0] == ord("$")
        if self.keep_labels and not section.state & kinds.ABSORBED:
            return True
        return self.keep_merged_labels or not starts_with(symbol.name, b".L")

    @cython.cfunc
    def retain(self, names: frozenset[bytes]) -> cython.int:
        self.retained = self.graph.arena.allocate(self.graph.symbol_count)
        for i in range(self.graph.symbol_count):
            symbol = self.graph.symbols + i
            self.retained[i] = symbol.name_size != 0 and name_of(symbol) in names
        return 0
