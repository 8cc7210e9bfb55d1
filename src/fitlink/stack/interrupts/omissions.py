"""Checking each list of callees in a fact against the addresses that can arrive at its calls.

A function that a list leaves out is added to the call graph. If that makes a cycle, then what
clearly arrives needs a limit. Anything else may well be a false cycle, which the list was written
to break, so that function is counted once more instead.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from fitlink.diagnostics import error
from fitlink.stack.depth import components
from fitlink.stack.facts import C_LIBRARIES, CXX_RUNTIME, PLAN, Fact
from fitlink.stack.graph import CallGraph, Edge, Node
from fitlink.stack.report import show_name

# Functions of a C library that call their argument, and do not keep it.
ONLY_CALLING = ("qsort", "qsort_r", "bsearch", "_fwalk", "_fwalk_reent", "_fwalk_sglue")
STREAM_VARIABLES = ("_impure_ptr", "_global_impure_ptr", "_impure_data", "impure_data", "__sf")
STREAM_FUNCTIONS = ("_f*open*_r", "_open_*stream_r", "_tmpfile_r", "__getreent")
RESERVED = re.compile(r"__|_[a-z]\w*_r\b|(raise|signal|exit|abort)$")


class Omission(NamedTuple):
    node: Node
    depth: int
    callees: list[Node]
    is_traced: bool
    is_clean: bool = False


class Omissions:
    def __init__(self, graph: CallGraph, handlers: Iterable[int]) -> None:
        self.graph, self.facts = graph, graph.facts
        self.hooks = graph.facts.named_callees()
        self.accounted = {*self.hooks, *handlers}
        self.checked: set[Node] = set()
        self.checks_libraries = False
        # The program's callbacks that a list may leave out, and that lead back to its function.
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
        for node in components(self.nodes(), self.firm_edges) if found else ():
            for edge in self.firm_edges(node):
                callers.setdefault(edge.callee, []).append(node)
        above = cache(lambda node: ancestors(node, callers))
        for omission in found:
            self.add_omission(omission, above(omission.node))

    def firm_edges(self, node: Node) -> list[Edge]:
        return [edge for edge in node.edges if edge.callee.counted_as is not node]

    def add_omission(self, omission: Omission, above: set[int | None]) -> None:
        node, depth, callees, is_traced, is_clean = omission
        for callee in callees:
            assert callee.start is not None
            # What a plan lists elsewhere, or a vector holds, may have been mixed in from there.
            is_certain = is_clean and callee.start not in self.accounted
            if callee.start in above and not is_certain:
                self.reentering.add(callee.start)
                continue
            if is_certain:
                node.edges.append(Edge(depth, callee))
            else:
                self.add_once(node, depth, [callee])
            if is_traced:
                self.graph.traced.add(callee.start)
                text = f"{node.name} may also call {callee.name}, which a fact leaves out"
                node.assumptions.append(text)

    def add_once(self, node: Node, depth: int, callees: list[Node]) -> None:
        """Such calls may still make a cycle with each other, and no chain goes round it."""
        for callee in callees:
            self.graph.add_limited(node, Edge(depth, callee), Fact(1, ""), node)

    def library_may_hide_callback(self) -> bool:
        """Following addresses through a C library takes seconds, and is needless if each callback
        cannot get there or is unexplained. The search for handlers counts those that are."""
        graph, pointers, program = self.graph, self.graph.pointers, self.graph.program
        if pointers.has_indirect_calls or any(one.source == PLAN for one in graph.applied_facts):
            return True
        constructors = list(program.start_up_arrays())
        explained = {*graph.traced, *self.hooks, *pointers.roots, *pointers.tasks}
        explained.update(pointers.functions_in(constructors))
        explained &= pointers.address_taken
        callbacks = {one for one in explained if not self.is_library_code(one)}
        return bool(callbacks) and not callbacks.isdisjoint(self.kept)

    @cached_property
    def kept(self) -> set[int]:
        return self.kept_in_data().union(*map(self.kept_by, self.graph.pointers.live))

    @cached_property
    def borrowers(self) -> set[int]:
        named = (one for name in ONLY_CALLING for one in self.facts.find(name))
        return set(filter(self.facts.may_be_in_c_library, named))

    def kept_by(self, start: int) -> set[int]:
        """The addresses that a function forms, less those that it only lends to be called."""
        summary, pointers, borrowers = self.graph.source[start], self.graph.pointers, self.borrowers
        formed = set(pointers.functions_among(summary.constants))
        if borrowers.isdisjoint(summary.direct_callees()):
            return formed
        own = (one for one in formed if not self.is_library_code(one))
        return {one for one in own if not pointers.only_lends(start, one, borrowers)}

    @cached_property
    def callbacks(self) -> list[int]:
        """What the program may have given a library as a hook."""
        pointers, program = self.graph.pointers, self.graph.program
        found = self.kept & pointers.address_taken - {*pointers.roots, *pointers.tasks}
        found -= program.outside.keys()
        return sorted(one for one in found if not self.is_library_code(one))

    @cached_property
    def has_streams(self) -> bool:
        """Whether the program's own code can get at one of newlib's streams, to give it a hook."""
        graph, facts, program = self.graph, self.facts, self.graph.program
        state = {one.start for one in program.objects.all if one.name in STREAM_VARIABLES}
        if any(map(facts.find, STREAM_FUNCTIONS)) or not state:
            return True
        from fitlink.stack.flow.library import find_known

        known = find_known(facts, graph.source).behaviours
        for start in graph.pointers.live:
            named = filter(None, map(program.objects.at, graph.source[start].constants))
            if state.isdisjoint(one.start for one in named) or facts.is_in_c_library(start):
                continue
            if program.provenance or not (start in known or RESERVED.match(program.name_at(start))):
                return True
        return False

    def kept_in_data(self) -> set[int]:
        program = self.graph.program
        constructors = list(program.start_up_arrays())
        return {
            start
            for place, start in program.pointers.items()
            if place not in program.vectors
            and not any(array.start <= place < array.end for array in constructors)
        }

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
            if fact.source == CXX_RUNTIME or not (fact.source == PLAN or self.checks_libraries):
                continue
            flow = graph.pointers.flow
            if not (traced := flow and flow.targets(node.start, node.copies(), site.address)):
                if fact.source in C_LIBRARIES and facts.is_closed(fact) and self.has_streams:
                    hooks = [graph.root(start) for start in self.callbacks]
                    yield Omission(node, site.depth, hooks, is_traced=False)
                continue
            edges = (*node.edges, *node.through_pointers)
            counted = {edge.callee.start for edge in edges if edge.depth >= site.depth}
            listed = graph.pointers.named(fact.value)
            missing = traced.functions - counted - listed - graph.pointers.never_called
            missing -= facts.barred.get(caller, {}).keys()
            if fact.source != PLAN:
                missing = missing.intersection(self.callbacks)
            elif missing and listed and listed.isdisjoint(graph.pointers.mentioned):
                raise self.contradiction(caller, fact, min(missing))
            if missing:
                callees = [graph.root(one) for one in sorted(missing)]
                yield Omission(
                    node, site.depth, callees, True, traced.is_clean and fact.source == PLAN
                )

    def is_library_code(self, start: int) -> bool:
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


def ancestors(node: Node, callers: dict[Node, list[Node]]) -> set[int | None]:
    """The functions that lead to a node, and its own."""
    found, pending = {node}, [node]
    while pending:
        fresh = set(callers.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return {one.start for one in found}
