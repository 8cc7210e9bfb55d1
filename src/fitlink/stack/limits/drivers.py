"""An SDK's calls of its output drivers, which look like recursion when they cannot be traced.

A driver leads back to the output only as it panics, so few of those calls are under way at once.
That is checked, since a program may register a driver of its own that prints.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from fitlink.stack.depth import reach
from fitlink.stack.facts import Fact
from fitlink.stack.frames.summary import Site
from fitlink.stack.frames.values import Argument, members
from fitlink.stack.limits.arguments import constant_arguments
from fitlink.stack.program import Extent

if TYPE_CHECKING:
    from fitlink.stack.graph import CallGraph
    from fitlink.stack.pointers import Pointers


class Drivers(NamedTuple):
    """The table `drivers` in an SDK's file, with its functions as addresses."""

    source: str
    nesting: int
    uses_lto: bool  # A registrar that is missing may have been inlined.
    callers: set[int]
    registrars: set[int]
    fatal: set[int]


def limit_driver_calls(graph: CallGraph, drivers: Drivers) -> bool:
    """Whether the graph has changed."""
    if may_print(graph, drivers):
        return False
    most, source = drivers.nesting, drivers.source
    for start in sorted(drivers.callers):
        for node in graph.nodes.get(start, {}).values():
            edges, node.edges = node.edges, []
            for edge in edges:
                if edge in node.through_pointers:
                    graph.add_limited(node, edge, Fact(most, ""), source)
                else:
                    node.edges.append(edge)
            if node.through_pointers:
                text = f"an output driver does not fail again as it reports a failure ({source})"
                node.assumptions.append(text)
    return True


def may_print(graph: CallGraph, drivers: Drivers) -> bool:
    is_used = not graph.pointers.live.isdisjoint(drivers.registrars)
    if not (is_used or drivers.uses_lto):
        return False
    starts = operations(graph.pointers, drivers.registrars)
    nodes = (node for start in starts for node in graph.nodes.get(start, {}).values())
    beneath = (reach(node, lambda one: one.start not in drivers.fatal) for node in nodes)
    return any(one.start in drivers.callers for found in beneath for one in found)


def operations(pointers: Pointers, registrars: set[int]) -> set[int]:
    """What a registered structure starts out with, and what any code that handles it names."""
    if not (found := registered(pointers, registrars)):
        return pointers.address_taken
    structures, handlers = found
    object_at = pointers.program.objects.at
    pending = [
        start
        for start in pointers.live
        if not structures.isdisjoint(map(object_at, pointers.source[start].constants))
    ]
    while pending:
        handlers.add(start := pending.pop())
        sites = pointers.source[start].sites
        given = {site.target for site in sites if may_pass(pointers, site, structures)}
        pending += (one for one in given - handlers if isinstance(one, int))
    constants = {value for start in handlers for value in pointers.source[start].constants}
    tables = structures.union(filter(None, map(object_at, constants)))
    return {*pointers.functions_in(tables), *pointers.functions_among(constants)}


def may_pass(pointers: Pointers, site: Site, structures: Collection[Extent]) -> bool:
    """An argument that is handed on may be such a structure."""
    values = (value for argument in site.arguments for value in members(argument))
    object_at = pointers.program.objects.at
    return any(
        object_at(one) in structures if isinstance(one, int) else isinstance(one, Argument)
        for one in values
    )


def registered(pointers: Pointers, registrars: set[int]) -> tuple[set[Extent], set[int]] | None:
    """The variables that are registered, and the functions that hand them on. None if a structure
    is not a variable, or if there is none to be seen."""
    addresses, forwarders = constant_arguments(pointers, registrars, 0)
    structures = set(map(pointers.program.objects.at, addresses))
    if not structures or None in structures:
        return None
    return set(filter(None, structures)), forwarders
