"""The runs of bytes that a layout never uses, and giving the largest of them to one item."""

import dataclasses
from collections.abc import Iterable, Iterator

from fitlink.placement.checker import check_layout
from fitlink.placement.line import allowed_ranges
from fitlink.placement.model import Solution


def taken(layout: Solution, region: str, *, without: str = "") -> list[tuple[int, int]]:
    return [
        (layout.addresses[item.name], layout.addresses[item.name] + item.size)
        for item in layout.residents(region)
        if item.size and item.name != without
    ]


def free_runs(used: Iterable[tuple[int, int]], start: int, end: int) -> Iterator[tuple[int, int]]:
    for low, high in [*sorted(used), (end, end)]:
        if start < min(low, end):
            yield start, min(low, end)
        start = max(start, high)


def largest_run(used: Iterable[tuple[int, int]], start: int, end: int) -> tuple[int, int]:
    return max(free_runs(used, start, end), key=lambda run: run[1] - run[0], default=(start, start))


def enlarge(layout: Solution, name: str, limit: int | None) -> Solution:
    """Give an item the largest free run of its region that keeps its rules and adds no conflict."""
    problem = layout.problem
    items = {item.name: item for item in problem.items}
    item = items[name]
    (region,) = (region for region in problem.regions if region.name == layout.regions[name])
    banks = set(range(region.banks) if item.banks is None else item.banks)
    for pair in set(problem.pairs()).difference(layout.conflicting):
        other = pair[pair[0] == name]
        if name in pair and layout.regions[other] == region.name:
            banks.difference_update(region.banks_of(layout.addresses[other], items[other].size))

    used = taken(layout, region.name, without=name)
    address, size = layout.addresses[name], item.size
    for start, end in allowed_ranges(region, item._replace(banks=sorted(banks))):
        for low, high in free_runs(used, max(start, item.min_address), end):
            first = low + -low % item.align if item.address is None else item.address
            room = high - first if limit is None else min(limit, high - first)
            if low <= first and room - room % item.align > size:
                address, size = first, room - room % item.align
    items[name] = item._replace(size=size)
    larger = dataclasses.replace(problem, items=list(items.values()))
    addresses = {**layout.addresses, name: address}
    return check_layout(larger, addresses, layout.regions, optimal=layout.optimal)
