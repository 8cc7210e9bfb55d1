"""The deepest chain of calls in a graph that may have cycles.

A cycle has a bound if it passes through a function whose recursion is limited, or if it is made
only of tail calls. The search counts the limited functions on the way down, and forgets the count
on leaving their cycle, so a graph without cycles is searched once.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from fitlink.diagnostics import LinkError, error
from fitlink.stack.graph import Edge, Node

MOST_STATES = 500_000

# How often each limited function of the current cycle is on the stack, by address.
Counts: TypeAlias = frozenset[tuple[int | None, int]]
Place: TypeAlias = tuple[Node, Counts]
# Each node of a chain, with the bytes of its own that are on the stack at the deepest point.
Steps: TypeAlias = list[tuple[Node, int]]


class Best(NamedTuple):
    total: int
    node: Node
    own: int
    next: Place | None = None


def components(
    roots: Iterable[Node], edges: Callable[[Node], list[Edge]]
) -> dict[Node, list[Node]]:
    """Each node's strongly connected component, by Tarjan's algorithm."""
    result: dict[Node, list[Node]] = {}
    order: dict[Node, int] = {}
    waiting: list[Node] = []
    for root in roots:
        path: list[tuple[Node, Iterator[Edge], int]] = []
        lowest: dict[Node, int] = {}
        fresh = None if root in order else root
        while fresh or path:
            if fresh:
                order[fresh] = lowest[fresh] = len(order)
                path.append((fresh, iter(edges(fresh)), len(waiting)))
                waiting.append(fresh)
            node, rest, position = path[-1]
            fresh = None
            for edge in rest:
                if edge.callee not in order:
                    fresh = edge.callee
                    break
                if edge.callee not in result:
                    lowest[node] = min(lowest[node], order[edge.callee])
            else:
                path.pop()
                if lowest[node] == order[node]:
                    component, waiting[position:] = waiting[position:], []
                    result |= dict.fromkeys(component, component)
                else:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
    return result


def reach(root: Node, within: Callable[[Node], bool] | None = None) -> dict[Node, tuple[Node, int]]:
    """The nodes that a root leads to, nearest first, each with its caller on a shortest chain."""
    callers: dict[Node, tuple[Node, int]] = {}
    pending = deque([root])
    while pending:
        node = pending.popleft()
        for depth, callee in node.edges:
            if callee not in callers and (within is None or within(callee)):
                callers[callee] = (node, depth)
                pending.append(callee)
    return callers


def steps_between(root: Node, goal: Node, callers: dict[Node, tuple[Node, int]]) -> Steps:
    """From the root to just before the goal, which may be the root again."""
    steps = [callers[goal]]
    while steps[-1][0] is not root:
        steps.append(callers[steps[-1][0]])
    return steps[::-1]


class ChainSearch:
    def __init__(self, roots: list[Node]) -> None:
        # A limit is on a function, so its nodes count as one cycle whatever their callbacks.
        limited: dict[int | None, list[Edge]] = {}
        for node in components(roots, lambda node: node.edges):
            if node.limit:
                limited.setdefault(node.start, []).append(Edge(0, node))
        self.cycles = components(roots, lambda node: node.edges + limited.get(node.start, []))
        # The cycles that remain when calls to the limited functions are left out.
        self.unlimited_cycles = components(self.cycles, unlimited_edges)
        self.best: dict[Place, Best] = {}
        self.recursive: set[Node] = set()
        for node, cycle in self.unlimited_cycles.items():
            inner = (
                edge
                for edge in unlimited_edges(node)
                if self.unlimited_cycles[edge.callee] is cycle
            )
            if node not in self.recursive and any(edge.depth for edge in inner):
                self.recursive.update(cycle)

    def is_on_cycle(self, node: Node) -> bool:
        return any(self.cycles[edge.callee] is self.cycles[node] for edge in node.edges)

    def cycle_through(self, node: Node) -> Steps:
        cycle = self.unlimited_cycles[node]
        return steps_between(
            node, node, reach(node, lambda other: self.unlimited_cycles[other] is cycle)
        )

    def deepest(self, root: Node) -> Steps:
        """The root must not lead to recursion without a limit."""
        first: Place = (root, frozenset([(root.start, 1)] if root.limit else []))
        pending = [first]
        while pending:
            place = pending[-1]
            if place in self.best:
                pending.pop()
                continue
            ways = list(self.ways_on(place))
            if missing := [onward for _, _, onward in ways if onward not in self.best]:
                pending += missing
                if len(pending) + len(self.best) > MOST_STATES and place[1]:
                    raise too_many_chains(place[0])
                continue
            options = [
                Best(node.frame, node, node.frame) for node in self.unlimited_cycles[place[0]]
            ]
            options += [Best(own + self.best[to].total, node, own, to) for node, own, to in ways]
            self.best[place] = max(options, key=lambda option: option.total)
        return list(self.unwind(first))

    def ways_on(self, place: Place) -> Iterator[tuple[Node, int, Place]]:
        cycle = self.unlimited_cycles[place[0]]
        for node in cycle:
            for depth, callee in node.edges:
                counts = dict(place[1]) if self.cycles[callee] is self.cycles[node] else {}
                if callee.limit:
                    counts[callee.start] = counts.get(callee.start, 0) + 1
                    if counts[callee.start] > callee.limit.value:
                        continue
                elif self.unlimited_cycles[callee] is cycle:
                    continue
                yield node, depth, (callee, frozenset(counts.items()))

    def unwind(self, place: Place | None) -> Iterator[tuple[Node, int]]:
        while place:
            best = self.best[place]
            if best.node is not place[0]:
                yield place[0], 0  # It gets there by tail calls.
            yield best.node, best.own
            place = best.next


def too_many_chains(node: Node) -> LinkError:
    message = f"the recursion limits around {node.name} allow over {MOST_STATES} different chains"
    notes = ["give the whole depth in [stack.frames], and a limit of 1"]
    return error("recursion-too-deep", message, notes=notes)


def unlimited_edges(node: Node) -> list[Edge]:
    return [edge for edge in node.edges if not edge.callee.limit]


def deepest_known(root: Node, best: dict[Node, Best], is_followed: Callable[[Node], bool]) -> Steps:
    """The deepest chain that needs no guess and repeats no function: a lower bound."""
    path = [(root, iter(root.edges))]
    entered = {root}
    while path and root not in best:
        node, rest = path[-1]
        fresh = (edge.callee for edge in rest if is_followed(edge.callee))
        if callee := next((one for one in fresh if one not in entered and one not in best), None):
            entered.add(callee)
            path.append((callee, iter(callee.edges)))
            continue
        options = [Best(node.frame, node, node.frame)] + [
            Best(edge.depth + best[edge.callee].total, node, edge.depth, (edge.callee, frozenset()))
            for edge in node.edges
            if edge.callee in best and is_followed(edge.callee)
        ]
        best[path.pop()[0]] = max(options, key=lambda option: option.total)
    steps = [best[root]]
    while steps[-1].next:
        steps.append(best[steps[-1].next[0]])
    return [(step.node, step.own) for step in steps]
