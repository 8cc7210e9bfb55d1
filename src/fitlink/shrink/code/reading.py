"""Dividing a section into items, or saying why it must stay as it is.

An assembler works out distances within a section itself and leaves no relocation for them. So a
section is read only if all such distances can be found again: every instruction is known, every
use of the program counter has a form that can be written anew, and every byte of data is explained.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.native.bytes import read16, span_of
from cython.cimports.fitlink.native.types import Index, i64
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Form, Item, Shape, is_data
from cython.cimports.fitlink.shrink.code.machine import Machine
from cython.cimports.fitlink.shrink.code.program import Program

from fitlink.model.handles import SectionHandle, SymbolHandle

# A section that asks for more may be a table of vectors, or be laid out to suit a cache.
MOST_ALIGNMENT = 8
LONGEST_BLOCK = 4  # Of the instructions that `it` makes conditional.
DATA_PADDING = (b"\0\0", b"\0\xbf", b"\xc0\x46")  # Zeros, or either of Thumb's no-ops.


class Unreadable(Exception):
    """Its text ends the sentence "the section is left as it is, because ..."."""


def read_program(program: Program, left: dict[int, str]) -> None:
    """`left` has the reasons for leaving some sections that cannot be seen in them."""
    _collect_symbols(program)
    code: Code
    follows_open_end = False
    for code in program.codes:
        if not code.section_flags & elf.SHF_EXECINSTR or not code.size:
            continue
        code.mappings.sort(key=_offset_of)
        code.is_open_ended = bool(_may_run_on(program, code))
        try:
            if follows_open_end:
                raise Unreadable("the section before it may run on into it")
            if code.section in left:
                raise Unreadable(left[code.section])
            Reader(program, code).read()
        except Unreadable as reason:
            code.leave(str(reason))
        follows_open_end = code.is_open_ended


@cython.cfunc
def _collect_symbols(program: Program) -> None:
    for number in range(program.graph.symbol_count):
        symbol = program.graph.symbols + number
        code = program.code_of(symbol.section)
        if code is None or not symbol.name_size or symbol.value > code.size:
            continue
        if symbol.type == elf.STT_FUNC:
            code.functions.append((symbol.value & ~1, symbol.size, number))
        elif symbol.binding != elf.STB_LOCAL:
            code.functions.append((symbol.value, 0, number))
        elif symbol.name[0] == ord("$") and symbol.name_size > 1 and not symbol.type:
            if symbol.name[1] == ord("a"):
                code.obstacle = "it holds code for Arm state"
            elif symbol.name[1] in b"dtx":
                code.mappings.append((symbol.value, symbol.name[1] == ord("d"), number))


@cython.cfunc
def _may_run_on(program: Program, code: Code) -> cython.bint:
    """Whether control may pass its last instruction. It need not be a section that can be read."""
    data: bytes = SectionHandle(program.graph, code.section).contents
    unmarked = 0, bool(program.machine.code_label), 0
    has_code: cython.bint = False
    end = len(data)
    for start, holds_data, _ in reversed([unmarked, *code.mappings]):
        shapes = [] if holds_data else program.machine.shapes_in(data[start:end])
        has_code |= bool(shapes)
        while shapes:
            last: Shape | None = shapes.pop()
            if last is None or last.kind != items.PADDING:
                return last is None or _passes_on(last, shapes)
        end = start
    return has_code


@cython.cfunc
def _passes_on(last: Shape, earlier: list[Shape | None]) -> cython.bint:
    """A compiler ends with a call or a trap only if it does not return."""
    if last.kind == items.CALL or last.flags & items.TRAPS:
        return False
    shape: Shape | None
    for distance, shape in enumerate(reversed(earlier[-LONGEST_BLOCK:]), 1):
        if shape is not None and shape.covers >= distance:
            return True
    return last.kind not in (items.JUMP, items.RETURN, items.INDIRECT, items.TABLE_JUMP, items.STOP)


@cython.final
@cython.cclass
class Reader:
    program: Program
    machine: Machine
    code: Code
    data: bytes
    rows: list[tuple[int, int, int, int]]
    next_row: Index

    def __init__(self, program: Program, code: Code) -> None:
        self.program, self.machine, self.code = program, program.machine, code

    def read(self) -> None:
        code = self.code
        self.check_section()
        handle = SectionHandle(self.program.graph, code.section)
        self.data, self.rows = handle.contents, sorted(handle.relocations, key=_offset_of)
        code.by_offset = [None] * (code.size >> 1)
        for start, end, holds_data in self.stretches():
            if holds_data:
                self.add(Item(code, start, self.data[start:end], items.DATA))
            else:
                self.read_instructions(start, end)
        if self.next_row < len(self.rows):
            raise Unreadable("a relocation lies outside it")
        if code.is_open_ended:
            raise Unreadable("it may run on into the next section")
        self.find_targets()
        self.mark_functions()
        if code.alignment > MOST_ALIGNMENT:
            self.check_alignment()

    @cython.cfunc
    def check_section(self) -> None:
        code = self.code
        section = self.program.graph.sections + code.section
        if code.obstacle:
            raise Unreadable(code.obstacle)
        if section.state & kinds.KEPT or section.flags & elf.SHF_GNU_RETAIN:
            raise Unreadable("it is kept for a use that the link does not show")
        if section.name[0] != ord("."):
            raise Unreadable("code may find its bounds by its name")
        if section.flags & (elf.SHF_WRITE | elf.SHF_MERGE) or section.type != elf.SHT_PROGBITS:
            raise Unreadable("it is not plain, read-only code")

    @cython.cfunc
    def check_alignment(self) -> None:
        """Only its start may be what is so aligned, as with -falign-functions."""
        item: Item
        is_padded: cython.bint = False
        for item in self.code.items:
            is_aligned = is_padded and item.kind < items.PADDING and not item.offset & 15
            is_table = item.kind == items.DATA and item.flags & items.ALIGNED
            is_second = item.flags & items.ENTRY and item.offset
            # The instructions round a semihosting call must lie in one page.
            if is_aligned or is_table or is_second or item.flags & items.TRAPS:
                raise Unreadable(f"parts of it may need its alignment of {self.code.alignment}")
            is_padded = item.kind == items.PADDING

    def stretches(self) -> list[tuple[int, int, bool]]:
        """The start and end of each stretch of code or data, by the mapping symbols."""
        code = self.code
        holds_data = {0: False} if not self.machine.code_label else {}
        holds_data.update({offset: is_data for offset, is_data, _ in code.mappings})
        starts = [0]
        for offset in sorted(holds_data):
            if 0 < offset < code.size and holds_data[offset] != holds_data.get(starts[-1]):
                starts.append(offset)
        if holds_data.get(0, True) or any([each & 1 for each in (*starts, code.size)]):
            raise Unreadable("it is not marked as code")
        ends = [*starts[1:], code.size]
        return [(start, end, holds_data[start]) for start, end in zip(starts, ends, strict=True)]

    @cython.cfunc
    def add(self, item: Item) -> None:
        """Give it the relocations that come next, and a place in the section."""
        end: i64 = item.offset + item.length
        while self.next_row < len(self.rows) and self.rows[self.next_row][0] < end:
            offset, kind, symbol, addend = self.rows[self.next_row]
            item.rows += ((offset - item.offset, kind, symbol, addend),)
            self.next_row += 1
        self.code.items.append(item)
        self.index(item)

    @cython.cfunc
    def index(self, item: Item) -> None:
        for halfword in range(item.offset >> 1, item.offset + item.length >> 1):
            self.code.by_offset[halfword] = item

    # Instructions

    @cython.cfunc
    def read_instructions(self, offset: i64, end: i64) -> None:
        machine, data = self.machine, span_of(self.data)
        covered: i64 = 0
        while offset < end:
            length = machine.length_of(read16(data.data + offset))
            kind: Index = 0
            if self.next_row < len(self.rows) and self.rows[self.next_row][0] == offset:
                kind = self.rows[self.next_row][1]
            is_padding: cython.bint = kind and kind == machine.alignment_type
            if is_padding:
                length = self.rows[self.next_row][3]
            elif kind and kind in machine.call_pairs:
                length = 8
            if not 0 < length <= end - offset or length & 1:
                raise Unreadable(f"the instruction at {offset:#x} is cut short")
            encoding = self.data[offset : offset + length]
            shape = machine.shape_of(machine.padding if is_padding else encoding)
            if shape is None:
                raise Unreadable(f"the instruction at {offset:#x} is unknown or uses its address")
            item = Item(self.code, offset, encoding, items.PLAIN if is_padding else shape.kind)
            item.shape, item.flags = shape, shape.flags | (items.CONDITIONAL if covered else 0)
            if shape.kind == items.PADDING:
                item.flags |= items.FIXED
            covered = covered - 1 if covered else shape.covers
            self.add(item)
            if shape.kind == items.CALL and offset + length == end and self.is_switch(item):
                item.kind = items.TABLE_JUMP
            elif shape.forms:
                self.take_forms(item)
            elif item.rows or item.flags & items.OWN_ADDRESS:
                self.check_rows(item)
            offset += length
        if covered:
            raise Unreadable("a conditional block is cut short")

    @cython.cfunc
    def is_switch(self, call: Item) -> cython.bint:
        """Whether a call that data follows takes that for a table. If so, it gets a new shape."""
        if len(call.rows) != 1 or call.flags & items.CONDITIONAL:
            return False
        _, kind, symbol, addend = call.rows[0]
        callee = SymbolHandle(self.program.graph, symbol).section
        start = self.program.place_of(symbol, kind, addend) & ~1
        is_code = callee.flags & elf.SHF_EXECINSTR and not callee.relocations
        entries = self.machine.table_of(callee.contents[start:]) if is_code else None
        if entries is None:
            return False
        call.shape = Shape(call.code)
        call.shape.kills, call.shape.width = self.machine.link, entries[0]
        call.shape.flags = items.SIGNED if entries[1] else 0
        call.flags |= items.FIXED
        return True

    @cython.cfunc
    def take_forms(self, item: Item) -> None:
        machine = self.machine
        own: Form = item.shape.forms[-1]
        may_shorten: cython.bint = self.code.has_short_forms
        if item.rows:
            kind, others = item.rows[0][1], [row[1] for row in item.rows[1:]]
            is_pair = item.length == 8
            is_known = (is_pair or kind == own.relocation) and not item.rows[-1][0]
            if not is_known or item.kind >= items.LOAD or others not in ([], [machine.relax_type]):
                raise Unreadable(f"the relocation at {item.offset:#x} does not fit its instruction")
            if is_pair:
                may_shorten = may_shorten and bool(others) and self.program.relocator.relax
        if item.kind == items.LOAD and item.flags & items.CONDITIONAL:
            may_shorten = False  # Padding may have to take the place of what is saved.
        item.forms = item.shape.forms if may_shorten else item.shape.forms[-1:]
        item.form = len(item.forms) - 1

    @cython.cfunc
    def check_rows(self, item: Item) -> None:
        if not item.rows:
            raise Unreadable(f"the instruction at {item.offset:#x} uses its address")
        for offset, kind, _, _ in item.rows:
            if offset or not (
                kind in self.machine.movable_types or kind in self.machine.marker_types
            ):
                raise Unreadable(f"the relocation at {item.offset:#x} depends on its place")
            if kind not in self.machine.movable_types:
                item.flags |= items.FIXED

    # Distances within the section

    @cython.cfunc
    def find_targets(self) -> None:
        code = self.code
        uses: dict[Item, list[Item]] = {}
        item: Item
        for item in code.items:
            if item.kind == items.TABLE_JUMP or (item.forms and not item.rows):
                target = code.at(_place_named(item))
                if target is None:
                    code.is_open_ended = _place_named(item) == code.size
                    raise Unreadable(f"the instruction at {item.offset:#x} points outside it")
                if is_data(target) != (item.kind >= items.TABLE_JUMP):
                    raise Unreadable(f"the instruction at {item.offset:#x} mixes code and data")
                if is_data(target):
                    uses.setdefault(target, []).append(item)
                else:
                    item.target = self.instruction_at(_place_named(item))
        divided: list[Item] = []
        for item in code.items:
            divided += self.divide(item, uses.get(item, [])) if is_data(item) else [item]
        code.items = divided

    @cython.cfunc
    def instruction_at(self, offset: i64) -> Item:
        item = self.code.at(offset)
        if item is None or item.offset != offset or is_data(item) or item.flags & items.CONDITIONAL:
            raise Unreadable(f"control reaches {offset:#x}, where no instruction starts")
        item.flags |= items.LABEL
        return item

    @cython.cfunc
    def divide(self, block: Item, users: list[Item]) -> list[Item]:
        """Split a stretch of data into a table, constants and padding, by who uses which part."""
        for offset, kind, _, _ in block.rows:
            if kind not in self.machine.movable_types or block.offset + offset & 3:
                raise Unreadable(f"the data at {block.offset + offset:#x} depends on its place")
        users = sorted(users, key=_place_named)
        end: i64 = block.offset + block.length
        parts: list[Item] = []
        done: i64 = block.offset
        user: Item
        if users and cython.cast(Item, users[0]).kind == items.TABLE_JUMP:
            user = users.pop(0)
            parts.append(self.read_table(block, user, _place_named(users[0]) if users else end))
            done += cython.cast(Item, parts[0]).length
        # An address may lead to any of the rest, which then stays in one piece.
        is_whole = any([cython.cast(Item, each).kind != items.LOAD for each in users])
        for user in users:
            start = _place_named(user)
            stop: i64 = end if is_whole else start + user.shape.width
            if stop > done:
                if is_whole:
                    parts.append(self.part_of(block, done, end, items.DATA))
                elif start < done or stop > end or start & 3:
                    raise Unreadable(f"the loads of the data at {start:#x} overlap")
                else:
                    parts += self.padding_in(block, done, start)
                    parts.append(self.part_of(block, start, stop, items.LITERAL))
                done = stop
            user.target = parts[-1]
            user.inner = start - user.target.offset
            user.target.users += 1
            user.target.flags |= items.ALIGNED
            if user.inner < 0 or user.kind == items.TABLE_JUMP or user.target.kind == items.TABLE:
                raise Unreadable(f"the loads of the data at {start:#x} overlap")
        return parts + self.padding_in(block, done, end)

    @cython.cfunc
    def part_of(self, block: Item, start: i64, end: i64, kind: cython.int) -> Item:
        part = Item(self.code, start, self.data[start:end], kind)
        shift: i64 = start - block.offset
        part.rows = tuple(
            [(row[0] - shift, *row[1:]) for row in block.rows if 0 <= row[0] - shift < part.length]
        )
        if part.rows and (kind < items.LITERAL or part.rows[-1][0] + 4 > part.length):
            raise Unreadable(f"nothing in it loads the data at {start:#x}")
        self.index(part)
        return part

    @cython.cfunc
    def padding_in(self, block: Item, start: i64, end: i64) -> list[Item]:
        if start == end:
            return []
        halfwords = [self.data[at : at + 2] for at in range(start, end, 2)]
        if end - start >= MOST_ALIGNMENT or not all([each in DATA_PADDING for each in halfwords]):
            raise Unreadable(f"nothing in it loads the data at {start:#x}")
        padding = self.part_of(block, start, end, items.PADDING)
        padding.kind = items.DATA
        padding.remove("align")
        return [padding]

    @cython.cfunc
    def read_table(self, block: Item, jump: Item, end: i64) -> Item:
        """Each entry is half the distance from the table to a case. A zero is padding."""
        cases: list[Item] = []
        width, start = jump.shape.width, block.offset
        at: i64 = start
        is_signed = jump.shape.flags & items.SIGNED != 0
        while at + width <= end:
            entry = int.from_bytes(self.data[at : at + width], "little", signed=is_signed)
            if not entry:
                break
            cases.append(self.instruction_at(start + 2 * entry))
            at += width
        if not cases or _place_named(jump) != start or (at & 1 and self.data[at]):
            raise Unreadable(f"the table at {start:#x} is not one of distances")
        table = self.part_of(block, start, at + 1 & ~1, items.PADDING)
        table.kind, table.shape, table.cases = items.TABLE, jump.shape, cases
        jump.target, jump.cases = table, cases
        return table

    # Functions

    @cython.cfunc
    def mark_functions(self) -> None:
        code = self.code
        code.functions.sort()
        covered: i64 = 0
        item: Item
        for start, size, _ in [*code.functions, (code.size, 0, 0)]:
            for halfword in range(covered >> 1, start >> 1):
                item = cython.cast(Item, code.by_offset[halfword])
                if item.kind < items.PADDING and item.shape.kind != items.PADDING:
                    raise Unreadable("some of its code has no function with a type and a size")
            if start < code.size:
                item = self.instruction_at(start)
                item.flags |= items.ENTRY
            covered = max(covered, min(start + size, code.size))


def _place_named(item: Item) -> i64:
    if item.kind == items.TABLE_JUMP:
        return item.offset + item.length
    return (item.offset & ~3 if item.kind >= items.LOAD else item.offset) + item.shape.distance


def _offset_of(row: tuple[int, ...]) -> int:
    return row[0]
