"""The check of every layout. It shares nothing with the solver but the statement of the problem."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping

from fitlink.diagnostics import error
from fitlink.placement.model import BankedRegion, Item, PlacementProblem, Solution

ADDRESS_SPACE = 1 << 64


def check_layout(
    problem: PlacementProblem,
    addresses: Mapping[str, int],
    homes: Mapping[str, str],
    *,
    optimal: bool = False,
) -> Solution:
    """Measure a layout, given each item's address and region, or raise on its first fault."""
    for fault in faults(problem, addresses, homes):
        raise error("illegal-layout", f"illegal layout: {fault}", place=problem.source)
    regions = {region.name: region for region in problem.regions}
    sizes = {item.name: item.size for item in problem.items}
    peaks = dict.fromkeys(regions, 0)
    for name, size in sizes.items():
        if size:
            home = homes[name]
            peaks[home] = max(peaks[home], addresses[name] + size - regions[home].origin)

    def banks(name: str) -> set[int]:
        return set(regions[homes[name]].banks_of(addresses[name], sizes[name]))

    conflicting = [
        (a, b) for a, b in problem.pairs() if homes[a] == homes[b] and banks(a) & banks(b)
    ]
    return Solution(
        problem,
        {name: addresses[name] for name in sizes},
        {name: homes[name] for name in sizes},
        peaks,
        conflicting,
        optimal,
    )


def is_legal(
    problem: PlacementProblem, addresses: Mapping[str, int], homes: Mapping[str, str]
) -> bool:
    return not any(faults(problem, addresses, homes))


def faults(
    problem: PlacementProblem, addresses: Mapping[str, int], homes: Mapping[str, str]
) -> Iterator[str]:
    regions = {region.name: region for region in problem.regions}
    residents: dict[str, list[Item]] = {name: [] for name in regions}
    for item in problem.items:
        if item.name not in addresses or homes.get(item.name) not in regions:
            yield f"{item.name} is not placed"
        elif fault := broken_rule(item, addresses[item.name], regions[homes[item.name]]):
            yield f"{item.name} at {addresses[item.name]:#x} {fault}"
        else:
            residents[homes[item.name]].append(item)
    for items in residents.values():
        if pair := first_overlap(items, addresses):
            yield f"{pair[0]} and {pair[1]} overlap while both are live"


def broken_rule(item: Item, address: int, region: BankedRegion) -> str:
    end = ADDRESS_SPACE if region.size is None else region.origin + region.size
    if item.regions is not None and region.name not in item.regions:
        return f"may not lie in {region.name}"
    if address < region.origin or address + item.size > end:
        return f"is outside {region.name}"
    if address % item.align:
        return f"is not aligned to {item.align}"
    if item.address not in (None, address):
        return f"is pinned to {item.address:#x}"
    if address < item.min_address:
        return f"is below {item.min_address:#x}"
    if item.banks is not None and set(region.banks_of(address, item.size)) - set(item.banks):
        return "is outside its banks"
    return ""


def first_overlap(items: list[Item], addresses: Mapping[str, int]) -> tuple[str, str] | None:
    """Sweep through time, keeping what is live in order of address."""
    events: list[tuple[float, bool, int]] = []
    for index, item in enumerate(items):
        start, end = item.live or (-math.inf, math.inf)
        if item.size and start < end:
            events += (start, True, index), (end, False, index)
    starts: list[int] = []
    live: list[Item] = []
    for _, arrives, index in sorted(events):
        item = items[index]
        address = addresses[item.name]
        position = bisect_left(starts, address)
        if not arrives:
            del starts[position], live[position]
            continue
        if position and starts[position - 1] + live[position - 1].size > address:
            return live[position - 1].name, item.name
        if position < len(live) and starts[position] < address + item.size:
            return item.name, live[position].name
        starts.insert(position, address)
        live.insert(position, item)
    return None
