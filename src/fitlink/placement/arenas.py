"""The question that an ML runtime asks: the lowest peak for tensors in one arena."""

from collections.abc import Sequence
from typing import NamedTuple

from fitlink.placement.greedy import FirstFit
from fitlink.placement.line import AddressLine, peak_bound
from fitlink.placement.model import BankedRegion, Item, PlacementProblem
from fitlink.placement.solver import solve
from fitlink.placement.table import PieceTable

ARENA = BankedRegion("arena")


class Tensor(NamedTuple):
    """It is live from step `first` to step `last`, both included, as frameworks count."""

    size: int
    first: int
    last: int


class Arena(NamedTuple):
    """Sizes in bytes: as planned, with the framework's own planner, and what no plan is under."""

    size: int
    greedy: int
    bound: int


def _items(tensors: Sequence[Tensor], alignment: int) -> list[Item]:
    return [
        Item(str(number), size + -size % alignment, alignment, live=(first, last + 1))
        for number, (size, first, last) in enumerate(tensors)
    ]


def greedy_peak(tensors: Sequence[Tensor], alignment: int) -> int:
    """The peak of first fit, from the largest down. Of equal tensors the later goes first."""
    shapes = AddressLine([ARENA]).shapes(_items(tensors, alignment))
    if not shapes:
        return 0
    table = PieceTable(shapes)
    FirstFit(table).pack(sorted(range(len(shapes)), key=lambda at: (-shapes[at].size, -at)))
    return max(start + shape.size for start, shape in zip(table.starts(), shapes, strict=True))


def improve(
    tensors: Sequence[Tensor], alignment: int, greedy: int, effort: float
) -> tuple[Arena, list[int] | None]:
    """Return each tensor's offset too, if the arena can be smaller than `greedy`."""
    items = _items(tensors, alignment)
    sized = [item for item in items if item.size]
    bound = peak_bound(AddressLine([ARENA]).shapes(sized)) if sized else 0
    if bound < greedy:
        layout = solve(PlacementProblem([ARENA], items), effort=effort)
        if layout.peak < greedy:
            offsets = [layout.addresses[item.name] for item in items]
            return Arena(layout.peak, greedy, bound), offsets
    return Arena(greedy, greedy, bound), None
