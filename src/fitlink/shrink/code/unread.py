"""Where the sections that are left as they are need the spare link register.

Assembly may keep a value in it across a call to more assembly, or take an argument in it, whatever
the calling convention says.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.native.bytes import read16, span_of
from cython.cimports.fitlink.native.types import i64, u32
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Item, Shape
from cython.cimports.fitlink.shrink.code.program import Program

from fitlink.model.handles import SectionHandle


def note_spare_link_uses(program: Program) -> None:
    """Reserve it in what such sections call, and make it busy at the branches into them."""
    spare: u32 = program.machine.spare_link
    code: Code
    item: Item
    walk: Walk
    walks: dict[Code, Walk] = {}
    for code in program.codes:
        if code.section_flags & elf.SHF_EXECINSTR:
            walks[code] = Walk(program, code, walks)
    for code, walk in walks.items():
        if not code.items:
            walk.reserve_callees()
        for item in code.items:
            is_unread = item.callee in walks and not cython.cast(Code, item.callee).items
            if item.rows and is_unread and not item.shape.kills & spare:
                walk = walks[cython.cast(Code, item.callee)]
                _, kind, symbol, addend = item.rows[0]
                item.busy |= spare if walk.is_needed(program.place_of(symbol, kind, addend)) else 0
    walks.clear()  # Each refers back to it.


def may_read(program: Program, code: Code, registers: u32) -> bool:
    """Whether anything in a section could read one of the registers, on any path."""
    shape: Shape | None
    for shape in program.machine.shapes_in(SectionHandle(program.graph, code.section).contents):
        if shape is None or shape.reads & registers:
            return True
    return False


@cython.final
@cython.cclass
class Walk:
    program: Program
    code: Code
    data: bytes
    branches: dict[int, tuple[int, int, int, int]]  # Their relocations, by offset.
    answers: dict[int, bool]
    walks: dict[Code, "Walk"]  # Of all sections, since a path may lead through several.

    def __init__(self, program: Program, code: Code, walks: dict[Code, "Walk"]) -> None:
        self.walks = walks
        section, kinds = SectionHandle(program.graph, code.section), program.machine.branch_types
        self.program, self.code, self.data, self.answers = program, code, section.contents, {}
        self.branches = {row[0]: row for row in section.relocations if row[1] in kinds}

    @cython.cfunc
    def reserve_callees(self) -> None:
        for offset in self.branches:
            shape, callee = self.shape_at(offset), self.callee_at(offset)
            if shape is None or callee is None or callee is self.code or shape.kind != items.CALL:
                continue
            spare: u32 = self.program.machine.spare_link
            if not shape.kills & spare and self.is_needed(offset + len(shape.code)):
                callee.reserved = spare

    @cython.cfunc
    def is_needed(self, start: i64) -> cython.bint:
        """Whether a path from here reads the register before it writes it, or cannot be read."""
        spare: u32 = self.program.machine.spare_link
        walk: Walk
        pending, seen = [(self, start)], set()
        while pending:
            walk, offset = place = pending.pop()
            if place in seen or not walk.answers.get(offset, 0 <= offset < len(walk.data)):
                continue
            seen.add(place)
            shape = walk.shape_at(offset)
            if offset in walk.answers or shape is None or shape.reads & spare:
                self.answers[start] = True
                return True
            if not shape.kills & spare:
                pending += walk.successors(offset, shape)
        for walk, offset in seen:
            walk.answers[offset] = False
        return False

    @cython.cfunc
    def successors(self, offset: i64, shape: Shape) -> list[tuple["Walk", int]]:
        ends = shape.kind in (items.JUMP, items.RETURN, items.INDIRECT, items.STOP)
        following = [] if ends else [(self, offset + len(shape.code))]
        if not shape.forms:
            return following
        if offset not in self.branches:
            return [*following, (self, offset + shape.distance)]
        _, kind, symbol, addend = self.branches[offset]
        if (callee := self.callee_at(offset)) in self.walks:
            following.append((self.walks[callee], self.program.place_of(symbol, kind, addend)))
        return following

    @cython.cfunc
    def callee_at(self, offset: i64) -> Code | None:
        symbol: i64 = self.branches[offset][2]
        return self.program.code_of(self.program.graph.symbols[symbol].section)

    @cython.cfunc
    def shape_at(self, offset: i64) -> Shape | None:
        machine = self.program.machine
        if offset + 2 > len(self.data):
            return None
        length = machine.length_of(read16(span_of(self.data).data + offset))
        if offset in self.branches and self.branches[offset][1] in machine.call_pairs:
            length = 8
        encoding = self.data[offset : offset + length]
        return machine.shape_of(encoding) if len(encoding) == length else None
