"""Turning the chosen objects into rows of the section and symbol tables, in parallel."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.crel import has_implicit_addends
from cython.cimports.fitlink.elf.validate import Validator, check_symbol, refuse_section
from cython.cimports.fitlink.elf.view import (
    ElfSymbolRef,
    HeaderRef,
    Rela,
    RelaRef,
    ViewRef,
    alignment_power,
    contents_of,
    damaged,
    header_at,
    string_in,
    widen_relocations,
)
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.files import InputFile
from cython.cimports.fitlink.model.graph import (
    Graph,
    ObjectRef,
    Section,
    SectionRef,
    SymbolRef,
    defining_section,
)
from cython.cimports.fitlink.native.atomics import set_flag
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import (
    copy_bytes,
    span_of,
    starts_with,
    text_length,
    text_to_bytes,
    to_bytes,
)
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, Span, u64
from cython.cimports.fitlink.passes.inputs.resolve import Resolver
from cython.cimports.fitlink.passes.objects.select_sections import WANTS_UNWIND_ROW
from cython.cimports.fitlink.targets.relocate import Relocator, read_addends

from fitlink.diagnostics import show
from fitlink.model.options import Options
from fitlink.passes.objects.comdat import drop_lost_groups, share_debug_groups
from fitlink.passes.objects.select_sections import SpecialSections, select_sections
from fitlink.targets.base import Target

LABELS_FOR_A_SECTION = cython.declare(Index, 8)
FILES_AHEAD = cython.declare(Index, 8)
WORTH_SHARING = cython.declare(u64, 30_000)  # Local symbols.


def parse_objects(
    resolver: Resolver, target: Target, options: Options, awaits_bytecode: bool
) -> SpecialSections:
    """With `awaits_bytecode`, an object that has any raises `BytecodeFound`."""
    graph = resolver.graph
    count: Index = len(graph.files)
    cpu = target.cpu
    own_flags = cpu.large_flag | cpu.execute_only_flag
    validator = Validator(cpu.section_types, own_flags, cpu.removed_flags, cpu.symbol_marks)
    special = select_sections(target, options, validator, awaits_bytecode)
    drop_lost_groups(resolver)
    rewrites_relocations = options.relocatable or options.emit_relocations
    if not (rewrites_relocations or options.shrink or options.shrink_choices):
        _share_dropped_labels(graph)
    _number_rows(graph)
    parser = ObjectParser(graph, target.relocator, validator, cpu.implicit_addends)
    parser.run(count, graph.thread_pool)
    if resolver.settle(parser.has_discarded_definition):
        parser.is_settled = True
        parser.run(count, graph.thread_pool)
    for file in range(count):
        _read_notes(graph, file)
        if graph.objects[file].has_commons:
            special.commons.append(file)
    for file, index in special.properties:
        known: InputFile = graph.files[file]
        known.properties += bytes(-len(known.properties) % target.word_size)
        known.properties += stored_contents(graph, file, index)
    share_debug_groups(graph)
    return special


@cython.cfunc
def _share_dropped_labels(graph: Graph) -> None:
    """That pays only for files with far more local symbols than the sections that they keep."""
    files = []
    total: u64 = 0
    for number in range(len(graph.files)):
        file = graph.objects + number
        if (
            file.groups.count
            and file.view.first_global // LABELS_FOR_A_SECTION > file.section_count
        ):
            files.append(number)
            total += file.view.first_global
    if total >= WORTH_SHARING:
        from fitlink.passes.objects.dropped_labels import share_dropped_labels

        share_dropped_labels(graph, files)


@cython.cfunc
def _number_rows(graph: Graph) -> None:
    sections: u64 = graph.section_count
    count: Index = len(graph.files)
    for number in range(count):
        file = graph.objects + number
        file.section_count += 3 * file.has_commons  # `allocate_commons` fills them in.
        file.first_section = sections
        sections += file.section_count
    graph.add_sections(sections - graph.section_count)

    symbols: u64 = graph.symbol_count
    for number in range(count):
        file = graph.objects + number
        shared, file.first_local = file.first_local, symbols  # See `share_dropped_labels`.
        if file.relocatable and file.view.first_global:
            symbols += file.view.first_global - 1 - shared
    graph.add_symbols(symbols - graph.symbol_count)


@cython.final
@cython.cclass
class ObjectParser(Task):
    """Fills in the rows of each object's sections and symbols."""

    graph: Graph
    relocator: Relocator
    validator: Validator
    expects_rel: cython.bint
    has_discarded_definition: cython.bint
    is_settled: cython.bint  # Only the global symbols are left to read again.

    def __init__(
        self, graph: Graph, relocator: Relocator, validator: Validator, expects_rel: bool
    ) -> None:
        self.graph = graph
        self.relocator = relocator
        self.validator = validator
        self.expects_rel = expects_rel
        self.has_discarded_definition = self.is_settled = False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        if self.is_settled:
            return self.read_globals(item)
        if not file.relocatable:
            return self.check_imports(item)
        view = cython.address(file.view)
        section = file.first_section
        for index in range(1, view.section_count):
            if file.section_ids[index] == kinds.DISCARDED:
                continue
            row = self.graph.sections + section
            self.read_section(item, view.headers + index, row)
            if file.section_ids[index] == WANTS_UNWIND_ROW:
                row.state, row.type = row.state | kinds.UNWIND, elf.SHT_PROGBITS
                file.first_unwind, file.unwind_end = file.first_unwind or section, section + 1
            file.section_ids[index] = section
            section += 1
        file.common_section = section
        for index in range(1, view.section_count):
            header = view.headers + index
            if header.type in (elf.SHT_RELA, elf.SHT_REL, elf.SHT_CREL):
                self.attach_relocations(file, header)
            elif (
                header.flags & elf.SHF_LINK_ORDER
                and header.link
                and file.section_ids[index] != kinds.DISCARDED
            ):
                header_at(view, header.link)
                self.attach_to_parent(file.section_ids[index], file.section_ids[header.link])
        self.read_locals(item)
        return self.read_globals(item)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def check_imports(self, number: Index) -> cython.int:
        """A library may have symbols of any kind, as long as none of those is used.

        An import takes its definition's marks, such as that of a calling convention.
        """
        file = self.graph.objects + number
        if not file.symbol_ids:
            return 0
        for i in range(file.view.first_global, file.view.symbol_count):
            entry = file.view.symbols + i
            if self.validator.is_known_symbol[entry.info] and entry.other <= elf.STV_MASK:
                continue
            symbol = self.graph.symbols + file.symbol_ids[i]
            if symbol.state != kinds.IMPORTED or symbol.file != number or symbol.index != i:
                continue
            if symbol.flags & kinds.REFERENCED:
                check_symbol(self.validator, cython.address(file.view), i)
            symbol.other |= entry.other & self.validator.known_marks & ~elf.STV_MASK
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def read_section(self, number: Index, header: HeaderRef, section: SectionRef) -> cython.int:
        file = self.graph.objects + number
        view = cython.address(file.view)
        section.file = number
        section.name = view.section_names.data + header.name
        section.type = header.type
        section.flags = header.flags & ~self.validator.removed_flags
        section.size = header.size
        section.entry_size = header.entry_size if header.entry_size <= 0xFFFF else 0
        section.alignment = alignment_power(view, header.alignment)
        if header.type == elf.SHT_NOBITS:
            return 0
        contents = cython.declare(Span)
        contents_of(view, header, cython.address(contents))
        section.data = contents.data
        section.state = kinds.MAPPED if file.mapped else 0
        if not header.flags & elf.SHF_ALLOC and (
            header.flags & elf.SHF_COMPRESSED or starts_with(section.name, b".zdebug")
        ):
            self.decompress(view, section)
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def decompress(self, view: ViewRef, section: SectionRef) -> cython.int:
        from fitlink.elf.compression import CompressedSection

        name, data = text_to_bytes(section.name), to_bytes(section.data, section.size)
        packed = CompressedSection(name, data, view.word_size, show(text_to_bytes(view.label)))
        self.graph.kept.append(packed.name)
        section.name = span_of(packed.name).data
        section.data, section.size = self.graph.arena.allocate(packed.size), 0
        for piece in packed.pieces():
            span = span_of(piece)
            with cython.nogil:
                copy_bytes(section.data + section.size, span.data, span.size)
            section.size += span.size
        section.alignment = alignment_power(view, packed.alignment)
        section.flags &= ~elf.SHF_COMPRESSED
        section.state = 0
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def attach_relocations(self, file: ObjectRef, header: HeaderRef) -> cython.int:
        view = cython.address(file.view)
        header_at(view, header.info)
        if header.size and not header.info:
            refuse_section(view, header, "holds relocations that apply to no section", 0)
        if file.section_ids[header.info] < kinds.FIRST_SECTION:
            return 0
        section = self.graph.sections + file.section_ids[header.info]
        if not section.data or section.relocations:
            damaged(view, "relocations apply to a section with no contents, or twice to one")
        section.relocations = widen_relocations(
            self.graph.arena, view, header, cython.address(section.relocation_count)
        )
        if has_implicit_addends(header.type, view.image.data + header.offset):
            read_addends(self.relocator, section)
        elif header.type == elf.SHT_CREL and self.expects_rel:
            self.check_addends(view, header, section)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def check_addends(self, view: ViewRef, header: HeaderRef, section: SectionRef) -> cython.int:
        """For Arm, clang 22 gives each row an addend of 0 and leaves the true one in the field."""
        copy: Section = section[0]
        size: u64 = section.relocation_count * cython.sizeof(Rela)
        copy.relocations = cython.cast(RelaRef, self.graph.arena.copy(section.relocations, size))
        read_addends(self.relocator, cython.address(copy))
        for i in range(section.relocation_count):
            if copy.relocations[i].addend not in (0, section.relocations[i].addend):
                refuse_section(view, header, "has two addends for a field; leave out --crel", 0)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def attach_to_parent(self, section: Index, parent: Index) -> cython.void:
        row = self.graph.sections + section
        row.parent = parent
        if parent >= kinds.FIRST_SECTION:
            row.sibling = self.graph.sections[parent].dependents
            self.graph.sections[parent].dependents = section

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def read_locals(self, number: Index) -> cython.int:
        file = self.graph.objects + number
        view = cython.address(file.view)
        next_id = file.first_local
        for i in range(1, view.first_global):
            check_symbol(self.validator, view, i)
            entry = view.symbols + i
            name = string_in(view, view.symbol_names, entry.name)
            if file.symbol_ids[i]:  # A dropped label.
                continue
            file.symbol_ids[i] = next_id
            symbol = self.graph.symbols + next_id
            next_id += 1
            symbol.name, symbol.name_size = name, text_length(name) if entry.name else 0
            symbol.state = kinds.DEFINED if entry.section else kinds.UNDEFINED
            symbol.file, symbol.index, symbol.other = number, i, entry.other
            _place_symbol(file, symbol, entry)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def read_globals(self, number: Index) -> cython.int:
        file = self.graph.objects + number
        if not file.relocatable:
            return 0
        for i in range(file.view.first_global, file.view.symbol_count):
            check_symbol(self.validator, cython.address(file.view), i)
            entry = file.view.symbols + i
            if i + 8 < file.view.symbol_count and entry[8].section:
                prefetch(self.graph.symbols + file.symbol_ids[i + 8])
            symbol = self.graph.symbols + file.symbol_ids[i]
            is_chosen: cython.bint = entry.section and symbol.file == number and symbol.index == i
            if is_chosen and symbol.state == kinds.DEFINED:
                _place_symbol(file, symbol, entry)
                if symbol.section == kinds.DISCARDED:
                    symbol.flags |= kinds.MULTIPLY_DEFINED
                    set_flag(cython.address(self.has_discarded_definition))
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
def _place_symbol(file: ObjectRef, symbol: SymbolRef, entry: ElfSymbolRef) -> cython.int:
    symbol.section = defining_section(file, symbol.index)
    symbol.value, symbol.size, symbol.type = entry.value, entry.size, entry.info & 15
    return 0


@cython.cfunc
def _read_notes(graph: Graph, number: Index) -> None:
    """Record what an object says of itself: its stack, its properties and its attributes."""
    file = graph.objects + number
    if not file.relocatable:
        return
    if number + FILES_AHEAD < len(graph.files):
        prefetch(file[FILES_AHEAD].view.headers + file[FILES_AHEAD].stack_note)
    known: InputFile = graph.files[number]
    known.has_stack_note = file.stack_note != 0
    if file.stack_note and file.view.headers[file.stack_note].flags & elf.SHF_EXECINSTR:
        known.needs_executable_stack = True
    if file.properties:
        known.properties = stored_contents(graph, number, file.properties)
    if file.attributes:
        known.attributes = stored_contents(graph, number, file.attributes)


def stored_contents(graph: Graph, number: Index, index: Index) -> bytes:
    """The bytes of a file's section that has no row."""
    file = graph.objects + number
    contents = cython.declare(Span)
    contents_of(cython.address(file.view), file.view.headers + index, cython.address(contents))
    return to_bytes(contents.data, contents.size)
