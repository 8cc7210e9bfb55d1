"""Reading a shared library's dynamic section and its versions (LSB, "Symbol Versioning")."""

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
from cython.cimports.fitlink.model.files import Library
from cython.cimports.fitlink.native.bytes import fits, read16, read32, read64, text_to_bytes
from cython.cimports.fitlink.native.types import Index, Span, SpanRef, u64

from fitlink.diagnostics import error
from fitlink.elf import dynamic_tags

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

DEFINITION_SIZE = cython.declare(u64, 20)  # Elf_Verdef
NEED_SIZE = cython.declare(u64, 16)  # Elf_Verneed, and Elf_Vernaux too.


def read_dynamic_section(library: Library, view: ViewRef, cpu_tags: Container[int]) -> cython.int:
    table, strings = cython.declare(Span), cython.declare(Span)
    if not _read(view, elf.SHT_DYNAMIC, cython.address(table), cython.address(strings)):
        return damaged(view, "a shared library has no dynamic section")
    names: dict[int, bytes] = {}
    word: u64 = view.word_size
    for i in range(table.size // (2 * word)):
        row = table.data + 2 * word * i
        tag: u64 = read64(row) if word == 8 else read32(row)
        value: u64 = read64(row + 8) if word == 8 else read32(row + 4)
        if tag == elf.DT_NULL:
            break
        if tag in dynamic_tags.READ:
            names[tag] = text_to_bytes(string_in(view, strings, value))
            if tag == elf.DT_NEEDED:
                library.dependencies.append(names[tag])
        elif tag not in dynamic_tags.FOR_THE_LOADER and tag not in cpu_tags:
            _check_tag(library, tag, value)
    library.soname = names.get(elf.DT_SONAME) or library.soname
    library.run_path = names.get(elf.DT_RUNPATH, names.get(elf.DT_RPATH, b""))
    library.audit = names.get(dynamic_tags.DT_AUDIT, b"")
    return 0


def read_versions(library: Library, view: ViewRef) -> cython.int:
    if header := _find(view, elf.SHT_GNU_VERSYM):
        contents_of(view, header, cython.address(library.versions))
    _read_definitions(view, library.version_names)
    return _read_needs(view, library.versioned_needs)


def _check_tag(library: Library, tag: int, value: int) -> None:
    if tag == elf.DT_FLAGS_1 and value & elf.DF_1_PIE:
        raise error("foreign-input", "an executable cannot be an input", place=str(library))
    if tag in dynamic_tags.FLAGS:
        if unknown := value & ~dynamic_tags.FLAGS[tag]:
            word = "DT_FLAGS" if tag == elf.DT_FLAGS else "DT_FLAGS_1"
            raise error("unsupported", f"unknown flags {unknown:#x} in {word}", place=str(library))
    else:
        raise error("unsupported", f"unknown dynamic tag {tag:#x}", place=str(library))


@cython.cfunc
@cython.exceptval(check=False)
def _find(view: ViewRef, kind: Index) -> HeaderRef:
    for i in range(view.section_count):
        if view.headers[i].type == kind:
            return view.headers + i
    return cython.cast(HeaderRef, cython.NULL)


@cython.cfunc
def _read(view: ViewRef, kind: Index, table: SpanRef, strings: SpanRef) -> cython.bint:
    """Find the section of this type and its strings, and return whether there is one."""
    header = _find(view, kind)
    if not header:
        return False
    contents_of(view, header, table)
    strings_at(view, header.link, strings)
    return True


@cython.cfunc
def _read_definitions(view: ViewRef, names: dict[int, bytes]) -> cython.int:
    table, strings = cython.declare(Span), cython.declare(Span)
    if not _read(view, elf.SHT_GNU_VERDEF, cython.address(table), cython.address(strings)):
        return 0
    at: u64 = 0
    while fits(at, DEFINITION_SIZE, table.size):
        name_at: u64 = at + read32(table.data + at + 12)
        if not fits(name_at, 4, table.size):
            break
        name = string_in(view, strings, read32(table.data + name_at))
        names[read16(table.data + at + 4)] = text_to_bytes(name)
        step = read32(table.data + at + 16)
        if not step:
            return 0
        at += step
    return damaged(view, "a version definition is cut short")


@cython.cfunc
def _read_needs(view: ViewRef, names: dict[int, bytes]) -> cython.int:
    table, strings = cython.declare(Span), cython.declare(Span)
    found = _read(view, elf.SHT_GNU_VERNEED, cython.address(table), cython.address(strings))
    if not found or not table.size:
        return 0
    room: u64 = table.size // NEED_SIZE  # Records that overlap must not multiply the work.
    at: u64 = 0
    while fits(at, NEED_SIZE, table.size):
        need: u64 = at + read32(table.data + at + 8)
        for _ in range(read16(table.data + at + 2)):
            if not room or not fits(need, NEED_SIZE, table.size):
                return damaged(view, "a needed version is cut short")
            name = string_in(view, strings, read32(table.data + need + 8))
            names[read16(table.data + need + 6) & ~elf.VERSYM_HIDDEN] = text_to_bytes(name)
            need += read32(table.data + need + 12)
            room -= 1
        step = read32(table.data + at + 12)
        if not step:
            return 0
        at += step
    return damaged(view, "a needed version is cut short")
