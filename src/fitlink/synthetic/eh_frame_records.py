"""Finding the records of each input's .eh_frame, and the labels in them.

An input's .eh_frame is a run of records: CIEs, and FDEs that each describe one stretch of code and
point back to a CIE. They become rows of `Object.frames`, through which garbage collection and ICF
see what a function's FDE refers to.

Hand-written records may have labels, for a JIT's template or for __register_frame. If the program
can refer to one, the code that its record describes is kept.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import damaged
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    Frame,
    FrameRef,
    Graph,
    ObjectRef,
    SectionRef,
    defining_section,
    symbol_of,
)
from cython.cimports.fitlink.native.atomics import set_flag
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import fits, read32
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, u8, u64
from cython.cimports.fitlink.synthetic.eh_frame_records import (
    LABELS,
    SHORTFALL,
    USED_LABELS,
    holds_records,
    records_before,
)
from cython.cimports.fitlink.targets.relocate import sort_relocations

BYTES_AHEAD = cython.declare(u64, 512)
CODE_FIELD = cython.declare(u64, 8)  # In an FDE, after its length and its CIE pointer.


class RecordReader(Task):
    """A task whose items are files."""

    def __init__(self, graph: Graph, relocatable: cython.bint) -> None:
        self.graph, self.relocatable = graph, relocatable
        self.labels = graph.arena.allocate(len(graph.files))
        self.terminated = self.is_referred_to = False

    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        for number in range(file.first_unwind, file.unwind_end):
            if holds_records(self.graph.sections + number):
                self.split_section(file, number)
        if file.first_unwind:
            self.labels[item] = self.find_labels(file)
        return 0

    def split_section(self, file: ObjectRef, number: Index) -> cython.int:
        section = self.graph.sections + number
        if section.size >> 32:
            damaged(cython.address(file.view), ".eh_frame is over 4 GiB")
        sort_relocations(self.graph, section)
        # Nearly every record has a relocation, so this is nearly always the only allocation.
        most: u64 = min(section.relocation_count + 2, section.size // CODE_FIELD)
        self.graph.arena.grow(cython.address(file.frames), cython.sizeof(Frame), most)
        offset: u64 = 0
        relocation: Index = 0
        while fits(offset, 4, section.size):
            prefetch(section.data + offset + BYTES_AHEAD)
            size: u64 = 4 + cython.cast(u64, read32(section.data + offset))
            if size == 4:
                set_flag(cython.address(self.terminated))
                offset += size
                continue
            while (
                relocation < section.relocation_count
                and section.relocations[relocation].offset < offset
            ):
                relocation += 1
            if size < CODE_FIELD or not fits(offset, size, section.size):
                damaged(cython.address(file.view), "a record of .eh_frame has a wrong length")
            added = push(self.graph.arena, cython.address(file.frames), cython.sizeof(Frame))
            frame = file.frames.data + added
            frame.section, frame.offset, frame.size = number, offset, size
            frame.first_relocation = relocation
            while (
                relocation < section.relocation_count
                and section.relocations[relocation].offset < offset + size
            ):
                relocation += 1
            frame.relocation_count = relocation - frame.first_relocation
            if read32(section.data + offset + 4):
                frame.cie = _find_cie(file, number, offset + 4 - read32(section.data + offset + 4))
                self.tie_to_code(file, section, frame)
            offset += size
        return 0

    def tie_to_code(self, file: ObjectRef, section: SectionRef, frame: FrameRef) -> cython.int:
        """The code is this file's own, even if another file's definition of the symbol won."""
        relocation = section.relocations + frame.first_relocation
        if (
            not frame.relocation_count
            or relocation.offset != frame.offset + CODE_FIELD
            or not symbol_of(self.graph, section, relocation)
        ):
            return 0
        code = defining_section(file, relocation.symbol)
        if code >= kinds.FIRST_SECTION:
            frame.code = code
            frame.next = self.graph.sections[code].frames
            self.graph.sections[code].frames = file.frames.count
        elif code != kinds.DISCARDED:  # Hand-written records may describe code from elsewhere.
            symbol = self.graph.symbols + file.symbol_ids[relocation.symbol]
            awaited: cython.bint = self.relocatable and symbol.binding != elf.STB_LOCAL
            frame.code = symbol.section or (kinds.ABSOLUTE if awaited else kinds.NOWHERE)
        return 0

    def find_labels(self, file: ObjectRef) -> cython.int:
        found: u8 = 0
        has_locals: cython.bint = False
        for i in range(1, file.view.symbol_count):
            entry = file.view.symbols + i
            if entry.section == elf.SHN_UNDEF or (
                entry.section >= elf.SHN_LORESERVE and entry.section != elf.SHN_XINDEX
            ):
                continue
            section = defining_section(file, i)
            if not _is_unwind(self.graph, file, section):
                continue
            if i >= file.view.first_global:
                found = self.use_label(file, section, entry.value)
            else:
                has_locals = True
                found = LABELS if entry.info & 15 != elf.STT_SECTION else found
        if not has_locals:
            return found
        for number in range(file.section_count):
            if self.uses_labels(file, self.graph.sections + file.first_section + number):
                found = USED_LABELS
        return found

    def uses_labels(self, file: ObjectRef, user: SectionRef) -> cython.bint:
        if not user.flags & elf.SHF_ALLOC or user.state & kinds.UNWIND:
            return False
        found: cython.bint = False
        for i in range(user.relocation_count):
            row = user.relocations + i
            if not 0 < row.symbol < file.view.first_global:
                continue
            symbol = self.graph.symbols + file.symbol_ids[row.symbol]
            if _is_unwind(self.graph, file, symbol.section):
                self.use_label(file, symbol.section, symbol.value + row.addend + SHORTFALL)
                found = True
        return found

    def use_label(self, file: ObjectRef, section: Index, offset: u64) -> u8:
        """Keep the code of the record that holds an offset."""
        position = records_before(file, section, offset + 1)
        frame = file.frames.data + position - 1
        if position and frame.section == section:
            set_flag(cython.address(self.is_referred_to))
            code = self.graph.sections + frame.code
            if frame.code >= kinds.FIRST_SECTION and self.graph.objects + code.file == file:
                code.state |= kinds.KEPT
        return USED_LABELS


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_unwind(graph: Graph, file: ObjectRef, section: Index) -> cython.bint:
    is_near: cython.bint = file.first_unwind <= section < file.unwind_end
    return is_near and graph.sections[section].state & kinds.UNWIND != 0


@cython.cfunc
@cython.nogil
def _find_cie(file: ObjectRef, section: Index, offset: u64) -> Index:
    """Return the position, from 1, of the CIE at an offset among the records before the last."""
    position = records_before(file, section, offset)
    frame = file.frames.data + position
    if position + 1 >= file.frames.count or frame.offset != offset or frame.cie:
        damaged(cython.address(file.view), "an FDE of .eh_frame does not point to a CIE")
    return position + 1
