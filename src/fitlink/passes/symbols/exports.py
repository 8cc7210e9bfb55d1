"""Deciding each global symbol's version, whether it is exported, and whether it can be preempted.

A preemptible symbol is one whose address the dynamic linker chooses: an import, or a library's own
export, which an earlier module may override (gABI, "Symbol Visibility").
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SymbolRef, merged_other, name_of
from cython.cimports.fitlink.model.patterns import PatternSet
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, u64
from cython.cimports.fitlink.passes.inputs.resolve import Resolver

from fitlink.diagnostics import Diagnostic, LinkError, demangle, error, show
from fitlink.model.handles import global_symbol
from fitlink.model.options import Options
from fitlink.model.statements import Version

FIRST_VERSION = 2
MOST_VERSIONS = 0x7000

Pattern = tuple[bytes, bool, bool]  # A glob, whether it is quoted, and whether it is C++.


@cython.final
@cython.cclass
class Selection(Task):
    """Patterns over symbol names, each with a number to give. The earlier one wins."""

    graph: Graph
    plain: PatternSet
    demangled: PatternSet
    plain_ranks: list[int]
    demangled_ranks: list[int]
    numbers: list[int]
    exact: dict[int, int]
    missing: list[tuple[bytes, int]]
    matches: Indices  # By symbol, the first plain pattern, after `match_definitions`.

    def __init__(self, graph: Graph, choices: list[tuple[Pattern, int]]) -> None:
        self.graph = graph
        self.plain, self.demangled = PatternSet(graph.arena), PatternSet(graph.arena)
        self.plain_ranks, self.demangled_ranks = [len(choices)], [len(choices)]
        self.numbers = [number for _, number in choices] + [-1]
        self.exact = {}
        self.missing = []
        for rank, (pattern, number) in enumerate(choices):
            if pattern[2]:
                self.demangled.add(pattern[0], pattern[1])
                self.demangled_ranks.append(rank)
            elif not is_exact(pattern):
                self.plain.add(pattern[0])
                self.plain_ranks.append(rank)
            else:
                symbol = graph.lookup(pattern[0])
                self.exact.setdefault(symbol, rank)
                if not symbol or graph.symbols[symbol].state != kinds.DEFINED:
                    self.missing.append((pattern[0], number))

    @cython.cfunc
    def match_definitions(self) -> cython.int:
        """Call this before asking for many defined symbols, and for no others."""
        size: u64 = self.graph.symbol_count * cython.sizeof(Index)
        self.matches = cython.cast(Indices, self.graph.arena.allocate(size))
        return self.run_on_rows(self.graph.globals.count, self.graph.thread_pool)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for i in range(first, end):
            symbol = self.graph.globals.data[i]
            row = self.graph.symbols + symbol
            if row.state >= kinds.COMMON:
                self.matches[symbol] = self.plain.first_match(row.name, row.name_size, cython.NULL)
        return 0

    @cython.cfunc
    def number_for(self, symbol: Index) -> cython.int:
        """The number of the first pattern that matches, or -1."""
        row = self.graph.symbols + symbol
        if self.matches:
            rank: Index = self.plain_ranks[self.matches[symbol]]
        else:
            rank = self.plain_ranks[self.plain.first_match(row.name, row.name_size, cython.NULL)]
        if self.exact:
            rank = min(rank, self.exact.get(symbol, rank))
        if len(self.demangled_ranks) > 1 and rank > self.demangled_ranks[1]:
            found = self.demangled.match(demangle(name_of(row)).encode())
            rank = min(rank, self.demangled_ranks[found])
        return self.numbers[rank]


def is_exact(pattern: Pattern) -> bool:
    return pattern[1] or not any([wildcard in pattern[0] for wildcard in b"*?[\\"])


def mark_versioned(resolver: Resolver, assigned: list[bytes]) -> None:
    """A script can do what `.symver` does: `"name@VERSION" = other;` defines an old version."""
    graph = resolver.graph
    for name in assigned:
        if b"@@" in name:
            message = f"a script cannot assign {show(name)}; give the name a default version"
            raise error("script", f"{message} by listing it in a version script")
        if b"@" in name:
            symbol = graph.lookup(name)
            if not graph.symbols[symbol].flags & kinds.VERSIONED:
                graph.symbols[symbol].flags |= kinds.VERSIONED
                resolver.versioned.append(symbol)


def assign_versions(resolver: Resolver, versions: list[Version], options: Options) -> list[Version]:
    """Apply version scripts and @VERSION suffixes. Return the versions to define."""
    named = [version for version in versions if version.name]
    if named and len(named) < len(versions):
        message = "a version with no name cannot stand beside named ones"
        raise error("script", message, place=versions[0].place)
    numbers = _number_versions(named)
    if versions:
        _apply_script(resolver.graph, versions, numbers, options)
    _apply_suffixes(resolver, named, numbers, options)
    if options.default_version:
        _apply_default(resolver.graph, named, numbers, options.own_name)
    if len(named) > MOST_VERSIONS:
        raise error("too-large", f"more than {MOST_VERSIONS} symbol versions")
    return named


def define_version_symbols(graph: Graph, versions: list[Version]) -> None:
    """Each version is also an absolute symbol, which packagers list among a library's exports."""
    for number, version in enumerate(versions, FIRST_VERSION):
        symbol = global_symbol(graph, version.name)
        if not symbol.defined:
            symbol.define(kinds.ABSOLUTE, 0)
            row = graph.symbols + cython.cast(Index, symbol.id)
            row.type, row.version = elf.STT_OBJECT, number
            row.flags |= kinds.EXPORTED


