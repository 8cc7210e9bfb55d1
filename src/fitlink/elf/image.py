"""A reader for whole ELF files, for the tools that inspect one: ours or another linker's.

It makes an object for each record, which suits a finished image. A link's inputs are too many
for that, and are read into tables by compiled code. Every firmware link reads its own output, so
this does without `typing` and `functools`, which take longer to import than the link takes.
"""

from __future__ import annotations

from fitlink.diagnostics import LinkError, damaged_elf, error, foreign_input
from fitlink.elf import constants as elf
from fitlink.elf.layouts import MAGIC, layouts_for
from fitlink.files import load_file, show_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    import struct
    from collections.abc import Iterator
    from typing import Any

    from fitlink.files import Buffer, Path


class Record:
    """A value: its fields are its attributes, and do not change."""

    def __iter__(self) -> Iterator[Any]:
        return iter(vars(self).values())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class SectionHeader(Record):
    def __init__(
        self,
        name: bytes,
        type: int,
        flags: int,
        address: int,
        offset: int,
        size: int,
        link: int,
        info: int,
        alignment: int,
        entry_size: int,
    ) -> None:
        self.name, self.type, self.flags = name, type, flags
        self.address, self.offset, self.size = address, offset, size
        self.link, self.info, self.alignment = link, info, alignment
        self.entry_size = entry_size


class ProgramHeader(Record):
    def __init__(
        self,
        type: int,
        flags: int,
        offset: int,
        address: int,
        load_address: int,
        file_size: int,
        size: int,
        alignment: int,
    ) -> None:
        self.type, self.flags, self.offset = type, flags, offset
        self.address, self.load_address, self.file_size = address, load_address, file_size
        self.size, self.alignment = size, alignment


class Symbol(Record):
    def __init__(
        self,
        name: bytes,
        address: int,
        size: int,
        binding: int,
        type: int,
        visibility: int,
        section: int,
    ) -> None:
        self.name, self.address, self.size = name, address, size
        self.binding, self.type, self.visibility = binding, type, visibility
        self.section = section


def is_loaded(section: SectionHeader) -> bool:
    is_template = section.flags & elf.SHF_TLS and section.type == elf.SHT_NOBITS
    return bool(section.flags & elf.SHF_ALLOC and section.size and not is_template)


