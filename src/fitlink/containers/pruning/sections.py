"""Pruning the containers of one section, closing them up, and saying where each byte went."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection

from fitlink.containers import cuda
from fitlink.containers.entry import ContainerView, Origin
from fitlink.containers.pruning.pieces import Piece, Zeros, length, release, shifted
from fitlink.containers.pruning.shrinking import SHRINKERS, alignment_of, whole_units
from fitlink.containers.pruning.tally import Tally, refusal
from fitlink.containers.reading import READERS, ZEROS, starts_with

# Given a container's offset and size, it says why the host needs it whole, if it does.
ReasonToKeep = Callable[[int, int], str | None]


class Container:
    def __init__(self, offset: int, size: int, alignment: int) -> None:
        self.offset = self.new_offset = offset
        self.size = self.new_size = size
        self.alignment = alignment
        self.pieces: list[Piece] = [range(size)]

    @property
    def changed(self) -> bool:
        return self.new_size != self.size


class PrunedSection:
    """Offsets count from the section's start. A bare container is a section too."""

    def __init__(
        self,
        data: memoryview,
        origin: Origin,
        alignment: int,
        tally: Tally,
        reason_to_keep: ReasonToKeep = lambda start, size: None,
    ) -> None:
        self.origin = origin
        self.size = self.new_size = len(data)
        self.containers: list[Container] = []
        offset = 0
        while (zeros := ZEROS.match(data, offset)) and (offset := zeros.end()) < len(data):
            view = ContainerView(data[offset:], origin._replace(offset=offset))
            self.containers.append(prune_container(view, alignment, tally, reason_to_keep))
            offset += self.containers[-1].size
            release(data, self.containers[-1].size)
        self.starts = [container.offset for container in self.containers]
        self.changed = any(container.changed for container in self.containers)

    def close_up(self, pinned: Collection[int] = ()) -> list[Piece]:
        """Move each container down as far as it goes, but for the first and the pinned offsets."""
        pieces: list[Piece] = []
        end = 0
        for container in self.containers:
            if end and container.offset not in pinned:
                container.new_offset = end + -end % container.alignment
            pieces += [
                Zeros(container.new_offset - end),
                *shifted(container.pieces, container.offset),
            ]
            end = container.new_offset + container.new_size
        self.new_size = end
        return pieces

    def container_at(self, offset: int) -> Container | None:
        container = self.containers[bisect_right(self.starts, offset) - 1]
        return container if 0 <= offset - container.offset < container.size else None

    def follow(self, offset: int, user: str) -> int:
        """The new offset of a byte. The inside of a rebuilt container has none."""
        if offset == self.size:
            return self.new_size
        index = bisect_right(self.starts, offset) - 1
        if index < 0 <= offset:
            return offset
        if not 0 <= offset < self.size:
            raise refusal(self.origin, f"{user} counts from this section to a place outside it")
        container = self.containers[index]
        inside = offset - container.offset
        if inside >= container.size:
            return container.new_offset + container.new_size
        if inside and container.changed:
            place = self.origin._replace(offset=container.offset)
            raise refusal(place, f"{user} refers to byte {inside} of this container")
        return container.new_offset + inside


def prune_container(
    view: ContainerView, alignment: int, tally: Tally, reason_to_keep: ReasonToKeep
) -> Container:
    magic = starts_with(view.data, *SHRINKERS)
    if not magic:
        found = view.data[:8].hex(" ")
        raise view.origin.damaged(f"expected a HIP bundle, a fatbin or padding, but found {found}")
    entries, size = READERS[magic](view)
    largest = cuda.ALIGNMENT if magic == cuda.MAGIC else alignment
    container = Container(view.origin.offset, size, alignment_of(view.origin.offset, largest))
    keeps = tally.choose(entries)
    if magic == cuda.MAGIC and any(keeps) and not all(keeps):
        keeps = whole_units(view, keeps)
    if not all(keeps) and (reason := reason_to_keep(container.offset, size)):
        tally.warn("not-pruned", f"left whole, since {reason}", view.origin)
        keeps = [True] * len(entries)
    if not all(keeps):
        pieces = SHRINKERS[magic](view, keeps)
        if length(pieces) < size:
            container.pieces, container.new_size = pieces, length(pieces)
        else:
            tally.warn("not-pruned", "left whole, since it would be no smaller", view.origin)
            keeps = [True] * len(entries)
    tally.count(entries, keeps)
    return container
