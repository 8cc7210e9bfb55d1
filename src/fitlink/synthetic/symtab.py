"""The full symbol table: each object's locals, the globals that became local, then the globals.

The symbols are selected in parallel. The tables, often a tenth of the output, are then streamed
into it. If the output has relocations, they begin with a symbol for each section, at its index.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SymbolRef, name_of
from cython.cimports.fitlink.native.atomics import set_flag
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import starts_with, text_length
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices
from cython.cimports.fitlink.synthetic.symbol_entries import EntryWriter
from cython.cimports.fitlink.synthetic.symtab import Batch, BatchVector
from cython.cimports.fitlink.synthetic.symtab_streams import (
    Run,
    RunVector,
    ShndxStream,
    StrtabStream,
    SymbolStream,
    SymtabStream,
)

from fitlink.diagnostics import error
from fitlink.model.options import Options
from fitlink.model.statements import OutputSection
from fitlink.targets.base import Target

BATCH_SIZE = cython.declare(Index, 4096)
LOOK_AHEAD = cython.declare(Index, 8)
LOCALS = cython.declare(Index, 0)
GLOBALS = cython.declare(Index, 1)


def restore_default_versions(
    graph: Graph, versioned: dict[tuple[int, int], bytes], is_final: bool
) -> None:
    """Give definitions back their @@VERSION, for the final link to act on.

    In a final link, only a symbol that was made local has no other record of its version.
    """
    number: Index
    index: Index
    for number, index in versioned:
        file = graph.objects + number
        symbol = graph.symbols + file.symbol_ids[index]
        is_wanted: cython.bint = not is_final or symbol.flags & kinds.LOCALIZED != 0
        if is_wanted and symbol.file == number and symbol.index == index:
            symbol.name = file.view.symbol_names.data + file.view.symbols[index].name
            symbol.name_size = text_length(symbol.name)


@cython.final
@cython.cclass
class SymbolTable(Task):
    graph: Graph
    entries: EntryWriter
    batches: BatchVector
    keep_locals: cython.bint
    keep_labels: cython.bint
    keep_merged_labels: cython.bint
    keep_undefined: cython.bint
    entry: SymbolRef  # If only declared by an object, it is listed, as in GNU ld and lld.
    retained: Bytes  # If only some names are to be listed, whether each symbol has one.
    first_global = cython.declare(Index, visibility="readonly")
    has_gnu_symbols = cython.declare(cython.bint, visibility="readonly")

    def __init__(
        self,
        options: Options,
        target: Target,
        entries: EntryWriter,
        retained: frozenset[bytes] | None,
        entry: bytes,
    ) -> None:
        discard = options.discard or ("" if target.keeps_labels else "locals")
        self.graph = graph = entries.graph
        self.entries = entries
        self.keep_locals = discard != "all" and options.strip != "all"
        self.keep_labels = discard in ("", "none")
        self.keep_merged_labels = discard == "none"
        self.keep_undefined = options.relocatable and not options.gc_sections
        self.entry = graph.symbols + graph.lookup(entry)
        if retained is not None:
            self.retain(retained)
        if self.keep_locals or entries.positions:
            for number in range(len(graph.files)):
                file = graph.objects + number
                if file.relocatable and file.view.first_global:
                    self.add_batches(file.symbol_ids + 1, file.view.first_global - 1)
        self.add_batches(graph.own_locals.data, graph.own_locals.count)
        self.add_batches(graph.globals.data, graph.globals.count)

    @cython.cfunc
    def add_batches(self, ids: Indices, count: Index) -> cython.int:
        done: Index = 0
        while done < count:
            added = push(self.graph.arena, cython.address(self.batches), cython.sizeof(Batch))
            batch = self.batches.data + added
            batch.ids, batch.count = ids + done, min(BATCH_SIZE, count - done)
            done += batch.count
        return 0

    def build(self) -> list[OutputSection]:
        """Return .symtab, .strtab and, if sections are too many for 16 bits, .symtab_shndx."""
        entries = self.entries
        self.run(self.batches.count, self.graph.thread_pool)
        runs = self.number_runs()
        rows = _streamed(b".symtab", elf.SHT_SYMTAB, SymtabStream(entries), runs)
        rows.alignment, rows.entry_size = entries.relocator.word_size, entries.size
        sections = [rows, _streamed(b".strtab", elf.SHT_STRTAB, StrtabStream(entries), runs)]
        if entries.last_index >= elf.SHN_LORESERVE:
            indexes = _streamed(b".symtab_shndx", elf.SHT_SYMTAB_SHNDX, ShndxStream(entries), runs)
            indexes.alignment = indexes.entry_size = 4
            sections.append(indexes)
        return sections

    @cython.cfunc
    def number_runs(self) -> RunVector:
        """The runs in the table's order, from one that stands for the null and section symbols."""
        arena, positions = self.graph.arena, self.entries.positions
        runs = RunVector(cython.NULL, 0, 0)
        last = Run(cython.NULL, 1 + (self.entries.last_index if positions else 0), 1, 0, 0)
        added = push(arena, cython.address(runs), cython.sizeof(Run))
        runs.data[added] = last
        for binding in range(GLOBALS + 1):
            self.first_global = last.first_row + last.count
            for i in range(self.batches.count):
                run = self.batches.data[i].runs[binding]
                if not run.count:
                    continue
                run.first_row = last.first_row + last.count
                run.first_name = last.first_name + last.names_size
                if positions:
                    for j in range(run.count):
                        positions[run.ids[j]] = run.first_row + j
                added = push(arena, cython.address(runs), cython.sizeof(Run))
                runs.data[added] = run
                last = run
        if (last.first_name + last.names_size) >> 32:
            notes = ["--strip-all leaves them out"]
            raise error("too-large", "the symbols' names are over 4 GiB", notes=notes)
        return runs

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        """Locals fill the list from its start. Globals fill it backwards, and are turned round."""
        batch = self.batches.data + item
        symbols, positions, ids = self.graph.symbols, self.entries.positions, batch.ids
        listed = cython.cast(Indices, self.graph.arena.allocate(batch.count * cython.sizeof(Index)))
        local, other = Run(listed, 0, 0, 0, 0), Run(listed + batch.count, 0, 0, 0, 0)
        for i in range(batch.count):
            if i + 2 * LOOK_AHEAD < batch.count:
                prefetch(symbols + ids[i + 2 * LOOK_AHEAD])
                prefetch(self.graph.sections + symbols[ids[i + LOOK_AHEAD]].section)
            symbol = symbols + ids[i]
            needed: cython.bint = positions[ids[i]] != 0 if positions else False
            if not needed and not self.is_listed(symbol):
                continue
            if self.entries.is_local(symbol):
                local.ids[local.count] = ids[i]
                local.count += 1
                local.names_size += symbol.name_size + 1
            else:
                other.ids -= 1
                other.ids[0] = ids[i]
                other.count += 1
                other.names_size += symbol.name_size + 1
            if symbol.state == kinds.DEFINED and (
                symbol.type == elf.STT_GNU_IFUNC or symbol.binding == elf.STB_GNU_UNIQUE
            ):
                set_flag(cython.address(self.has_gnu_symbols))
        for i in range(other.count // 2):
            j = other.count - 1 - i
            other.ids[i], other.ids[j] = other.ids[j], other.ids[i]
        batch.runs[LOCALS], batch.runs[GLOBALS] = local, other
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_listed(self, symbol: SymbolRef) -> cython.bint:
        if self.retained and not self.retained[symbol - self.graph.symbols]:
            return False
        if symbol.state < kinds.COMMON:
            is_declared_entry: cython.bint = symbol == self.entry and symbol.file
            return symbol.flags & kinds.IN_DYNAMIC_TABLE or (
                (self.keep_undefined or is_declared_entry) and symbol.flags & kinds.REFERENCED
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


@cython.cfunc
def _streamed(name: bytes, kind: Index, stream: SymbolStream, runs: RunVector) -> OutputSection:
    section = OutputSection(name, [])
    section.type, section.stream, section.size = kind, stream, stream.divide(runs)
    return section