class Image:
    """A little-endian ELF file. Whatever is out of bounds raises `LinkError`."""

    def __init__(self, data: Buffer, name: str = "<image>") -> None:
        self.data = memoryview(data)
        self.name = name
        if self.data[:4] != MAGIC:
            raise error("not-elf", "not an ELF file", place=name)
        word_class, byte_order = self.read(4, 2, "the file header")
        if word_class not in (elf.ELFCLASS32, elf.ELFCLASS64) or byte_order != elf.ELFDATA2LSB:
            raise foreign_input(name, "not a little-endian ELF32 or ELF64 file")
        self.word_size = 4 * word_class
        self.layouts = layouts_for(self.word_size)
        [header] = self._records(self.layouts.header, 0, 1, "the file header")
        self.type, self.machine, _, self.entry = header[1:5]
        self._segments_at, self._sections_at, self.flags = header[5:8]
        self._segment_count, _, self._section_count, self._names_index = header[10:]
        self._sections: list[SectionHeader] = []  # Each of these is read when it is first used.
        self._segments: list[ProgramHeader] = []
        self._symbols: list[Symbol] = []
        self._loaded: list[SectionHeader] = []  # By address,
        self._reaches: list[int] = []  # and the highest end of those up to each.

    @classmethod
    def open(cls, path: Path) -> Image:
        return cls(load_file(path), show_path(path))

    def damaged(self, problem: str) -> LinkError:
        return damaged_elf(self.name, problem)

    def read(self, offset: int, size: int, what: str) -> memoryview:
        if offset + size > len(self.data):
            raise self.damaged(f"{what} runs past the end of the file")
        return self.data[offset : offset + size]

    def contents(self, section: SectionHeader) -> memoryview:
        """A section's bytes in the file, of which `SHT_NOBITS` has none."""
        if section.type == elf.SHT_NOBITS:
            return self.data[:0]
        return self.read(section.offset, section.size, f"the section at {section.offset}")

    def section(self, name: bytes) -> SectionHeader | None:
        return next((section for section in self.sections if section.name == name), None)

    @property
    def sections(self) -> list[SectionHeader]:
        self._sections = self._sections or self._read_sections()
        return self._sections

    def replace_sections(self, sections: list[SectionHeader]) -> None:
        self._sections, self._loaded = sections, []

    @property
    def segments(self) -> list[ProgramHeader]:
        if not self._segments:
            layout, fields = self.layouts.segment, self.layouts.segment_fields
            rows = self._records(layout, self._segments_at, self._segment_count, "a segment")
            self._segments = [ProgramHeader(**dict(zip(fields, row, strict=True))) for row in rows]
        return self._segments

    @property
    def symbols(self) -> list[Symbol]:
        """The full symbol table, or the dynamic one if the file is stripped."""
        if not self._symbols:
            tables = {section.type: section for section in self.sections}
            if table := tables.get(elf.SHT_SYMTAB) or tables.get(elf.SHT_DYNSYM):
                self._symbols = list(self.read_symbols(table))
        return self._symbols

    def _read_sections(self) -> list[SectionHeader]:
        if not self._sections_at:
            return []
        layout, what = self.layouts.section, "the section table"
        [first] = self._records(layout, self._sections_at, 1, what)
        # Values too large for the file header are kept in the first section header.
        count = self._section_count or first[5]
        names_index = first[6] if self._names_index == elf.SHN_XINDEX else self._names_index
        rows = list(self._records(layout, self._sections_at, count, what))
        if names_index >= count:
            raise self.damaged("the section names are missing")
        names = bytes(self.read(rows[names_index][4], rows[names_index][5], "the name table"))
        # A C++ object or a cubin has thousands, so they are made from columns.
        starts, *fields = zip(*rows, strict=True)
        self._string(names, max(starts))  # If the last name ends, they all do.
        return list(map(SectionHeader, [names[at : names.find(0, at)] for at in starts], *fields))

    def linked_section(self, section: SectionHeader) -> SectionHeader:
        if section.link >= len(self.sections):
            raise self.damaged(f"a section links to section {section.link}, which is missing")
        return self.sections[section.link]

    def read_symbols(self, table: SectionHeader) -> Iterator[Symbol]:
        names = bytes(self.contents(self.linked_section(table)))
        for row in self._table(self.layouts.symbol, table):
            if self.word_size == 8:
                name, info, other, section, value, size = row
            else:
                name, value, size, info, other, section = row
            text = self._string(names, name)
            yield Symbol(text, value, size, info >> 4, info & 15, other & elf.STV_MASK, section)

    def read_relocations(self, table: SectionHeader) -> Iterator[tuple[int, int, int, int]]:
        """The offset, type, symbol and addend of each row. Implicit addends are given as 0."""
        layout = self.layouts.rela if table.type == elf.SHT_RELA else self.layouts.rel
        for offset, info, *addend in self._table(layout, table):
            symbol, kind = divmod(info, 1 << self.layouts.symbol_shift)
            yield offset, kind, symbol, sum(addend)

    def section_at(self, address: int) -> SectionHeader | None:
        """The loaded section that holds an address. Of several, it is the lowest."""
        from _bisect import bisect_right  # `bisect` would add an import to every firmware link.

        if not self._loaded:
            self._loaded = sorted(filter(is_loaded, self.sections), key=lambda one: one.address)
            reach = 0
            self._reaches = [reach := max(reach, one.address + one.size) for one in self._loaded]
        index = bisect_right(self._reaches, address)
        found = self._loaded[index] if index < len(self._loaded) else None
        return found if found and found.address <= address else None

    def load_address(self, section: SectionHeader) -> int:
        """Where a section's bytes are stored, which for firmware's data is not where they run."""
        for segment in self.segments:
            inside = section.address - segment.address
            stored = section.type == elf.SHT_NOBITS or section.offset - segment.offset == inside
            if segment.type == elf.PT_LOAD and 0 <= inside < segment.size and stored:
                return segment.load_address + inside
        return section.address

    def _records(
        self, layout: struct.Struct, offset: int, count: int, what: str
    ) -> Iterator[tuple[int, ...]]:
        return layout.iter_unpack(self.read(offset, count * layout.size, what))

    def _table(self, layout: struct.Struct, table: SectionHeader) -> Iterator[tuple[int, ...]]:
        return self._records(layout, table.offset, table.size // layout.size, "a table")

    def _string(self, names: bytes, offset: int) -> bytes:
        end = names.find(0, offset)
        if end < 0:
            raise self.damaged("a name lies outside its string table")
        return names[offset:end]
