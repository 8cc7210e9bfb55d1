"""The report of a linked file, whoever linked it.

The file has its sections and symbols. A script adds the regions, and a map adds both those and
the archives and objects that the bytes came from.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.files import read_file, show_path
from fitlink.reports.memories import ReportRegion, Section, find_regions
from fitlink.reports.model import Owner, Report
from fitlink.reports.readers.symbols import read_symbols
from fitlink.reports.rows import RowTable

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.files import Buffer, Path

SEGMENT_FLAGS = {elf.PF_X: elf.SHF_EXECINSTR, elf.PF_W: elf.SHF_WRITE}


def size(file: Path | Buffer, *, map: Path | None = None, script: Path | None = None) -> Report:
    """Report on a linked ELF file, given as a path or as bytes. Raises `LinkError`."""
    image = Image.open(file) if isinstance(file, (str, os.PathLike)) else Image(file)
    if image.type not in (elf.ET_EXEC, elf.ET_DYN):
        notes = ["fitlink.measure gives the sizes that objects will have once they are linked"]
        raise error("foreign-input", "not a linked file", place=image.name, notes=notes)
    sections = list(_sections(image) if image.sections else _segments(image))
    for section in sections:
        if max(section.address, section.load_address) + section.extent > 1 << 8 * image.word_size:
            raise image.damaged(f"{section.name} runs past the end of the address space")

    regions: list[ReportRegion] = []
    owners, inputs = [Owner()], RowTable()
    if map is not None:
        from fitlink.reports.readers.map_reader import MapReader

        reader = MapReader(read_file(map), show_path(map), sections)
        regions, owners, inputs = reader.regions, reader.owners, reader.inputs
    if script is not None:
        from fitlink.reports.readers.script_regions import read_regions

        regions = read_regions(script, image)
    find_regions(sections, regions)
    name = os.path.basename(image.name)
    return Report(name, sections, regions, owners, inputs, read_symbols(image))


def _sections(image: Image) -> Iterator[Section]:
    for each in image.sections[1:]:
        load = image.load_address(each) if each.flags & elf.SHF_ALLOC else each.address
        yield Section(
            each.name, each.type, each.flags, each.address, load, each.size, each.alignment
        )


def _segments(image: Image) -> Iterator[Section]:
    """Stand in for the section table, which a file need not have."""
    for number, each in enumerate(image.segments):
        if each.type == elf.PT_LOAD:
            flags = elf.SHF_ALLOC | sum(
                new for old, new in SEGMENT_FLAGS.items() if each.flags & old
            )
            name, stored = b"segment %d" % number, min(each.file_size, each.size)
            yield Section(name, elf.SHT_PROGBITS, flags, each.address, each.load_address, stored, 1)
            end, zeros = each.address + stored, each.size - stored
            yield Section(name + b" (zeros)", elf.SHT_NOBITS, flags, end, end, zeros, 1)
