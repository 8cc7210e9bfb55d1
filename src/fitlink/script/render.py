"""Writing statements back as a script, which is how --verbose shows the default layout."""

from __future__ import annotations

from fitlink.diagnostics import show
from fitlink.model.statements import Assignment, OutputSection, Rule, Selector
from fitlink.script.expression_parser import PRECEDENCE
from fitlink.script.section_parser import SORTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from fitlink.model.statements import Command, Expression, Statement

SORT_KEYWORDS = {order: keyword.decode() for keyword, order in SORTS.items()}


def render_sections(statements: Sequence[Statement]) -> str:
    """Covers what the linker's own layouts use: assignments, output sections and rules."""
    return "\n".join(["SECTIONS", *_block(statements)]) + "\n"


def _block(statements: Sequence[Statement | Command]) -> Iterator[str]:
    yield "{"
    for statement in statements:
        yield from ("  " + line for line in _lines(statement))
    yield "}"


def _lines(statement: Statement | Command) -> Iterator[str]:
    if isinstance(statement, OutputSection):
        start = "" if statement.start is None else f" {render_expression(statement.start)}"
        yield f"{show(statement.name) + start:<15} :"  # PyTorch finds .text by GNU ld's spacing.
        yield from _block(statement.commands)
    elif isinstance(statement, Assignment):
        text = f"{show(statement.name)} = {render_expression(statement.value)}"
        wrapper = "_".join(["PROVIDE"] * statement.provide + ["HIDDEN"] * statement.hidden)
        yield f"{wrapper} ({text});" if wrapper else f"{text};"
    elif isinstance(statement, Rule):
        yield f"KEEP ({render_rule(statement)})" if statement.keep else render_rule(statement)
    else:
        raise TypeError(statement)


def render_rule(rule: Rule) -> str:
    return f"{show(rule.file)}({' '.join(map(_selector, rule.selectors))})"


def _selector(selector: Selector) -> str:
    text = show(selector.glob)
    if selector.excluded:
        text = f"EXCLUDE_FILE ({show(b' '.join(selector.excluded))}) {text}"
    for order in reversed(selector.sort):
        text = f"{SORT_KEYWORDS[order]}({text})"
    return text


def render_expression(expression: Expression) -> str:
    if isinstance(expression, int):
        return hex(expression) if expression > 9 else str(expression)
    if isinstance(expression, bytes):
        return show(expression)
    operator, arguments = expression[0], [render_expression(part) for part in expression[1:]]
    if operator == "SEGMENT_START":
        arguments[0] = f'"{arguments[0]}"'
    if operator == "?":
        return "({} ? {} : {})".format(*arguments)
    if operator in PRECEDENCE and len(arguments) == 2:
        return f"({arguments[0]} {operator} {arguments[1]})"
    return f"{operator} ({', '.join(arguments)})" if arguments else str(operator)
