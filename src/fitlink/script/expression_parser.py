"""Reading expressions, which have C's operators and precedence, and assignments."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.model.statements import Assertion, Assignment
from cython.cimports.fitlink.script.scanner import Scanner

from fitlink.diagnostics import show, suggest
from fitlink.model.statements import DOT
from fitlink.script.evaluator import folded
from fitlink.script.scanner import PATTERN, REGION, SECTION, SYMBOL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.statements import Expression

DEEPEST = 200

# Longer operators come before those that they begin with.
# fmt: off
PRECEDENCE = {
    "||": 1, "&&": 2, "==": 6, "!=": 6, "<<": 8, ">>": 8, "<=": 7, ">=": 7, "<": 7, ">": 7,
    "|": 3, "^": 4, "&": 5, "+": 9, "-": 9, "*": 10, "/": 10, "%": 10,
}
# The arguments of each function: an Expression, or the name of a Section, Region or sYmbol.
FUNCTIONS = {
    "ABSOLUTE": "e", "ADDR": "s", "ALIGN": "e", "ALIGNOF": "s", "ASSERT": "ey", "BLOCK": "e",
    "CONSTANT": "y", "DATA_SEGMENT_ALIGN": "ee", "DATA_SEGMENT_END": "e",
    "DATA_SEGMENT_RELRO_END": "ee", "DEFINED": "y", "LENGTH": "r", "LOADADDR": "s",
    "LOG2CEIL": "e", "MAX": "ee", "MIN": "ee", "NEXT": "e", "ORIGIN": "r", "SEGMENT_START": "se",
    "SIZEOF": "s",
}
# fmt: on
NAME_LETTERS = {"s": SECTION, "r": REGION, "y": SYMBOL}
ASSIGNMENTS = (b"+=", b"-=", b"*=", b"/=", b"<<=", b">>=", b"&=", b"|=", b"^=")
WRAPPERS = (b"PROVIDE", b"PROVIDE_HIDDEN", b"HIDDEN")
SECTION_TYPES = (b"NOLOAD", b"READONLY", b"TYPE", b"INFO", b"COPY", b"DSECT", b"OVERLAY")
SCALES = {b"k": 1 << 10, b"m": 1 << 20}
BASES = {b"h": 16, b"x": 16, b"o": 8, b"b": 2, b"d": 10}
OPERATORS = [(operator.encode(), operator) for operator in PRECEDENCE]


def read_expression(scanner: Scanner, depth: int = 0) -> Expression:
    condition = _binary(scanner, 1, depth)
    if not scanner.accept(b"?"):
        return condition
    chosen = read_expression(scanner, depth + 1)
    scanner.expect(b":")
    return folded("?", condition, chosen, read_expression(scanner, depth + 1))


def read_argument(scanner: Scanner) -> Expression:
    """An expression in parentheses."""
    scanner.expect(b"(")
    expression = read_expression(scanner)
    scanner.expect(b")")
    return expression


def read_statement(scanner: Scanner) -> Assignment | Assertion | None:
    """Read an assignment or an ASSERT, if one comes next."""
    start, place = scanner.mark(), scanner.place()
    if scanner.accept_word(b"ASSERT"):
        scanner.expect(b"(")
        condition = read_expression(scanner)
        scanner.expect(b",")
        message = scanner.word(PATTERN, "a message")
        scanner.expect(b")")
        return Assertion(condition, message, place)
    assignment = read_assignment(scanner)
    if assignment and assignment.name == DOT and assignment.provide:
        raise scanner.error_at(start, "the location counter cannot be provided")
    if assignment and not scanner.accept(b","):
        scanner.expect(b";")
    return assignment


@cython.ccall
def read_assignment(scanner: Scanner) -> Assignment | None:
    """Read an assignment, without its semicolon, if one comes next."""
    start, place = scanner.mark(), scanner.place()
    name = scanner.word(SYMBOL) if scanner.sees(b'"') else scanner.bare_word(SYMBOL)
    if name in WRAPPERS and scanner.accept(b"("):
        symbol = scanner.word(SYMBOL, "a symbol")
        scanner.expect(b"=")
        value = read_expression(scanner)
        scanner.expect(b")")
        provide, hidden = name.startswith(b"PROVIDE"), name.endswith(b"HIDDEN")
        return Assignment(symbol, value, place, provide=provide, hidden=hidden)
    if name and scanner.skip() in b"=+-*/<>&|^":
        if scanner.accept(b"="):
            return Assignment(name, read_expression(scanner), place)
        for operator in ASSIGNMENTS:
            if scanner.accept(operator):
                value = operator[:-1].decode(), name, read_expression(scanner)
                return Assignment(name, value, place)
    scanner.rewind(start)
    return None


@cython.cfunc
def _binary(scanner: Scanner, weakest: int, depth: int) -> Expression:
    left = read_operand(scanner, depth)
    while (operator := next_operator(scanner)) and PRECEDENCE[operator] >= weakest:
        scanner.expect(operator.encode())
        depth += not isinstance(left, int)
        left = folded(operator, left, _binary(scanner, PRECEDENCE[operator] + 1, depth))
    return left


def next_operator(scanner: Scanner) -> str | None:
    if scanner.sees(b")") or scanner.sees(b";") or scanner.sees(b"/DISCARD/"):
        return None
    for text, operator in OPERATORS:
        if scanner.sees(text):
            return operator
    return None


def read_operand(scanner: Scanner, depth: int = 0) -> Expression:
    start = scanner.mark()
    if depth > DEEPEST:
        raise scanner.error_here(f"this expression is nested more than {DEEPEST} deep")
    if scanner.sees(b'"'):
        return scanner.word(SYMBOL)
    word = scanner.bare_word(SYMBOL)
    if not word:
        return _prefixed(scanner, depth + 1)
    if word[:1].isdigit() or (word.startswith(b"$") and is_hexadecimal(word[1:])):
        try:
            number = _number(word.lower())
        except ValueError:
            raise scanner.error_at(start, f"{show(word[:60])} is not a number") from None
        if number >> 64:
            raise scanner.error_at(start, "this number does not fit in 64 bits")
        return number
    if word in (b"SIZEOF_HEADERS", b"sizeof_headers"):
        return ("SIZEOF_HEADERS",)
    name = show(word)
    if name in FUNCTIONS and scanner.accept(b"("):
        return _call(scanner, name, depth + 1)
    if scanner.sees(b"(") and not sees_section_type(scanner):
        raise scanner.error_at(start, f"there is no function {name}", suggest(name, FUNCTIONS))
    return word


def sees_section_type(scanner: Scanner) -> bool:
    """Whether `(NOLOAD)` or its like comes next, as it may after a section's name or address."""
    start = scanner.mark()
    if not scanner.accept(b"("):
        return False
    word = scanner.bare_word(SYMBOL)
    found = word in SECTION_TYPES or (word == b"" and scanner.sees(b")"))
    scanner.rewind(start)
    return bool(found)


