"""The shape of the output file: where each section goes, and the headers that say so.

The section headers come in this order: the layout's sections, a relocatable output's bins, the
symbol table, the tables of relocations, and the sections' names.
"""

from __future__ import annotations

from fitlink.diagnostics import error, show
from fitlink.elf import constants as elf
from fitlink.elf.layouts import MAGIC, layouts_for
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle, add_section
from fitlink.model.members import Members
from fitlink.model.statements import OutputSection, Rule
from fitlink.script.evaluator import align_up
from fitlink.synthetic.contents import Filled
from fitlink.synthetic.section_table import SectionTable
from fitlink.synthetic.symbol_entries import EntryWriter
from fitlink.synthetic.symtab import SymbolTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.passes.layout.segments import Segments
    from fitlink.synthetic.emitted_relocations import RelocationTables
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
    """`sections` are the layout's that have headers. `parts` are all that is to be written."""

    def __init__(
        self,
        target: Target,
        outputs: list[OutputSection],
        segments: Segments,
        retained_symbols: frozenset[bytes] | None,
    ) -> None:
        self.target = target
        self.retained_symbols = retained_symbols
        self.graph = target.graph
        self.options = target.options
        self.layouts = layouts_for(target.word_size)
        self.outputs = outputs
        self.segments = segments
        self.sections = [section for section in outputs if section.present]
        for index, section in enumerate(self.sections, 1):
            section.index = index
        self.filled = Filled()
        self.parts: list[OutputSection] = []
        self.size = 0
        self.entry = 0

    def finish(self, filled: Filled, entry: int) -> None:
        self.filled, self.entry = filled, entry % (1 << 8 * self.target.word_size)
        options, word = self.options, self.target.word_size
        if options.emit_relocations and options.strip == "all" and not options.relocatable:
            raise error("bad-option", "--emit-relocs needs the symbols that --strip-all leaves out")
        entries = self.number_sections()
        relocations = None
        if options.emit_relocations or options.relocatable:
            relocations = self.gather_relocations(entries)
        symbol_tables = self.symbol_tables(entries)
        rows = relocations and relocations.build(symbol_tables[0].size)
        if options.debug_compression:
            from fitlink.passes.output.compress_debug import compress_debug_sections

            compress_debug_sections(self.target, self.sections)

        self.size = self.segments.assign_offsets(self.segments.headers.size)
        for section in self.sections:
            self._append(section)
        self._check_size()  # Before any offset is packed.
        self.segments.finish()
        prefix = b".rel" if self.target.implicit_addends else b".rela"
        table = SectionTable(self.graph, prefix if relocations else b"")
        indexes = {section.name: section.index for section in self.sections + symbol_tables}
        for section in self.sections:
            table.add(section, *self._ties(section, indexes, entries))
        self.add_bins(table, entries)
        for section in symbol_tables:
            table.add(self._append(section), *self._ties(section, indexes, entries))
        if relocations and rows:
            relocations.add_headers(table, self._append(self._wrap(rows)).offset)
        self.complete(table, entries)

        self._append(self._wrap(table.add_names(self.size)))
        self.size = align_up(self.size, word)
        table_offset = self._append(self._wrap(table.pack(word))).offset
        self._check_size()
        header = SectionHandle(self.graph, kinds.FILE_HEADER)
        header.contents = self._file_header(table_offset, len(table)) + self._segment_table()
        self.parts.insert(0, self._wrap(header))

    # The steps that a relocatable output adds to.

    def number_sections(self) -> EntryWriter:
        return EntryWriter(self.target.relocator, self.outputs)

    def gather_relocations(self, entries: EntryWriter, *more: Members) -> RelocationTables:
        from fitlink.synthetic.emitted_relocations import RelocationTables

        relocations = RelocationTables(self.target, entries)
        stored = [section for section in self.sections if section.stored]
        for members in [*(rule.members for section in stored for rule in section.rules), *more]:
            relocations.add(members)
        relocations.find_symbols()
        return relocations

    def add_bins(self, table: SectionTable, entries: EntryWriter) -> None:
        """Add the headers and parts of the sections that are not the layout's."""

    def complete(self, table: SectionTable, entries: EntryWriter) -> None:
        """Fill in what needs the index of every header."""

    def symbol_tables(self, entries: EntryWriter) -> list[OutputSection]:
        if self.options.strip == "all" and not self.options.relocatable:
            return []
        symbols = SymbolTable(self.target, entries, self.retained_symbols)
        sections = symbols.build()
        for index, section in enumerate(sections, entries.last_index + 1):
            section.index = index
        self.filled.infos[elf.SHT_SYMTAB] = symbols.first_global
        self.filled.has_gnu_symbols |= bool(symbols.has_gnu_symbols)
        return sections

    def _wrap(self, table: SectionHandle) -> OutputSection:
        members = Members(self.graph)
        members.append(table.id)
        section = part_of(members, table.address, table.size)
        section.name, section.type, section.alignment = table.name, table.type, table.alignment
        return section

    def _append(self, section: OutputSection) -> OutputSection:
        """Add a part, at the end of the file unless a segment has placed it."""
        if not section.in_segment:
            section.offset = align_up(self.size, section.alignment)
            self.size = section.offset + section.size * section.stored
        self.parts.append(section)
        return section

    def _check_size(self) -> None:
        if self.size < min(LARGEST_FILE, 1 << 8 * self.target.word_size):
            return
        largest = max(self.parts, key=lambda section: section.size * section.stored)
        notes = [f"largest: {show(largest.name)}, {largest.size} bytes"] if largest.name else []
        message = f"the output would be {self.size} bytes, which is past the limit"
        raise error("too-large", message, notes=notes)

    def _ties(
        self, section: OutputSection, indexes: dict[bytes, int], entries: EntryWriter
    ) -> tuple[int, int, int]:
        """A header's flags, link and info."""
        link = indexes.get(LINKS.get(section.type, b""), 0)
        if section.flags & elf.SHF_LINK_ORDER:
            link = entries.index_for(SectionHandle(self.graph, section.first_input).parent)
        is_plt_table = section.type == elf.SHT_RELA and section.name == b".rela.plt"
        if is_plt_table and b".got.plt" in indexes:
            link = link or indexes.get(b".symtab", 0)
            return section.flags | elf.SHF_INFO_LINK, link, indexes[b".got.plt"]
        return section.flags, link, self.filled.infos.get(section.type, 0)

    def _file_header(self, table_offset: int, count: int) -> bytes:
        layouts, target = self.layouts, self.target
        segment_count = len(self.segments.planned)
        os_abi = target.os_abi
        if self.filled.has_gnu_symbols and not any(os_abi):
            os_abi = bytes([elf.ELFOSABI_GNU, 0])
        final = elf.ET_DYN if self.options.position_independent else elf.ET_EXEC
        return layouts.header.pack(
            MAGIC + bytes([target.word_size // 4, elf.ELFDATA2LSB, 1]) + os_abi,
            elf.ET_REL if self.options.relocatable else final,
            target.machine,
            1,
            self.entry,
            layouts.header.size if segment_count else 0,
            table_offset,
            target.flags,
            layouts.header.size,
            layouts.segment.size if segment_count else 0,
            segment_count,
            layouts.section.size,
            count if count < elf.SHN_LORESERVE else 0,
            count - 1 if count <= elf.SHN_LORESERVE else elf.SHN_XINDEX,
        )

    def _segment_table(self) -> bytes:
        mask = (1 << 8 * self.target.word_size) - 1
        fields = self.layouts.segment_fields
        return b"".join(
            self.layouts.segment.pack(*(getattr(segment, field) & mask for field in fields))
            for segment in self.segments.planned
        )


def replace_contents(graph: Graph, section: OutputSection, contents: bytes) -> None:
    """Give an output section bytes that are final."""
    holder = add_section(graph, section.name, section.type, 0)
    holder.contents, holder.address = contents, section.address
    members = Members(graph)
    members.append(holder.id)
    section.commands, section.literals, section.stream = part_of(members, 0, 0).commands, [], None
    section.size = len(contents)


def part_of(members: Members, address: int, size: int) -> OutputSection:
    """Sections that have their addresses, as something for the writer."""
    rule = Rule([])
    rule.members = members
    part = OutputSection(b"", [rule])
    part.type, part.address, part.size = elf.SHT_PROGBITS, address, size
    return part
