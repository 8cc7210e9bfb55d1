"""The GPU code of a file, and the sections of a cubin, which have no addresses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.containers import device_code
from fitlink.containers.kernels import read_kernels
from fitlink.containers.reading import read_any
from fitlink.elf import constants as elf
from fitlink.reports.gpu import tables
from fitlink.reports.memories import Section
from fitlink.reports.rows import RowTable

if TYPE_CHECKING:
    from fitlink.elf.image import Image
    from fitlink.reports.model import Report

# Each block or thread has these for itself, and the last are a second form of other sections.
NOT_IN_THE_IMAGE = (b".nv.shared.", b".nv.local.", b".nv.merc.")


def add_kernels(report: Report, data: memoryview, name: str) -> None:
    kernels = read_kernels(read_any(data, name))
    if kernels.found or kernels.unmeasured:
        report.kernels = tables.kernel_rows(kernels.found)
        report.parts += tables.parts(kernels, report.kernels)


def is_cubin(image: Image) -> bool:
    return device_code.format_of(image) == "cuda"


def cubin_sections(image: Image) -> list[Section]:
    """The driver places each section by itself. Here they follow one another from 0."""
    sections, address = [], 0
    for each in image.sections[1:]:
        is_loaded = each.flags & elf.SHF_ALLOC and not each.name.startswith(NOT_IN_THE_IMAGE)
        flags = each.flags if is_loaded else each.flags & ~elf.SHF_ALLOC
        sections.append(Section(each.name, each.type, flags, 0, 0, each.size, 1))
    # Zeroed data goes last, so that it leaves no gap in what is stored.
    for section in sorted(sections, key=lambda section: not section.stored):
        section.address = section.load_address = address if section.allocated else 0
        address += section.extent
    if address >> 8 * image.word_size:
        raise image.damaged("its sections are larger than the address space")
    return sections


def rebased(symbols: RowTable, sections: list[Section]) -> RowTable:
    """A cubin's symbols count from the start of their sections."""
    moved = RowTable()
    for position in range(len(symbols)):
        section, offset, size, name, kind, _ = symbols[position]
        if section < len(sections) and offset < sections[section].extent:
            moved.append(section, sections[section].address + offset, size, name, kind)
    return moved
