"""The part that shared libraries take in resolving names.

A library that the command line names is *needed* if the output will name it in DT_NEEDED. Under
--as-needed that depends on whether it defines a name that is wanted when its turn comes, and one
that does not has no effect. The libraries that needed ones name in turn are *indirect*. An object
cannot rely on them, but they will be loaded, so they decide what is exported and what is missing.

A library's default version of a name goes under the plain name. Its other versions are looked up
only for the rare file that asks for one.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbolRef, ViewRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.files import Library
from cython.cimports.fitlink.model.graph import Graph, ObjectRef, SymbolRef, name_of
from cython.cimports.fitlink.model.library_file import (
    read_dynamic_section,
    read_versions,
    version_of,
)
from cython.cimports.fitlink.native.bits import bit, trailing_zeros
from cython.cimports.fitlink.native.types import Index, u8, u16
from cython.cimports.fitlink.passes.inputs.mapped_files import Source
from cython.cimports.fitlink.passes.inputs.name_hashes import measure_symbols
from cython.cimports.fitlink.passes.inputs.resolve import Resolver, is_variable, replaces_common

from fitlink.model.handles import SymbolHandle
from fitlink.targets.cpus import cpu_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fitlink.model.options import Options
    from fitlink.model.statements import Version

    Need = tuple[Library, SymbolHandle, bytes]
    Use = tuple[Library, SymbolHandle]
    Problems = tuple[list[SymbolHandle], list[Use], list[tuple[bytes, Library]], list[Need]]
    Search = Callable[[bytes, Library], tuple[bytes, Source] | None]

FIRST_VERSION = cython.declare(u16, 2)


@cython.final
@cython.cclass
class Libraries:
    resolver: Resolver
    graph: Graph
    named = cython.declare(dict, visibility="readonly")  # By soname.
    needed = cython.declare(list, visibility="readonly")  # In the order of DT_NEEDED.
    indirect = cython.declare(list, visibility="readonly")
    # For each name that was not found, the library that needs it.
    missing: dict[bytes, Library]
    # The imports that replaced common symbols larger than themselves, with the sizes of those.
    enlarged = cython.declare(dict, visibility="readonly")
    listed: set[bytes]  # The sonames that will be loaded whether or not the output names them.
    # For each symbol and version that a library requires and none defines, that library.
    versioned_needs: dict[tuple[int, bytes], Library]
    # Each library that differs from a symbol's definition on whether it is thread-local.
    mistaken_uses: list[tuple[Library, int]]
    found: dict[bytes, Library]  # By the name of the file, as DT_NEEDED may have it.
    own_soname: object
    is_lenient: cython.bint  # --allow-shlib-undefined
    last_turn: cython.int
    is_shared: cython.bint
    is_looking_back: cython.bint  # Every input has had its turn.

    def __init__(self, resolver: Resolver, options: Options) -> None:
        self.resolver, self.graph = resolver, resolver.graph
        self.named, self.needed, self.indirect, self.missing = {}, [], [], {}
        self.enlarged, self.listed, self.versioned_needs = {}, set(), {}
        self.found, self.own_soname, self.mistaken_uses = {}, options.soname, []
        self.is_shared, allowed = options.shared, options.allow_library_undefined
        self.is_lenient = options.shared if allowed is None else allowed

    def add(self, path: bytes, soname: bytes, source: Source) -> Library:
        """Open one that the command line names."""
        library = self.open(path, soname, source, self.named)
        self.found.setdefault(path.rpartition(b"/")[2], library)
        return library

    def open(
        self, path: bytes, soname: bytes, source: Source, known: dict[bytes, Library]
    ) -> Library:
        """Of the libraries with one soname, the first stands for all."""
        library = Library(path, soname)
        number = self.resolver.open(library, source.span, source.mapped)
        view = cython.address(self.graph.objects[number].view)
        read_dynamic_section(library, view, cpu_for(view.machine, view.word_size).loader_tags)
        known = self.named if library.soname in self.named else known
        if known.setdefault(library.soname, library) is library:
            self.read_symbols(library)
        return known[library.soname]

    @cython.cfunc
    def read_symbols(self, library: Library) -> cython.int:
        row = self.graph.objects + library.number
        view = cython.address(row.view)
        read_versions(library, view)
        names = self.resolver.names_for(view.symbol_count)
        every = row.view
        every.first_global = 0
        measure_symbols(self.graph.arena, cython.address(every), row.symbol_ids, names, False)
        self.resolver.intern_all(names, view.symbol_count, row.symbol_ids)
        for i in range(view.first_global, view.symbol_count):
            if _is_required(view.symbols + i) and version_of(library, i) < FIRST_VERSION:
                library.required.append(row.symbol_ids[i])
        return 0

    def offer(self, library: Library, turn: int) -> bool:
        """Give an --as-needed library its turn, and return whether that made it needed."""
        if library.needed:
            return False
        is_listed: cython.bint = library.soname in self.listed
        if is_listed:
            self.listed.update(library.dependencies)
        if self.is_useful(library, is_listed):
            self.need(library, turn)
        return library.needed

    @cython.cfunc
    def is_useful(self, library: Library, is_listed: cython.bint) -> cython.bint:
        """As in GNU ld, a library is also kept for another that uses it and does not say so."""
        row = self.graph.objects + library.number
        demands: Index = kinds.REQUIRED | (0 if is_listed else kinds.LIBRARY_REQUIRES)
        for i in range(row.view.first_global, row.view.symbol_count):
            symbol = self.graph.symbols + row.symbol_ids[i]
            is_open: cython.bint = (
                not self.is_looking_back if symbol.state == kinds.COMMON else symbol.flags & demands
            )
            if is_open and self.would_define(library, i, symbol):
                library.reasons.append(row.symbol_ids[i])
        wanted = self.named_versions(kinds.REQUIRED)
        return bool(library.reasons or self.find_versions(library, wanted))

    @cython.cfunc
    @cython.inline
    def would_define(self, library: Library, index: Index, symbol: SymbolRef) -> cython.bint:
        view = cython.address(self.graph.objects[library.number].view)
        if view.symbols[index].section == elf.SHN_UNDEF or symbol.other & elf.STV_MASK:
            return False
        if symbol.flags & kinds.SCRIPTED or not _is_default(version_of(library, index)):
            return False
        if symbol.state == kinds.COMMON:
            return replaces_common(view, index)
        return symbol.state < kinds.IMPORTED

    def need(self, library: Library, turn: int) -> None:
        if library.needed:
            return
        library.needed, library.turn = True, turn
        self.needed.append(library)
        if turn < self.last_turn:
            self.needed.sort(key=lambda each: each.turn)
        self.last_turn = max(self.last_turn, turn)
        self.listed.update(library.dependencies)
        row = self.graph.objects + library.number
        for i in range(row.view.first_global, row.view.symbol_count):
            symbol = self.graph.symbols + row.symbol_ids[i]
            if self.is_looking_back and self.is_overtaken(symbol, library, i):
                symbol.state, symbol.size = kinds.UNSEEN, 0
            if self.would_define(library, i, symbol):
                _import(library, row, i, symbol)
        self.import_versions(library)
        self.require(library)

    @cython.cfunc
    def is_overtaken(self, symbol: SymbolRef, library: Library, index: Index) -> cython.bint:
        """A library that a backward reference needs still replaces later ones' functions."""
        entry = self.graph.objects[library.number].view.symbols + index
        if symbol.state != kinds.IMPORTED or symbol.other & elf.STV_MASK or not entry.section:
            return False
        provider = cython.cast(Library, self.graph.files[symbol.file])
        return (
            provider.turn > library.turn
            and symbol.type == _plain_type(entry) == elf.STT_FUNC
            and _is_default(version_of(library, index))
        )

    @cython.cfunc
    def require(self, library: Library) -> cython.int:
        for symbol in library.required:
            self.resolver.refer(symbol, library.number, kinds.LIBRARY_REQUIRES)
        return 0

    @cython.cfunc
    def named_versions(self, flags: Index) -> dict[tuple[int, bytes], int]:
        """The undefined symbols name@VERSION with these flags, by the plain name and version."""
        wanted = {}
        for number in self.resolver.versioned:
            symbol = self.graph.symbols + cython.cast(Index, number)
            if symbol.state == kinds.UNDEFINED and symbol.flags & flags:
                name, _, version = name_of(symbol).partition(b"@")
                wanted[self.graph.lookup(name), version] = number
        return wanted

    @cython.cfunc
    def find_versions(self, library: Library, wanted: dict) -> dict[tuple[int, bytes], int]:  # type: ignore[type-arg]
        """Where in a library's table these pairs of a symbol and a version are defined."""
        found: dict[tuple[int, bytes], int] = {}
        if not wanted:
            return found
        row = self.graph.objects + library.number
        symbols = {symbol for symbol, _ in wanted}
        for i in range(row.view.first_global, row.view.symbol_count):
            if row.view.symbols[i].section != elf.SHN_UNDEF and row.symbol_ids[i] in symbols:
                key = row.symbol_ids[i], _version_name(library, version_of(library, i))
                if key in wanted:
                    found.setdefault(key, i)
        return found

    @cython.cfunc
    def import_versions(self, library: Library) -> cython.int:
        wanted = self.named_versions(kinds.REFERENCED)
        for key, index in self.find_versions(library, wanted).items():
            symbol = self.graph.symbols + cython.cast(Index, wanted[key])
            if library.needed or not symbol.flags & kinds.REQUIRED:
                _import(library, self.graph.objects + library.number, index, symbol)
        return 0

    def open_indirect(self, find: Search) -> None:
        """Follow DT_NEEDED breadth first, as the loader will.

        Afterwards a library's need is wanted only if the link would otherwise fail for it.
        """
        library: Library
        for library in self.needed:
            self.import_versions(library)
        self.is_looking_back = True
        loaded, seen = list(self.needed), set(self.needed)
        if not (self.is_shared and self.is_lenient):
            for library in loaded:
                for name in library.dependencies:
                    other = self.dependency(name, library, find)
                    if other is not None and other not in seen:
                        seen.add(other)
                        loaded.append(other)
        self.indirect = loaded[len(self.needed) :]
        for library in loaded:
            self.mark_definitions(library)
        for library in self.needed:
            for number in library.required:
                symbol = self.graph.symbols + cython.cast(Index, number)
                if self.is_lenient or symbol.flags & kinds.LIBRARY_DEFINES:
                    symbol.flags &= ~kinds.LIBRARY_REQUIRES

    def dependency(self, name: bytes, user: Library, find: Search) -> Library | None:
        library: Library | None = self.named.get(name) or self.found.get(name)
        if library is not None or name in self.missing or name == self.own_soname:
            return library
        place = find(name, user)
        if place is None:
            self.missing[name] = user
            return None
        self.found[name] = self.open(place[0], name, place[1], self.found)
        return self.found[name]

    @cython.cfunc
    def mark_definitions(self, library: Library) -> cython.int:
        row = self.graph.objects + library.number
        for i in range(row.view.first_global, row.view.symbol_count):
            if row.view.symbols[i].section and _is_default(version_of(library, i)):
                self.graph.symbols[row.symbol_ids[i]].flags |= kinds.LIBRARY_DEFINES
        return 0

    def finish(self) -> None:
        """Note what the loaded libraries see of the objects, which are all known by now."""
        library: Library
        for library in self.indirect:
            self.import_indirectly(library)
        for i in range(self.resolver.wanted.count):
            number = self.resolver.wanted.data[i]
            symbol = self.graph.symbols + cython.cast(Index, number)
            if symbol.state == kinds.IMPORTED and symbol.size > _entry_of(self.graph, symbol).size:
                self.enlarged[number] = symbol.size
        loaded = self.needed + self.indirect
        for library in loaded:
            self.require(library)
            self.meet_objects(library)
        for library in reversed(loaded):  # Most needs are for the C library, which comes late.
            for key in self.find_versions(library, self.versioned_needs):
                del self.versioned_needs[key]
        for number, version in self.versioned_needs:
            self.own_version(number, version).flags |= kinds.LIBRARY_KNOWS

    @cython.cfunc
    def own_version(self, symbol: Index, version: bytes) -> SymbolRef:
        """What an object might define a version of a name as: name@VERSION, or the default."""
        suffixed = self.graph.lookup(b"%s@%s" % (name_of(self.graph.symbols + symbol), version))
        return self.graph.symbols + (suffixed or symbol)

    @cython.cfunc
    def import_indirectly(self, library: Library) -> cython.int:
        """Only a weak reference may bind to a library that the output does not name."""
        row = self.graph.objects + library.number
        for i in range(row.view.first_global, row.view.symbol_count):
            symbol = self.graph.symbols + row.symbol_ids[i]
            if not self.would_define(library, i, symbol):
                continue
            uses = symbol.flags & (kinds.REFERENCED | kinds.REQUIRED)
            if symbol.state == kinds.COMMON and not self.is_lenient:
                symbol.state, symbol.file = kinds.UNDEFINED, library.number
                symbol.size = symbol.value = symbol.index = 0
                symbol.flags |= kinds.REFERENCED | kinds.REQUIRED
            elif symbol.state == kinds.COMMON or uses == kinds.REFERENCED:
                _import(library, row, i, symbol)
        return self.import_versions(library)

    @cython.cfunc
    def meet_objects(self, library: Library) -> cython.int:
        graph = self.graph
        row = graph.objects + library.number
        for i in range(row.view.first_global, row.view.symbol_count):
            entry, symbol = row.view.symbols + i, graph.symbols + row.symbol_ids[i]
            version = version_of(library, i)
            if entry.section != elf.SHN_UNDEF:
                if not _is_default(version) or _is_namesake(graph, symbol, entry, version):
                    continue
                symbol.flags |= kinds.LIBRARY_KNOWS
                if symbol.state in (kinds.COMMON, kinds.IMPORTED) and is_variable(entry):
                    _widen(symbol, cython.address(row.view), entry)
            elif version < FIRST_VERSION:
                symbol.flags |= kinds.LIBRARY_KNOWS
                has_entry: cython.bint = symbol.state >= kinds.IMPORTED and symbol.file
                if has_entry and _is_tls(entry) != _is_tls(_entry_of(graph, symbol)):
                    self.mistaken_uses.append((library, row.symbol_ids[i]))
            elif _is_required(entry):
                name = library.versioned_needs.get(version & ~elf.VERSYM_HIDDEN, b"")
                if not self.is_imported_as(symbol, name):
                    self.versioned_needs.setdefault((row.symbol_ids[i], name), library)
        return 0

    @cython.cfunc
    def is_imported_as(self, symbol: SymbolRef, version: bytes) -> cython.bint:
        return symbol.state == kinds.IMPORTED and version == _version_name(
            cython.cast(Library, self.graph.files[symbol.file]), symbol.version
        )

    def check(self, options: Options, versions: list[Version], is_cross_link: bool) -> Problems:
        """Give copies their final sizes, and return what would fail when the output is loaded."""
        oversized = self.copy_enlarged(options.copy_relocations and not options.shared)
        missing = [] if self.is_lenient else list(self.missing.items())
        # A native program would not start, but a cross link's target may have what is not here.
        is_unknown = self.is_lenient or (missing and is_cross_link)
        unmet = [] if is_unknown else self.unmet_needs([each.name for each in versions])
        return oversized, self.tls_mismatches(), missing, unmet

    def tls_mismatches(self) -> list[Use]:
        """The libraries' references that the loader would bind to the wrong kind of variable."""
        mismatches = []
        for library, number in self.mistaken_uses:
            symbol = self.graph.symbols + cython.cast(Index, number)
            is_bound: cython.bint = symbol.state == kinds.IMPORTED or symbol.flags & kinds.EXPORTED
            if is_bound and not symbol.flags & kinds.SCRIPTED:
                mismatches.append((library, SymbolHandle(self.graph, number)))
        return mismatches

    def copy_enlarged(self, may_copy: cython.bint) -> list[SymbolHandle]:
        """Only a copy can be larger than a library's variable. Return those that get none."""
        refused = []
        for number in self.enlarged:
            symbol = self.graph.symbols + cython.cast(Index, number)
            if symbol.state != kinds.IMPORTED:
                continue
            if may_copy and not _entry_of(self.graph, symbol).other & elf.STV_MASK:
                symbol.flags |= kinds.NEEDS_COPY
            else:
                refused.append(SymbolHandle(self.graph, number))
        return refused

    def without_oldest_versions(self, unmet: list[Need]) -> list[Need]:
        """The loader gives a reference with no version the oldest, if there is no default.

        GNU ld counts on that for a name that the output hides, and for an indirect library's use
        of another library.
        """
        if not unmet:
            return unmet
        library: Library
        symbols, providers = [symbol.id for _, symbol, _ in unmet], {}
        for library in self.needed + self.indirect:
            first = _version_name(library, FIRST_VERSION)
            for number, _ in self.find_versions(library, {(each, first): 0 for each in symbols}):
                providers[number] = library
        return [
            (user, symbol, version)
            for user, symbol, version in unmet
            if symbol.id not in providers
            or (not symbol.defined and (user.needed or providers[symbol.id] is user))
        ]

    def unmet_needs(self, own_versions: list[bytes]) -> list[Need]:
        """What libraries require and nothing exports: the library, the symbol and its version."""
        graph = self.graph
        unmet: list[Need] = []
        library: Library
        for library in self.needed + self.indirect:
            for number in library.required:
                symbol = graph.symbols + cython.cast(Index, number)
                if not symbol.flags & (kinds.EXPORTED | kinds.LIBRARY_DEFINES):
                    unmet.append((library, SymbolHandle(graph, number), b""))
        unmet = self.without_oldest_versions(unmet)
        names = dict(enumerate(own_versions, FIRST_VERSION))
        for (number, version), library in self.versioned_needs.items():
            symbol = self.own_version(number, version)
            own = names.get(symbol.version & ~elf.VERSYM_HIDDEN)
            if not symbol.flags & kinds.EXPORTED or own != version:
                unmet.append((library, SymbolHandle(graph, number), version))
        return unmet