def _number_versions(named: list[Version]) -> dict[bytes, int]:
    numbers: dict[bytes, int] = {}
    for version in named:
        if version.name in numbers:
            message = f"the version {show(version.name)} is defined twice"
            raise error("script", message, place=version.place)
        numbers[version.name] = FIRST_VERSION + len(numbers)
    for version in named:
        for parent in version.parents:
            if parent not in numbers:
                raise error("script", f"there is no version {show(parent)}", place=version.place)
    return numbers


def _script_selection(
    graph: Graph, versions: list[Version], numbers: dict[bytes, int]
) -> Selection:
    """As in GNU ld: exact names; globs, global before local and later before earlier; then *."""
    ranked = []
    for position, version in enumerate(versions):
        for local, patterns in enumerate([version.exported, version.local]):
            number = elf.VER_NDX_LOCAL if local else numbers.get(version.name, elf.VER_NDX_GLOBAL)
            for pattern in patterns:
                if is_exact(pattern):
                    rank = 0, position, local
                else:
                    rank = 1 + (pattern[0] == b"*"), local, -position
                ranked.append((rank, pattern, number))
    return Selection(graph, [(pattern, number) for _, pattern, number in sorted(ranked)])


def _apply_script(
    graph: Graph, versions: list[Version], numbers: dict[bytes, int], options: Options
) -> None:
    selection: Selection = _script_selection(graph, versions, numbers)
    selection.match_definitions()
    for i in range(graph.globals.count):
        symbol = graph.globals.data[i]
        row = graph.symbols + symbol
        if row.state >= kinds.COMMON and not row.flags & kinds.VERSIONED:
            found = selection.number_for(symbol)
            if found == elf.VER_NDX_LOCAL:
                row.flags |= kinds.LOCALIZED
            elif found > 0:
                row.version = found
    problems = []
    for name, number in selection.missing:
        if number != elf.VER_NDX_LOCAL and not options.undefined_version:
            message = f"the version script names {show(name)}, which is not defined"
            problems.append(Diagnostic("undefined-version", message, symbol=show(name)))
    if problems:
        raise LinkError(*problems)


