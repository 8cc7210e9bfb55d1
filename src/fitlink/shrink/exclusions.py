"""The sections that the options or the script ask to have left as they are."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.diagnostics import show, warning
from fitlink.model import kinds
from fitlink.model.handles import find_symbol, sections_of, symbols_of
from fitlink.model.patterns import matches
from fitlink.model.statements import Assignment, flatten
from fitlink.native.host import normalize_glob
from fitlink.script.evaluator import symbols_in

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.symbols.linker_symbols import Declarations


def excluded_sections(inputs: Inputs, outcome: Outcome) -> set[int]:
    """A pattern names a section by its own name, by a symbol in it, or by its file."""
    patterns = inputs.options.shrink_exclusions
    names = list(_names(inputs)) if patterns else []
    excluded: set[int] = set()
    for pattern in patterns:
        glob = normalize_glob(pattern)
        found = {section for name, section in names if matches(glob, name)}
        if not found:
            message = f"--shrink-exclude: no symbol, section or file matches {show(pattern)}"
            outcome.add([warning("shrink-exclude", message)])
        excluded |= found
    return excluded


def measured_sections(inputs: Inputs, declarations: Declarations) -> set[int]:
    """Those whose symbols a script computes with. A mere `a = b` follows b wherever it goes."""
    formulas = [each for each in declarations.evaluated if not isinstance(each, bytes)]
    pending = [name for formula in formulas for name in symbols_in(formula)]
    aliases: dict[bytes, list[bytes]] = {}
    for each in flatten(inputs.script.statements):
        if isinstance(each, Assignment) and isinstance(each.value, bytes):
            aliases.setdefault(each.name, []).append(each.value)
    # A script that redefines a symbol may have read its old place, which is no longer a symbol's.
    sections = {place[0].id for place in declarations.overridden.values() if place}
    while pending:
        name = pending.pop()
        pending += aliases.pop(name, ())
        if symbol := find_symbol(inputs.graph, name):
            sections.add(symbol.section.id)
    return sections


def _names(inputs: Inputs) -> Iterator[tuple[bytes, int]]:
    for file in inputs.objects:
        labels = {file.path, file.path.rpartition(b"/")[2], file.member} - {b""}
        for section in sections_of(inputs.graph, file):
            yield from ((name, section.id) for name in (section.name, *labels))
        for symbol in symbols_of(inputs.graph, file):
            if symbol.section.id >= kinds.FIRST_SECTION:
                yield symbol.name, symbol.section.id
