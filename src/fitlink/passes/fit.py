"""Checking a finished layout: everything is inside its region, and nothing overlaps."""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, show

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.options import Options
    from fitlink.model.statements import OutputSection, Region
    from fitlink.passes.layout import Layout


class Occupant:
    """A section's addresses, or the load image that it is copied from."""

    def __init__(self, section: OutputSection, *, image: bool) -> None:
        self.section = section
        self.image = image
        self.start = section.load_address if image else section.address
        self.end = self.start + section.extent

    def with_addresses(self) -> str:
        return f"{self} ({self.start:#x} to {self.end:#x})"

    def __str__(self) -> str:
        moved = self.image and self.section.load_address != self.section.address
        return f"the load image of {show(self.section.name)}" if moved else show(self.section.name)


def occupants(outputs: list[OutputSection], regions: list[Region]) -> dict[Region, list[Occupant]]:
    """What is in each region. Whatever starts inside one belongs to it, however it got there."""
    found: dict[Region, list[Occupant]] = {region: [] for region in regions}
    for section in outputs if regions else ():
        if not section.present or not section.allocated:
            continue
        places = [(Occupant(section, image=False), section.region)]
        if section.stored and section.load_address != section.address:
            places.append((Occupant(section, image=True), section.load_region))
        for occupant, region in places:
            if region := region or _region_at(occupant, regions):
                found[region].append(occupant)
    return found


def _region_at(occupant: Occupant, regions: list[Region]) -> Region | None:
    """Where regions overlap or adjoin, prefer one that holds all of it."""
    touched = [each for each in regions if 0 <= occupant.start - each.origin <= each.length]
    return max(touched, key=lambda each: each.origin + each.length, default=None)


def check_layout(layout: Layout, options: Options) -> Iterator[Diagnostic]:
    yield from layout.problems
    yield from check_regions(layout.outputs, layout.regions)
    if options.check_sections:
        yield from check_overlaps(layout.outputs)


def check_regions(outputs: list[OutputSection], regions: list[Region]) -> Iterator[Diagnostic]:
    for region, inside in occupants(outputs, regions).items():
        name, limit = show(region.name), region.origin + region.length
        for occupant in inside:
            if occupant.start < region.origin:
                message = f"{occupant} is at {occupant.start:#x}, before the start of {name}"
                yield Diagnostic(
                    "outside-region", message, place=occupant.section.place, region=name
                )
        if over := [occupant for occupant in inside if occupant.end > limit]:
            used = max(occupant.end for occupant in over) - region.origin
            excess = used - region.length
            message = f"{over[0]} overflows {name} by {excess} bytes ({used} of {region.length})"
            place = over[0].section.place or region.place
            yield Diagnostic(
                "overflow",
                message,
                place=place,
                region=name,
                excess=excess,
                used=used,
                length=region.length,
            )


def check_overlaps(outputs: list[OutputSection]) -> Iterator[Diagnostic]:
    loaded = [
        section for section in outputs if section.present and section.allocated and section.extent
    ]
    images = [Occupant(section, image=True) for section in loaded if section.stored]
    addresses = [Occupant(section, image=False) for section in loaded]
    # As in GNU ld, two sections that start at one address are taken to be overlays.
    has_overlays = len({each.start for each in addresses}) < len(addresses)
    reported = set()
    for group in (images, [] if has_overlays else addresses):
        reach = None
        for occupant in sorted(group, key=lambda each: each.start):
            if reach and occupant.start < reach.end and occupant.section not in reported:
                reported.add(occupant.section)
                message = f"{occupant.with_addresses()} overlaps {reach.with_addresses()}"
                yield Diagnostic("overlap", message, place=occupant.section.place)
            if not reach or occupant.end > reach.end:
                reach = occupant
