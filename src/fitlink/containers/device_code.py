"""Cubins and AMD code objects: the ELF files that containers hold, which may also stand alone."""

from __future__ import annotations

import re

from fitlink.containers.entry import Entry, Origin
from fitlink.diagnostics import LinkError
from fitlink.elf import amdgpu
from fitlink.elf import constants as elf
from fitlink.elf.image import Image

EM_CUDA, EM_AMDGPU = 190, 224
FORMATS = {EM_CUDA: "cuda", EM_AMDGPU: "hip"}
SHT_LOPROC = 0x7000_0000

ABI_VERSION_AT = 8
NUMBER_IN_SECOND_BYTE = 8  # From this ABI version on. Before, it is the first byte of e_flags.
# The flag for the `a` of sm_90a, before that version and from it on. CUDA 13 leaves it clear.
OLD_SPECIFIC, SPECIFIC = 0x800, 0x8
SPECIFIC_ATTRIBUTE = b"\x02\x09\x01"  # What CUDA 13 starts `.nv.compat` with in its place.
TOOL_TARGET = re.compile(rb"-arch[ =]sm_\d+([af])")


def format_of(image: Image) -> str | None:
    """None for the file of a host."""
    return FORMATS.get(image.machine)


def sm_number(image: Image) -> int:
    return image.flags >> 8 * (image.data[ABI_VERSION_AT] >= NUMBER_IN_SECOND_BYTE) & 0xFF


def sm_suffix(image: Image) -> str:
    """Only the note with the assembler's command line tells sm_100f from sm_100."""
    compatibility, tools = (
        image.contents(section) if (section := image.section(name)) else memoryview(b"")
        for name in (b".nv.compat", b".note.nv.tkinfo")
    )
    flag = SPECIFIC if image.data[ABI_VERSION_AT] >= NUMBER_IN_SECOND_BYTE else OLD_SPECIFIC
    if image.flags & flag or compatibility[: len(SPECIFIC_ATTRIBUTE)] == SPECIFIC_ATTRIBUTE:
        return "a"
    named = TOOL_TARGET.search(tools)
    return named[1].decode() if named else ""


def architecture_of(image: Image) -> str:
    if image.machine == EM_CUDA:
        return f"sm_{sm_number(image)}{sm_suffix(image)}"
    return amdgpu.target_id(image.flags, bytes(image.data[amdgpu.OS_ABI]))


def length_of(image: Image) -> int:
    """ELF records no total size, so a file ends where its last part does."""
    ends = [each.offset + each.size for each in image.sections if _is_stored(each.type)]
    return len(image.read(0, max([_end_of_tables(image), *ends]), "its last part"))


def without_padding(code: memoryview, alignment: int) -> memoryview:
    """A fatbin rounds a cubin's size up, and only the cubin's own headers say from what."""
    try:
        image = Image(code)
        if not len(code) - alignment < _end_of_tables(image) < len(code):
            return code
        length = length_of(image)
    except LinkError:
        return code
    return code if any(code[length:]) else code[:length]


def _end_of_tables(image: Image) -> int:
    header = image.layouts.header.unpack_from(image.data)
    segments_at, sections_at = header[5:7]
    header_size, segment_size, segments, section_size, sections = header[8:13]
    sections = sections or len(image.sections)
    ends = [segments_at + segments * segment_size, sections_at + sections * section_size]
    return int(max(header_size, *ends))


def _is_stored(kind: int) -> bool:
    """A relocatable cubin has types of its own for memory that takes no room in the file."""
    return kind != elf.SHT_NOBITS and kind < SHT_LOPROC


def entry_for(image: Image, code: memoryview, origin: Origin) -> Entry:
    name = architecture_of(image)
    size = len(code)
    return Entry(FORMATS[image.machine], name, name, size, size, None, origin, lambda: code)
