"""The debug sections of a linked ELF file."""

from collections.abc import Collection

from fitlink.dwarf.sections import SECTION_NAMES, Sections
from fitlink.elf import constants as elf
from fitlink.elf.compression import CompressedSection
from fitlink.elf.image import Image


def sections_of(image: Image) -> Sections:
    return Sections(contents_of(image, SECTION_NAMES), image.name)


def contents_of(image: Image, names: Collection[bytes]) -> dict[bytes, bytes]:
    contents = {}
    for section in image.sections:
        name = section.name.replace(b".zdebug", b".debug")
        if name in names and section.type != elf.SHT_NOBITS:
            data = bytes(image.contents(section))
            if section.flags & elf.SHF_COMPRESSED or name != section.name:
                data = CompressedSection(section.name, data, image.word_size, image.name).contents()
            contents[name] = data
    return contents
