"""Reading shared libraries: their dynamic symbols, versions (LSB, "Symbol Versioning") and needs.

A library's default version of a name goes under the plain name. Its other versions are looked up
only for the rare object that asks for name@VERSION.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import (
    HeaderRef,
    ViewRef,
    contents_of,
    damaged,
    string_in,
    strings_at,
)
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.files import Library
from cython.cimports.fitlink.model.graph import Graph, ObjectRef, name_of
from cython.cimports.fitlink.native.memory import index_at
from cython.cimports.fitlink.native.types import (
    Index,
    Span,
    fits,
    read16,
    read32,
    read64,
    text_to_bytes,
    u16,
    u64,
)
from cython.cimports.fitlink.passes.names import measure_symbols
from cython.cimports.fitlink.passes.resolve import Resolver, is_wanted
from cython.cimports.fitlink.passes.sources import Source

from fitlink.diagnostics import error
from fitlink.model.handles import SymbolHandle

DEFINITION_SIZE = cython.declare(u64, 20)  # Elf_Verdef


def add_library(
    resolver: Resolver, library: Library, source: Source, known: dict[bytes, Library]
) -> None:
    """Add a library's symbols, unless one of the same name is `known` already."""
    graph = resolver.graph
    number = resolver.open(library, source.span, source.mapped)
    row = graph.objects + number
    view = cython.address(row.view)
    _read_dynamic_section(view, library)
    first = known.setdefault(library.soname, library)
    if first is not library:
        first.needed |= library.needed
        return
    _read_version_names(view, library)

    names = resolver.names_for(view.symbol_count)
    measure_symbols(view, 0, names)
    resolver.intern_all(names, view.symbol_count, row.symbol_ids)

    versions = _version_table(view)
    useful: cython.bint = library.needed
    for i in range(view.first_global, view.symbol_count):
        entry = view.symbols + i
        symbol = graph.symbols + row.symbol_ids[i]
        version = _version_of(versions, i)
        if entry.section == elf.SHN_UNDEF:
            symbol.flags |= kinds.LIBRARY_KNOWS
            # A versioned reference can only be meant for a library that this one names.
            if entry.info >> 4 != elf.STB_WEAK and version <= elf.VER_NDX_GLOBAL:
                library.required.append(row.symbol_ids[i])
        elif version != elf.VER_NDX_LOCAL:
            symbol.flags |= kinds.LIBRARY_DEFINES | (
                0 if version & elf.VERSYM_HIDDEN else kinds.LIBRARY_KNOWS
            )
            if symbol.state < kinds.IMPORTED and not version & elf.VERSYM_HIDDEN:
                useful |= is_wanted(symbol)
                _import(graph, row.symbol_ids[i], number, i, version)
    if useful:
        _require(resolver, library)


def settle_libraries(resolver: Resolver, libraries: list[Library]) -> None:
    """Decide which of the --as-needed libraries are needed, and require what those require."""
    graph = resolver.graph
    _import_named_versions(resolver, libraries)
    providers = set()
    for i in range(resolver.wanted.count):
        symbol = graph.symbols + index_at(cython.address(resolver.wanted), i)
        if symbol.state == kinds.IMPORTED and symbol.flags & kinds.REQUIRED:
            providers.add(symbol.file)
    for library in libraries:
        library.needed |= library.number in providers
    # As in GNU ld, a library is also kept for another that uses it and does not say so.
    pending = [library for library in libraries if library.needed]
    listed = {name for library in pending for name in library.dependencies}
    while pending:
        library = pending.pop()
        _require(resolver, library)
        for number in library.required:
            symbol = graph.symbols + cython.cast(Index, number)
            provider = graph.files[symbol.file]
            if (
                isinstance(provider, Library)
                and symbol.state == kinds.IMPORTED
                and not provider.needed
                and provider.soname not in listed
            ):
                provider.needed = True
                pending.append(provider)


def unmet_needs(graph: Graph, libraries: list[Library]) -> list[tuple[Library, SymbolHandle]]:
    """What libraries require and nothing exports. One with unseen dependencies is trusted."""
    seen = {library.soname for library in libraries}
    unmet = []
    for library in libraries:
        for number in (
            library.required if library.needed and seen.issuperset(library.dependencies) else ()
        ):
            symbol = graph.symbols + cython.cast(Index, number)
            if not symbol.flags & (kinds.EXPORTED | kinds.LIBRARY_DEFINES):
                unmet.append((library, SymbolHandle(graph, number)))
    return unmet