def _apply_suffixes(
    resolver: Resolver, named: list[Version], numbers: dict[bytes, int], options: Options
) -> None:
    graph = resolver.graph
    row: SymbolRef
    file: Index
    index: Index
    suffixed: list[tuple[int, bytes, int]] = []
    for number in resolver.versioned:
        row = graph.symbols + cython.cast(Index, number)
        if row.state >= kinds.COMMON:
            name, _, version = name_of(row).partition(b"@")
            suffixed.append((number, version, elf.VERSYM_HIDDEN))
            # `.symver name, name@VERSION` renames the symbol, but leaves both names in the file.
            plain = graph.symbols + graph.lookup(name)
            if (
                not row.flags & kinds.SCRIPTED
                and (plain.section, plain.value) == (row.section, row.value)
                and (plain.file, plain.index) not in resolver.default_versions
                and plain.version in (elf.VER_NDX_GLOBAL, numbers.get(version))
            ):
                plain.flags |= kinds.LOCALIZED
    for (file, index), version in resolver.default_versions.items():
        symbol = graph.objects[file].symbol_ids[index]
        if (graph.symbols[symbol].file, graph.symbols[symbol].index) == (file, index):
            suffixed.append((symbol, version, 0))
    nodes = {node.name: node for node in named if node.local and not options.export_dynamic}
    local = _hidden_by_nodes(graph, nodes, suffixed)
    for number, version, hidden in suffixed:
        row = graph.symbols + cython.cast(Index, number)
        if version and version not in numbers:
            if options.shared:
                shown = demangle(name_of(row))
                message = f"{shown} has the version {show(version)}, which no script defines"
                raise error("undefined-version", message, place=str(graph.files[row.file]))
            numbers[version] = FIRST_VERSION + len(named)
            named.append(Version(version, ""))
        row.version = numbers.get(version, elf.VER_NDX_GLOBAL) & 0x7FFF | hidden
        row.flags = row.flags & ~kinds.LOCALIZED | (kinds.LOCALIZED if number in local else 0)


def _hidden_by_nodes(
    graph: Graph, nodes: dict[bytes, Version], suffixed: list[tuple[int, bytes, int]]
) -> set[int]:
    """Only the node that a suffix names can make its symbol local, and its global list wins."""
    members: dict[bytes, list[tuple[int, int]]] = {}
    for number, version, _ in suffixed:
        if version in nodes:
            name = name_of(graph.symbols + cython.cast(Index, number)).partition(b"@")[0]
            members.setdefault(version, []).append((number, graph.name_symbol(name)))
    local = set()
    for version, symbols in members.items():
        lists = enumerate([nodes[version].exported, nodes[version].local])
        selection = Selection(graph, [(each, hides) for hides, found in lists for each in found])
        for number, plain in symbols:
            if selection.number_for(plain) == 1:
                local.add(number)
    return local


def _apply_default(
    graph: Graph, named: list[Version], numbers: dict[bytes, int], name: bytes
) -> None:
    if name not in numbers:
        numbers[name] = FIRST_VERSION + len(named)
        named.append(Version(name, ""))
    number: Index = numbers[name]
    for i in range(graph.globals.count):
        row = graph.symbols + graph.globals.data[i]
        if row.state >= kinds.COMMON and row.version == elf.VER_NDX_GLOBAL:
            row.version = number


def decide_exports(
    graph: Graph, options: Options, listed: list[Pattern], dynamic: cython.bint
) -> None:
    """`listed` are the patterns of --dynamic-list and its like."""
    exporter: Exporter = Exporter(graph, options, dynamic)
    if listed and dynamic:
        selection: Selection = Selection(graph, [(pattern, 1) for pattern in listed])
        selection.match_definitions()
        for i in range(graph.globals.count):
            row = graph.symbols + graph.globals.data[i]
            if row.state >= kinds.COMMON and not _is_hidden(row):
                exporter.is_listed[i] = selection.number_for(graph.globals.data[i]) > 0
    exporter.run_on_rows(graph.globals.count, graph.thread_pool)


