"""Keeping RISC-V code aligned through a partial link (the ELF psABI, "Relocation for Alignment").

An assembler relies on a section's own alignment until it has emitted something that can shrink.
Once a script joins that section to earlier code, the final link may delete bytes in front of it.
So the gap is made as an assembler would make it: the longest padding, marked with R_RISCV_ALIGN.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bits import bit, trailing_zeros
from cython.cimports.fitlink.native.memory import Vector, push_index
from cython.cimports.fitlink.native.types import Index, u64
from cython.cimports.fitlink.targets.riscv import constants as rv

from fitlink.diagnostics import LinkError, error, show
from fitlink.model.handles import add_section
from fitlink.model.statements import DOT, Assignment, OutputSection, Rule, Selector

SECTION_NAME = b".text.padding"
LARGEST_ALIGNMENT = 1 << 24


@cython.final
@cython.cclass
class Padding:
    """Adds padding to one output section. `step` is the size of the smallest instruction."""

    graph: Graph
    output: OutputSection
    step: u64
    forced: u64  # By SUBALIGN.
    largest: u64
    may_shrink: cython.bint  # Whether any earlier section may shrink.

    def __init__(self, graph: Graph, output: OutputSection, step: u64) -> None:
        self.graph, self.output, self.step = graph, output, step

    def add(self) -> None:
        output = self.output
        if not any([self.has_shrinking_member(rule.members) for rule in output.rules]):
            return
        if output.subalign is not None:
            self.forced = self.alignment_of(output.subalign)
            output.subalign = None
        for position, command in enumerate(output.commands):
            if isinstance(command, Rule):
                self.pad_members(command.members)
            elif self.may_shrink and isinstance(command, Assignment) and command.name == DOT:
                output.commands[position] = self.move_dot(command)
        if self.largest:
            output.align = ("MAX", output.align or 1, self.largest)

    @cython.cfunc
    def has_shrinking_member(self, members: Members) -> cython.bint:
        for i in range(members.ids.count):
            if self.shrinks(members.ids.data[i]):
                return True
        return False

    @cython.cfunc
    @cython.exceptval(check=False)
    def shrinks(self, number: Index) -> cython.bint:
        section = self.graph.sections + number
        if section.flags & elf.SHF_EXECINSTR:
            for i in range(section.relocation_count):
                if section.relocations[i].type in (rv.RELAX, rv.ALIGN):
                    return True
        return False

    @cython.cfunc
    def pad_members(self, members: Members) -> cython.int:
        old = members.ids
        members.ids = Vector(cython.NULL, 0, 0)
        for i in range(old.count):
            number = old.data[i]
            alignment: u64 = self.forced or bit(self.graph.sections[number].alignment)
            if self.may_shrink and alignment > self.step:
                push_index(self.graph.arena, cython.address(members.ids), self.make(alignment))
                alignment = self.step
            self.graph.sections[number].alignment = trailing_zeros(alignment)
            push_index(self.graph.arena, cython.address(members.ids), number)
            self.may_shrink = self.may_shrink or self.shrinks(number)
        return 0

    def move_dot(self, move: Assignment) -> Assignment | Rule:
        """Only skipping bytes and ALIGN keep their meaning once earlier code has shrunk."""
        value = move.value
        if not isinstance(value, tuple):
            raise self.refusal()
        if value[:2] == ("+", DOT) and isinstance(value[2], int):
            return move
        if value[0] != "ALIGN" or value[1:-1] not in ((), (DOT,)):
            raise self.refusal()
        alignment = self.alignment_of(value[-1])
        if alignment <= self.step:
            return move
        rule = Rule([Selector(SECTION_NAME)])
        rule.members = Members(self.graph)
        rule.members.append(self.make(alignment))
        return rule

    def alignment_of(self, value: object) -> int:
        if not isinstance(value, int) or value <= 0 or value & (value - 1):
            raise self.refusal()
        return value

    @cython.cfunc
    def make(self, alignment: u64) -> Index:
        if alignment > LARGEST_ALIGNMENT:
            raise self.refusal()
        self.largest = max(self.largest, alignment)
        size: u64 = alignment - self.step
        flags = elf.SHF_ALLOC | elf.SHF_EXECINSTR
        section = add_section(self.graph, SECTION_NAME, elf.SHT_PROGBITS, flags, self.step)
        word, half = int(rv.NOP).to_bytes(4, "little"), int(rv.C_NOP).to_bytes(2, "little")
        section.contents = half * (size % 4 // 2) + word * (size // 4)
        section.relocations = [(0, rv.ALIGN, 0, size)]
        number: Index = section.id
        self.graph.sections[number].state &= ~kinds.SYNTHETIC  # So that its relocation is output.
        return number

    def refusal(self) -> LinkError:
        return error(
            "script",
            f"the final link may shorten the code in {show(self.output.name)}, "
            "which would undo the position that the script gives to what follows it",
            place=self.output.place,
            notes=[
                "with -r, align by a number that is a power of two and at most 16M, "
                "or compile with -mno-relax"
            ],
        )
