"""Resolving global names, file by file in command-line order (gABI, "Symbol Table").

This is the serial part of loading, so it reads nothing but the global symbols. It records which
file's entry defines each name, and `parse` fills in the rest in parallel. A strong definition
beats a common one, which beats a weak one, which beats a library's. But a library's initialised
variable beats a common one.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbolRef, View, ViewRef, damaged, open_view
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.files import InputFile
from cython.cimports.fitlink.model.graph import (
    Graph,
    ObjectRef,
    SymbolRef,
    defining_section,
    merged_other,
    name_of,
)
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import (
    fill_bytes,
    find_byte,
    span_of,
    text_length,
    text_to_bytes,
    to_bytes,
)
from cython.cimports.fitlink.native.hashing import home_slot
from cython.cimports.fitlink.native.memory import Vector, VectorRef, push_index
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Span, u8, u32, u64
from cython.cimports.fitlink.passes.inputs.mapped_files import Source, view_of
from cython.cimports.fitlink.passes.inputs.name_hashes import (
    Name,
    NameRef,
    NameVector,
    has_versions,
    measure_some,
    measure_symbols,
)
from cython.cimports.fitlink.passes.inputs.name_set import NAMES_AT_ONCE
from cython.cimports.fitlink.passes.inputs.read_ahead import ReadAhead
from cython.cimports.fitlink.passes.inputs.resolve import replaces_common

from fitlink.model.options import Options
from fitlink.targets.cpus import Cpu, cpu_for

ENTRIES_AHEAD = cython.declare(Index, 100)


class Resolver:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph = graph
        self.options = options
        self.objects: list[InputFile] = []  # Those with code, which have a say in the output's ABI.
        self.size = 0
        # The ELF kind of an object that the loader would only pass on to `add_code`.
        self.usual_kind: tuple[int, int, int] | None = None
        self.read_ahead = ReadAhead(graph)
        self.scratch: NameVector
        self.wanted: Vector  # Symbols, in the order that they came to be required.
        self.wraps: dict[int, int] = {}
        self.default_versions: dict[tuple[int, int], bytes] = {}  # By file and symbol index.
        self.versioned: list[int] = []  # The symbols whose names have a single @.
        self.duplicates: list[tuple[int, int, int, int]] = []  # Symbol, file, section, value.
        self.common_clashes: list[tuple[int, int, int]] = []  # Symbol and two files.
        self.contested = False
        self.cpu = Cpu()
        self.machine, self.large_common = self.cpu.machine, self.cpu.large_common
        for name in options.wrapped:
            symbol = graph.name_symbol(name)
            self.wraps[symbol] = graph.name_symbol(b"__wrap_" + name)
            self.wraps[graph.name_symbol(b"__real_" + name)] = symbol
        for symbol in self.wraps:
            graph.symbols[symbol].flags |= kinds.WRAPPED

    def names_for(self, count: Index) -> NameRef:
        """Scratch space for the names that were not read ahead."""
        self.graph.arena.grow(cython.address(self.scratch), cython.sizeof(Name), count + 1)
        return self.scratch.data

    def intern_all(self, rows: NameRef, count: Index, ids: Indices) -> cython.int:
        """Look names up together, so that the cache misses of each overlap those of the next."""
        graph = self.graph
        graph.expect_names(count)
        for i in range(count):
            if not i % NAMES_AT_ONCE:
                ahead = min(count - i, NAMES_AT_ONCE)
                for j in range(ahead):
                    prefetch(home_slot(cython.address(graph.names), rows[i + j].hash))
                for j in range(ahead):
                    prefetch(_likely_symbol(graph, rows + i + j))
                for j in range(ahead):
                    known = _likely_symbol(graph, rows + i + j)
                    prefetch(known.name)
                    prefetch(known.name + known.name_size // 2)
                    prefetch(known.name + known.name_size)
            ids[i] = graph.intern(rows[i].text, rows[i].size, rows[i].hash)
        return 0

    def add_row(self, file: InputFile, view: ViewRef, mapped: cython.bint) -> ObjectRef:
        graph = self.graph
        number = graph.add_file(file)
        row = graph.objects + number
        label: bytes = file.label
        row.view, row.mapped = view[0], mapped
        row.view.label = graph.arena.copy(span_of(label).data, len(label))
        if not view.word_size:
            open_view(graph.arena, cython.address(row.view))
        file.flags = row.view.flags
        file.identity = to_bytes(view.image.data, 16)
        return row

    def open(self, file: InputFile, image: Span, mapped: cython.bint) -> Index:
        view = cython.declare(View)
        fill_bytes(cython.address(view), 0, cython.sizeof(View))
        view.image = image
        row = self.add_row(file, cython.address(view), mapped)
        size: u64 = row.view.symbol_count * cython.sizeof(Index)
        row.symbol_ids = cython.cast(Indices, self.graph.arena.allocate(size))
        return file.number

    def add_if_usual(self, file: InputFile, source: Source) -> cython.bint:
        """Nearly every object is of the same kind as the last, and so is spared the interpreter."""
        if self.usual_kind is None or source.elf_kind() != self.usual_kind:
            return False
        self.add_code(file, source)
        return True

    def add_code(self, file: InputFile, source: Source) -> cython.int:
        self.add_object(file, source)
        self.objects.append(file)
        self.size += source.span.size
        return 0

    def add_object(self, file: InputFile, source: Source) -> cython.int:
        self.name_globals(file, source)
        number = file.number
        row = self.graph.objects + number
        row.relocatable = True
        if row.view.machine != self.machine:
            self.cpu = cpu_for(row.view.machine, row.view.word_size)
            self.machine, self.large_common = self.cpu.machine, self.cpu.large_common
        symbol: Index
        for i in range(row.view.first_global, row.view.symbol_count):
            entry = row.view.symbols + i
            symbol = row.symbol_ids[i]
            if entry.info >> 4 == elf.STB_LOCAL:
                damaged(cython.address(row.view), "a local symbol is among the global ones")
            if entry.section != elf.SHN_UNDEF:
                row.has_commons |= _is_common(entry, self.large_common)
                self.define(symbol, number, i, False)
            else:
                if self.graph.symbols[symbol].flags & kinds.WRAPPED:
                    symbol = row.symbol_ids[i] = self.wraps[symbol]
                weak: cython.bint = entry.info >> 4 == elf.STB_WEAK
                self.refer(symbol, number, kinds.REFERENCED | (0 if weak else kinds.REQUIRED))
            merged = self.graph.symbols + symbol
            if entry.other or merged.other > elf.STV_MASK:
                self.merge_other(symbol, number, i)
            if merged.state == kinds.UNDEFINED and entry.info & 15:
                merged.type = entry.info & 15
        return 0

    def merge_other(self, symbol: Index, file: Index, index: Index) -> cython.int:
        """Merge a file's st_other into a symbol's. The bits above the visibility are the CPU's."""
        row = self.graph.symbols + symbol
        theirs: u8 = self.graph.objects[file].view.symbols[index].other
        other: u8 = merged_other(row.other, theirs)
        if other > elf.STV_MASK:
            defines = row.state >= kinds.COMMON and row.file == file and row.index == index
            marks = self.cpu.merge_other(
                row.other & ~elf.STV_MASK, theirs & ~elf.STV_MASK, defines=defines
            )
            other = other & elf.STV_MASK | marks
        row.other = other
        return 0

    def name_globals(self, file: InputFile, source: Source) -> cython.int:
        """Give an object its row, and each of its global symbols an id."""
        graph, ready = self.graph, self.read_ahead.find_object(source.span, True)
        if ready:
            # Another thread read them last, so they are not in this one's cache.
            first = ready.view.first_global
            for i in range(first, min(ready.view.symbol_count, first + ENTRIES_AHEAD), 2):
                prefetch(ready.view.symbols + i)
            row = self.add_row(file, cython.address(ready.view), source.mapped)
            row.symbol_ids = ready.numbers
        else:
            number = self.open(file, source.span, source.mapped)
            row = graph.objects + number
        count = row.view.symbol_count - row.view.first_global
        ids = row.symbol_ids + row.view.first_global
        if ready:
            may_have_versions: cython.bint = ready.may_have_versions
            self.read_ahead.names.identify(graph, ids, count, ids)
        else:
            names = self.names_for(count)
            may_have_versions = has_versions(row.view.symbol_names)
            view = cython.address(row.view)
            measure_symbols(graph.arena, view, row.symbol_ids, names, may_have_versions)
            self.intern_all(names, count, ids)
        return self.note_versions(file.number) if may_have_versions else 0

    def name_definitions(self, file: InputFile, source: Source, ids: VectorRef) -> cython.int:
        """Append the ids of what an object defines, without loading it."""
        arena, first = self.graph.arena, ids.count
        ready = self.read_ahead.find_object(source.span, False)
        view = cython.address(ready.view) if ready else view_of(self.graph, source, file.label)
        arena.grow(ids, cython.sizeof(Index), view.symbol_count - view.first_global)
        for i in range(view.first_global, view.symbol_count):
            if view.symbols[i].section != elf.SHN_UNDEF:
                ids.data[ids.count] = ready.numbers[i] if ready else i
                ids.count += 1
        added, count = ids.data + first, ids.count - first
        if ready:
            return self.read_ahead.names.identify(self.graph, added, count, added)
        names = self.names_for(count)
        measure_some(arena, view, added, count, names)
        return self.intern_all(names, count, added)

    def note_versions(self, number: Index) -> cython.int:
        row = self.graph.objects + number
        for i in range(row.view.first_global, row.view.symbol_count):
            name = row.view.symbol_names.data + row.view.symbols[i].name
            at = cython.cast(Bytes, find_byte(name, ord("@"), text_length(name)))
            symbol = self.graph.symbols + row.symbol_ids[i]
            if at and at[1] == ord("@"):
                self.default_versions[number, i] = text_to_bytes(at + 2)
            elif at and not symbol.flags & kinds.VERSIONED:
                symbol.flags |= kinds.VERSIONED
                self.versioned.append(row.symbol_ids[i])
        return 0

    def require(self, name: bytes) -> None:
        """Refer to a symbol on behalf of an option or a script."""
        self.refer(self.graph.name_symbol(name), 0, kinds.REFERENCED | kinds.REQUIRED)

    def refer(self, symbol: Index, file: Index, flags: u32) -> cython.int:
        row = self.graph.symbols + symbol
        if row.state == kinds.UNSEEN:
            row.state = kinds.UNDEFINED
        demands: u32 = flags & (kinds.REQUIRED | kinds.LIBRARY_REQUIRES)
        if row.state <= kinds.IMPORTED and demands & ~row.flags:
            push_index(self.graph.arena, cython.address(self.wanted), symbol)
            if row.state == kinds.UNDEFINED and not row.flags & kinds.REQUIRED:
                row.file = file
        row.flags |= flags
        return 0

    def define(self, symbol: Index, file: Index, index: Index, settling: cython.bint) -> cython.int:
        """Offer a definition. Only when `settling` is it known that its section is kept."""
        row = self.graph.symbols + symbol
        entry = self.graph.objects[file].view.symbols + index
        state: u8 = kinds.COMMON if _is_common(entry, self.large_common) else kinds.DEFINED
        binding: u8 = entry.info >> 4
        old, new = _strength(row.state, row.binding), _strength(state, binding)
        if row.state >= kinds.COMMON and kinds.COMMON in (row.state, state) and not settling:
            self.common_clashes.append((symbol, row.file, file))
        if row.state == state == kinds.COMMON:
            row.value = max(row.value, entry.value)
            if entry.size > row.size:
                row.file, row.index, row.size = file, index, entry.size
        elif (
            state == kinds.COMMON
            and row.state == kinds.IMPORTED
            and not (row.other | entry.other) & elf.STV_MASK
            and replaces_common(cython.address(self.graph.objects[row.file].view), row.index)
        ):
            row.flags |= kinds.REFERENCED | kinds.REQUIRED
            row.size = max(row.size, entry.size)
            push_index(self.graph.arena, cython.address(self.wanted), symbol)
        elif new > old:
            row.state, row.binding, row.file, row.index = state, binding, file, index
            row.value, row.size = entry.value, entry.size
            row.version = elf.VER_NDX_GLOBAL
            if state == kinds.COMMON:
                push_index(self.graph.arena, cython.address(self.wanted), symbol)
        elif new == old and binding != elf.STB_WEAK:
            self._clash(symbol, file, index, settling)
        return 0

    def _clash(self, symbol: Index, file: Index, index: Index, settling: cython.bint) -> None:
        row = self.graph.symbols + symbol
        other = self.graph.objects[row.file].view.symbols + row.index
        entry = self.graph.objects[file].view.symbols + index
        is_comparable = file == row.file or entry.section == elf.SHN_ABS
        same_place = is_comparable and entry.section == other.section and entry.value == other.value
        if same_place and (file, index) in self.default_versions:
            row.index = index  # `.symver name, name@@VERSION` leaves both names in the file.
        if same_place or row.binding == entry.info >> 4 == elf.STB_GNU_UNIQUE:
            return
        if not settling:
            row.flags |= kinds.MULTIPLY_DEFINED
            self.contested = True
        elif not self.options.allow_multiple_definitions:
            section = defining_section(self.graph.objects + file, index)
            self.duplicates.append((symbol, file, section, entry.value))

    def settle(self, discarded_winner: cython.bint) -> bool:
        """Choose again without the COMDAT groups that lost. Return whether any was redone."""
        if not self.contested and not discarded_winner:
            return False
        graph = self.graph
        is_contested = graph.arena.allocate(graph.symbol_count)  # It stays in the cache.
        for position in range(graph.globals.count):
            symbol = graph.globals.data[position]
            row = graph.symbols + symbol
            if row.flags & kinds.MULTIPLY_DEFINED:
                is_contested[symbol] = True
                row.state = kinds.UNDEFINED
                row.section = row.value = row.size = 0
        for file in range(len(graph.files)):
            source: ObjectRef = graph.objects + file
            if not source.relocatable:
                continue
            for i in range(source.view.first_global, source.view.symbol_count):
                entry = source.view.symbols + i
                symbol = source.symbol_ids[i]
                if not is_contested[symbol] or not entry.section:
                    continue
                is_common: cython.bint = _is_common(entry, self.large_common)
                if is_common or defining_section(source, i) != kinds.DISCARDED:
                    self.define(symbol, file, i, True)
                elif entry.info >> 4 != elf.STB_WEAK:
                    graph.symbols[symbol].flags |= kinds.REQUIRED
        return True

    def redirect(self, replacements: dict[int, int]) -> None:
        """Make every object's references to some symbols refer to others."""
        graph = self.graph
        for old, new in replacements.items():
            uses = graph.symbols[old].flags & (kinds.REFERENCED | kinds.REQUIRED)
            graph.symbols[new].flags |= uses
            graph.symbols[old].state = kinds.UNSEEN
            graph.symbols[old].flags = 0
        for file in range(len(graph.files) if replacements else 0):
            source: ObjectRef = graph.objects + file
            if not source.relocatable:
                continue
            for i in range(source.view.first_global, source.view.symbol_count):
                if graph.symbols[source.symbol_ids[i]].state == kinds.UNSEEN:
                    source.symbol_ids[i] = replacements[source.symbol_ids[i]]

    def alias_default_versions(self) -> None:
        """A reference to name@VERSION is satisfied by a definition of name@@VERSION."""
        replacements = {}
        symbol: Index
        for symbol in self.versioned:
            name, _, version = name_of(self.graph.symbols + symbol).partition(b"@")
            plain = self.graph.lookup(name)
            row = self.graph.symbols + plain
            undefined = self.graph.symbols[symbol].state == kinds.UNDEFINED
            if undefined and self.default_versions.get((row.file, row.index)) == version:
                replacements[symbol] = plain
        self.redirect(replacements)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _likely_symbol(graph: Graph, name: NameRef) -> SymbolRef:
    slot = home_slot(cython.address(graph.names), name.hash)
    return graph.symbols + (slot.value if slot.hash == name.hash else 0)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_common(entry: ElfSymbolRef, large_common: Index) -> cython.bint:
    return entry.section in (elf.SHN_COMMON, large_common)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _strength(state: u8, binding: u8) -> cython.int:
    if state == kinds.DEFINED:
        return 1 if binding == elf.STB_WEAK else 3
    return 2 if state == kinds.COMMON else 0
