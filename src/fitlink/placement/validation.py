"""Refusing a problem that makes no sense, before any search relies on it."""

from collections import Counter
from collections.abc import Iterator

from fitlink.diagnostics import error
from fitlink.placement.model import BankedRegion, Item, PlacementProblem

# These keep every sum on the line within 64 bits.
MOST_BYTES = 1 << 56
MOST_BANKS = 1024
MOST_ITEMS = 1_000_000


def validate(problem: PlacementProblem) -> None:
    for flaw in flaws(problem):
        raise error("bad-plan", flaw, place=problem.source)


def flaws(problem: PlacementProblem) -> Iterator[str]:
    regions = {region.name: region for region in problem.regions}
    names = Counter(item.name for item in problem.items)
    if len(problem.items) > MOST_ITEMS:
        yield f"there are {len(problem.items)} items, and the limit is {MOST_ITEMS}"
    if len(regions) < len(problem.regions):
        yield "two memories have the same name"
    if sum(region.size or 0 for region in problem.regions) > MOST_BYTES:
        yield f"the memories add up to more than the limit of {MOST_BYTES} bytes"
    if sum(item.size + item.align for item in problem.items) > MOST_BYTES:
        yield f"sizes and alignments add up to more than the limit of {MOST_BYTES} bytes"
    yield from (f"two items are named {name}" for name, count in names.items() if count > 1)
    for region in problem.regions:
        if flaw := region_flaw(region):
            yield f"memory {region.name} {flaw}"
    for item in problem.items:
        if flaw := item_flaw(item, regions):
            yield f"{item.name} {flaw}"
    for one, other in problem.apart:
        if one == other or one not in names or other not in names:
            yield f"{one} and {other} cannot be kept apart: they are not two items"


def region_flaw(region: BankedRegion) -> str:
    size = region.size or 0
    if not 0 <= region.origin <= region.origin + size <= 1 << 64:
        return "is outside the 64-bit address space"
    if not 1 <= region.banks <= MOST_BANKS:
        return f"must have from 1 to {MOST_BANKS} banks"
    if region.banks > 1 and not size:
        return "has banks, so it needs a size"
    if size % region.banks:
        return f"has {size} bytes, which do not divide into {region.banks} equal banks"
    return ""


def item_flaw(item: Item, regions: dict[str, BankedRegion]) -> str:
    choices = regions if item.regions is None else item.regions
    if item.size < 0:
        return "has a negative size"
    if item.align <= 0 or item.align.bit_count() != 1:
        return f"has alignment {item.align}, which is not a power of two"
    if item.live and item.live[0] >= item.live[1]:
        return f"is never live: its end, {item.live[1]}, is excluded and must be after its start"
    if not choices:
        return "has no memory to lie in"
    for name in choices:
        if name not in regions:
            return f"is to lie in {name}, which is not a memory"
        if regions[name].size is None and len(choices) > 1:
            return f"must name one memory, since {name} has no size"
    return ""
