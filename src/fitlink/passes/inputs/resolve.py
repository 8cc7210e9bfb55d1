"""Resolving global names, file by file in command-line order (gABI, "Symbol Table").

This is the serial part of loading, so it reads nothing but the global symbols. It records which
file's entry defines each name, and `parse` fills in the rest in parallel. A strong definition
beats a common one, which beats a weak one, which beats a library's. But a library's initialised
variable beats a common one.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbolRef, damaged, open_view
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
from cython.cimports.fitlink.native.bytes import find_byte, span_of, text_to_bytes, to_bytes
from cython.cimports.fitlink.native.hashing import home_slot
from cython.cimports.fitlink.native.memory import Vector, push_index
from cython.cimports.fitlink.native.types import Index, Indices, Span, u8, u32, u64
from cython.cimports.fitlink.passes.inputs.mapped_files import Source
from cython.cimports.fitlink.passes.inputs.name_hashes import (
    Name,
    NameRef,
    Names,
    NamesRef,
    NameVector,
    measure_symbols,
    split_version,
)
from cython.cimports.fitlink.passes.inputs.read_ahead import ReadAhead
from cython.cimports.fitlink.passes.inputs.resolve import replaces_common

from fitlink.model.options import Options
from fitlink.targets.cpus import Cpu, cpu_for

LOOK_AHEAD = cython.declare(Index, 6)


class Resolver:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph = graph
        self.options = options
        self.read_ahead = ReadAhead(graph, options.most_threads() > 1)
        self.own_names: Names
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

    def names_for(self, count: Index) -> NamesRef:
        """Scratch space for the names that the read-ahead thread has not measured."""
        self.graph.arena.grow(cython.address(self.scratch), cython.sizeof(Name), count + 1)
        self.own_names.rows = self.scratch.data
        names: NamesRef = cython.address(self.own_names)
        return names

    def intern_all(self, names: NamesRef, count: Index, ids: Indices) -> cython.int:
        """Look names up together, so that the cache misses of each overlap those of the next."""
        graph, rows = self.graph, names.rows
        graph.expect_names(count)
        for i in range(count + 3 * LOOK_AHEAD):
            if i < count:
                prefetch(home_slot(cython.address(graph.names), rows[i].hash))
            if LOOK_AHEAD <= i < count + LOOK_AHEAD:
                prefetch(_likely_symbol(graph, rows + i - LOOK_AHEAD))
            if 2 * LOOK_AHEAD <= i < count + 2 * LOOK_AHEAD:
                _fetch_both(graph, rows + i - 2 * LOOK_AHEAD)
            if i >= 3 * LOOK_AHEAD:
                name = rows + i - 3 * LOOK_AHEAD
                ids[name - rows] = graph.intern(name.text, name.size, name.hash)
        return 0

    def open(self, file: InputFile, image: Span, mapped: cython.bint) -> Index:
        graph = self.graph
        number = graph.add_file(file)
        row = graph.objects + number
        label: bytes = file.label
        row.view.label = graph.arena.copy(span_of(label).data, len(label))
        row.view.image = image
        row.mapped = mapped
        open_view(graph.arena, cython.address(row.view))
        size: u64 = row.view.symbol_count * cython.sizeof(Index)
        row.symbol_ids = cython.cast(Indices, graph.arena.allocate(size))
        file.flags = row.view.flags
        file.identity = to_bytes(image.data, 16)
        return number

    def add_object(self, file: InputFile, source: Source) -> None:
        number = self.open(file, source.span, source.mapped)
        row = self.graph.objects + number
        row.relocatable = True
        if row.view.machine != self.machine:
            self.cpu = cpu_for(row.view.machine, row.view.word_size)
            self.machine, self.large_common = self.cpu.machine, self.cpu.large_common
        self.name_globals(number, source)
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

    def name_globals(self, number: Index, source: Source) -> cython.int:
        row = self.graph.objects + number
        view = cython.address(row.view)
        count = view.symbol_count - view.first_global
        names = self.read_ahead.names_at(source, source.span.data)
        if not names:
            names = self.names_for(count)
            measure_symbols(view, view.first_global, names)
        versioned: list[Index] = []
        for i in range(count if names.may_have_versions else 0):
            name = names.rows + i
            version = split_version(name)
            if version:
                self.default_versions[number, view.first_global + i] = text_to_bytes(version)
            elif find_byte(name.text, ord("@"), name.size):
                versioned.append(view.first_global + i)
        self.intern_all(names, count, row.symbol_ids + view.first_global)
        for index in versioned:
            symbol = row.symbol_ids[index]
            if not self.graph.symbols[symbol].flags & kinds.VERSIONED:
                self.graph.symbols[symbol].flags |= kinds.VERSIONED
                self.versioned.append(symbol)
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
        for symbol in range(graph.symbol_count):
            row = graph.symbols + symbol
            if row.flags & kinds.MULTIPLY_DEFINED:
                row.state = kinds.UNDEFINED
                row.section = row.value = row.size = 0
        for file in range(len(graph.files)):
            source: ObjectRef = graph.objects + file
            if not source.relocatable:
                continue
            for i in range(source.view.first_global, source.view.symbol_count):
                entry = source.view.symbols + i
                symbol = source.symbol_ids[i]
                if not graph.symbols[symbol].flags & kinds.MULTIPLY_DEFINED or not entry.section:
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
def _fetch_both(graph: Graph, name: NameRef) -> cython.void:
    """Prefetch both ends of a name and of the known name that it will be compared with."""
    known = _likely_symbol(graph, name)
    if known != graph.symbols:
        prefetch(known.name)
        prefetch(known.name + name.size)
        prefetch(name.text)
        prefetch(name.text + name.size)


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
