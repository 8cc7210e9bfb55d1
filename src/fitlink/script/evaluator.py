"""Evaluating expressions by GNU ld's rules (its manual, "The Section of an Expression").

A value is a number, an absolute address, or an offset into an output section. Inside an output
section, literals and absolute symbols are numbers; outside, they are addresses. Operators work on
offsets where both sides allow it, and otherwise on addresses.

A script may use a value before it is settled. The layout is then repeated until nothing changes,
so a problem is only noted here, and counts if the last pass has it too.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.statements import (
    Assertion,
    Assignment,
    Data,
    Fill,
    OutputSection,
    Region,
    Script,
)

from fitlink.diagnostics import Diagnostic, show, suggest
from fitlink.model.handles import SectionHandle, find_symbol
from fitlink.model.statements import DOT, flatten

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeAlias

    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.statements import Expression, Statement

    Value: TypeAlias = tuple[int, OutputSection | None]

ABSOLUTE = OutputSection(b"*ABS*", [])
NOTHING = OutputSection(b"", [])
NOTHING.alignment = 0
MASK = (1 << 64) - 1
MOST_PASSES = 64
MOST_HINTS = 3  # Each compares a name with all the others.
NAMING = {"ADDR", "ALIGNOF", "CONSTANT", "DEFINED", "LENGTH", "LOADADDR", "ORIGIN", "SIZEOF"}


def align_up(value: int, alignment: int) -> int:
    return value + -value % alignment if alignment > 1 else value


def signed(value: int) -> int:
    return value - (value >> 63 << 64)


def _quotient(left: int, right: int) -> int:
    magnitude = abs(signed(left)) // abs(signed(right))
    return -magnitude if (left ^ right) >> 63 else magnitude


ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": int.__add__,
    "-": int.__sub__,
    "*": int.__mul__,
    "/": _quotient,
    "%": lambda left, right: left - _quotient(left, right) * right,
    "<<": lambda left, right: left << (right & 63),
    ">>": lambda left, right: left >> (right & 63),
    "&": int.__and__,
    "|": int.__or__,
    "^": int.__xor__,
}
# These keep the section of their operands, even where both have the same.
CHOICES: dict[str, Callable[[int, int], int]] = {"ALIGN": align_up, "MAX": max, "MIN": min}
COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "==": int.__eq__,
    "!=": int.__ne__,
    "<": int.__lt__,
    "<=": int.__le__,
    ">": int.__gt__,
    ">=": int.__ge__,
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
}
UNARY: dict[str, Callable[[int], int]] = {
    "-": int.__neg__,
    "~": int.__invert__,
    "!": lambda value: int(not value),
    "LOG2CEIL": lambda value: max(value - 1, 0).bit_length(),
}


def address(value: Value) -> int:
    base: OutputSection | None = value[1]
    return (value[0] + base.address) & MASK if base is not None else value[0]


@cython.ccall
def operands(expression: tuple[Any, ...]) -> tuple[Expression, ...]:
    """The arguments of an operator that are expressions, and not names or messages."""
    if expression[0] in NAMING:
        return ()
    if expression[0] == "ASSERT":
        return expression[1:2]
    return expression[2:] if expression[0] == "SEGMENT_START" else expression[1:]


def symbols_in(expression: Expression, *, needed: bool = False) -> list[bytes]:
    """The symbols that an expression names. In `DEFINED(x) ? x : 0`, x is not `needed`."""
    return _symbols_in(expression, needed)


@cython.cfunc
def _symbols_in(expression: Expression, needed: bool) -> list[bytes]:
    if not isinstance(expression, tuple):
        return [expression] if isinstance(expression, bytes) and expression != DOT else []
    names = [name for operand in operands(expression) for name in _symbols_in(operand, needed)]
    if needed and names and expression[0] == "?":
        return [name for name in names if expression[1] != ("DEFINED", name)]
    return names


def script_references(statements: list[Statement]) -> list[bytes]:
    """The symbols whose values the statements need."""
    values = [each.value for each, _ in symbol_assignments(statements) if each.active]
    values += layout_expressions(statements)
    return [name for each in values for name in symbols_in(each, needed=True)]


def symbol_assignments(statements: list[Statement]) -> list[tuple[Assignment, bytes | None]]:
    """Each assignment to a symbol, with the name of its output section if it is inside one."""
    found: list[tuple[Assignment, bytes | None]] = []
    for statement in statements:
        if isinstance(statement, OutputSection):
            section: OutputSection = statement
            for command in section.commands:
                if isinstance(command, Assignment) and command.name != DOT:
                    found.append((command, section.name))
        elif isinstance(statement, Assignment) and statement.name != DOT:
            found.append((statement, None))
    return found


def layout_expressions(statements: list[Statement]) -> list[Expression]:
    """Every expression in the statements, except for the values that are assigned to symbols."""
    found: list[Expression] = []
    for statement in flatten(statements):
        if isinstance(statement, (Data, Fill)) or (
            isinstance(statement, Assignment) and statement.name == DOT
        ):
            found.append(statement.value)
        elif isinstance(statement, Assertion):
            found.append(statement.condition)
        elif isinstance(statement, OutputSection):
            section: OutputSection = statement
            fill = section.fill.value if section.fill is not None else None
            for each in (section.start, section.load_start, section.align, section.subalign, fill):
                if each:
                    found.append(each)
    return found


def folded(operator: str, *arguments: Expression) -> Expression:
    """An operation on literals is a literal, which matters to what section its value is in."""
    numbers = [argument for argument in arguments if isinstance(argument, int)]
    if len(numbers) == len(arguments):
        if operator == "?":
            return numbers[1] if numbers[0] else numbers[2]
        if len(numbers) == 1 and operator in UNARY:
            return UNARY[operator](*numbers) & MASK
        operation = ARITHMETIC.get(operator) or COMPARISONS.get(operator) or CHOICES.get(operator)
        if operation and len(numbers) == 2 and (numbers[1] or operator not in ("/", "%")):
            return operation(*numbers) & MASK
    return (operator, *arguments)


class Evaluator:
    """Evaluates at one point of a layout pass, which keeps the attributes up to date."""

    def __init__(self, graph: Graph, script: Script, options: Options, code_bit: int) -> None:
        self.graph = graph
        self.code_bit = code_bit  # To a script, a Thumb function's address is even.
        self.script = script
        self.options = options
        self.outputs = script.outputs()
        self.by_name = {section.name: section for section in reversed(self.outputs)}
        self.dot = 0
        self.section = ABSOLUTE
        self.place = ""
        self.header_size = 0
        self.uses_header_size = False
        self.assigned: dict[bytes, Value] = {}
        self.assigned_last_pass: dict[bytes, Value] = {}
        # Each symbol that the script assigns, and where an object defines it too, if one does.
        self.overridden: dict[bytes, tuple[SectionHandle, int] | None] = {}
        self.problems: list[Diagnostic] = []
        self.relro_start: int | None = None
        self.relro_end: int | None = None
        self.placed = 0  # The number of the last output section that this pass has finished.
        self.looked_ahead = False
        self.symbols_read: list[bytes] = []
        self.conditions: dict[tuple[str, Expression], bool] = {}  # How each `?` chose, by place.

    def problem(
        self, message: str, notes: list[str] | None = None, code: str = "script", about: bytes = b""
    ) -> Value:
        """Note a problem. It is `about` a word of the statement, at which the error will point."""
        problem = Diagnostic(code, message, place=self.place, notes=notes or (), word=show(about))
        self.problems.append(problem)
        return 0, None

    def address_of(self, expression: Expression, place: str) -> int:
        """Evaluate an attribute of a section, a region or a segment, which is never relative."""
        inside, self.section, self.place = self.section, ABSOLUTE, place
        value = address(self.evaluate(expression))
        self.section = inside
        return value

    def evaluate(self, expression: Expression) -> Value:
        if isinstance(expression, int):
            return self._plain(expression)
        if isinstance(expression, bytes):
            return self._here(self.dot) if expression == DOT else self._symbol(expression)
        operator = expression[0]
        if len(expression) == 2 and operator in UNARY:
            offset, base = self.evaluate(expression[1])
            return UNARY[operator](offset) & MASK, None if operator == "LOG2CEIL" else base
        if len(expression) == 3 and (
            operator in ARITHMETIC or operator in COMPARISONS or operator in CHOICES
        ):
            left, right = self.evaluate(expression[1]), self.evaluate(expression[2])
            return self._binary(operator, left, right)
        return FUNCTIONS[operator](self, *expression[1:])

    def _plain(self, number: int) -> Value:
        outside = self.section is ABSOLUTE and not self.script.sane_expressions
        return number, ABSOLUTE if outside else None

    def _here(self, place: int) -> Value:
        return (place - self.section.address) & MASK, self.section

    def _number(self, expression: Expression) -> int:
        return address(self.evaluate(expression))

    def _binary(self, operator: str, left_value: Value, right_value: Value) -> Value:
        (left, left_base), (right, right_base) = left_value, right_value
        if left_base and right_base and left_base is not right_base:
            left, right = address(left_value), address(right_value)
            left_base = right_base = ABSOLUTE
        if operator in COMPARISONS:
            return int(COMPARISONS[operator](left, right)), None
        if operator in CHOICES:
            return CHOICES[operator](left, right) & MASK, left_base or right_base
        if operator in ("/", "%") and not right:
            return self.problem("division by zero", about=operator.encode())
        result = ARITHMETIC[operator](left, right) & MASK
        return self._plain(result) if left_base is right_base else (result, left_base or right_base)

    def _definition(self, name: bytes) -> tuple[int, int] | None:
        """The output section's number and the address of a defined or copied symbol."""
        symbol = find_symbol(self.graph, name)
        if not symbol or not (symbol.defined or symbol.flags & kinds.NEEDS_COPY):
            return None
        place = self.overridden.get(name, (symbol.section, symbol.value))
        if not place or not place[0].live:
            return None
        code_bit = self.code_bit if symbol.type == elf.STT_FUNC else 0
        return place[0].output, place[0].address_of(place[1]) & ~code_bit

    def _symbol(self, name: bytes) -> Value:
        self.symbols_read.append(name)
        value = self.assigned.get(name)
        if value is None and (definition := self._definition(name)):
            number, place = definition
            base = self.outputs[number - 1] if number else ABSOLUTE
            value = (place - base.address) & MASK, base
            self.looked_ahead |= number > self.placed or name.startswith(b"__stop_")
        if value is None:
            self.looked_ahead = True
            value = self.assigned_last_pass.get(name)
        if value is None:
            message = f"undefined symbol {show(name)} in an expression"
            return self.problem(message, code="undefined-symbol", about=name)
        return self._plain(value[0]) if value[1] is ABSOLUTE else value

    def _output(self, name: bytes) -> OutputSection:
        section = self.by_name.get(name)
        if section is None and name == b"NEXT_SECTION":
            later = self.outputs[self.section.number or self.placed :]
            section = next(filter(lambda each: each.in_memory, later), NOTHING)
        if section is None:
            self.missing("output section", name, self.by_name)
            return NOTHING
        self.looked_ahead |= section.number > self.placed
        return section

    def region(self, name: bytes) -> Region | None:
        if name not in self.script.regions:
            self.missing("memory region", name, self.script.regions)
        return self.script.regions.get(name)

    def missing(self, what: str, name: bytes, known: Iterable[bytes]) -> None:
        near = suggest(show(name), map(show, known)) if len(self.problems) < MOST_HINTS else []
        self.problem(f"there is no {what} {show(name)}", near, about=name)

    def _origin(self, name: bytes) -> Value:
        return self._here(region.origin if (region := self.region(name)) else 0)

    def _length(self, name: bytes) -> Value:
        return region.length if (region := self.region(name)) else 0, None

    def _choose(self, condition: Expression, chosen: Expression, other: Expression) -> Value:
        read = len(self.symbols_read)
        holds = self.conditions[self.place, condition] = bool(self.evaluate(condition)[0])
        del self.symbols_read[read:]
        return self.evaluate(chosen if holds else other)

    def _align_dot(self, alignment: Expression) -> Value:
        return self._here(align_up(self.dot, self.evaluate(alignment)[0]))

    def check(self, condition: Expression, message: bytes) -> Value:
        value = self.evaluate(condition)
        return value if value[0] else self.problem(show(message), code="assertion")

    def _constant(self, name: bytes) -> Value:
        if name not in (b"MAXPAGESIZE", b"COMMONPAGESIZE"):
            return self.problem("the constants are MAXPAGESIZE and COMMONPAGESIZE", about=name)
        options = self.options
        return options.max_page_size if name == b"MAXPAGESIZE" else options.common_page_size, None

    def _defined(self, name: bytes) -> Value:
        if name in self.assigned or name in self.overridden:
            return int(name in self.assigned or self.overridden[name] is not None), None
        symbol = find_symbol(self.graph, name)
        return int(bool(symbol and symbol.state >= kinds.IMPORTED)), None

    def _header_size(self) -> Value:
        self.uses_header_size = True
        return self.header_size, None

    def _segment_start(self, name: bytes, default: Expression) -> Value:
        start = self.options.segment_starts.get(name)
        return self._here(self._number(default) if start is None else start)

    def _data_segment_align(self, page: Expression, _: Expression) -> Value:
        """Move to the next page but keep the offset in it, so that the file needs no padding."""
        size = max(self._number(page), 1)
        start = align_up(self.dot, size) + self.dot % size
        self.relro_start = start
        return self._here(start)

    def _data_segment_relro_end(self, margin: Expression, end: Expression) -> Value:
        """Only whole pages can be protected, so pad until `end + margin` is on a page boundary."""
        place, extra = self._number(end), self._number(margin)
        if not self.options.relro or self.relro_start in (None, place):
            return self._here(place)
        self.relro_end = align_up(place + extra, self.options.max_page_size)
        return self._here(self.relro_end - extra)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "?": Evaluator._choose,
    "ABSOLUTE": lambda self, value: (self._number(value), ABSOLUTE),
    "ADDR": lambda self, name: (0, self._output(name)),
    "ALIGN": Evaluator._align_dot,
    "ALIGNOF": lambda self, name: (self._output(name).alignment, None),
    "ASSERT": Evaluator.check,
    "BLOCK": Evaluator._align_dot,
    "CONSTANT": Evaluator._constant,
    "DATA_SEGMENT_ALIGN": Evaluator._data_segment_align,
    "DATA_SEGMENT_END": lambda self, value: self.evaluate(value),
    "DATA_SEGMENT_RELRO_END": Evaluator._data_segment_relro_end,
    "DEFINED": Evaluator._defined,
    "LENGTH": Evaluator._length,
    "LOADADDR": lambda self, name: (self._output(name).load_address, ABSOLUTE),
    "NEXT": lambda self, step: (align_up(self.dot, self._number(step)) & MASK, ABSOLUTE),
    "ORIGIN": Evaluator._origin,
    "SEGMENT_START": Evaluator._segment_start,
    "SIZEOF": lambda self, name: (self._output(name).size, None),
    "SIZEOF_HEADERS": Evaluator._header_size,
}
