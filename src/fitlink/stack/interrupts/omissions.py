"""Checking each list of callees in a fact against the addresses that can arrive at its calls.

A function that a list leaves out is added to the call graph. But the flow of addresses errs high,
and a plan's list is how its false cycles are broken, so none is added that would make a cycle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fitlink.diagnostics import error
from fitlink.stack.facts import PLAN, Fact
from fitlink.stack.graph import CallGraph, Edge, Node
from fitlink.stack.report import show_name


class Omission(NamedTuple):
    node: Node
    depth: int
    fact: Fact[Sequence[str]]
    callees: list[Node]


class Omissions:
    def __init__(self, graph: CallGraph) -> None:
        self.graph, self.facts = graph, graph.facts
        self.hooks = graph.facts.named_callees()
        self.checked: set[Node] = set()
        # The program's callbacks that a library calls, and that call the library again.
        self.reentering: set[int] = set()

    def add(self) -> None:
        """Check the nodes that the graph has gained."""
        found: list[Omission] = []
        while fresh := [node for node in self.nodes() if node not in self.checked]:
            self.checked.update(fresh)
            found += (omission for node in fresh for omission in self.omitted_by(node))
        callers: dict[Node, list[Node]] = {}
        for node in (*self.nodes(), *self.graph.groups.values()) if found else ():
            for edge in node.edges:
                callers.setdefault(edge.callee, []).append(node)
        for node, depth, fact, callees in found:
            above = ancestors(node, callers)
            for callee in callees:
                assert callee.start is not None
                if callee not in above:
                    node.edges.append(Edge(depth, callee))
                    callers.setdefault(callee, []).append(node)
                    self.graph.traced.add(callee.start)
                    text = f"{node.name} may also call {callee.name}, which a fact leaves out"
                    node.assumptions.append(text)
                elif fact.source != PLAN:
                    self.reentering.add(callee.start)

    def nodes(self) -> list[Node]:
        return [node for nodes in self.graph.nodes.values() for node in nodes.values()]

    def omitted_by(self, node: Node) -> Iterator[Omission]:
        graph, facts = self.graph, self.facts
        if node.start is None or not node.has_open_call:
            return
        for site in graph.source[node.start].sites:
            owner = graph.program.code.at(site.address)
            caller = owner.start if owner and owner.start in facts.calls else node.start
            if isinstance(site.target, int) or not (fact := facts.calls.get(caller)):
                continue
            flow = graph.pointers.flow
            if not (traced := flow and flow.targets(node.start, node.copies(), site.address)):
                continue
            counted = {edge.callee.start for edge in node.edges if edge.depth >= site.depth}
            listed = graph.pointers.named(fact.value)
            missing = traced.functions - counted - listed - graph.pointers.never_called
            missing -= facts.barred.get(caller, {}).keys()
            if fact.source != PLAN:
                missing = frozenset(one for one in missing if not self.is_librarys(one))
            elif missing and listed and listed.isdisjoint(graph.pointers.mentioned):
                raise self.contradiction(caller, fact, min(missing))
            if missing:
                yield Omission(node, site.depth, fact, [graph.root(one) for one in sorted(missing)])

    def is_librarys(self, start: int) -> bool:
        """A library's facts are right about its own functions."""
        is_hook = start in self.hooks and self.facts.may_be_in_c_library(start)
        return is_hook or self.facts.is_in_c_library(start)

    def contradiction(self, caller: int, fact: Fact[Sequence[str]], callee: int) -> Exception:
        name, other = (show_name(self.graph.program.name_at(one)) for one in (caller, callee))
        return error(
            "fact-contradicted",
            f"stack.calls: {name} may call {other} through a pointer, and none that is listed",
            notes=[f"no code takes the address of {', '.join(fact.value)}"],
            name=name,
        )


def ancestors(node: Node, callers: dict[Node, list[Node]]) -> set[Node]:
    found, pending = {node}, [node]
    while pending:
        fresh = set(callers.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found