@cython.cfunc
def _require(resolver: Resolver, library: Library) -> cython.int:
    for symbol in library.required:
        resolver.refer(symbol, library.number, kinds.LIBRARY_REQUIRES)
    return 0


@cython.cfunc
def _import(graph: Graph, symbol: Index, file: Index, index: Index, version: u16) -> cython.int:
    entry = graph.objects[file].view.symbols + index
    row = graph.symbols + symbol
    row.state, row.file, row.index, row.size = kinds.IMPORTED, file, index, entry.size
    row.type = elf.STT_FUNC if entry.info & 15 == elf.STT_GNU_IFUNC else entry.info & 15
    row.other |= entry.other & ~elf.STV_MASK
    row.version = version & ~elf.VERSYM_HIDDEN
    return 0


@cython.cfunc
def _import_named_versions(resolver: Resolver, libraries: list[Library]) -> cython.int:
    graph = resolver.graph
    wanted: dict[tuple[int, bytes], int] = {}
    for number in resolver.versioned:
        symbol = graph.symbols + cython.cast(Index, number)
        if symbol.state == kinds.UNDEFINED:
            name, _, version_name = name_of(symbol).partition(b"@")
            wanted[graph.lookup(name), version_name] = number
    for library in libraries if wanted else ():
        row: ObjectRef = graph.objects + cython.cast(Index, library.number)
        versions = _version_table(cython.address(row.view))
        for i in range(row.view.first_global, row.view.symbol_count):
            version = _version_of(versions, i)
            key = row.symbol_ids[i], library.version_names.get(version & ~elf.VERSYM_HIDDEN, b"")
            if row.view.symbols[i].section != elf.SHN_UNDEF and key in wanted:
                _import(graph, wanted.pop(key), library.number, i, version)
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def _find(view: ViewRef, kind: Index) -> HeaderRef:
    for i in range(view.section_count):
        if view.headers[i].type == kind:
            return view.headers + i
    return cython.cast(HeaderRef, cython.NULL)


@cython.cfunc
def _version_table(view: ViewRef) -> Span:
    table = Span(cython.NULL, 0)
    header = _find(view, elf.SHT_GNU_VERSYM)
    if header:
        contents_of(view, header, cython.address(table))
    return table


@cython.cfunc
@cython.exceptval(check=False)
def _version_of(table: Span, symbol: u64) -> u16:
    return read16(table.data + 2 * symbol) if symbol < table.size // 2 else elf.VER_NDX_GLOBAL


@cython.cfunc
def _read_dynamic_section(view: ViewRef, library: Library) -> cython.int:
    header = _find(view, elf.SHT_DYNAMIC)
    if not header:
        return damaged(view, "a shared library has no dynamic section")
    table, strings = cython.declare(Span), cython.declare(Span)
    contents_of(view, header, cython.address(table))
    strings_at(view, header.link, cython.address(strings))
    word: u64 = view.word_size
    for i in range(table.size // (2 * word)):
        row = table.data + 2 * word * i
        tag = read32(row)
        value: u64 = read64(row + 8) if word == 8 else read32(row + 4)
        if tag == elf.DT_NULL:
            break
        if tag == elf.DT_SONAME:
            library.soname = text_to_bytes(string_in(view, strings, value))
        elif tag == elf.DT_NEEDED:
            library.dependencies.append(text_to_bytes(string_in(view, strings, value)))
        elif tag == elf.DT_FLAGS_1 and value & elf.DF_1_PIE:
            raise error("foreign-input", "an executable cannot be an input", place=str(library))
    return 0


@cython.cfunc
def _read_version_names(view: ViewRef, library: Library) -> cython.int:
    header = _find(view, elf.SHT_GNU_VERDEF)
    if not header:
        return 0
    table, strings = cython.declare(Span), cython.declare(Span)
    contents_of(view, header, cython.address(table))
    strings_at(view, header.link, cython.address(strings))
    at: u64 = 0
    while fits(at, DEFINITION_SIZE, table.size):
        name_at: u64 = at + read32(table.data + at + 12)
        if not fits(name_at, 4, table.size):
            break
        name = string_in(view, strings, read32(table.data + name_at))
        library.version_names[read16(table.data + at + 4)] = text_to_bytes(name)
        step = read32(table.data + at + 16)
        if not step:
            return 0
        at += step
    return damaged(view, "a version definition is cut short")
