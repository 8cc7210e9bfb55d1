"""Checking each list of callees in a fact against the addresses that can arrive at its calls.

A function that a list leaves out is added to the call graph. But the flow of addresses errs high,
and a plan's list is how its false cycles are broken, so none is added that would make a cycle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fitlink.diagnostics import error
from fitlink.stack.facts import PLAN, Fact
from fitlink.stack.frames.values import members
from fitlink.stack.graph import CallGraph, Edge, Node
from fitlink.stack.report import show_name

# Functions of a C library that call their argument, and do not keep it.
ONLY_CALLING = ("qsort", "qsort_r", "bsearch", "_fwalk", "_fwalk_reent", "_fwalk_sglue")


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
        self.checks_libraries = False
        # The program's callbacks that a library calls, and that call the library again.
        self.reentering: set[int] = set()

    def add(self) -> None:
        """Check the nodes that the graph has gained."""
        found: list[Omission] = []
        if not self.checks_libraries and self.library_may_hide_callback():
            self.checks_libraries = True
            self.checked.clear()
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

    def library_may_hide_callback(self) -> bool:
        """Following addresses through a C library takes seconds, and is needless if each callback
        cannot get there or is unexplained. The search for handlers counts those that are."""
        graph, pointers, program = self.graph, self.graph.pointers, self.graph.program
        if pointers.has_indirect_calls or any(one.source == PLAN for one in graph.applied_facts):
            return True
        constructors = list(program.start_up_arrays())
        explained = {*graph.traced, *self.hooks, *pointers.roots, *pointers.tasks}
        explained.update(pointers.functions_in(constructors))
        callbacks = {one for one in explained & pointers.address_taken if not self.is_librarys(one)}
        kept = {
            start
            for place, start in program.pointers.items()
            if place not in program.vectors
            and not any(array.start <= place < array.end for array in constructors)
        }
        return any(
            not callbacks.isdisjoint(one) for one in (kept, *map(self.kept_by, pointers.live))
        )

    def kept_by(self, start: int) -> set[int]:
        """The addresses that a function forms, less those that it only lends to be called."""
        summary, facts = self.graph.source[start], self.facts
        callers = {one for name in ONLY_CALLING for one in facts.find(name)}
        lent, kept = set[int | None](), {function for function, _ in summary.stored_functions}
        for site in summary.sites:
            values = (one for value in site.arguments for one in members(value))
            passed = self.graph.pointers.functions_among(v for v in values if isinstance(v, int))
            callee = site.target if isinstance(site.target, int) else -1
            is_lent = callee in callers and facts.may_be_in_c_library(callee)
            (lent if is_lent else kept).update(passed)
        formed = self.graph.pointers.functions_among(summary.constants)
        return {one for one in formed if one in kept or one not in lent}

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
            if fact.source != PLAN and not self.checks_libraries:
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
