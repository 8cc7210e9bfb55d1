"""--undefined-glob: asking for every name that matches, once all archives have offered theirs."""

import cython
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import name_of
from cython.cimports.fitlink.model.patterns import PatternSet
from cython.cimports.fitlink.passes.inputs.resolve import Resolver

from fitlink.diagnostics import error, show


def require_matching(resolver: Resolver, globs: list[bytes]) -> list[bytes]:
    """Return the names, which are then treated as if -u had given them."""
    graph = resolver.graph
    patterns: PatternSet = PatternSet(graph.arena)
    for glob in globs:
        if b"[" in glob and b"]" not in glob:
            raise error("bad-option", f"the [ in --undefined-glob={show(glob)} is never closed")
        patterns.add(glob)
    names = []
    for number in range(1, graph.symbol_count):
        symbol = graph.symbols + number
        is_offered: cython.bint = symbol.offer and symbol.state < kinds.IMPORTED
        if (is_offered or symbol.state >= kinds.COMMON) and patterns.first_match(
            symbol.name, symbol.name_size, cython.NULL
        ):
            names.append(name_of(symbol))
    for name in names:
        resolver.require(name)
    return names
