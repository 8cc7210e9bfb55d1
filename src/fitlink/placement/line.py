"""The problem restated on one line of addresses.

The regions are laid end to end. Every rule about a single item (regions, banks, a pin, alignment)
then becomes a list of windows in which it may start, and the searches need know nothing else.
Time is cut into slices, one for each largest set of items that are live together.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple, TypeAlias

from fitlink.placement.model import BankedRegion, Item

# The first and last start allowed. Those between are a multiple of the alignment from the first.
Window: TypeAlias = tuple[int, int]

ENDLESS = 1 << 58  # The length of a region with no size. Sums of lengths stay within 64 bits.


class Shape(NamedTuple):
    """An item on the line. `room` is its size plus any padding that nothing else could use."""

    size: int
    room: int
    align: int
    first_slice: int
    end_slice: int
    windows: list[Window]
    freedom: int  # The bytes that its rules leave it to choose from.


class BankChoice(NamedTuple):
    """The starts at which an item touches exactly the banks from `first_bank` to `last_bank`."""

    lowest: int
    highest: int
    first_bank: int
    last_bank: int


def length_of(region: BankedRegion) -> int:
    return min(ENDLESS, (1 << 64) - region.origin) if region.size is None else region.size


def lifetime(item: Item) -> tuple[float, float]:
    return item.live or (-math.inf, math.inf)


class AddressLine:
    def __init__(self, regions: Sequence[BankedRegion]) -> None:
        *bases, self.length = accumulate(map(length_of, regions), initial=0)
        self.regions = list(zip(regions, bases, strict=True))
        self.endless = any(region.size is None for region in regions)

    def locate(self, start: int, size: int) -> tuple[str, int]:
        """Turn a start on the line into a region's name and an address."""
        region, base = next(
            (region, base)
            for region, base in self.regions
            if start + size <= base + length_of(region)
        )
        return region.name, region.origin + start - base

    def windows(self, item: Item) -> list[Window]:
        return [
            (first + base - region.origin, last + base - region.origin)
            for region, base in self.regions
            for first, last in starts_in(region, item)
        ]

    def shapes(self, items: Sequence[Item]) -> list[Shape]:
        windows = [self.windows(item) for item in items]
        # Every start is a multiple of the grain, so sizes can be rounded up to it at no loss.
        grain = math.gcd(
            *(item.align for item in items if item.address is None),
            *(first for each in windows for first, _ in each),
        )
        grain = grain or 1
        return [
            Shape(
                item.size,
                item.size + -item.size % grain,
                item.align,
                first,
                end,
                each,
                self.freedom(item, each),
            )
            for item, (first, end), each in zip(items, slices(items), windows, strict=True)
        ]

    def freedom(self, item: Item, windows: list[Window]) -> int:
        if item.address is not None:
            return 0
        if item.banks is None and (item.regions is None or len(item.regions) >= len(self.regions)):
            return self.length
        return sum(last - first + item.size for first, last in windows)

    def choices(self, shape: Shape) -> list[BankChoice]:
        """Divide an item's windows by the banks it would touch, numbered along the whole line."""
        result = []
        bank_base = 0
        for region, base in self.regions:
            width = length_of(region) // region.banks
            for start, last in shape.windows:
                while base <= start <= min(last, base + length_of(region) - 1):
                    low, head = divmod(start - base, width)
                    high, tail = divmod(start - base + shape.size - 1, width)
                    highest = min(last, start + width - 1 - max(head, tail))
                    result.append(BankChoice(start, highest, bank_base + low, bank_base + high))
                    start += (highest - start) // shape.align * shape.align + shape.align
            bank_base += region.banks
        return result


def allowed_ranges(region: BankedRegion, item: Item) -> Iterator[tuple[int, int]]:
    """The stretches of a region that may hold an item's bytes."""
    if item.regions is not None and region.name not in item.regions:
        return
    if item.banks is None:
        yield region.origin, region.origin + length_of(region)
        return
    width = length_of(region) // region.banks
    banks = sorted({bank for bank in item.banks if 0 <= bank < region.banks})
    for _, run in groupby(enumerate(banks), lambda pair: pair[1] - pair[0]):
        adjacent = [bank for _, bank in run]
        yield region.origin + adjacent[0] * width, region.origin + (adjacent[-1] + 1) * width


def starts_in(region: BankedRegion, item: Item) -> Iterator[Window]:
    for start, end in allowed_ranges(region, item):
        first, last = max(start, item.min_address), end - item.size
        if item.address is not None:
            first, last = max(first, item.address), min(last, item.address)
        first += -first % item.align
        if first <= last:
            yield first, last - last % item.align


def slices(items: Sequence[Item]) -> list[list[int]]:
    """Each item's first slice and the one after its last. A slice ends where a life ends first."""
    events: list[tuple[float, bool, int]] = []
    for index, item in enumerate(items):
        start, end = lifetime(item)
        events += (start, True, index), (end, False, index)
    spans = [[0, 0] for _ in items]
    count, growing = 0, False
    for _, arrives, index in sorted(events):
        count += growing and not arrives
        spans[index][not arrives] = count
        growing = arrives
    return spans


def loads(shapes: Sequence[Shape], *, padded: bool = False) -> list[int]:
    """The bytes that are live in each slice."""
    changes = [0] * (max(shape.end_slice for shape in shapes) + 1)
    for shape in shapes:
        size = shape.room if padded else shape.size
        changes[shape.first_slice] += size
        changes[shape.end_slice] -= size
    return list(accumulate(changes[:-1]))


def busiest_slice(shapes: Sequence[Shape]) -> int:
    load = loads(shapes)
    return load.index(max(load))


def peak_bound(shapes: Sequence[Shape]) -> int:
    """No layout ends lower on the line than this."""
    padding = max(shape.room - shape.size for shape in shapes)
    reach = max(shape.windows[0][0] + shape.size for shape in shapes)
    base = min(shape.windows[0][0] for shape in shapes)
    return max(base + max(loads(shapes)), base + max(loads(shapes, padded=True)) - padding, reach)
