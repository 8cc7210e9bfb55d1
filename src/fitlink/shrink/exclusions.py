"""The sections that --shrink-exclude names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.diagnostics import show, warning
from fitlink.model import kinds
from fitlink.model.handles import sections_of, symbols_of
from fitlink.model.patterns import matches

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs


def excluded_sections(inputs: Inputs, outcome: Outcome) -> set[int]:
    """A pattern names a section by its own name, by a symbol in it, or by its file."""
    patterns = inputs.options.shrink_exclusions
    names = list(_names(inputs)) if patterns else []
    excluded: set[int] = set()
    for pattern in patterns:
        found = {section for name, section in names if matches(pattern, name)}
        if not found:
            message = f"--shrink-exclude: no symbol, section or file matches {show(pattern)}"
            outcome.add([warning("shrink-exclude", message)])
        excluded |= found
    return excluded


def _names(inputs: Inputs) -> Iterator[tuple[bytes, int]]:
    for file in inputs.objects:
        labels = {file.path, file.path.rpartition(b"/")[2], file.member} - {b""}
        for section in sections_of(inputs.graph, file):
            yield from ((name, section.id) for name in (section.name, *labels))
        for symbol in symbols_of(inputs.graph, file):
            if symbol.section.id >= kinds.FIRST_SECTION:
                yield symbol.name, symbol.section.id
