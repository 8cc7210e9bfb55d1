"""The numbers that a script computes for the image, and what each is computed from."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from fitlink.model.handles import find_symbol
from fitlink.model.statements import DOT, Assignment, Data, flatten
from fitlink.script.evaluator import NAMING, operands
from fitlink.shrink.tracing.program import Unproved

if TYPE_CHECKING:
    from collections.abc import Container, Iterator

    from fitlink.model.handles import SymbolHandle
    from fitlink.model.statements import Expression, OutputSection
    from fitlink.shrink.tracing.program import TrialProgram


class ScriptValue(NamedTuple):
    """A word of the script's own, or one of its symbols that the relocation at `site` names."""

    site: int
    expression: Expression
    result: int
    place: str
    symbol: SymbolHandle | None = None


class Formulas:
    def __init__(self, program: TrialProgram) -> None:
        self.program, self.statements = program, flatten(program.inputs.script.statements)
        self.assignments = defaultdict[bytes, list[Assignment]](list)
        for each in self.statements:
            if isinstance(each, Assignment) and each.active and each.name != DOT:
                self.assignments[each.name].append(each)

    def in_image(self) -> Iterator[ScriptValue]:
        for word in self.statements:
            if isinstance(word, Data):
                yield ScriptValue(word.address, word.value, word.result, word.place)
        for use in self.program.references:
            for each in self.assignments.get(use.symbol.name, ()):
                if each.value != DOT:
                    yield ScriptValue(use.site, each.value, each.result, each.place, use.symbol)

    def leaves(self, expression: Expression) -> Iterator[Expression]:
        """The symbols and the queries such as `SIZEOF` that it rests on, through other symbols."""
        pending, seen = [expression], {DOT}
        while pending:
            each = pending.pop()
            if isinstance(each, tuple):
                pending += operands(each)
                if each[0] in NAMING:
                    yield each
            elif isinstance(each, bytes) and each not in seen:
                seen.add(each)
                pending += [one.value for one in self.assignments.get(each, ())]
                yield each

    def check_lengths(self, section: OutputSection, copied_by: Container[int]) -> None:
        """`_etext + SIZEOF(.data)` is the end of the image only while the section is whole."""
        others = [each for each in self.program.outputs if each.stored and each is not section]
        others = [each for each in others if each.size or each.address == each.load_address]
        for value in self.in_image():
            leaves = [*self.leaves(value.expression)]
            if value.site in copied_by or not any(self._measures(one, section) for one in leaves):
                continue
            rest = [one for one in leaves if not self._measures(one, section)]
            if value.result == section.load_address + section.size or any(
                _is_load_address(one) or any(self._measures(one, each) for each in others)
                for one in rest
            ):
                raise Unproved(f"{value.place} counts its size as part of the image")

    def _measures(self, leaf: Expression, section: OutputSection) -> bool:
        if not isinstance(leaf, bytes):
            return leaf in (("ADDR", section.name), ("SIZEOF", section.name))
        if any(isinstance(each.value, int) for each in self.assignments.get(leaf, ())):
            return False  # A size would pass for an address in a flash that starts at 0.
        symbol = find_symbol(self.program.graph, leaf)
        return symbol is not None and 0 <= symbol.address - section.address <= section.size


def _is_load_address(leaf: Expression) -> bool:
    return isinstance(leaf, tuple) and leaf[0] == "LOADADDR"
