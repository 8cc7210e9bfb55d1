"""Which of a script's symbols move with a position-independent image.

Scanning must know that before there are any addresses. So the assignments are evaluated on trial
addresses, once at each of two load addresses. A symbol whose two values are as far apart as those
is an address, and any other is a number: `end - start`, `start & 0xfff` or `ABSOLUTE(start)`.

`end - ORIGIN(RAM)` is a difference of two addresses too, though one of them is fixed. A second
trial finds those, by letting the fixed addresses move with the others.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.statements import OutputSection
from cython.cimports.fitlink.script.evaluator import Evaluator, address

from fitlink.model.handles import find_symbol
from fitlink.model.statements import DOT
from fitlink.script.evaluator import ABSOLUTE, MASK, MOST_PASSES, operands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from fitlink.model.statements import Assignment, Expression
    from fitlink.script.evaluator import Value

    Assignments = list[tuple[Assignment, bytes | None]]
    Conditions = Mapping[tuple[str, Expression], bool]

SHIFT = 1 << 28  # Above any alignment, and within a mask that is written for 32 bits.
START = 0x10000
STEP = 0x10  # The size of a section, and the distance from one assignment to the next.


def moving_symbols(
    state: Evaluator, assignments: Assignments, conditions: Conditions
) -> set[bytes]:
    """Each assignment comes with the name of its output section, if it is inside one.

    `conditions` say how `?` chose in the real layout, once there is one.
    """
    trial = TrialLayout(state, assignments, conditions, moves_all=False)
    moving = {name for name, shift in trial.shifts().items() if shift == SHIFT}
    if moving and trial.has_fixed_addresses:
        shifts = TrialLayout(state, assignments, conditions, moves_all=True).shifts()
        return {name for name in moving if shifts[name]}
    return moving


@cython.final
@cython.cclass
class TrialLayout:
    """An evaluator that sees made-up sections."""

    state: Evaluator
    conditions: Conditions
    moves_all: cython.bint
    has_fixed_addresses: cython.bint
    defined: dict[bytes, Value]  # By objects.
    expected: dict[bytes, Value]  # From the linker, such as __start_NAME.
    steps: list[tuple[bytes, Expression, OutputSection]]

    def __init__(
        self, real: Evaluator, assignments: Assignments, conditions: Conditions, *, moves_all: bool
    ) -> None:
        self.moves_all, self.has_fixed_addresses = moves_all, False
        self.state = Evaluator(real.graph, real.script, real.options, real.code_bit)
        self.state.overridden = real.overridden
        self.state.by_name.clear()
        self.conditions = conditions
        self.defined, self.expected = {}, {}
        self.steps = [
            (each.name, self._prepare(each.value, each.place), self._section(home))
            for each, home in assignments
        ]

    def shifts(self) -> dict[bytes, int]:
        """How far each symbol moves when the image moves by SHIFT."""
        low, high = self.run(0), self.run(SHIFT)
        return {name: (high[name] - low[name]) & MASK for name in low}

    def run(self, base: int) -> dict[bytes, int]:
        state = self.state
        for each in state.by_name.values():
            each.address = base + START
        values: dict[bytes, Value] = {}
        for _ in range(MOST_PASSES):
            state.assigned_last_pass, state.assigned = self.expected | values, dict(self.defined)
            state.dot, state.problems = base + START, []
            earlier, values = values, {}
            for name, expression, section in self.steps:
                state.section = section
                state.dot += STEP
                offset, origin = state.evaluate(expression)
                values[name] = state.assigned[name] = offset, origin or state.section
            if values == earlier or not (earlier or state.problems):  # No forward references.
                break
        return {name: address(value) for name, value in values.items()}

    @cython.cfunc
    def _section(self, name: bytes | None) -> OutputSection:
        if name is None:
            return ABSOLUTE
        section: OutputSection | None = self.state.by_name.get(name)
        if section is None:
            section = self.state.by_name[name] = OutputSection(name, [])
            section.size = STEP
        return section

    @cython.cfunc
    def _prepare(self, expression: Expression, place: str) -> Expression:
        """Make up what an expression names, and return the form of it to try."""
        if not isinstance(expression, tuple):
            if isinstance(expression, bytes) and expression != DOT:
                self._make_up(expression)
            return expression
        operator = expression[0]
        if operator in ("ADDR", "ALIGNOF", "LOADADDR", "SIZEOF"):
            self._section(expression[1])
        self.has_fixed_addresses |= operator in ("ABSOLUTE", "LOADADDR", "ORIGIN")
        if operator == "SEGMENT_START" or (self.moves_all and operator in ("LOADADDR", "ORIGIN")):
            return ("ADDR", self._section(b"").name)
        if operator == "ASSERT":
            return self._prepare(expression[1], place)
        if operator == "?" and (place, expression[1]) in self.conditions:
            return self._prepare(expression[3 - self.conditions[place, expression[1]]], place)
        arguments = [self._prepare(each, place) for each in operands(expression)]
        if operator == "ABSOLUTE" and not self.moves_all:
            return (operator, ("&", (operator, *arguments), SHIFT - 1))
        return (operator, *arguments) if arguments else expression

    @cython.cfunc
    def _make_up(self, name: bytes) -> None:
        symbol = find_symbol(self.state.graph, name)
        place = (symbol.section, symbol.value) if symbol and symbol.defined else None
        place = self.state.overridden.get(name, place)
        if place and place[0].id == kinds.ABSOLUTE:
            self.defined[name] = place[1], ABSOLUTE
        elif place:
            self.defined[name] = place[1], self._section(b"\0%d" % place[0].id)
        elif name not in self.state.overridden:
            self.expected[name] = 0, self._section(b"\0" + name)