@cython.cfunc
def _prefixed(scanner: Scanner, depth: int) -> Expression:
    if scanner.accept(b"("):
        inner = read_expression(scanner, depth)
        scanner.expect(b")")
        return inner
    if scanner.accept(b"+"):
        return read_operand(scanner, depth)
    for sign in "-!~":
        if scanner.accept(sign.encode()):
            return folded(sign, read_operand(scanner, depth))
    raise scanner.unexpected("an expression")


@cython.cfunc
def _call(scanner: Scanner, function: str, depth: int) -> Expression:
    arguments: list[Expression] = []
    for kind in FUNCTIONS[function]:
        if arguments:
            scanner.expect(b",")
        arguments.append(
            read_expression(scanner, depth) if kind == "e" else scanner.word(NAME_LETTERS[kind])
        )
    if function == "ALIGN" and scanner.accept(b","):
        arguments.append(read_expression(scanner, depth))
    scanner.expect(b")")
    return folded(function, *arguments)


def is_hexadecimal(digits: bytes) -> bool:
    return bool(digits) and not digits.strip(b"0123456789abcdefABCDEF")


@cython.cfunc
def _number(word: bytes) -> int:
    if b"_" in word:
        raise ValueError(word)
    scale = SCALES.get(word[-1:], 1)
    digits = word[:-1] if scale > 1 else word
    if digits.startswith((b"0x", b"$")):
        return int(digits.removeprefix(b"$"), 16) * scale
    if digits[-1:] in BASES:
        return int(digits[:-1], BASES[digits[-1:]]) * scale
    return int(digits, 8 if digits.startswith(b"0") else 10) * scale
