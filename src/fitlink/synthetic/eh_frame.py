""".eh_frame and its search table (LSB, "Exception Frames").

Each input is rewritten without the FDEs of dead code and without repeated CIEs, and from then on is
a section like any other. Labels move with their records. A file with a label that the program can
refer to keeps its own CIEs.
"""

import cython
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    FrameRef,
    Graph,
    ObjectRef,
    Piece,
    PieceRef,
    SectionRef,
    symbol_of,
)
from cython.cimports.fitlink.model.lookahead import look_ahead
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.atomics import set_flag
from cython.cimports.fitlink.native.bytes import copy_bytes, to_bytes, write32
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, Indices, Words, i32, i64, u32, u64
from cython.cimports.fitlink.synthetic.eh_frame_records import (
    SHORTFALL,
    USED_LABELS,
    RecordReader,
    holds_records,
    records_before,
)
from cython.cimports.fitlink.targets.relocate import Relocator, target_address

from fitlink.diagnostics import error
from fitlink.model.handles import SectionHandle, find_symbol
from fitlink.model.options import Options
from fitlink.model.statements import OutputSection, Script
from fitlink.synthetic.sections import SyntheticSections
from fitlink.targets.base import Target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.synthetic.sframe import SFrame

INDEX_HEADER = cython.declare(u64, 12)
SIGN = cython.declare(u32, 1 << 31)  # With this bit flipped, signed numbers sort as unsigned ones.
# The steps that run in threads.
MARK = cython.declare(cython.int, 0)
COPY = cython.declare(cython.int, 1)
WRITE_POINTERS = cython.declare(cython.int, 2)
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

    tables: SyntheticSections
    sframe: "SFrame | None"
    relocator: Relocator
    graph: Graph
    reader: RecordReader
    step: cython.int
    first: Index  # The first .eh_frame section of the output.
    starts: Indices  # For each file, the position of its first FDE in the search table.
    own_records: list[tuple[int, int, int]]  # A section, an offset and the code's section.
    count = cython.declare(Index, visibility="readonly")
    rows: Words
    base: u64  # The address of .eh_frame_hdr, which its rows are relative to.
    overflow: cython.bint

    def __init__(
        self,
        graph: Graph,
        target: Target,
        tables: SyntheticSections,
        sframes: list[tuple[int, int]],
    ) -> None:
        self.graph, self.relocator, self.tables = graph, target.relocator, tables
        if sframes:
            from fitlink.synthetic.sframe import SFrame

            self.sframe = SFrame(graph, target, tables.sframe.id, sframes)
        self.starts = cython.cast(
            Indices, graph.arena.allocate(len(graph.files) * cython.sizeof(Index))
        )
        self.reader = RecordReader(graph, self.relocator.relocatable)
        self.own_records = []

    def split(self) -> None:
        """Find the records, and tie each FDE to its code, for garbage collection."""
        self.reader.run(len(self.graph.files), self.graph.thread_pool)

    def drop_unread(self, script: Script, options: Options) -> None:
        """Collect the records of firmware that has no rule for them, and nothing to read them.

        They would land among sections that start-up code expects to be adjacent. GNU ld drops them
        even if there is an unwinder, but scripts written for lld count on their staying.
        """
        may_collect = options.gc_sections and not options.shared
        is_collected = may_collect and not self.may_be_read(script, options)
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

    def may_be_read(self, script: Script, options: Options) -> bool:
        """A compiler for Linux asks for .eh_frame_hdr in every link, even of a boot loader. That
        counts only if the header could be found: by a rule, or by program headers, which are not
        loaded where there is a MEMORY command.
        """
        index = self.graph.sections + cython.cast(Index, self.tables.eh_frame_hdr.id)
        has_loader = self.relocator.dynamic and not options.no_interpreter
        is_found = index.rule or not script.regions or has_loader
        if options.eh_frame_hdr and (options.bare_metal or is_found):
            return True
        readers = [find_symbol(self.graph, name) for name in READERS.split()]
        live = [each for each in readers if each and each.section.live]
        return bool(self.reader.is_referred_to) or any(
            [each.state > kinds.UNDEFINED for each in live]
        )

    def rewrite(self, outputs: list[OutputSection]) -> None:
        """Drop what is dead or repeated."""
        if self.sframe:
            self.sframe.measure()
        self.each_file(MARK)
        for file in range(len(self.graph.files)):
            self.count += self.starts[file]
            self.starts[file] = self.count - self.starts[file]
        kept_cies: dict[object, tuple[int, int]] = {}
        last: Index = 0
        for output in outputs:
            kept_cies.clear()
            if output.has_unwind_tables:
                for rule in output.rules:
                    last = self.share_cies(rule.members, kept_cies) or last
        self.each_file(COPY)
        # The zero that ends the table comes from crtend.o, which other objects may follow.
        if (
            last
            and self.reader.terminated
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
        self.each_file(WRITE_POINTERS)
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
            self.starts[item] = self.mark(file, self.reader.labels[item] == USED_LABELS)
        elif self.step == WRITE_POINTERS:
            self.write_pointers(file, self.rows + self.starts[item])
        else:
            for number in range(file.first_unwind, file.unwind_end):
                if holds_records(self.graph.sections + number):
                    self.copy_section(file, number)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def mark(self, file: ObjectRef, is_read: cython.bint) -> Index:
        """Mark the records that stay, and return how many are FDEs of live code.

        Each CIE's `next` becomes the position of the file's next CIE, from 1.
        """
        frames = file.frames.data
        count: Index = 0
        last_cie: FrameRef = cython.NULL
        for i in range(file.frames.count):
            frame = frames + i
            if not frame.cie:
                if last_cie:
                    last_cie.next = i + 1
                last_cie = frame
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
    def share_cies(self, members: Members, kept_cies: dict[object, tuple[int, int]]) -> Index:
        """Go through the sections in output order, since a CIE must come before its FDEs.

        A CIE that is dropped is left with the section of its twin, and the twin's position among
        its file's records in place of an offset. Return the last section that holds records.
        """
        last: Index = 0
        for i in range(members.ids.count):
            look_ahead(self.graph, members.ids.data + i, members.ids.count - i, True)
            number = members.ids.data[i]
            section = self.graph.sections + number
            if not section.state & kinds.UNWIND:
                continue
            self.first, last = self.first or number, number
            file = self.graph.objects + section.file
            if self.reader.labels[section.file] == USED_LABELS:
                continue
            position = records_before(file, number, 0)  # A section's first record is a CIE.
            while position < file.frames.count and file.frames.data[position].section == number:
                cie = file.frames.data + position
                if cie.used:
                    cie.new_section, cie.new_offset = kept_cies.setdefault(
                        self.identity(section, cie), (number, position)
                    )
                    cie.used = cie.new_section == number and cie.new_offset == position
                position = cie.next - 1 if cie.next else file.frames.count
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
        first, end = records_before(file, number, 0), records_before(file, number + 1, 0)
        for i in range(first, end):
            if frames[i].used:
                frames[i].new_section, frames[i].new_offset = number, size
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
        if self.reader.labels[section.file] and section.size:
            self.move_labels(number, frames + first, end - first)
        section.data, section.size = contents, size
        section.relocations, section.relocation_count = rows, count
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
            elif size and frame.size > SHORTFALL:
                row[0] = Piece(end - SHORTFALL, size - SHORTFALL)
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
    def write_pointers(self, file: ObjectRef, rows: Words) -> cython.int:
        """Point each FDE to its CIE, and add its row to the search table."""
        frames = file.frames.data
        for i in range(file.frames.count):
            frame = frames + i
            if not frame.used or not frame.cie:
                continue
            section, cie = self.graph.sections + frame.section, frames + frame.cie - 1
            if not cie.used:
                owner = self.graph.objects + self.graph.sections[cie.new_section].file
                cie = owner.frames.data + cie.new_offset
            address: u64 = section.address + frame.new_offset
            cie_address: u64 = self.graph.sections[cie.new_section].address + cie.new_offset
            write32(section.data + frame.new_offset + 4, address + 4 - cie_address)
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
            set_flag(cython.address(self.overflow))
        return distance
