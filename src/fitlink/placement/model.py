"""A placement problem and its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class BankedRegion(NamedTuple):
    """A memory, in equal consecutive banks. One with no size has one bank and no end."""

    name: str
    origin: int = 0
    size: int | None = None
    banks: int = 1

    def banks_of(self, address: int, size: int) -> range:
        """The banks that hold some of these bytes."""
        if not size or not self.size:
            return range(1 if size else 0)
        width, offset = self.size // self.banks, address - self.origin
        return range(offset // width, (offset + size - 1) // width + 1)


class Item(NamedTuple):
    """Bytes that need an address. Addresses and alignment include the region's origin."""

    name: str
    size: int
    align: int = 1
    regions: Sequence[str] | None = None  # Those it may lie in. None is any.
    address: int | None = None
    min_address: int = 0
    banks: Sequence[int] | None = None  # Every byte must be in one of these.
    live: tuple[int, int] | None = None  # The end is excluded. None is always.


@dataclass(frozen=True)
class PlacementProblem:
    """Each pair in `apart` costs one conflict if some bank holds bytes of both."""

    regions: Sequence[BankedRegion]
    items: Sequence[Item]
    apart: Sequence[tuple[str, str]] = ()
    source: str = ""  # The file to name in diagnostics.

    def pairs(self) -> list[tuple[str, str]]:
        """The pairs, each once, however often and whichever way round they were given."""
        return sorted({(min(pair), max(pair)) for pair in self.apart})


@dataclass(frozen=True)
class Solution:
    """Where each item lies.

    `optimal` says it is proved that no layout has fewer conflicts and that no region without a
    size could have a lower peak.
    """

    problem: PlacementProblem
    addresses: Mapping[str, int]
    regions: Mapping[str, str]  # The region of each item.
    peaks: Mapping[str, int]  # For each region, the bytes from its origin to the last one used.
    conflicting: Sequence[tuple[str, str]]
    optimal: bool

    def residents(self, region: str) -> list[Item]:
        """The items of a region, in order of address."""
        items = (item for item in self.problem.items if self.regions[item.name] == region)
        return sorted(items, key=lambda item: self.addresses[item.name])

    @property
    def peak(self) -> int:
        return sum(self.peaks.values())

    @property
    def conflicts(self) -> int:
        return len(self.conflicting)