@cython.final
@cython.cclass
class Exporter(Task):
    graph: Graph
    excluded: bytes
    is_excluded: Bytes
    is_listed: Bytes  # By position in Graph.globals.
    dynamic: cython.bint
    shared: cython.bint
    export_all: cython.bint
    look_up_weak: cython.bint
    bind_weak: cython.bint
    bind_data: cython.bint
    bind_any: cython.bint
    lists_data: cython.bint

    def __init__(self, graph: Graph, options: Options, dynamic: cython.bint) -> None:
        self.graph, self.dynamic, self.shared = graph, dynamic, options.shared
        self.export_all = options.shared or options.export_dynamic
        self.look_up_weak = options.dynamic_undefined_weak and (
            options.shared or not options.no_interpreter
        )
        symbolic = "all" if options.has_dynamic_list else options.symbolic
        self.bind_weak = symbolic in ("all", "functions")
        self.bind_data = symbolic in ("all", "non-weak")
        self.bind_any = symbolic != ""
        self.lists_data = options.dynamic_data
        self.excluded = _excluded_files(graph, options)
        self.is_excluded = span_of(self.excluded).data
        self.is_listed = graph.arena.allocate(graph.globals.count)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for i in range(first, end):
            row = self.graph.symbols + self.graph.globals.data[i]
            visibility = row.other & elf.STV_MASK
            if row.state == kinds.IMPORTED and visibility:
                row.state, row.size, row.version = kinds.UNDEFINED, 0, elf.VER_NDX_GLOBAL
            is_defined: cython.bint = row.state >= kinds.COMMON
            if is_defined and self.is_excluded[row.file] and not row.flags & kinds.SCRIPTED:
                row.flags |= kinds.LOCALIZED
            if not self.dynamic or _is_hidden(row):
                continue
            if is_defined:
                self.export(row, self.is_listed[i])
            elif row.state == kinds.IMPORTED or (
                row.state == kinds.UNDEFINED
                and not visibility
                and (self.export_all if row.flags & kinds.REQUIRED else self.look_up_weak)
            ):
                row.flags |= kinds.PREEMPTIBLE
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def export(self, row: SymbolRef, is_listed: cython.bint) -> cython.void:
        is_data: cython.bint = row.type in (elf.STT_OBJECT, elf.STT_COMMON, elf.STT_TLS)
        if is_listed or (self.lists_data and is_data):
            row.flags |= kinds.LISTED
        if self.export_all or row.flags & (kinds.LISTED | kinds.LIBRARY_KNOWS):
            row.flags |= kinds.EXPORTED
        is_function: cython.bint = row.type in (elf.STT_FUNC, elf.STT_GNU_IFUNC)
        bound: cython.bint = (
            self.bind_any
            and (self.bind_data or is_function)
            and (self.bind_weak or row.binding != elf.STB_WEAK)
        )
        if self.shared and not row.other & elf.STV_MASK and (row.flags & kinds.LISTED or not bound):
            row.flags |= kinds.PREEMPTIBLE


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_hidden(row: SymbolRef) -> cython.bint:
    visibility = row.other & elf.STV_MASK
    return visibility in (elf.STV_HIDDEN, elf.STV_INTERNAL) or row.flags & kinds.LOCALIZED != 0


def export_bounds(
    graph: Graph, bounds: list[int], versions: list[Version], options: Options
) -> None:
    """__start_ and __stop_ symbols are defined late, but are exported by the same rules."""
    numbers = _number_versions([version for version in versions if version.name])
    selection: Selection = _script_selection(graph, versions, numbers)
    symbol: Index
    for symbol in bounds:
        row = graph.symbols + symbol
        found = selection.number_for(symbol)
        is_wanted = options.shared or options.export_dynamic or row.flags & kinds.LIBRARY_KNOWS
        if found == elf.VER_NDX_LOCAL:
            row.flags |= kinds.LOCALIZED
        elif is_wanted and row.other & elf.STV_MASK in (elf.STV_PROTECTED, elf.STV_DEFAULT):
            row.flags |= kinds.EXPORTED
            row.version = max(found, elf.VER_NDX_GLOBAL)


def hide_excluded(graph: Graph, options: Options) -> None:
    """Under -r, --exclude-libs must leave its mark in the symbols, for the final link to obey."""
    if not options.excluded_libraries:
        return
    excluded = _excluded_files(graph, options)
    for symbol in range(graph.symbol_count):
        row = graph.symbols + symbol
        if row.state >= kinds.COMMON and row.binding != elf.STB_LOCAL and excluded[row.file]:
            row.other = merged_other(row.other, elf.STV_HIDDEN)


def _excluded_files(graph: Graph, options: Options) -> bytes:
    """For each file, whether --exclude-libs names it."""
    names = {*options.excluded_libraries, *[name + b".a" for name in options.excluded_libraries]}
    if not names:
        return bytes(len(graph.files))
    archives = [file.path.rpartition(b"/")[2] if file.member else None for file in graph.files]
    return bytes([each is not None and (b"ALL" in names or each in names) for each in archives])
