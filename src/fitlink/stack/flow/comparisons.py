"""What a branch on equality shows about an address.

A loop over an array in the frame ends when its pointer is at the array's end, and the next loop may
start from that register. gcc guesses the target of a virtual call and inlines it, and makes the
call only if the pointer is another.
"""

from __future__ import annotations

from collections.abc import Hashable
from itertools import permutations

from fitlink.stack.flow.terms import ANY_NUMBER, FRAME, Arithmetic, Term, Terms, is_exact, is_plain
from fitlink.stack.frames.operations import SP, Branch, Instruction
from fitlink.stack.program import Executable


class Comparisons:
    def __init__(self, program: Executable, arithmetic: Arithmetic) -> None:
        self.program, self.arithmetic = program, arithmetic
        self.unlike: dict[Terms, int] = {}  # Values, each with a function that it is not.

    def on_edge(
        self, instruction: Instruction, to: int, compared: list[str], state: dict[str, Terms]
    ) -> dict[str, Terms]:
        """The registers on one way out of an instruction, if the flags come from two of them."""
        branch = instruction.paths[0][-1] if len(compared) == 2 and instruction.paths[0] else None
        if not isinstance(branch, Branch) or branch.relation not in ("==", "!="):
            return state
        if (to == branch.target) == (to == instruction.end):
            return state
        is_equal, found = (to == branch.target) == (branch.relation == "=="), state.copy()
        for name, other in permutations(compared):
            if name != SP:
                values = found.get(name, ANY_NUMBER), found.get(other, ANY_NUMBER)
                found[name] = self.narrowed((to, name), *values, is_equal=is_equal)
        return found

    def narrowed(self, site: Hashable, value: Terms, other: Terms, *, is_equal: bool) -> Terms:
        """A value, where it is known to equal another or not to."""
        if len(other) != 1:
            return value
        arithmetic, [term] = self.arithmetic, other
        if is_equal:
            return other if is_exact(term, FRAME) else value
        function = self.program.function_at(term.offset) if is_exact(term) else None
        if function is None or term.role != "pointer" or not all(map(is_plain, value)):
            return value
        variable = arithmetic.variable((site, "unlike", function))
        arithmetic.inputs.setdefault(variable, set()).update(value)
        self.unlike[narrowed := frozenset([Term(variable)])] = function
        return narrowed
