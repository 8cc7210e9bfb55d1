""".eh_frame and its search table (LSB, "Exception Frames").

An input's .eh_frame is a run of records: CIEs, and FDEs that each describe one stretch of code and
point back to a CIE. Each input is rewritten without the FDEs of dead code and without repeated
CIEs, and from then on is a section like any other.

Hand-written records may have labels, for a JIT's template or for __register_frame. Those move with
their records. If the program can refer to one, its file keeps its own CIEs, and the code stays.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela, RelaRef, damaged
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    Frame,
    FrameRef,
    Graph,
    ObjectRef,
    Piece,
    PieceRef,
    SectionRef,
    defining_section,
    symbol_of,
)
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    Indices,
    Words,
    copy_bytes,
    fits,
    i32,
    i64,
    read32,
    to_bytes,
    u8,
    u32,
    u64,
    write32,
)
from cython.cimports.fitlink.targets.relocate import Relocator, sort_relocations, target_address

from fitlink.diagnostics import error
from fitlink.model.handles import SectionHandle, find_symbol
from fitlink.model.statements import OutputSection, Script
from fitlink.synthetic.sections import SyntheticSections
from fitlink.targets.base import Target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.synthetic.sframe import SFrame

CODE_FIELD = cython.declare(u64, 8)  # In an FDE, after its length and its CIE pointer.
INDEX_HEADER = cython.declare(u64, 12)
SIGN = cython.declare(u32, 1 << 31)
# The steps that run in threads.
SPLIT = cython.declare(cython.int, 0)
MARK = cython.declare(cython.int, 1)
COPY = cython.declare(cython.int, 2)
POINT = cython.declare(cython.int, 3)
# What a file has in its .eh_frame.
LABELS = cython.declare(u8, 1)
USED_LABELS = cython.declare(u8, 2)
# x86 counts from the end of an instruction, so an addend may be this far short of its label.
LEAD = cython.declare(u32, 8)
# Whatever reads the records at run time defines one of these: libgcc, libunwind, Rust's unwinding.
READERS = b"""_Unwind_RaiseException _Unwind_Resume _Unwind_ForcedUnwind _Unwind_Backtrace
    _Unwind_Find_FDE __register_frame_info __register_frame unw_step __unw_step
    __GNU_EH_FRAME_HDR"""


@cython.final
@cython.cclass
class EhFrame(Task):
    """The unwind records of a link, from splitting them to indexing them.

    .sframe describes the same code, so it goes through each step along with them.
    """

    target: Target
    tables: SyntheticSections
    sframe: "SFrame | None"
    relocator: Relocator
    graph: Graph
    step: cython.int
    terminated: cython.bint
    first: Index  # The first .eh_frame section of the output.
    starts: Indices  # For each file, the position of its first FDE in the search table.
    labels: Bytes  # For each file.
    is_referred_to: cython.bint
    own_records: list[tuple[int, int, int]]  # A section, an offset and the code's section.
    count = cython.declare(Index, visibility="readonly")
    rows: Words
    base: u64
    overflow: cython.bint

    def __init__(
        self, target: Target, tables: SyntheticSections, sframes: list[tuple[int, int]]
    ) -> None:
        self.target, self.tables = target, tables
        self.relocator, self.graph = target.relocator, target.graph
        if sframes:
            from fitlink.synthetic.sframe import SFrame

            self.sframe = SFrame(target, tables.sframe.id, sframes)
        self.starts = cython.cast(
            Indices, self.graph.arena.allocate(len(self.graph.files) * cython.sizeof(Index))
        )
        self.labels = self.graph.arena.allocate(len(self.graph.files))
        self.own_records = []

    def split(self) -> None:
        """Find the records, and tie each FDE to its code, for garbage collection."""
        self.each_file(SPLIT)

    def drop_unread(self, script: Script) -> None:
        """Collect the records of firmware that has no rule for them, and nothing to read them.

        They would land among sections that start-up code expects to be adjacent. GNU ld drops them
        even if there is an unwinder, but scripts written for lld count on their staying.
        """
        options = self.target.options
        is_collected = options.gc_sections and not options.shared and not self.may_be_read(script)
        sframe = self.graph.sections + cython.cast(Index, self.tables.sframe.id)
        if not sframe.rule and (is_collected or options.orphan_handling == "discard"):
            sframe.state &= ~kinds.LIVE
        if not is_collected:
            return
        count: Index = len(self.graph.files)
        for i in range(count):
            file = self.graph.objects + i
            for number in range(file.first_unwind, file.unwind_end):
                section = self.graph.sections + number
                if section.state & kinds.UNWIND and section.size and not section.rule:
                    section.state &= ~kinds.LIVE

    def may_be_read(self, script: Script) -> bool:
        """A compiler for Linux asks for .eh_frame_hdr in every link, even of a boot loader. That
        counts only if the header could be found: by a rule, or by program headers, which are not
        loaded where there is a MEMORY command.
        """
        index = self.graph.sections + cython.cast(Index, self.tables.eh_frame_hdr.id)
        is_found = index.rule or not script.regions or self.relocator.dynamic
        if self.target.options.eh_frame_hdr and (self.target.options.bare_metal or is_found):
            return True
        readers = [find_symbol(self.graph, name) for name in READERS.split()]
        live = [each for each in readers if each and each.section.live]
        return bool(self.is_referred_to) or any([each.state > kinds.UNDEFINED for each in live])

    def rewrite(self, outputs: list[OutputSection]) -> None:
        """Drop what is dead or repeated."""
        if self.sframe:
            self.sframe.measure()
        self.each_file(MARK)
        for file in range(len(self.graph.files)):
            self.count += self.starts[file]
            self.starts[file] = self.count - self.starts[file]
        leaders: dict[object, tuple[int, int]] = {}
        last: Index = 0
        for output in outputs:
            leaders.clear()
            for rule in output.rules if output.has_unwind_tables else ():
                last = self.choose_offsets(rule.members, leaders) or last
        self.each_file(COPY)
        # The zero that ends the table comes from crtend.o, which other objects may follow.
        if (
            last
            and self.terminated
            and (self.count or self.graph.sections[last].state & kinds.KEPT)
        ):
            self.graph.sections[last].size += 4

    def can_precede(self, table: SectionHandle) -> bool:
        """Whether a section of the linker's is in the same table as the inputs' records."""
        rule = self.graph.sections[cython.cast(Index, table.id)].rule
        return bool(self.count and table.live and rule == self.graph.sections[self.first].rule)

    def index_own_record(self, table: SectionHandle, offset: int, code: SectionHandle) -> None:
        self.own_records.append((table.id, offset, code.id))
        self.count += 1

    def index_size(self) -> int:
        return INDEX_HEADER + 8 * cython.cast(u64, self.count) if self.count else 0

    def finish(self) -> None:
        """Write the pointers that depend on addresses, and .eh_frame_hdr if it is wanted."""
        if self.sframe:
            self.sframe.finish()
        index = self.tables.eh_frame_hdr
        self.base = index.address
        self.rows = cython.cast(Words, self.graph.arena.allocate(self.count * cython.sizeof(u64)))
        self.each_file(POINT)
        if not index.size or not index.live:
            return
        start: u64 = self.graph.sections[self.first].address
        table: Index
        code: Index
        for i, (table, offset, code) in enumerate(self.own_records, 1):
            start = min(start, self.graph.sections[table].address)
            self.rows[self.count - i] = self.index_row(
                self.graph.sections[code].address, self.graph.sections[table].address + offset
            )
        contents = self.graph.fill_section(index.id, index.size)
        # Version 1; a PC-relative pointer to .eh_frame; a count; a table relative to this header.
        copy_bytes(contents, b"\x01\x1b\x03\x3b", 4)
        write32(contents + 4, self.distance(start - 4))
        write32(contents + 8, self.count)
        rows = sort_by_high_half(self.graph.arena, self.rows, self.count)
        row: u64
        for row in range(self.count):
            write32(contents + INDEX_HEADER + 8 * row, rows[row] >> 32 ^ SIGN)
            write32(contents + INDEX_HEADER + 8 * row + 4, rows[row])
        if self.overflow:
            notes = ["its table holds 32-bit offsets; --no-eh-frame-hdr leaves it out"]
            raise error(
                "out-of-range", "some code is over 2 GiB away from .eh_frame_hdr", notes=notes
            )

    @cython.cfunc
    def each_file(self, step: cython.int) -> cython.int:
        self.step = step
        return self.run(len(self.graph.files), self.graph.thread_pool)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        if self.step == MARK:
            self.starts[item] = self.mark(file, self.labels[item] == USED_LABELS)
        elif self.step == POINT:
            self.point(file, self.rows + self.starts[item])
        else:
            self.each_section(file)
            if self.step == SPLIT and file.first_unwind:
                self.labels[item] = self.find_labels(file)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def each_section(self, file: ObjectRef) -> cython.int:
        for number in range(file.first_unwind, file.unwind_end):
            if (
                self.graph.sections[number].state & (kinds.UNWIND | kinds.SCRIPT_DISCARDED)
                != kinds.UNWIND
            ):
                continue
            if self.step == SPLIT:
                self.split_section(file, number)
            else:
                self.copy_section(file, number)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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
            size: u64 = 4 + cython.cast(u64, read32(section.data + offset))
            if size == 4:
                self.terminated = True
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
            frame.section, frame.offset, frame.size, frame.first_relocation = (
                number,
                offset,
                size,
                relocation,
            )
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

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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
            awaited: cython.bint = self.relocator.relocatable and symbol.binding != elf.STB_LOCAL
            frame.code = symbol.section or (kinds.ABSOLUTE if awaited else kinds.NOWHERE)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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
        for number in range(file.section_count if has_locals else 0):
            if self.uses_labels(file, self.graph.sections + file.first_section + number):
                found = USED_LABELS
        return found

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def uses_labels(self, file: ObjectRef, user: SectionRef) -> cython.bint:
        found: cython.bint = False
        counts: cython.bint = user.flags & elf.SHF_ALLOC and not user.state & kinds.UNWIND
        for i in range(user.relocation_count if counts else 0):
            row = user.relocations + i
            symbol = self.graph.symbols + file.first_local + row.symbol
            if 0 < row.symbol < file.view.first_global and _is_unwind(
                self.graph, file, symbol.section
            ):
                self.use_label(file, symbol.section, symbol.value + row.addend + LEAD)
                found = True
        return found

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def use_label(self, file: ObjectRef, section: Index, offset: u64) -> u8:
        """Keep the code of the record that holds an offset."""
        position = _position(file, section, offset + 1)
        frame = file.frames.data + position - 1
        if position and frame.section == section:
            self.is_referred_to = True
            code = self.graph.sections + frame.code
            if frame.code >= kinds.FIRST_SECTION and self.graph.objects + code.file == file:
                code.state |= kinds.KEPT
        return USED_LABELS

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def mark(self, file: ObjectRef, is_read: cython.bint) -> Index:
        frames = file.frames.data
        count: Index = 0
        for i in range(file.frames.count):
            frame = frames + i
            if (
                frame.code
                and self.graph.sections[frame.code].state
                & self.graph.sections[frame.section].state
                & kinds.LIVE
            ):
                frame.used = frames[frame.cie - 1].used = True
                count += 1
            elif is_read and not (frame.cie and frame.relocation_count):  # A CIE, or a template.
                frame.used = self.graph.sections[frame.section].state & kinds.LIVE
        return count

    @cython.cfunc
    def choose_offsets(self, members: Members, leaders: dict[object, tuple[int, int]]) -> Index:
        """Go through the sections in output order, since a CIE must come before its FDEs."""
        last: Index = 0
        for i in range(members.ids.count):
            number = members.ids.data[i]
            section = self.graph.sections + number
            if not section.state & kinds.UNWIND:
                continue
            self.first, last = self.first or number, number
            file = self.graph.objects + section.file
            size: u32 = 0
            for j in range(_position(file, number, 0), _position(file, number + 1, 0)):
                frame = file.frames.data + j
                if not frame.used:
                    continue
                frame.new_section, frame.new_offset = number, size
                if not frame.cie and self.labels[section.file] != USED_LABELS:
                    frame.new_section, frame.new_offset = leaders.setdefault(
                        self.identity(section, frame), (number, size)
                    )
                    frame.used = frame.new_section == number and frame.new_offset == size
                size += frame.size if frame.used else 0
        return last

    @cython.cfunc
    def identity(self, section: SectionRef, frame: FrameRef) -> object:
        parts: list[object] = [to_bytes(section.data + frame.offset, frame.size)]
        for i in range(frame.relocation_count):
            row = section.relocations + frame.first_relocation + i
            parts += [
                row.offset - frame.offset,
                row.type,
                symbol_of(self.graph, section, row),
                row.addend,
            ]
        return tuple(parts)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def copy_section(self, file: ObjectRef, number: Index) -> cython.int:
        section = self.graph.sections + number
        frames = file.frames.data
        size: u64 = 0
        count: Index = 0
        first, end = _position(file, number, 0), _position(file, number + 1, 0)
        for i in range(first, end):
            if frames[i].used:
                size += frames[i].size
                count += frames[i].relocation_count
        contents = self.graph.arena.allocate(size + 4)
        rows = cython.cast(RelaRef, self.graph.arena.allocate(count * cython.sizeof(Rela)))
        count = 0
        for i in range(first, end):
            frame = frames + i
            if not frame.used:
                continue
            copy_bytes(contents + frame.new_offset, section.data + frame.offset, frame.size)
            for j in range(frame.relocation_count):
                rows[count + j] = section.relocations[frame.first_relocation + j]
                rows[count + j].offset += cython.cast(u64, frame.new_offset) - frame.offset
            frame.first_relocation = count
            count += frame.relocation_count
        if self.labels[section.file] and section.size:
            self.move_labels(number, frames + first, end - first)
        section.data, section.size, section.relocations, section.relocation_count = (
            contents,
            size,
            rows,
            count,
        )
        section.state &= ~kinds.MAPPED
        section.alignment = min(section.alignment, 2)  # Padding would read as the end of the table.
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def move_labels(self, number: Index, frames: FrameRef, count: Index) -> cython.int:
        """A label on a record that was dropped goes to the next one."""
        section = self.graph.sections + number
        room: u64 = (4 * cython.cast(u64, count) + 3) * cython.sizeof(Piece)
        rows = cython.cast(PieceRef, self.graph.arena.allocate(room))
        row = rows + 1
        end: u32 = 0
        size: u32 = 0
        for i in range(count):
            frame = frames + i
            if size and frame.offset > end:  # A terminator before it was dropped.
                row[0] = Piece(frame.offset - 4, size - 4)
                row += 1
            end = frame.offset + frame.size
            row[0] = Piece(frame.offset, size)
            row += 1
            if frame.used:
                size += frame.size
            elif size and frame.size > LEAD:
                row[0] = Piece(end - LEAD, size - LEAD)
                row += 1
            row[0] = Piece(end, size)
            row += 1
        row[0] = Piece(section.size, size)
        section.pieces = self.graph.make_pieces(rows, row + 1 - rows, section.size)
        section.pieces.holder = number
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def point(self, file: ObjectRef, rows: Words) -> cython.int:
        frames = file.frames.data
        for i in range(file.frames.count):
            frame = frames + i
            if not frame.used or not frame.cie:
                continue
            section, common = self.graph.sections + frame.section, frames + frame.cie - 1
            address: u64 = section.address + frame.new_offset
            common_address: u64 = (
                self.graph.sections[common.new_section].address + common.new_offset
            )
            write32(section.data + frame.new_offset + 4, address + 4 - common_address)
            if not frame.code:
                continue
            relocation = section.relocations + frame.first_relocation
            symbol = self.graph.symbols + symbol_of(self.graph, section, relocation)
            code = target_address(self.relocator, symbol, relocation.addend)
            rows[0] = self.index_row(code, address)
            rows += 1
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def index_row(self, code: u64, record: u64) -> u64:
        return cython.cast(u64, self.distance(code) ^ SIGN) << 32 | self.distance(record)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def distance(self, address: u64) -> u32:
        distance: i64 = address - self.base
        if distance != cython.cast(i32, distance) and self.relocator.word_size == 8:
            self.overflow = True
        return distance


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_unwind(graph: Graph, file: ObjectRef, section: Index) -> cython.bint:
    is_near: cython.bint = file.first_unwind <= section < file.unwind_end
    return is_near and graph.sections[section].state & kinds.UNWIND != 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _position(file: ObjectRef, section: Index, offset: u64) -> Index:
    """How many of a file's records come before an offset in a section."""
    frames = file.frames.data
    low: Index = 0
    high = file.frames.count
    while low < high:
        middle = (low + high) // 2
        frame = frames + middle
        if frame.section < section or (frame.section == section and frame.offset < offset):
            low = middle + 1
        else:
            high = middle
    return low


@cython.cfunc
@cython.nogil
def _find_cie(file: ObjectRef, section: Index, offset: u64) -> Index:
    """Return the position, from 1, of the CIE at an offset among the records before the last."""
    position = _position(file, section, offset)
    frame = file.frames.data + position
    if position + 1 >= file.frames.count or frame.offset != offset or frame.cie:
        damaged(cython.address(file.view), "an FDE of .eh_frame does not point to a CIE")
    return position + 1
