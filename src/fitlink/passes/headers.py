"""The shape of the output file: where each section goes, and the headers that say so."""

from __future__ import annotations

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.layouts import MAGIC, layouts_for
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle, add_section
from fitlink.model.members import Members
from fitlink.model.statements import OutputSection, Rule
from fitlink.passes.arrange import describe
from fitlink.script.evaluator import align_up
from fitlink.synthetic.contents import Filled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.passes.segments import Segments
    from fitlink.targets.base import Target

LARGEST_FILE = 1 << 40
# The section that sh_link names, for each type that has one.
LINKS = {
    elf.SHT_DYNAMIC: b".dynstr",
    elf.SHT_DYNSYM: b".dynstr",
    elf.SHT_GNU_HASH: b".dynsym",
    elf.SHT_GNU_VERDEF: b".dynstr",
    elf.SHT_GNU_VERNEED: b".dynstr",
    elf.SHT_GNU_VERSYM: b".dynsym",
    elf.SHT_HASH: b".dynsym",
    elf.SHT_RELA: b".dynsym",
    elf.SHT_SYMTAB: b".strtab",
    elf.SHT_SYMTAB_SHNDX: b".symtab",
}


class OutputFile:
    """`sections` have headers. `parts` are all that is to be written, the headers among them."""

    def __init__(self, target: Target, outputs: list[OutputSection], segments: Segments) -> None:
        self.target = target
        self.graph = target.graph
        self.layouts = layouts_for(target.word_size)
        self.outputs = outputs
        self.segments = segments
        self.sections = [section for section in outputs if section.present]
        for index, section in enumerate(self.sections, 1):
            section.index = index
        self.filled = Filled()
        self.parts: list[OutputSection] = []
        self.size = 0

    def append(self, table: SectionHandle) -> OutputSection:
        """Add a table that is not loaded, and that no script can place."""
        section = self._wrap(table)
        self.sections.append(section)
        section.index = len(self.sections)
        return section

    def _wrap(self, table: SectionHandle) -> OutputSection:
        rule = Rule([])
        rule.members = Members(self.graph)
        rule.members.append(table.id)
        section = OutputSection(table.name, [rule])
        describe(section, self.target.options, expect_tables=True)
        section.address, section.size, section.alignment = (
            table.address,
            table.size,
            table.alignment,
        )
        return section

    def finish(self, filled: Filled, entry: int) -> None:
        self.filled = filled
        for unloaded in filled.unloaded:
            self.append(unloaded)
        names, name_offsets = self._name_sections()
        end = self.segments.assign_offsets(self.segments.headers.size)
        for section in self.sections:
            if not section.in_segment:
                section.offset = align_up(end, section.alignment)
                end = section.offset + section.size * section.stored
        self.segments.finish()

        word = self.target.word_size
        table_offset = align_up(end, word)
        self.size = table_offset + (len(self.sections) + 1) * self.layouts.section.size
        if self.size >= min(LARGEST_FILE, 1 << 8 * word):
            largest = max(self.sections, key=lambda section: section.size * section.stored)
            notes = [
                f"largest: {largest.name.decode(errors='backslashreplace')}, {largest.size} bytes"
            ]
            raise error(
                "too-large",
                f"the output would be {self.size} bytes, which is past the limit",
                notes=notes,
            )
        table = add_section(self.graph, b"", elf.SHT_PROGBITS, 0)
        table.contents = self._section_table(name_offsets, names.index)
        header = SectionHandle(self.graph, kinds.FILE_HEADER)
        header.contents = (
            self._file_header(entry, table_offset, names.index) + self._segment_table()
        )
        self.parts = [self._wrap(header), *self.sections, self._wrap(table)]
        self.parts[-1].offset = table_offset

    def _name_sections(self) -> tuple[OutputSection, dict[bytes, int]]:
        table = add_section(self.graph, b".shstrtab", elf.SHT_STRTAB, 0)
        text = bytearray(1)
        offsets = {}
        for name in dict.fromkeys([*(section.name for section in self.sections), table.name]):
            offsets[name] = len(text)
            text += name + b"\0"
        table.contents = bytes(text)
        return self.append(table), offsets

    def _section_table(self, name_offsets: dict[bytes, int], names_index: int) -> bytes:
        count = len(self.sections) + 1
        # Values too large for the file header are kept in the first section header.
        spilled = [value if value >= elf.SHN_LORESERVE else 0 for value in (count, names_index)]
        rows = [self.layouts.section.pack(0, 0, 0, 0, 0, *spilled, 0, 0, 0)]
        indexes = {section.name: section.index for section in self.sections}
        mask = (1 << 8 * self.target.word_size) - 1
        for section in self.sections:
            link, info, flags = (
                indexes.get(LINKS.get(section.type, b""), 0),
                self.filled.infos.get(section.type, 0),
                section.flags,
            )
            if flags & elf.SHF_LINK_ORDER:
                link = self._parent_index(section)
            if (
                section.type == elf.SHT_RELA
                and section.name == b".rela.plt"
                and b".got.plt" in indexes
            ):
                link, info, flags = (
                    link or indexes.get(b".symtab", 0),
                    indexes[b".got.plt"],
                    flags | elf.SHF_INFO_LINK,
                )
            alignment = min(
                section.alignment,
                section.address & -section.address or section.alignment,
                mask // 2 + 1,
            )
            place = section.address & mask, section.offset & mask, section.size & mask
            rows.append(
                self.layouts.section.pack(
                    name_offsets[section.name],
                    section.type,
                    flags,
                    *place,
                    link,
                    info,
                    alignment,
                    section.entry_size,
                )
            )
        return b"".join(rows)

    def _parent_index(self, section: OutputSection) -> int:
        parent = SectionHandle(self.graph, SectionHandle(self.graph, section.first_input).parent)
        return self.outputs[parent.output - 1].index if parent.output else 0

    def _file_header(self, entry: int, table_offset: int, names_index: int) -> bytes:
        layouts, target = self.layouts, self.target
        count, segment_count = len(self.sections) + 1, len(self.segments.list)
        os_abi = target.os_abi
        if self.filled.has_gnu_symbols and not any(os_abi):
            os_abi = bytes([elf.ELFOSABI_GNU, 0])
        return layouts.header.pack(
            MAGIC + bytes([target.word_size // 4, elf.ELFDATA2LSB, 1]) + os_abi,
            elf.ET_DYN if target.options.position_independent else elf.ET_EXEC,
            target.machine,
            1,
            entry % (1 << 8 * target.word_size),
            layouts.header.size if segment_count else 0,
            table_offset,
            target.flags,
            layouts.header.size,
            layouts.segment.size if segment_count else 0,
            segment_count,
            layouts.section.size,
            count if count < elf.SHN_LORESERVE else 0,
            names_index if names_index < elf.SHN_LORESERVE else elf.SHN_XINDEX,
        )

    def _segment_table(self) -> bytes:
        mask = (1 << 8 * self.target.word_size) - 1
        fields = self.layouts.segment_fields
        return b"".join(
            self.layouts.segment.pack(*(getattr(segment, field) & mask for field in fields))
            for segment in self.segments.list
        )
