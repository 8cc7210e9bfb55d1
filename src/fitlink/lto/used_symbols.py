"""The symbols that something other than code uses, and that a compiler must therefore keep."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from fitlink.model.statements import Assignment, flatten
from fitlink.passes.symbols.entry import DEFAULT_ENTRY
from fitlink.passes.symbols.exports import assign_versions, decide_exports, is_exact
from fitlink.script.evaluator import script_references

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.statements import Expression, Script, Statement
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.plan import PlanSource


def mark_exports(inputs: Inputs) -> None:
    options = inputs.options
    # The real link checks what is defined, once all of it is.
    assign_versions(inputs.resolver, inputs.versions(), options.replace(undefined_version=True))
    dynamic = options.position_independent or bool(inputs.libraries.named)
    # Bytecode does not say which of its symbols are variables, so any of them may be exported.
    options = options.replace(export_dynamic=options.export_dynamic or options.dynamic_data)
    decide_exports(inputs.graph, options, inputs.listed_symbols(), dynamic)


def overridden_symbols(script: Script) -> list[bytes]:
    """What a script or --defsym defines, whether or not an object does."""
    statements = flatten(all_statements(script))
    return [each.name for each in statements if isinstance(each, Assignment) and not each.provide]


def named_symbols(inputs: Inputs) -> Iterator[bytes]:
    """What options, scripts and the plan ask for by name."""
    options, script = inputs.options, inputs.script
    yield from [options.entry or script.entry or DEFAULT_ENTRY, options.init, options.fini]
    yield from [*options.undefined, *options.required, *script.externs]
    for name in options.wrapped:
        yield from [name, b"__wrap_" + name]
    for version in inputs.versions():
        yield from (pattern[0] for pattern in version.exported if is_exact(pattern))
    if options.plan is not None:
        yield from planned_symbols(options.plan)
    statements = all_statements(script)
    yield from script_references(statements)
    for statement in flatten(statements):
        if isinstance(statement, Assignment):
            yield from names_in(statement.value)
    for region in script.regions.values():
        yield from names_in(("+", region.origin_expression, region.length_expression))


def all_statements(script: Script) -> list[Statement]:
    inserted = [each for insertion in script.insertions for each in insertion.statements]
    return [*script.statements, *inserted, *script.overwrites]


def planned_symbols(plan: PlanSource | bytes) -> Iterator[bytes]:
    from fitlink.plan import load_plan

    loaded = load_plan(os.fsdecode(plan) if isinstance(plan, bytes) else plan)
    for name, checksum in loaded.checksum.items():
        places = (each for each in (name, checksum.start, checksum.end) if isinstance(each, str))
        yield from (os.fsencode(place.partition("+")[0]) for place in places)
    if stack := loaded.stack:
        tables = [stack.calls, stack.recursion, stack.frames, stack.priorities]
        for names in [stack.entries, *tables, *stack.calls.values()]:
            yield from map(os.fsencode, names)


def names_in(expression: Expression) -> Iterator[bytes]:
    """Unlike `symbols_in`, this looks inside DEFINED too."""
    if isinstance(expression, tuple):
        for operand in expression[1:]:
            yield from names_in(operand)
    elif isinstance(expression, bytes):
        yield expression
