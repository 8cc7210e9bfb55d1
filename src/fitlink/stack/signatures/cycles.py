"""Breaking the cycles that come only from letting an untraced call reach any function.

C programs cast their callbacks, so a type rules nothing out. A call reaches the functions of its
pointer's type as often as it likes, and every other through a gate that a chain passes once.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from fitlink.stack.depth import ChainSearch
from fitlink.stack.facts import Fact
from fitlink.stack.graph import CallGraph, Edge, Node
from fitlink.stack.pointers import ANY

if TYPE_CHECKING:
    from fitlink.stack.signatures.matching import Signatures, Types

ONE_CAST = "at most one call that is under way leads to a function of another type than its pointer"


def narrow_by_types(graph: CallGraph, search: ChainSearch) -> bool:
    """Whether the graph may have changed. DWARF is read only for a guess that is on a cycle."""
    anything = graph.groups.get((ANY,))
    if anything is None or anything not in search.recursive or not graph.pointers.types:
        return False
    narrowing = Narrowing(graph.pointers.types, anything)
    for node in search.unlimited_cycles[anything]:
        if node.start is not None and not node.has_listed_call:
            narrowing.narrow(node, node.start)
    return True


class Narrowing:
    def __init__(self, types: Types, anything: Node) -> None:
        self.types, self.anything, self.gate = types, anything, Node("")
        self.gate.limit, self.gate.counted_as = Fact(1, ""), ONE_CAST
        self.gate.edges, self.gate.assumptions = [Edge(0, anything)], [ONE_CAST]
        self.group = cache(self.new_group)

    def new_group(self, call: Signatures) -> Node:
        group, edges = Node(""), self.anything.edges
        group.edges = [edge for edge in edges if self.types.may_fit(call, edge.callee.start)]
        return group

    def narrow(self, node: Node, start: int) -> None:
        typed, untyped = set[Edge](), set[Edge]()
        for number, guess in enumerate(node.guesses):
            if guess.callees != [self.anything]:
                continue
            call = self.types.of_call(start, guess.address)
            (typed if call else untyped).add(Edge(guess.depth, self.anything))
            if call:
                node.guesses[number] = guess._replace(callees=[self.group(call)])
                edges = [Edge(guess.depth, self.group(call)), Edge(guess.depth, self.gate)]
                node.edges += [edge for edge in edges if edge not in node.edges]
                node.through_pointers.update(edges)
        replaced = typed - untyped
        node.edges = [edge for edge in node.edges if edge not in replaced]