@cython.final
@cython.cclass
class Offer:
    """An --as-needed library that has another turn whenever the archives beside it do."""

    libraries: Libraries
    library: Library
    turn: int

    def __init__(self, libraries: Libraries, library: Library, turn: int) -> None:
        self.libraries, self.library, self.turn = libraries, library, turn

    def search(self) -> bool:
        return self.libraries.offer(self.library, self.turn)


def defining_library(graph: Graph, symbol: Index) -> Library | None:
    """The first library that defines a symbol, whether or not the output names it."""
    for file in graph.files:
        row = graph.objects + cython.cast(Index, file.number)
        for i in range(row.view.symbol_count if isinstance(file, Library) else 0):
            if row.symbol_ids[i] == symbol and row.view.symbols[i].section != elf.SHN_UNDEF:
                return cython.cast(Library, file)
    return None


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_required(entry: ElfSymbolRef) -> cython.bint:
    return entry.section == elf.SHN_UNDEF and entry.info >> 4 != elf.STB_WEAK


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_default(version: u16) -> cython.bint:
    return version != elf.VER_NDX_LOCAL and not version & elf.VERSYM_HIDDEN


@cython.cfunc
def _version_name(library: Library, version: u16) -> bytes:
    return library.version_names.get(version & ~elf.VERSYM_HIDDEN, b"")


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _entry_of(graph: Graph, symbol: SymbolRef) -> ElfSymbolRef:
    return graph.objects[symbol.file].view.symbols + symbol.index


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _import(library: Library, row: ObjectRef, index: Index, symbol: SymbolRef) -> cython.void:
    entry = row.view.symbols + index
    if symbol.state == kinds.COMMON:
        symbol.flags |= kinds.REFERENCED | kinds.REQUIRED
    symbol.state, symbol.file, symbol.index = kinds.IMPORTED, library.number, index
    symbol.value, symbol.size = 0, max(symbol.size, entry.size)
    symbol.type = _plain_type(entry)
    # The output can ask for a version only of a library that it names.
    version: u16 = version_of(library, index) if library.needed else elf.VER_NDX_GLOBAL
    symbol.version = version & ~elf.VERSYM_HIDDEN


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _plain_type(entry: ElfSymbolRef) -> u8:
    kind: u8 = entry.info & 15
    if kind == elf.STT_COMMON:
        return elf.STT_OBJECT
    return elf.STT_FUNC if kind == elf.STT_GNU_IFUNC else kind


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_tls(entry: ElfSymbolRef) -> cython.bint:
    return entry.info & 15 == elf.STT_TLS


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_namesake(graph: Graph, symbol: SymbolRef, entry: ElfSymbolRef, version: u16) -> cython.bint:
    """A program's variable `index` must not be exported over the C library's function.

    Without a version, that holds only if just one of the two is thread-local.
    """
    if symbol.state < kinds.COMMON or not symbol.file:
        return False
    ours, theirs = _plain_type(_entry_of(graph, symbol)), _plain_type(entry)
    if version < FIRST_VERSION and elf.STT_TLS not in (ours, theirs):
        return False
    return ours != theirs and elf.STT_NOTYPE not in (ours, theirs)


@cython.cfunc
@cython.exceptval(check=False)
def _widen(symbol: SymbolRef, view: ViewRef, entry: ElfSymbolRef) -> cython.void:
    """The library will use a common symbol, or a copy, in place of its own variable."""
    symbol.size = max(symbol.size, entry.size)
    if symbol.state == kinds.COMMON and entry.section < view.section_count:
        alignment = max(view.headers[entry.section].alignment, 1)
        symbol.value = max(symbol.value, bit(trailing_zeros(entry.value | alignment | bit(16))))
