"""Checking a finished layout: everything is inside its region, and nothing overlaps."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model.statements import OutputSection, Region

from fitlink.diagnostics import Diagnostic, show

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from fitlink.passes.layout.addresses import Layout


@cython.final
@cython.cclass
class Occupant:
    """A section's addresses, or the load image that it is copied from."""

    section = cython.declare(OutputSection, visibility="readonly")
    image = cython.declare(bool, visibility="readonly")
    start: int = cython.declare(object, visibility="readonly")  # type: ignore
    end: int = cython.declare(object, visibility="readonly")  # type: ignore

    def __init__(self, section: OutputSection, image: bool) -> None:
        self.section = section
        self.image = image
        self.start = section.load_address if image else section.address
        self.end = self.start + (section.size if image else section.extent)

    def with_addresses(self) -> str:
        return f"{self} ({self.start:#x} to {self.end:#x})"

    def __str__(self) -> str:
        moved = self.image and self.section.load_address != self.section.address
        return f"the load image of {show(self.section.name)}" if moved else show(self.section.name)


def occupants(outputs: list[OutputSection], regions: list[Region]) -> dict[Region, list[Occupant]]:
    """What is in each region. Whatever starts inside one belongs to it, however it got there."""
    found: dict[Region, list[Occupant]] = {region: [] for region in regions}
    if not regions:
        return found
    region_at = None
    for section in outputs:
        takes_room = section.allocated or (section.was_loaded and section.region)
        if not section.present or not takes_room:
            continue
        places = [(Occupant(section, False), section.region)]
        # Two regions may share an origin, so one address does not mean one place.
        is_elsewhere = section.load_region not in (None, section.region)
        is_copied = section.load_address != section.address or is_elsewhere
        if section.allocated and section.stored and is_copied:
            places.append((Occupant(section, True), section.load_region))
        for occupant, region in places:
            if not region:
                region_at = region_at or _region_finder(regions)
                region = _region_of(occupant, region_at(occupant.start), found)
            if region:
                found[region].append(occupant)
    return found


def _region_of(
    occupant: Occupant, near: Region | None, found: dict[Region, list[Occupant]]
) -> Region | None:
    """A load image that follows the contents of a full region is meant to be in it too."""
    if near is None:
        return None
    follows = occupant.image and found[near] and found[near][-1].end == occupant.start
    return near if occupant.start < near.origin + near.length or follows else None


def _region_finder(regions: list[Region]) -> Callable[[int], Region | None]:
    """Of the regions that start at or before an address, find the one that reaches furthest."""
    from bisect import bisect_right

    ordered = sorted(regions, key=lambda region: region.origin)
    origins = [region.origin for region in ordered]
    furthest: list[Region | None] = [None]
    for region in ordered:
        rivals = filter(None, (furthest[-1], region))
        furthest.append(max(rivals, key=lambda each: each.origin + each.length))
    return lambda address: furthest[bisect_right(origins, address)]


def check_layout(layout: Layout) -> Iterator[Diagnostic]:
    script = layout.script
    if layout.problems:
        from fitlink.script.quoting import quote_problems

        yield from quote_problems(layout.problems, script.texts)
    yield from layout.declarations.check_movement(layout.state)
    yield from layout.segments.check_headers()
    yield from _check_thread_data(layout.outputs)
    contents = occupants(layout.outputs, layout.regions)
    yield from check_regions(contents)
    if layout.options.check_sections:
        yield from check_overlaps(layout.outputs)
        in_regions = {each.section for inside in contents.values() for each in inside}
        yield from _check_placed(layout, in_regions)
    if script.cross_reference_bans:
        from fitlink.passes.layout.check_crossrefs import check_cross_references

        yield from check_cross_references(layout.graph, script)


@cython.cfunc
def _check_thread_data(outputs: list[OutputSection]) -> list[Diagnostic]:
    """A thread starts with a copy of the stored bytes, and zeros only after those.

    Zeroed thread-local data takes no room in the layout. So initialised data that follows it would
    have the same addresses, and GNU ld and lld make one variable of two.
    """
    local = [each for each in outputs if each.flags & elf.SHF_TLS and each.present and each.size]
    zeroed: OutputSection | None = None
    for section in local:
        if not section.stored and (zeroed is None or section.address < zeroed.address):
            zeroed = section
    for section in local:
        if zeroed and section.stored and section.address + section.size > zeroed.address:
            name, first = show(section.name), show(zeroed.name)
            message = f"the thread-local data of {name} must come before the zeros of {first}"
            return [Diagnostic("script", message, place=section.place or zeroed.place)]
    return []


def _check_placed(layout: Layout, in_regions: set[OutputSection]) -> Iterator[Diagnostic]:
    """Refuse sections that are in no region, or are loaded outside the address space."""
    limit = 1 << 8 * layout.target.word_size
    section: OutputSection
    for section in layout.outputs:
        if not section.in_memory or not section.extent:
            continue
        if section.stored and section.load_address + section.size > limit:
            message = (
                f"the load image of {show(section.name)} runs past the end of the address space"
            )
            yield Diagnostic("too-large", message, place=section.place)
        if layout.script.regions and section not in in_regions and section.start is None:
            notes = ["end its statement with >REGION, or give a region attributes that suit it"]
            message = f"no memory region is given for {show(section.name)}"
            yield Diagnostic("no-region", message, place=section.place, notes=notes)


def check_regions(contents: dict[Region, list[Occupant]]) -> Iterator[Diagnostic]:
    for region, inside in contents.items():
        name, limit = show(region.name), region.origin + region.length
        for occupant in inside:
            if occupant.start < region.origin:
                message = f"{occupant} is at {occupant.start:#x}, before the start of {name}"
                place = occupant.section.place
                yield Diagnostic("outside-region", message, place=place, region=name)
        if over := [occupant for occupant in inside if occupant.end > limit]:
            used = max([occupant.end for occupant in over]) - region.origin
            excess = used - region.length
            message = f"{over[0]} overflows {name} by {excess} bytes ({used} of {region.length})"
            place = over[0].section.place or region.place
            sizes: dict[str, Any] = {"excess": excess, "used": used, "length": region.length}
            yield Diagnostic("overflow", message, place=place, region=name, **sizes)


@cython.cfunc
def _follow_in_turn(sections: list[OutputSection]) -> bool:
    """Whether each is stored where it runs, past the end of the one before. That is usual."""
    end: int = 0
    for section in sections:
        if section.address < end or section.load_address != section.address:
            return False
        end = section.address + section.size
    return True


def check_overlaps(outputs: list[OutputSection]) -> Iterator[Diagnostic]:
    loaded = [section for section in outputs if section.in_memory and section.extent]
    if _follow_in_turn(loaded):
        return
    images = [Occupant(section, True) for section in loaded if section.stored]
    addresses = [Occupant(section, False) for section in loaded]
    # Sections that start at one address are overlays. GNU ld then checks no addresses at all, so
    # scripts may rely on that, and any other overlap is only a warning.
    longest = {each.start: each for each in sorted(addresses, key=lambda each: each.end)}
    severity = "warning" if len(longest) < len(addresses) else "error"
    reported = set()
    for group, level in ((images, "error"), (list(longest.values()), severity)):
        furthest = None
        for occupant in sorted(group, key=lambda each: each.start):
            if furthest and occupant.start < furthest.end and occupant.section not in reported:
                reported.add(occupant.section)
                message = f"{occupant.with_addresses()} overlaps {furthest.with_addresses()}"
                yield Diagnostic("overlap", message, place=occupant.section.place, severity=level)
            if not furthest or occupant.end > furthest.end:
                furthest = occupant
