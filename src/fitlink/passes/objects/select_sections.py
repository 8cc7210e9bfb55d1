"""Finding the groups of each object, and which of its sections could reach the output."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.validate import Validator, refuse_section
from cython.cimports.fitlink.elf.view import HeaderRef, ViewRef, contents_of, damaged, string_in
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, Group, ObjectRef
from cython.cimports.fitlink.native.bits import bit, prefetch
from cython.cimports.fitlink.native.bytes import compare_text, read32, starts_with
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Span, u64
from cython.cimports.fitlink.passes.inputs.mapped_files import is_bytecode_section
from cython.cimports.fitlink.passes.objects.comdat import claim_groups, is_bookkeeping
from cython.cimports.fitlink.passes.objects.select_sections import WANTS_ROW, WANTS_UNWIND_ROW

from fitlink.elf.known import SHT_GNU_SFRAME
from fitlink.model.files import BytecodeFound
from fitlink.model.options import Options
from fitlink.targets.base import Target

SHT_LLVM_DEPENDENT_LIBRARIES = cython.declare(Index, 0x6FFF4C04)
NAMES_AHEAD = cython.declare(Index, 24)


class SpecialSections:
    """The sections that are read, and not copied. Each is a file's number and an index in it."""

    def __init__(self) -> None:
        self.warnings: list[tuple[int, int]] = []
        self.sframes: list[tuple[int, int]] = []
        self.properties: list[tuple[int, int]] = []  # Those after a file's first.
        self.libraries: list[tuple[int, int]] = []
        self.commons: list[int] = []  # The files whose common symbols still need sections.


def select_sections(
    target: Target, options: Options, validator: Validator, awaits_bytecode: bool
) -> SpecialSections:
    selector = SectionSelector(target, options, validator, awaits_bytecode)
    selector.run(len(target.graph.files), target.graph.thread_pool)
    for places in vars(selector.special).values():
        places.sort()
    return selector.special


@cython.final
@cython.cclass
class SectionSelector(Task):
    """Finds each object's groups, and the sections that could reach the output."""

    graph: Graph
    strip: cython.bint
    awaits_bytecode: cython.bint
    relocatable: cython.bint
    keeps_warnings: cython.bint
    reads_libraries: cython.bint
    attributes_type: Index
    sframe_type: Index
    validator: Validator
    special: SpecialSections

    def __init__(
        self, target: Target, options: Options, validator: Validator, awaits_bytecode: bool
    ) -> None:
        attributes = target.attributes_section
        self.graph = target.graph
        self.strip = bool(options.strip)
        self.awaits_bytecode = awaits_bytecode
        self.relocatable = options.relocatable
        self.keeps_warnings = options.shared  # They are for whoever links with the library.
        self.reads_libraries = options.dependent_libraries
        self.attributes_type = attributes[1] if attributes else elf.SHT_NULL
        self.sframe_type = SHT_GNU_SFRAME
        self.validator = validator
        self.special = SpecialSections()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        if not file.relocatable:
            return 0
        view = cython.address(file.view)
        size: u64 = view.section_count * cython.sizeof(Index)
        file.section_ids = cython.cast(Indices, self.graph.arena.allocate(size))
        # gas puts the groups first, so this is often their only allocation.
        leading: Index = 1
        while leading < view.section_count and view.headers[leading].type == elf.SHT_GROUP:
            leading += 1
        self.graph.arena.grow(cython.address(file.groups), cython.sizeof(Group), leading - 1)
        for index in range(1, view.section_count):
            header = view.headers + index
            ahead = header + NAMES_AHEAD
            if index + NAMES_AHEAD < view.section_count and not ahead.flags & elf.SHF_GROUP:
                prefetch(view.section_names.data + ahead.name)
            if header.type == elf.SHT_GROUP:
                self.note_group(file, index)
            if not is_bookkeeping(view, header) and self.is_content(item, index):
                self.validator.check_section(view, header)
                is_unwind = _is_unwind(view, header)
                file.section_ids[index] = WANTS_UNWIND_ROW if is_unwind else WANTS_ROW
                file.section_count += 1
            else:
                file.section_ids[index] = kinds.DISCARDED
        claim_groups(self.graph, item)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def is_content(self, number: Index, index: Index) -> cython.int:
        file = self.graph.objects + number
        view = cython.address(file.view)
        header = view.headers + index
        name = string_in(view, view.section_names, header.name)
        if header.flags & bit(elf.SHF_EXCLUDE_BIT):
            if self.awaits_bytecode and is_bytecode_section(name):
                with cython.gil:
                    raise BytecodeFound
            self.validator.check_type(view, header)
            # Only a final link excludes a section, unless it is tied to this file's symbol table.
            if not self.relocatable or 0 < header.link == view.symbol_table:
                return False
        if header.flags & elf.SHF_GROUP:
            if not header.flags & elf.SHF_ALLOC:
                file.has_debug_groups = True
            elif header.type == elf.SHT_PROGBITS:
                return True
        if header.type == self.attributes_type:
            if file.attributes:
                refuse_section(view, header, "is the file's second with build attributes", 0)
            file.attributes = index
        elif header.type == self.sframe_type or not compare_text(name, b".sframe"):
            with cython.gil:
                self.special.sframes.append((number, index))
        elif header.type == SHT_LLVM_DEPENDENT_LIBRARIES and not self.relocatable:
            if self.reads_libraries:
                with cython.gil:
                    self.special.libraries.append((number, index))
        elif header.flags & elf.SHF_ALLOC and name[0] and name[1] not in b"gn":
            return True  # It has none of the names below.
        elif not compare_text(name, b".note.GNU-stack"):
            if not file.stack_note or header.flags & elf.SHF_EXECINSTR:
                file.stack_note = index
        elif not compare_text(name, b".note.gnu.property"):
            if file.properties:
                with cython.gil:
                    self.special.properties.append((number, index))
            file.properties = file.properties or index
        elif starts_with(name, b".gnu.linkonce."):
            self.add_group(file, index, 0)
            return True
        elif starts_with(name, b".gnu.warning.") or not compare_text(name, b".gnu.warning"):
            with cython.gil:
                self.special.warnings.append((number, index))
            return self.relocatable or self.keeps_warnings
        elif self.strip and not header.flags & elf.SHF_ALLOC and _is_debug(name):
            return False
        else:
            return compare_text(name, b".note.gnu.build-id") != 0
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
        added = push(self.graph.arena, cython.address(file.groups), cython.sizeof(Group))
        file.groups.data[added] = Group(index, signature)
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_unwind(view: ViewRef, header: HeaderRef) -> cython.bint:
    flags: u64 = header.flags & (elf.SHF_ALLOC | elf.SHF_EXECINSTR | elf.SHF_MERGE)
    if flags != elf.SHF_ALLOC or header.type == elf.SHT_NOBITS:
        return False
    return not compare_text(view.section_names.data + header.name, b".eh_frame")


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_debug(name: Bytes) -> cython.bint:
    return (
        starts_with(name, b".debug") or starts_with(name, b".zdebug") or starts_with(name, b".stab")
    )
