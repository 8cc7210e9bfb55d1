"""The report of an object or an archive, as if its sections were joined with no padding."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from fitlink.diagnostics import error, show
from fitlink.elf import archive
from fitlink.elf import constants as elf
from fitlink.elf.image import Image, SectionHeader
from fitlink.reports import item_kinds
from fitlink.reports.memories import Section
from fitlink.reports.model import Owner, Report
from fitlink.reports.readers.symbols import move_symbols, read_symbols
from fitlink.reports.rows import RowTable

if TYPE_CHECKING:
    from collections.abc import Iterator

# Compilers add a function's or a variable's name to these.
FAMILY = re.compile(
    rb"(\.rela?(?=\.)|\.crel|\.data\.rel\.ro|\.ARM\.ex(?:idx|tab)|\.gcc_except_table|\.text"
    rb"|\.[sl]?rodata|\.[stl]?data|\.[stl]?bss|\.gnu\.lto_)(?=\.|\Z)"
)
BITCODE_MAGIC, SLIM_LTO_SYMBOL = b"BC\xc0\xde", b"__gnu_lto_slim"


class Family(NamedTuple):
    """What the input sections have in common that count as one section."""

    name: bytes
    is_stored: bool
    is_loaded: bool
    is_writable: bool


Member = tuple[int, int, SectionHeader]  # An owner, a section's number in it, and that section.
Place = tuple[int, int, int]  # The number of a section of the report, an address and a size.


def objects_report(data: memoryview, name: str) -> Report:
    owners, is_hosted, file_size = [Owner()], False, len(data)
    families: dict[Family, list[Member]] = {}
    tables: dict[int, RowTable] = {}
    for owner, (file, image, added_size) in enumerate(_objects(data, name), 1):
        owners.append(file)
        file_size += added_size
        is_hosted |= image.word_size == 8 and bool(image.section(b".note.GNU-stack"))
        tables[owner] = read_symbols(image)
        for number, each in enumerate([*image.sections[1:], _commons(image, tables[owner])]):
            if each.size:
                families.setdefault(_family_of(each), []).append((owner, number, each))

    sections, inputs, places = _lay_out(families, name)
    symbols = RowTable()
    for owner, table in tables.items():
        move_symbols(table, places.get(owner, {}), symbols)
    symbols.sort()
    report = Report(os.path.basename(name), sections, [], owners, inputs, symbols)
    report.describe_file(file_size, is_hosted)
    return report


def _family_of(section: SectionHeader) -> Family:
    prefix = FAMILY.match(section.name)
    return Family(
        prefix[1] if prefix else section.name,
        section.type != elf.SHT_NOBITS,
        bool(section.flags & elf.SHF_ALLOC),
        bool(section.flags & elf.SHF_WRITE),
    )


def _lay_out(
    families: dict[Family, list[Member]], name: str
) -> tuple[list[Section], RowTable, dict[int, dict[int, Place]]]:
    """The sections, their input sections, and where those went, by their owners and numbers."""
    sections: list[Section] = []
    inputs, address = RowTable(), 0
    places: dict[int, dict[int, Place]] = {}
    # Read-only, then writable, then zeroed, so that neither total has a gap.
    for family in sorted(families, key=lambda each: (not each.is_stored, each.is_writable)):
        start, size, flags = address if family.is_loaded else 0, 0, 0
        for owner, number, each in families[family]:
            if (start + size + each.size) >> 63:
                raise error("damaged-input", "its sections are too large to load", place=name)
            if family.is_loaded:
                place = len(sections), start + size, each.size
                places.setdefault(owner, {})[number] = place
                inputs.append(*place, each.name, item_kinds.UNNAMED, owner)
            size, flags = size + each.size, flags | each.flags
        sections.append(Section(family.name, each.type, flags, start, start, size, 1))
        address += sections[-1].extent
    return sections, inputs, places


def _objects(data: memoryview, name: str) -> Iterator[tuple[Owner, Image, int]]:
    """Each object, and its size if it is a file of its own that a thin archive names."""
    path = os.fsencode(name)
    if data[: len(archive.MAGIC)] not in (archive.MAGIC, archive.THIN_MAGIC):
        yield Owner(path), _object(data, name), 0
        return
    from fitlink.containers.reading import member_contents

    library = archive.Archive(data, name)
    for member in library.members():
        contents = member_contents(library, member)
        image = _object(contents, f"{name}({show(member.name)})")
        yield Owner(path, member.name), image, len(contents) * library.thin


def _object(data: memoryview, name: str) -> Image:
    if data[: len(BITCODE_MAGIC)] != BITCODE_MAGIC:
        image = Image(data, name)
        if image.type != elf.ET_REL:
            raise error("foreign-input", "neither an object nor a linked file", place=name)
        is_lto = any(each.name.startswith(b".gnu.lto_") for each in image.sections)
        if not is_lto or all(each.name != SLIM_LTO_SYMBOL for each in image.symbols):
            return image
    message = "it holds LTO bytecode, which has no size until it is linked"
    raise error("foreign-input", message, place=name)


def _commons(image: Image, symbols: RowTable) -> SectionHeader:
    """The section in which `read_symbols` puts the common symbols."""
    size = sum(symbols[i][2] for i in symbols.positions(max(len(image.sections), 1) - 1))
    flags = elf.SHF_ALLOC | elf.SHF_WRITE
    return SectionHeader(b".bss", elf.SHT_NOBITS, flags, 0, 0, size, 0, 0, 1, 0)
