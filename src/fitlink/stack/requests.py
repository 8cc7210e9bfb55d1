"""What to ask of a plan so that the call graph has no cycle without a limit: once for each cause.

A few calls through pointers that may close a cycle are each asked for. Many are one cause, as they
are in an interpreter, and one limit settles them all. Each cycle that is left then gets one
function, chosen so that it also lies on as many of the others as it can. If those are many
too, one limit on all calls is asked for instead.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from fitlink.stack.depth import ChainSearch, components, reach, steps_between
from fitlink.stack.graph import CALLS, POINTERS, Edge, Guess, Node
from fitlink.stack.report import Obstacle, show_name

LEADS_BACK = "calls through a pointer that cannot be traced, and may reach itself"
TRACED_BACK = "calls through a pointer that may lead back to it"
DOUBTED = f"{TRACED_BACK}, by an index with no known limit or a pointer's bytes"
CALLEES = '["NAME", ...]  # what it calls through pointers'
DEPTH = "COUNT  # the most calls of it that are under way at once"
NESTING = "COUNT  # the most calls through pointers that are under way at once"
ALL_CALLS = "COUNT  # the most calls of any functions that are under way at once"
MOST_ASKED, MOST_LIMITS = 3, 6


class CycleRequests:
    def __init__(self, search: ChainSearch, line: Callable[[int], str]) -> None:
        self.cycles, self.line = search.unlimited_cycles, line
        self.nodes = [node for node in self.cycles if node in search.recursive]
        self.guesses = {node: list(self.guesses_on_cycle(node)) for node in self.nodes}
        # One fact covers all the calls of a function.
        self.causes = {one.function: one for found in self.guesses.values() for one in found}
        self.is_one_cause = len(self.causes) > MOST_ASKED
        self.limited: dict[int | None, Obstacle] = {}
        self.choose_limits()

    def guesses_on_cycle(self, node: Node) -> Iterator[Guess]:
        for guess in node.guesses:
            if any(self.cycles.get(callee) is self.cycles[node] for callee in guess.callees):
                yield guess

    def of_cycle(self, node: Node) -> list[Obstacle]:
        if len(self.limited) > MOST_LIMITS:
            first = [one.reason for one in self.limited.values()][:MOST_ASKED]
            return [Obstacle(CALLS, reason, "recursion", ALL_CALLS) for reason in first]
        members = self.cycles[node]
        causes = dict.fromkeys(guess.function for one in members for guess in self.guesses[one])
        found = [self.ask_for_callees(self.causes[name]) for name in causes]
        if self.is_one_cause and any(one.through_pointers for one in members):
            found = [self.ask_for_nesting()]
        return found + [self.limited[one.start] for one in members if one.start in self.limited]

    def ask_for_callees(self, guess: Guess) -> Obstacle:
        text = DOUBTED if guess.is_doubt else TRACED_BACK if guess.is_traced else LEADS_BACK
        reason = f"{show_name(guess.function)} {text}{self.line(guess.address)}"
        if guess.is_certain:  # A list would have to name the function that leads back.
            return Obstacle(guess.function, reason, "recursion", DEPTH)
        return Obstacle(guess.function, reason, "calls", CALLEES)

    def ask_for_nesting(self) -> Obstacle:
        first = [self.causes[name] for name in sorted(self.causes)[:MOST_ASKED]]
        names = ", ".join(show_name(one.function) + self.line(one.address) for one in first)
        more = len(self.causes) - len(first)
        reason = f"calls through pointers may lead back to {names} and {more} more"
        return Obstacle(POINTERS, reason, "recursion", NESTING)

    def remaining(self, node: Node) -> list[Edge]:
        """The calls on a node's cycle that no request has yet covered."""
        settled = {callee for guess in self.guesses[node] for callee in guess.callees}
        return [
            edge
            for edge in node.edges
            if self.cycles[edge.callee] is self.cycles[node]
            and not edge.callee.limit
            and edge.callee.start not in self.limited
            and not (
                edge in node.through_pointers and (self.is_one_cause or edge.callee in settled)
            )
        ]

    def choose_limits(self) -> None:
        nodes = self.nodes
        while nodes:
            edges = {node: self.remaining(node) for node in nodes}
            cycles = components(nodes, lambda node: edges.get(node, []))  # noqa: B023
            nodes = []
            for cycle in (cycle for node, cycle in cycles.items() if node is cycle[0]):
                inner = {
                    node: [edge for edge in edges.get(node, []) if cycles[edge.callee] is cycle]
                    for node in cycle
                }
                if any(edge.depth for found in inner.values() for edge in found):
                    self.limit_one(inner)
                    nodes += cycle

    def limit_one(self, cycle: dict[Node, list[Edge]]) -> None:
        callers = Counter(edge.callee for edges in cycle.values() for edge in edges)

        def rank(node: Node) -> tuple[bool, int]:
            calls_itself = any(edge.callee is node for edge in cycle[node])
            return calls_itself, callers[node] * len(cycle[node])

        chosen = max((node for node in cycle if node.name), key=rank)
        steps = steps_between(chosen, chosen, reach(chosen, cycle.__contains__))
        names = [show_name(node.name) for node, _ in (*steps, steps[0]) if node.name]
        reason = f"recursion: {' > '.join(names)}{self.line(chosen.start or 0)}"
        self.limited.setdefault(chosen.start, Obstacle(chosen.name, reason, "recursion", DEPTH))
