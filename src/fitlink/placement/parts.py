"""Dividing a problem into parts that can be solved alone, which is far easier than together."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from fitlink.placement.line import AddressLine, lifetime
from fitlink.placement.model import Item, PlacementProblem

T = TypeVar("T", bound=Hashable)


class Subproblem(NamedTuple):
    line: AddressLine
    items: Sequence[Item]
    pairs: Sequence[tuple[int, int]]  # Positions in `items`.


def label_groups(nodes: Iterable[T], links: Iterable[tuple[T, T]]) -> dict[T, T]:
    """Give the nodes that are linked, however indirectly, one of themselves as a label."""
    leader = {node: node for node in nodes}

    def find(node: T) -> T:
        while leader[node] != node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    for one, other in links:
        leader[find(one)] = find(other)
    return {node: find(node) for node in leader}


def divide(problem: PlacementProblem) -> Iterator[Subproblem]:
    """Items are in one part if they compete for bytes or banks. Empty ones are left out."""
    names = [region.name for region in problem.regions]
    items = [item for item in problem.items if item.size]
    choices = dict.fromkeys(tuple(item.regions or names) for item in items)
    labels = label_groups(names, ((each[0], name) for each in choices for name in each))
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(labels[(item.regions or names)[0]], []).append(item)
    for label, members in groups.items():
        line = AddressLine([region for region in problem.regions if labels[region.name] == label])
        has_choice = sum(region.banks for region, _ in line.regions) > 1
        yield from divide_in_time(line, members, problem.pairs() if has_choice else [])


def divide_in_time(
    line: AddressLine, items: list[Item], pairs: list[tuple[str, str]]
) -> Iterator[Subproblem]:
    periods: dict[str, int] = {}
    count, latest = 0, float("-inf")
    for item in sorted(items, key=lifetime):
        start, end = lifetime(item)
        count += start >= latest
        latest = max(latest, end)
        periods[item.name] = count
    pairs = [(a, b) for a, b in pairs if a in periods and b in periods]
    labels = label_groups(range(1, count + 1), ((periods[a], periods[b]) for a, b in pairs))
    members: dict[int, list[Item]] = {label: [] for label in labels.values()}
    links: dict[int, list[tuple[int, int]]] = {label: [] for label in members}
    positions = {}
    for item in items:
        part = members[labels[periods[item.name]]]
        positions[item.name] = len(part)
        part.append(item)
    for a, b in pairs:
        links[labels[periods[a]]].append((positions[a], positions[b]))
    return (Subproblem(line, members[label], links[label]) for label in members)
