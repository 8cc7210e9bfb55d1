"""The shape of the output file: where each section goes, and the headers that say so.

The section headers come in this order: the layout's sections, any extra ones, the symbol table,
the tables of relocations, and the sections' names.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.statements import OutputSection, Region

from fitlink.diagnostics import error, show
from fitlink.elf.layouts import MAGIC, Layouts, layouts_for
from fitlink.model.handles import SectionHandle
from fitlink.passes.output.write import part_of, rendered, replace_contents
from fitlink.passes.symbols.entry import entry_name
from fitlink.script.evaluator import align_up
from fitlink.synthetic.contents import Filled
from fitlink.synthetic.section_table import SectionTable
from fitlink.synthetic.symbol_entries import EntryWriter
from fitlink.synthetic.symtab import SymbolTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from fitlink.model.options import Options
    from fitlink.passes.layout.addresses import Layout
    from fitlink.passes.layout.segments import Segments
    from fitlink.synthetic.emitted_relocations import RelocationTables
    from fitlink.targets.base import Target

    class ExtraSections(Protocol):
        """A list of output sections that are not in the layout, as most of those of -r are not."""

        members: Members  # Their input sections.

        def __len__(self) -> int: ...
        def place(self, offset: int) -> tuple[list[OutputSection], int]: ...
        def add_headers(self, table: SectionTable, entries: EntryWriter) -> None: ...


ELFOSABI_FREEBSD = 9
LARGEST_FILE = 1 << 40
PLT_TABLES = ((elf.SHT_REL, b".rel.plt"), (elf.SHT_RELA, b".rela.plt"))
# The section that sh_link names, for each type that has one.
LINKS = {
    elf.SHT_DYNAMIC: b".dynstr",
    elf.SHT_DYNSYM: b".dynstr",
    elf.SHT_GNU_HASH: b".dynsym",
    elf.SHT_GNU_VERDEF: b".dynstr",
    elf.SHT_GNU_VERNEED: b".dynstr",
    elf.SHT_GNU_VERSYM: b".dynsym",
    elf.SHT_HASH: b".dynsym",
    elf.SHT_REL: b".dynsym",
    elf.SHT_RELA: b".dynsym",
    elf.SHT_SYMTAB: b".strtab",
    elf.SHT_SYMTAB_SHNDX: b".symtab",
}


@cython.final
@cython.cclass
class OutputFile:
    """`sections` are the layout's that have headers. `parts` are all that is to be written."""

    graph = cython.declare(Graph, visibility="readonly")
    options: Options = cython.declare(object, visibility="readonly")  # type: ignore
    target: Target = cython.declare(object, visibility="readonly")  # type: ignore
    segments: Segments = cython.declare(object, visibility="readonly")  # type: ignore
    outputs = cython.declare(list[OutputSection], visibility="readonly")
    regions = cython.declare(list[Region], visibility="readonly")
    sections = cython.declare(list[OutputSection], visibility="readonly")
    parts = cython.declare(list[OutputSection], visibility="readonly")
    size: int = cython.declare(object, visibility="readonly")  # type: ignore
    entry: int = cython.declare(object, visibility="readonly")  # type: ignore
    entry_name: bytes
    retained_symbols: frozenset[bytes] | None
    extra_sections: ExtraSections | None
    relocations: RelocationTables | None
    layouts: Layouts
    filled: Filled

    def __init__(
        self, layout: Layout, retained_symbols: frozenset[bytes] | None, extra: ExtraSections | None
    ) -> None:
        self.graph, self.options, self.target = layout.graph, layout.options, layout.target
        self.outputs, self.segments = layout.outputs, layout.segments
        self.regions, self.retained_symbols = layout.regions, retained_symbols
        self.extra_sections = extra
        self.layouts = layouts_for(self.target.word_size)
        self.sections = [section for section in self.outputs if section.present]
        if not self.options.section_headers:
            self.sections = [section for section in self.sections if section.allocated]
        section: OutputSection
        for index, section in enumerate(self.sections, 1):
            section.index = index
        self.relocations = None
        self.filled = Filled()
        self.parts = []
        self.size = 0
        self.entry, self.entry_name = 0, entry_name(layout.options, layout.script)

    def finish(self, filled: Filled, entry: int) -> None:
        self.filled, self.entry = filled, entry % (1 << 8 * self.target.word_size)
        self.add_headers(self.place_sections(self.number_sections()))

    def number_sections(self) -> EntryWriter:
        """Give each section its index, and find the symbols that emitted relocations name."""
        options, extra = self.options, self.extra_sections
        if options.emit_relocations and options.strip == "all" and not options.relocatable:
            raise error("bad-option", "--emit-relocs needs the symbols that --strip-all leaves out")
        entries = EntryWriter(self.target.relocator, self.outputs, len(extra or ()))
        if options.emit_relocations or options.relocatable:
            from fitlink.synthetic.emitted_relocations import RelocationTables

            self.relocations = RelocationTables(self.target, entries)
            for section in self.sections:
                if section.stored:
                    for rule in section.rules:
                        self.relocations.add(rule.members)
            if extra is not None:
                self.relocations.add(extra.members)
            self.relocations.find_symbols()
        return entries

    def place_sections(self, entries: EntryWriter) -> SectionTable:
        """Build the symbol and relocation tables, and give every section its offset and header."""
        relocations, compression = self.relocations, self.options.debug_compression
        symbol_tables = self._symbol_tables(entries)
        rows = relocations and relocations.build(symbol_tables[0].size)
        if compression:
            from fitlink.passes.output.compress_debug import compress_debug_sections

            compress_debug_sections(self.graph, self.target, self.sections, compression)

        self.size = self.segments.assign_offsets(self.segments.headers.size)
        for section in self.sections:
            self._append(section)
        self._check_size()  # An offset that is too large could not be packed into a header.
        self.segments.finish()
        prefix = b".rel" if self.target.cpu.implicit_addends else b".rela"
        table = SectionTable(self.graph, prefix if relocations else b"")
        listed: list[OutputSection] = self.sections + symbol_tables
        indexes = {section.name: section.index for section in listed}
        for section in self.sections:
            self._add_header(table, section, indexes, entries)
        if self.extra_sections is not None:
            parts, self.size = self.extra_sections.place(self.size)
            self.parts += parts
            self.extra_sections.add_headers(table, entries)
        for section in symbol_tables:
            self._add_header(table, self._append(section), indexes, entries)
        if relocations and rows:
            relocations.add_headers(table, self._append(self._wrap(rows)).offset)
        return table

    def add_headers(self, table: SectionTable) -> None:
        """End the file with the section headers, and start it with the file and program headers."""
        word = self.target.word_size
        table_offset = count = 0
        if self.options.section_headers:
            self._append(self._wrap(table.add_names(self.size)))
            self.size = align_up(self.size, word)
            table_offset, count = self._append(self._wrap(table.pack(word))).offset, len(table)
        self._check_size()
        header = SectionHandle(self.graph, kinds.FILE_HEADER)
        header.contents = self._file_header(table_offset, count) + self._segment_table()
        self.parts.insert(0, self._wrap(header))

    @cython.cfunc
    def _symbol_tables(self, entries: EntryWriter) -> list[OutputSection]:
        if self.options.strip == "all" and not self.options.relocatable:
            return []
        symbols = SymbolTable(
            self.options, self.target, entries, self.retained_symbols, self.entry_name
        )
        sections = symbols.build()
        for index, section in enumerate(sections, entries.last_index + 1):
            section.index = index
        self.filled.infos[elf.SHT_SYMTAB] = symbols.first_global
        self.filled.has_gnu_symbols |= bool(symbols.has_gnu_symbols)
        if self.extra_sections is not None:
            # Placing those turns their addresses into file offsets, so write the symbols first.
            rows = rendered(self.target, sections[:1], sections[0].size)
            replace_contents(self.graph, sections[0], rows)
        return sections

    @cython.cfunc
    def _wrap(self, table: SectionHandle) -> OutputSection:
        section: OutputSection = part_of(Members(self.graph, table.id), table.address, table.size)
        section.name, section.type, section.alignment = table.name, table.type, table.alignment
        return section

    @cython.cfunc
    def _append(self, section: OutputSection) -> OutputSection:
        """Add a part, at the end of the file unless a segment has placed it."""
        if not section.in_segment:
            section.offset = align_up(self.size, section.alignment)
            self.size = section.offset + section.size * section.stored
        self.parts.append(section)
        return section

    @cython.cfunc
    def _check_size(self) -> None:
        if self.size < min(LARGEST_FILE, 1 << 8 * self.target.word_size):
            return
        largest = max(self.parts, key=_bytes_in_file)
        notes = [f"largest: {show(largest.name)}, {largest.size} bytes"] if largest.name else []
        message = f"the output would be {self.size} bytes, which is past the limit"
        raise error("too-large", message, notes=notes)

    @cython.cfunc
    def _add_header(
        self,
        table: SectionTable,
        section: OutputSection,
        indexes: dict[bytes, int],
        entries: EntryWriter,
    ) -> None:
        if section.type == elf.SHT_PROGBITS and not section.flags & elf.SHF_LINK_ORDER:
            table.add(section, section.flags, 0, 0)
            return
        link = indexes.get(LINKS.get(section.type, b""), 0)
        if section.flags & elf.SHF_LINK_ORDER:
            link = entries.index_for(SectionHandle(self.graph, section.first_input).parent)
        is_plt_table = (section.type, section.name) in PLT_TABLES
        if is_plt_table and b".got.plt" in indexes:
            link = link or indexes.get(b".symtab", 0)
            table.add(section, section.flags | elf.SHF_INFO_LINK, link, indexes[b".got.plt"])
        else:
            table.add(section, section.flags, link, self.filled.infos.get(section.type, 0))

    @cython.cfunc
    def _file_header(self, table_offset: int, count: int) -> bytes:
        layouts, target = self.layouts, self.target
        segment_count = len(self.segments.planned)
        os_abi = bytes([ELFOSABI_FREEBSD, 0]) if self.options.for_freebsd else target.os_abi
        if self.filled.has_gnu_symbols and not any(os_abi):
            os_abi = bytes([elf.ELFOSABI_GNU, 0])
        final = elf.ET_DYN if self.options.position_independent else elf.ET_EXEC
        return layouts.header.pack(
            MAGIC + bytes([target.word_size // 4, elf.ELFDATA2LSB, 1]) + os_abi,
            elf.ET_REL if self.options.relocatable else final,
            target.cpu.machine,
            1,
            self.entry,
            layouts.header.size if segment_count else 0,
            table_offset,
            target.flags,
            layouts.header.size,
            layouts.segment.size if segment_count else 0,
            segment_count,
            layouts.section.size if count else 0,
            count if count < elf.SHN_LORESERVE else 0,
            max(count - 1, 0) if count <= elf.SHN_LORESERVE else elf.SHN_XINDEX,
        )

    @cython.cfunc
    def _segment_table(self) -> bytes:
        mask = (1 << 8 * self.target.word_size) - 1
        fields, pack = self.layouts.segment_fields, self.layouts.segment.pack
        rows = [[getattr(each, field) & mask for field in fields] for each in self.segments.planned]
        return b"".join([pack(*row) for row in rows])


def _bytes_in_file(section: OutputSection) -> int:
    return section.size * section.stored
