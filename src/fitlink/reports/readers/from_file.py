"""The report of a linked file, whoever linked it.

The file has its sections and symbols. A script adds the regions, and a map adds both those and
the archives and objects that the bytes came from. If a file that is not linked holds GPU code, its
report is of the kernels alone.
"""

from __future__ import annotations

import os
import re

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.elf.layouts import MAGIC
from fitlink.files import load_file, load_named, read_named, show_path
from fitlink.native.host import is_special
from fitlink.reports.memories import TABLE_PREFIXES, ReportRegion, Section, find_regions
from fitlink.reports.model import Owner, Report
from fitlink.reports.readers.symbols import read_symbols
from fitlink.reports.rows import RowTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.files import Buffer, Path

SEGMENT_FLAGS = {elf.PF_X: elf.SHF_EXECINSTR, elf.PF_W: elf.SHF_WRITE}

# Signs of GPU code, which spare other files the search for it and the import of its readers.
GPU_SECTIONS = (b".nv", b"__nv", b".hip", b".llvm.offloading", b"__CLANG_OFFLOAD")
OS_ABI_AT, GPU_OS_ABIS = 7, (0x33, 0x40, 0x41)
GPU_STARTS = (
    rb"\x50\xed\x55\xba\x01\x00",
    rb"OFFLOAD_BUNDLE__[^\0]\0\0",
    rb"CCOB[\x01-\x03]\0",
    rb"\x7fELF\x02\x01\x01[\x33\x40\x41]",
)
SEARCHED = 1 << 20
CODE_OR_DATA = elf.SHF_ALLOC | elf.SHF_EXECINSTR


def read_report(
    file: Path | Buffer,
    *,
    map: Path | Buffer | None = None,
    script: Path | Buffer | None = None,
    kernels: bool | None = None,
) -> Report:
    """`kernels` says whether to look for GPU kernels. By default, signs of them decide."""
    data, name = load_named(file, "<image>")
    image = Image(data, name) if data[: len(MAGIC)] == MAGIC else None
    if image and image.type in (elf.ET_EXEC, elf.ET_DYN):
        report = _linked(image, map, script)
        if kernels is None:
            kernels = bool(image.sections) and _shows_gpu_code(image)
        if kernels:
            from fitlink.reports.readers.from_gpu import add_kernels

            add_kernels(report, data, name)
        return report

    from fitlink.reports.readers.from_gpu import add_kernels

    report = Report(os.path.basename(name), [], [], [Owner()], RowTable(), RowTable())
    if map is not None or script is not None:
        raise error("foreign-input", "not a linked file, so it has no map or script", place=name)
    if kernels is not False:
        add_kernels(report, data, name)
    if report.parts:
        return report
    from fitlink.reports.readers.from_objects import objects_report

    return objects_report(data, name)


def _is_hosted(image: Image, sections: list[Section]) -> bool:
    """Whether a system's loader runs it. Only for one are the file's headers loaded."""
    if image.data[OS_ABI_AT] in GPU_OS_ABIS or any(each.copied for each in sections):
        return False
    is_abi_tagged = any(each.name == ".note.ABI-tag" for each in sections)
    has_headers = any(each.type == elf.PT_LOAD and not each.offset for each in image.segments)
    is_dynamic = any(each.type == elf.PT_DYNAMIC for each in image.segments)
    is_static_host = image.word_size == 8 and any(
        each.type == elf.PT_GNU_STACK for each in image.segments
    )
    return has_headers and (is_dynamic or is_abi_tagged or is_static_host)


def _shows_gpu_code(image: Image) -> bool:
    if image.data[OS_ABI_AT] in GPU_OS_ABIS or _has_gpu_section(image):
        return True
    starts = [
        image.data[each.offset :][: min(each.size, SEARCHED)]
        for each in image.sections
        if each.type == elf.SHT_PROGBITS and each.flags & CODE_OR_DATA == elf.SHF_ALLOC
        if not each.name.startswith(TABLE_PREFIXES)
    ]
    return any(re.search(pattern, start) for pattern in GPU_STARTS for start in starts)


def _has_gpu_section(image: Image) -> bool:
    return any(each.name.startswith(GPU_SECTIONS) for each in image.sections)


def _linked(image: Image, map: Path | Buffer | None, script: Path | Buffer | None) -> Report:
    sections = list(_sections(image) if image.sections else _segments(image))
    symbols = read_symbols(image)
    if _has_gpu_section(image):
        from fitlink.reports.readers import from_gpu

        if from_gpu.is_cubin(image):
            sections = from_gpu.cubin_sections(image)
            symbols = from_gpu.rebased(symbols, sections)
    for section in sections:
        if max(section.address, section.load_address) + section.extent > 1 << 8 * image.word_size:
            raise image.damaged(f"{section.name} runs past the end of the address space")

    regions: list[ReportRegion] = []
    owners, inputs = [Owner()], RowTable()
    if map is not None:
        from fitlink.reports.readers.map_reader import MapReader

        reader = MapReader(*_read_map(map), sections)
        regions, owners, inputs = reader.regions, reader.owners, reader.inputs
    if script is not None:
        from fitlink.reports.readers.script_regions import read_regions

        regions = read_regions(script, image)
    find_regions(sections, regions)
    name = os.path.basename(image.name)
    report = Report(name, sections, regions, owners, inputs, symbols)
    report.image = image
    report.describe_file(len(image.data), not regions and _is_hosted(image, sections))
    return report


def _read_map(map: Path | Buffer) -> tuple[memoryview, str]:
    if isinstance(map, (str, os.PathLike)) and not is_special(map):
        return load_file(map), show_path(map)
    text, name = read_named(map, "<map>")
    return memoryview(text), name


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
