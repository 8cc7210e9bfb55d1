"""The code of a link, in groups.

A group is a run of sections that the script puts side by side, with no symbol or other command
between them. Code is shared only within a group. So what runs from RAM never comes to call flash,
nor one overlay another, and a range that start-up code copies or protects holds all that it needs.
"""

from collections.abc import Iterable, Sequence

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.types import Index, i64
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Form, Item, is_named_entry, target_of
from cython.cimports.fitlink.shrink.code.machine import Machine
from cython.cimports.fitlink.shrink.code.program import is_short
from cython.cimports.fitlink.shrink.moves import is_ahead
from cython.cimports.fitlink.targets.relocate import Relocator, in_range

from fitlink.model.handles import SectionHandle, SymbolHandle
from fitlink.model.statements import OutputSection, Rule
from fitlink.targets.base import Target

LARGEST_GROUP = 1 << 19  # Every long branch reaches across it, and across its helpers.
# In a larger output section, the layout may put a thunk between two sections of a group.
LARGEST_WITHOUT_ISLANDS = 1 << 19
# Padding may move by this much after a short form is chosen.
MARGIN = cython.declare(i64, 4)


class Program:
    def __init__(self, target: Target, machine: Machine, outputs: list[OutputSection]) -> None:
        self.graph: Graph = target.graph
        self.relocator: Relocator = target.relocator
        self.machine, self.outputs = machine, outputs
        self.branch_bias: i64 = machine.branch_bias
        self.unwind_types = target.cpu.section_types
        self.groups: list[list[Code]] = []
        self.codes: list[Code] = []
        self.by_section: list[Code | None] = [None] * self.graph.section_count
        self.rigid: set[int] = set()  # The groups in which a short branch joins two sections.
        self.loose: set[int] = set()  # Those in which no distance between sections is certain.
        self.tokens: dict[object, int] = {}
        for output in outputs:
            if output.allocated and output.flags & elf.SHF_EXECINSTR:
                self.add_output(output, target.has_thunks)

    def add_output(self, output: OutputSection, has_thunks: bool) -> None:
        first_group = len(self.groups)
        room: i64 = 0
        total: i64 = 0
        for command in output.commands:
            if not isinstance(command, Rule):
                room = 0
                continue
            number: Index
            for number in command.members.to_list():
                section = self.graph.sections + number
                if section.state & (kinds.SYNTHETIC | kinds.UNWIND) or section.parent:
                    room = 0  # Its size is not final.
                    continue
                size: i64 = section.size + bit(section.alignment)
                if size > room:
                    self.groups.append([])
                    room = LARGEST_GROUP
                room, total = room - size, total + size
                group = len(self.groups) - 1
                code = Code(number, section.file, section.size, bit(section.alignment), group)
                code.section_flags = section.flags
                flags = self.graph.objects[section.file].view.flags
                code.has_short_forms = self.machine.allows_short_forms(flags)
                self.groups[group].append(code)
                self.codes.append(code)
                self.by_section[number] = code
        if (has_thunks and total > LARGEST_WITHOUT_ISLANDS) or output.subalign is not None:
            self.loose.update(range(first_group, len(self.groups)))

    def code_of(self, section: Index) -> Code | None:
        return self.by_section[section] if section < len(self.by_section) else None

    def tied(self, number: int) -> set[int]:
        """The indexes in a group of the sections whose ends a short branch passes over."""
        if number not in self.rigid:
            return set()
        indexes = {code.section: index for index, code in enumerate(self.groups[number])}
        table = self.relocator.table
        passed: set[int] = set()
        for section, index in indexes.items():
            for _, kind, symbol, _ in SectionHandle(self.graph, section).relocations:
                other = indexes.get(SymbolHandle(self.graph, symbol).section.id, index)
                if kind < table.public_count and is_short(table.rows + cython.cast(Index, kind)):
                    passed.update(range(min(index, other), max(index, other)))
        return passed

    def bias_of(self, relocation: Index) -> i64:
        """What a relocation's addend lacks, because the program counter is ahead."""
        if relocation >= self.relocator.table.public_count:
            return 0
        return self.branch_bias if is_ahead(self.relocator.table.rows + relocation) else 0

    def place_of(self, symbol: Index, relocation: Index, addend: i64) -> i64:
        """The offset that a relocation names in its symbol's section."""
        return (
            cython.cast(i64, self.graph.symbols[symbol].value) + addend + self.bias_of(relocation)
        )

    def item_named(self, row: Sequence[int]) -> Item | None:
        symbol: Index = row[2]
        code = self.code_of(self.graph.symbols[symbol].section)
        return code.at(self.place_of(symbol, row[1], row[3])) if code is not None else None

    def number(self, meaning: object) -> i64:
        """A token that is the same for equal meanings."""
        return self.tokens.setdefault(meaning, len(self.tokens) + 1)

    def add_helper(self, model: Code, body: Iterable[Item], technique: str) -> Code:
        """Make a section with copies of some items. The caller gives it a place in the group."""
        helper = Code(0, model.file, 0, 2 if model.has_short_forms else 4, model.group)
        helper.section_flags, helper.has_short_forms = model.section_flags, model.has_short_forms
        helper.helper_of = technique
        literals: dict[int, Item] = {}
        item: Item
        for item in body:
            twin = item.copy(helper)
            helper.items.append(twin)
            if item.kind == items.LOAD:
                literal: Item = target_of(item)
                twin.target = literals.setdefault(literal.token, literal.copy(helper))
                twin.target.token = literal.token
        helper.items += literals.values()
        for item in helper.items:
            item.cause = technique
        self.codes.append(helper)
        return helper

    def measure(self, group: Iterable[Code]) -> cython.int:
        """Give each item a position, with the most padding that could come before it."""
        position: i64 = 0
        code: Code
        item: Item
        for code in group:
            position += code.alignment - 2 if code.alignment > 2 else 0
            if not code.items:
                position += code.size + 1 & ~1
            is_aligned: cython.bint = False
            for item in code.items:
                if (item.flags & items.ALIGNED and not is_aligned) or is_named_entry(item):
                    position += 2
                item.position = position
                position += item.size - item.slack
                if item.size:
                    is_aligned = item.kind == items.LITERAL
        return 0

    def spans(self, form: Form, start: Item, end: Item) -> cython.bint:
        """Whether a form is sure to reach from one item to another."""
        if start.home.group != end.home.group:
            return False
        is_narrow: cython.bint = len(form.code) == 2 or start.kind == items.LOAD
        if is_narrow and start.home is not end.home and start.home.group in self.loose:
            return False
        howto = self.relocator.table.rows + form.relocation
        distance: i64 = end.position + start.inner - start.position
        if distance <= 0:
            return in_range(howto, distance - self.branch_bias - MARGIN)
        return distance - self.branch_bias + MARGIN < howto.maximum

    def likely_cost(self, item: Item) -> i64:
        """What it would take if it stayed, once it has its shortest form."""
        if item.form and item.target is not None and self.spans(item.forms[0], item, item.target):
            return 2
        return item.cost

    def close(self) -> None:
        code: Code
        for code in self.codes:
            code.leave("")
            code.neighbours.clear()
