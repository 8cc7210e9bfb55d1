"""Between a link's output sections and the solver's items, in both directions."""

from collections.abc import Collection, Iterator, Mapping
from itertools import combinations, count
from typing import TypeAlias

from fitlink.diagnostics import Diagnostic, show, warning
from fitlink.model.statements import DOT, Assignment, OutputSection
from fitlink.placement import BankedRegion, Solution
from fitlink.placement.free import largest_run, taken
from fitlink.plan.translation import STACK, PlacedSection
from fitlink.plan.values import Mistake
from fitlink.plan.views import CoreView

Range: TypeAlias = tuple[int, int, str]  # Its start, its end and a name.

RESERVED_STACK, RESERVED_BUFFERS = b".plan.stack", b".plan.buffers"


def takes_memory(output: OutputSection) -> bool:
    is_reservation = output.name in (RESERVED_STACK, RESERVED_BUFFERS)
    return bool(output.present and output.allocated and output.extent and not is_reservation)


def extent_of(outputs: list[OutputSection], word: int) -> tuple[int, int]:
    """The size and alignment of a block, both in whole words."""
    size = outputs[-1].address + outputs[-1].extent - outputs[0].address if outputs else 0
    return size + -size % word, max([word, *(each.alignment for each in outputs)])


def fixed_ranges(outputs: list[OutputSection], floating: Collection[OutputSection]) -> list[Range]:
    """What the solver must keep off: all but the floating sections, and every load image."""
    ranges = []
    for output in filter(takes_memory, outputs):
        name = show(output.name)
        if output not in floating:
            ranges.append((output.address, output.address + output.extent, name))
        if output.stored and output.load_address != output.address:
            ranges.append((output.load_address, output.load_address + output.size, f"{name} image"))
    return sorted(ranges)


def pinned(
    ranges: list[Range], memories: Mapping[str, BankedRegion], names: set[str]
) -> Iterator[PlacedSection]:
    """What of the ranges lies in these memories, under names that are not among `names`."""
    for memory, region in memories.items():
        covered = region.origin  # Overlays share their bytes, and each byte is pinned once.
        for start, end, name in ranges:
            start = max(start, covered)
            end = end if region.size is None else min(end, region.origin + region.size)
            if start < end:
                spellings = (f"{name} ({number})" if number > 1 else name for number in count(1))
                names.add(name := next(each for each in spellings if each not in names))
                yield PlacedSection(
                    name=name, size=end - start, content="", memory=memory, address=start
                )
                covered = end


def overflows(ranges: list[Range], memories: Mapping[str, BankedRegion]) -> bool:
    limits = [region.origin + region.size for region in memories.values() if region.size]
    return any(start < limit < end for start, end, _ in ranges for limit in limits)


def reservations(view: CoreView) -> Iterator[OutputSection]:
    """Empty sections over the stack and buffers, so that tools count their bytes as used."""
    memories = list(view.regions) if view.core is None else [view.core]
    for memory in memories:
        runs: list[tuple[bytes, int, int]] = []
        for item in view.layout.residents(memory):
            buffer, (start, end) = view.plan.buffer.get(item.name), view.extent(item.name)
            is_stack = item.name == STACK and not buffer
            if not item.size or not (is_stack or (buffer and not buffer.section)):
                continue
            name = RESERVED_STACK if is_stack else RESERVED_BUFFERS
            if runs and runs[-1][0] == name and start <= runs[-1][2]:
                start, end = runs[-1][1], max(end, runs.pop()[2])
            runs.append((name, start, end))
        for name, start, end in runs:
            output = OutputSection(name, [Assignment(DOT, ("+", DOT, end - start))])
            output.start = output.load_start = start
            output.is_apart = True
            yield output


def check_distinct(layout: Solution, memories: Mapping[str, BankedRegion]) -> None:
    """A program has one space of addresses, though the solver gives each memory its own."""
    ends = {
        name: region.origin + (region.size or layout.peaks[name])
        for name, region in memories.items()
    }
    for one, other in combinations(memories.values(), 2):
        if max(one.origin, other.origin) < min(ends[one.name], ends[other.name]):
            raise Mistake(("memory", other.name), f"its addresses overlap those of {one.name}")


def heap_collisions(layout: Solution, symbol: str, address: int) -> Iterator[Diagnostic]:
    """`sbrk` knows no limit, so it needs the free memory to be where the heap starts."""
    for region in layout.problem.regions:
        used, limit = taken(layout, region.name), region.origin + (region.size or 0)
        above = [
            item for item in layout.residents(region.name) if layout.addresses[item.name] >= address
        ]
        if not above or address < region.origin or any(a < address < b for a, b in used):
            continue
        room = layout.addresses[above[0].name] - address
        start, end = largest_run(used, region.origin, limit)
        if above[0].address is None and not start <= address < end:
            yield warning(
                "heap-collision",
                f"the heap starts at {symbol}, and after {room} bytes it would overwrite "
                f"{above[0].name}",
                place=layout.problem.source,
                notes=[
                    "reserve the heap in a script, or have sbrk use __heap_start and __heap_end"
                ],
            )
