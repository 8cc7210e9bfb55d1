"""Turning the chosen objects into rows of the section and symbol tables, in parallel.

Of the COMDAT groups with one signature the first is kept (gABI, "Section Groups"). That is decided
before rows are numbered, so the many copies of an inline function never get a row.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import (
    ElfSymbolRef,
    HeaderRef,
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
    Group,
    GroupRef,
    ObjectRef,
    SectionRef,
    SymbolRef,
    defining_section,
)
from cython.cimports.fitlink.native.hashing import hash_bytes
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    Indices,
    Span,
    atomic_add,
    atomic_replace,
    bit,
    compare_text,
    prefetch,
    read32,
    span_of,
    starts_with,
    text_length,
    text_to_bytes,
    to_bytes,
    u64,
)
from cython.cimports.fitlink.passes.resolve import Resolver
from cython.cimports.fitlink.passes.sources import is_bytecode_section
from cython.cimports.fitlink.targets.engine import Engine, read_addends

from fitlink.diagnostics import error, show
from fitlink.model.files import BytecodeFound
from fitlink.model.options import Options
from fitlink.targets.base import Target

# In `section_ids`, until rows are numbered.
WANTS_ROW = cython.declare(Index, 1)
WANTS_UNWIND_ROW = cython.declare(Index, 3)
LOOK_AHEAD = cython.declare(Index, 8)
NAMES_AHEAD = cython.declare(Index, 24)


def parse_objects(resolver: Resolver, target: Target, options: Options) -> None:
    graph = resolver.graph
    count: Index = len(graph.files)
    survey = Survey(graph, options, target.attributes_section)
    survey.run(count, graph.threads)
    _claim_unnamed_groups(graph)
    Sieve(graph).run(count, graph.threads)
    _number_rows(graph)
    reader = Reader(graph, target.engine)
    reader.run(count, graph.threads)
    if resolver.settle(reader.discarded_winner):
        for file in range(count):
            reader.read_globals(file)
    for file in range(count):
        _finish(graph, file, options)
    _share_debug_groups(graph)


@cython.final
@cython.cclass
class Survey(Task):
    """Finds each object's groups, and the sections that could reach the output."""

    graph: Graph
    strip: cython.bint
    awaits_bytecode: cython.bint
    relocatable: cython.bint
    attributes_type: Index

    def __init__(
        self, graph: Graph, options: Options, attributes: tuple[bytes, int] | None
    ) -> None:
        self.graph = graph
        self.strip = bool(options.strip)
        self.awaits_bytecode = options.awaits_bytecode
        self.relocatable = options.relocatable
        self.attributes_type = attributes[1] if attributes else elf.SHT_NULL

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        if not file.relocatable:
            return 0
        view = cython.address(file.view)
        file.section_ids = cython.cast(
            Indices, self.graph.arena.allocate(view.section_count * cython.sizeof(Index))
        )
        # gas puts the groups first, so this is often their only allocation.
        leading: Index = 1
        while leading < view.section_count and view.headers[leading].type == elf.SHT_GROUP:
            leading += 1
        self.graph.arena.grow(cython.address(file.groups), cython.sizeof(Group), leading - 1)
        for index in range(1, view.section_count):
            header = view.headers + index
            if (
                index + NAMES_AHEAD < view.section_count
                and not header[NAMES_AHEAD].flags & elf.SHF_GROUP
            ):
                prefetch(view.section_names.data + header[NAMES_AHEAD].name)
            if header.type == elf.SHT_GROUP:
                self.note_group(file, index)
            if not _is_bookkeeping(view, header) and self.is_content(file, index):
                file.section_ids[index] = (
                    WANTS_UNWIND_ROW if _is_unwind(view, header) else WANTS_ROW
                )
                file.section_count += 1
            else:
                file.section_ids[index] = kinds.DISCARDED
        groups = cython.cast(GroupRef, file.groups.data)
        for i in range(file.groups.count):
            _fetch_signature(self.graph, file, i)
            if groups[i].signature:
                _claim(self.graph.symbols + groups[i].signature, item)
            else:
                file.has_unnamed_groups = True
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def is_content(self, file: ObjectRef, index: Index) -> cython.int:
        view = cython.address(file.view)
        header = view.headers + index
        name = string_in(view, view.section_names, header.name)
        if header.type == elf.SHT_CREL:
            with cython.gil:
                raise error(
                    "foreign-input",
                    "CREL relocations are not supported",
                    place=show(text_to_bytes(view.label)),
                    notes=["assemble without --crel"],
                )
        if header.flags & bit(elf.SHF_EXCLUDE_BIT):
            if self.awaits_bytecode and is_bytecode_section(name):
                with cython.gil:
                    raise BytecodeFound
            # Only a final link excludes a section, unless it is tied to this file's symbol table.
            if not self.relocatable or 0 < header.link == view.symbol_table:
                return False
        if header.flags & elf.SHF_GROUP:
            if header.flags & elf.SHF_ALLOC:
                return True
            file.has_debug_groups = True
        if header.type == self.attributes_type:
            file.attributes = index
        elif header.flags & elf.SHF_ALLOC and name[0] and name[1] not in b"gn":
            return True  # It has none of the names below.
        elif not compare_text(name, b".note.GNU-stack"):
            file.stack_note = index
        elif not compare_text(name, b".note.gnu.property"):
            file.properties = index
        elif starts_with(name, b".gnu.linkonce."):
            self.add_group(file, index, 0)
            return True
        elif self.strip and not header.flags & elf.SHF_ALLOC and _is_debug(name):
            return False
        else:
            return (self.relocatable or not starts_with(name, b".gnu.warning")) and compare_text(
                name, b".note.gnu.build-id"
            ) != 0
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def note_group(self, file: ObjectRef, index: Index) -> cython.int:
        view = cython.address(file.view)
        header = view.headers + index
        words = cython.declare(Span)
        contents_of(view, header, cython.address(words))
        if words.size < 4 or header.info >= view.symbol_count:
            damaged(view, "a section group is malformed")
        if read32(words.data) & elf.GRP_COMDAT:
            entry = view.symbols + header.info
            # The id of an undefined symbol may have been changed by --wrap.
            is_named: cython.bint = (
                header.info >= view.first_global and entry.section != elf.SHN_UNDEF
            )
            self.add_group(file, index, file.symbol_ids[header.info] if is_named else 0)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def add_group(self, file: ObjectRef, index: Index, signature: Index) -> cython.int:
        group = cython.cast(
            GroupRef, push(self.graph.arena, cython.address(file.groups), cython.sizeof(Group))
        )
        group[0] = Group(index, signature)
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_bookkeeping(view: ViewRef, header: HeaderRef) -> cython.bint:
    if header.type == elf.SHT_STRTAB:
        start = view.image.data + header.offset
        return start == view.symbol_names.data or start == view.section_names.data
    return header.type in (
        elf.SHT_NULL,
        elf.SHT_SYMTAB,
        elf.SHT_SYMTAB_SHNDX,
        elf.SHT_REL,
        elf.SHT_RELA,
        elf.SHT_GROUP,
        elf.SHT_LLVM_ADDRSIG,
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_unwind(view: ViewRef, header: HeaderRef) -> cython.bint:
    if (
        header.flags & (elf.SHF_ALLOC | elf.SHF_GROUP) != elf.SHF_ALLOC
        or header.type == elf.SHT_NOBITS
    ):
        return False
    return not compare_text(view.section_names.data + header.name, b".eh_frame")


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_debug(name: Bytes) -> cython.bint:
    return (
        starts_with(name, b".debug") or starts_with(name, b".zdebug") or starts_with(name, b".stab")
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fetch_signature(graph: Graph, file: ObjectRef, position: Index) -> cython.void:
    if position + LOOK_AHEAD < file.groups.count:
        ahead = cython.cast(GroupRef, file.groups.data) + position + LOOK_AHEAD
        prefetch(graph.symbols + ahead.signature)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _claim(signature: SymbolRef, file: Index) -> cython.void:
    """The first file wins, whichever thread comes first."""
    owner = signature.group_owner
    while not 0 < owner <= file:
        if atomic_replace(cython.address(signature.group_owner), owner, file):
            return
        owner = atomic_add(cython.address(signature.group_owner), 0)


@cython.cfunc
def _claim_unnamed_groups(graph: Graph) -> cython.int:
    """Those whose signatures are not global symbols, and so are not yet in the table of names."""
    count: Index = len(graph.files)
    for number in range(count):
        file = graph.objects + number
        groups = cython.cast(GroupRef, file.groups.data)
        for i in range(file.groups.count if file.has_unnamed_groups else 0):
            if not groups[i].signature:
                groups[i].signature = _intern_signature(graph, file, groups[i].header)
                _claim(graph.symbols + groups[i].signature, number)
    return 0


@cython.final
@cython.cclass
class Sieve(Task):
    """Drops the groups that another file has won."""

    graph: Graph

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        groups = cython.cast(GroupRef, file.groups.data)
        for i in range(file.groups.count):
            _fetch_signature(self.graph, file, i)
            if self.graph.symbols[groups[i].signature].group_owner != item:
                _discard_group(file, groups[i].header)
        return 0


@cython.cfunc
def _number_rows(graph: Graph) -> cython.int:
    sections: u64 = graph.section_count
    count: Index = len(graph.files)
    for number in range(count):
        file = graph.objects + number
        file.section_count += 2 * file.has_commons
        file.first_section = sections
        sections += file.section_count
    graph.add_sections(sections - graph.section_count)

    symbols: u64 = graph.symbol_count
    for number in range(count):
        file = graph.objects + number
        file.first_local = symbols
        symbols += file.view.first_global if file.relocatable else 0
    graph.add_symbols(symbols - graph.symbol_count)
    return 0


@cython.cfunc
def _intern_signature(graph: Graph, file: ObjectRef, index: Index) -> Index:
    view = cython.address(file.view)
    header = view.headers + index
    name = string_in(view, view.section_names, header.name)
    if header.type == elf.SHT_GROUP:
        entry = view.symbols + header.info
        name = string_in(view, view.symbol_names, entry.name)
        if entry.info & 15 == elf.STT_SECTION:
            name = string_in(view, view.section_names, header_at(view, entry.section).name)
    size = text_length(name)
    graph.expect_names(1)
    return graph.intern(name, size, hash_bytes(name, size))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _member_count(file: ObjectRef, group: Index) -> u64:
    header = file.view.headers + group
    return header.size // 4 - 1 if header.type == elf.SHT_GROUP else 1


@cython.cfunc
@cython.nogil
def _member(file: ObjectRef, group: Index, position: u64) -> Index:
    header = file.view.headers + group
    if header.type != elf.SHT_GROUP:
        return group
    index = read32(file.view.image.data + header.offset + 4 * (position + 1))
    if not 0 < index < file.view.section_count:
        damaged(cython.address(file.view), "a section group names a section that does not exist")
    return index


@cython.cfunc
@cython.nogil
def _discard_group(file: ObjectRef, group: Index) -> cython.int:
    for i in range(_member_count(file, group)):
        member = _member(file, group, i)
        if file.section_ids[member] in (WANTS_ROW, WANTS_UNWIND_ROW):
            file.section_ids[member] = kinds.DISCARDED
            file.section_count -= 1
    return 0


@cython.final
@cython.cclass
class Reader(Task):
    """Fills in the rows of each object's sections and symbols."""

    graph: Graph
    engine: Engine
    discarded_winner: cython.bint

    def __init__(self, graph: Graph, engine: Engine) -> None:
        self.graph = graph
        self.engine = engine
        self.discarded_winner = False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        if not file.relocatable:
            return 0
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
            if header.type in (elf.SHT_RELA, elf.SHT_REL):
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
    def read_section(self, number: Index, header: HeaderRef, section: SectionRef) -> cython.int:
        file = self.graph.objects + number
        view = cython.address(file.view)
        section.file = number
        section.name = view.section_names.data + header.name
        section.type = header.type
        section.flags = header.flags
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
        from fitlink.elf.compression import decompress_section

        packed = to_bytes(section.data, section.size)
        place = show(text_to_bytes(view.label))
        name, contents, alignment = decompress_section(
            text_to_bytes(section.name), packed, view.word_size, place
        )
        self.graph.kept.extend([name, contents])
        section.name, section.data, section.size = (
            span_of(name).data,
            span_of(contents).data,
            len(contents),
        )
        section.alignment = alignment_power(view, alignment)
        section.flags &= ~elf.SHF_COMPRESSED
        section.state = 0
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def attach_relocations(self, file: ObjectRef, header: HeaderRef) -> cython.int:
        view = cython.address(file.view)
        header_at(view, header.info)
        if file.section_ids[header.info] < kinds.FIRST_SECTION:
            return 0
        section = self.graph.sections + file.section_ids[header.info]
        if not section.data or section.relocations:
            damaged(view, "relocations apply to a section with no contents, or twice to one")
        section.relocations = widen_relocations(
            self.graph.arena, view, header, cython.address(section.relocation_count)
        )
        if header.type == elf.SHT_REL:
            read_addends(self.engine, section)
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
        for i in range(1, view.first_global):
            entry = view.symbols + i
            file.symbol_ids[i] = file.first_local + i
            symbol = self.graph.symbols + file.first_local + i
            symbol.name = string_in(view, view.symbol_names, entry.name)
            symbol.name_size = text_length(symbol.name) if entry.name else 0
            symbol.state = kinds.DEFINED if entry.section else kinds.UNDEFINED
            symbol.file, symbol.index, symbol.other = number, i, entry.other
            _place_symbol(file, symbol, entry)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def read_globals(self, number: Index) -> cython.int:
        file = self.graph.objects + number
        for i in range(file.view.first_global, file.view.symbol_count if file.relocatable else 0):
            entry = file.view.symbols + i
            if i + 8 < file.view.symbol_count and entry[8].section:
                prefetch(self.graph.symbols + file.symbol_ids[i + 8])
            symbol = self.graph.symbols + file.symbol_ids[i]
            if (
                entry.section
                and symbol.file == number
                and symbol.index == i
                and symbol.state == kinds.DEFINED
            ):
                _place_symbol(file, symbol, entry)
                if symbol.section == kinds.DISCARDED:
                    symbol.flags |= kinds.CONTESTED
                    self.discarded_winner = True
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
def _place_symbol(file: ObjectRef, symbol: SymbolRef, entry: ElfSymbolRef) -> cython.int:
    symbol.section = defining_section(file, symbol.index)
    symbol.value, symbol.size, symbol.type = entry.value, entry.size, entry.info & 15
    return 0


@cython.cfunc
def _finish(graph: Graph, number: Index, options: Options) -> cython.int:
    file = graph.objects + number
    if not file.relocatable:
        return 0
    known: InputFile = graph.files[number]
    known.has_stack_note = file.stack_note != 0
    if file.stack_note and file.view.headers[file.stack_note].flags & elf.SHF_EXECINSTR:
        known.needs_executable_stack = True
    if file.properties:
        known.properties = _contents(file, file.properties)
    if file.attributes:
        known.attributes = _contents(file, file.attributes)
    if file.has_commons:
        from fitlink.passes.commons import allocate_commons

        allocate_commons(graph, number, options)
    return 0


@cython.cfunc
def _contents(file: ObjectRef, index: Index) -> bytes:
    contents = cython.declare(Span)
    contents_of(cython.address(file.view), file.view.headers + index, cython.address(contents))
    return to_bytes(contents.data, contents.size)


def _share_debug_groups(graph: Graph) -> None:
    """Point symbols in a dropped group's debug sections at the kept copy, for .debug_macro."""
    kept: dict[tuple[int, bytes], int] = {}
    for number in range(len(graph.files)):
        file: ObjectRef = graph.objects + number
        view = cython.address(file.view)
        dropped: dict[int, int] = {}
        for group_number in range(file.groups.count if file.has_debug_groups else 0):
            group = cython.cast(GroupRef, file.groups.data) + group_number
            for i in range(_member_count(file, group.header)):
                index = _member(file, group.header, i)
                header = view.headers + index
                if header.flags & elf.SHF_ALLOC or _is_bookkeeping(view, header):
                    continue
                key = (
                    group.signature,
                    text_to_bytes(string_in(view, view.section_names, header.name)),
                )
                if file.section_ids[index] != kinds.DISCARDED:
                    kept[key] = file.section_ids[index]
                elif key in kept:
                    dropped[index] = kept[key]
        for i in range(1, view.first_global if dropped else 0):
            symbol = graph.symbols + file.first_local + i
            if symbol.section == kinds.DISCARDED:
                symbol.section = dropped.get(view.symbols[i].section, kinds.DISCARDED)
