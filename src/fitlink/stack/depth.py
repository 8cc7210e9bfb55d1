"""The deepest chain of calls in a graph that may have cycles.

A cycle has a bound if it passes through a function whose recursion is limited, or if it is made
only of tail calls. The search counts the limited functions on the way down, and forgets the count
on leaving their cycle, so a graph without cycles is searched once.

Where the counts can be combined in too many ways, every limited function of the cycle is charged
in full instead. No chain is deeper than that.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache

from fitlink.diagnostics import LinkError, error
from fitlink.stack.facts import Fact
from fitlink.stack.graph import CALLS, POINTERS, Edge, Node
from fitlink.stack.hints import NamedTuple, TypeAlias

# The counts that the search of one cycle may hold, and the calls that a chain may have.
MOST_COUNTS = 500_000
MOST_CALLS = 500_000

# How often each limited function of the current cycle is on the stack.
Counts: TypeAlias = frozenset[tuple[Hashable, int]]
NO_COUNTS: Counts = frozenset()
Place: TypeAlias = tuple[Node, Counts]
# Each node of a chain, with the bytes of its own that are on the stack at the deepest point.
Steps: TypeAlias = list[tuple[Node, int]]


class Best(NamedTuple):
    total: int
    node: Node
    own: int
    next: Place | None = None
    before: tuple[tuple[Node, int], ...] = ()  # The steps of a cycle that is charged in full.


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
        limited: dict[Hashable, list[Node]] = {}
        for node in components(roots, lambda node: node.edges):
            if node.limit:
                limited.setdefault(node.counted_as, []).append(node)
        ring = {
            node: [Edge(0, nodes[number - 1])]
            for nodes in limited.values()
            for number, node in enumerate(nodes)
        }
        self.cycles = components(roots, lambda node: node.edges + ring.get(node, []))
        # The cycles that remain when calls to the limited functions are left out.
        self.unlimited_cycles = components(self.cycles, unlimited_edges)
        self.best: dict[Place, Best] = {}
        self.counts_held = Counter[Node]()  # By the first node of each cycle.
        self.one_more = cache(one_more)  # Many calls in a cycle lead to the same counts.
        self.recursive: set[Node] = set()
        self.position = {node: number for number, node in enumerate(self.unlimited_cycles)}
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
        first = entering(root)
        pending = [(first, True)]  # Each place, and whether its cycle is entered there.
        while pending:
            place, is_entry = pending[-1]
            cycle = self.cycles[place[0]]
            is_summed = self.counts_held[cycle[0]] > MOST_COUNTS
            if place in self.best or (is_summed and not is_entry):
                pending.pop()
                continue
            ways = list(self.ways_out(cycle)) if is_summed else self.ways_on(place)
            if missing := [onward for _, _, onward in ways if onward not in self.best]:
                inner = [onward for onward in missing if self.cycles[onward[0]] is cycle]
                self.counts_held[cycle[0]] += sum(len(counts) for _, counts in inner)
                pending += [(onward, self.cycles[onward[0]] is not cycle) for onward in missing]
                continue
            last = cycle if is_summed else self.unlimited_cycles[place[0]]
            largest = max(last, key=lambda node: node.frame)
            best = Best(largest.frame, largest, largest.frame)
            for node, own, onward in ways:
                if (total := own + self.best[onward].total) > best.total:
                    best = Best(total, node, own, onward)
            if is_summed:
                before = self.every_round(place[0], cycle)
                total = best.total + sum(size for _, size in before)
                best = best._replace(total=total, before=tuple(before))
            self.best[place] = best
        return list(self.unwind(first))

    def ways_out(self, cycle: list[Node]) -> Iterator[tuple[Node, int, Place]]:
        for node in cycle:
            for depth, callee in node.edges:
                if self.cycles[callee] is not cycle:
                    yield node, depth, entering(callee)

    def every_round(self, entry: Node, cycle: list[Node]) -> Steps:
        """The deepest way from each limited function to the next, as often as its limit allows."""
        onward: dict[Node, Best] = {}
        for node in sorted(cycle, key=self.position.__getitem__):  # Callees come first.
            group = self.unlimited_cycles[node]
            if node in onward:
                continue
            options = [Best(0, node, 0)]
            for member in group:
                for depth, callee in member.edges:
                    if callee.limit and self.cycles[callee] is cycle:
                        options.append(Best(depth, member, depth))
                    elif not callee.limit and callee in onward:
                        total = depth + onward[callee].total
                        options.append(Best(total, member, depth, entering(callee)))
            onward |= dict.fromkeys(group, max(options, key=lambda option: option.total))
        by_depth = sorted(cycle, key=lambda node: onward[node].total)
        rounds = {node.counted_as: (node, node.limit.value) for node in by_depth if node.limit}
        steps: Steps = []
        for node, count in [(entry, 0 if entry.limit else 1), *rounds.values()]:
            way = [onward[node]]
            while way[-1].next:
                way.append(onward[way[-1].next[0]])
            if len(steps) + count * len(way) > MOST_CALLS:
                raise too_many_calls(node)
            steps += [(step.node, step.own) for step in way] * count
        return steps

    def ways_on(self, place: Place) -> list[tuple[Node, int, Place]]:
        cycle, whole, ways = self.unlimited_cycles[place[0]], self.cycles[place[0]], []
        for node in cycle:
            for depth, callee in node.edges:
                counts = place[1] if self.cycles[callee] is whole else NO_COUNTS
                if callee.limit:
                    count, counts = self.one_more(counts, callee.counted_as)
                    if count > callee.limit.value:
                        continue
                elif self.unlimited_cycles[callee] is cycle:
                    continue
                ways.append((node, depth, (callee, counts)))
        return ways

    def unwind(self, place: Place | None) -> Iterator[tuple[Node, int]]:
        while place:
            best = self.best[place]
            yield from best.before
            if best.node is not place[0] and not best.before:
                yield place[0], 0  # It gets there by tail calls.
            yield best.node, best.own
            place = best.next


def one_more(counts: Counts, counted_as: Hashable) -> tuple[int, Counts]:
    """How often a limited function is on the stack once it is called again, and all the counts."""
    after = dict(counts)
    after[counted_as] = after.get(counted_as, 0) + 1
    return after[counted_as], frozenset(after.items())


def search_chains(roots: list[Node], most_calls: Fact[int] | None) -> ChainSearch:
    """A limit on all calls is spent only on those that nothing else limits."""
    search = ChainSearch(roots)
    if not (most_calls and search.recursive):
        return search
    for node in search.recursive:
        if node.name:
            node.limit, node.counted_as = most_calls, CALLS
    return ChainSearch(roots)


def limit_assumed(node: Node) -> str:
    """The gate of a call that is in doubt has no source, and assumes nothing."""
    assert node.limit
    most, source = node.limit
    if node.counted_as in (CALLS, POINTERS):
        calls = "calls" if node.counted_as == CALLS else "calls through pointers"
        return f"at most {most} {calls} are under way at once ({source})"
    return source and f"the recursion of {node.name} has a depth of at most {most} ({source})"


def entering(node: Node) -> Place:
    return node, frozenset([(node.counted_as, 1)] if node.limit else [])


def too_many_calls(node: Node) -> LinkError:
    name = node.name or node.counted_as
    message = f"the recursion limits around {name} allow a chain of over {MOST_CALLS} calls"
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
