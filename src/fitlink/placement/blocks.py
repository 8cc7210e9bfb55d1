"""Making a problem smaller, by joining pieces that hand their bytes on to each other into blocks.

A group is *closed* if no other piece is born or dies at any moment, within the group's life, at
which one of its own is. If its load is also nearly even, as in a chain of buffers of one size, a
layout of it alone wastes little, and it can be placed as one piece. Blocks are then joined in turn.

A layout of the blocks gives one of the pieces. The converse does not hold, so blocks prove nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fitlink.placement.budget import Budget
from fitlink.placement.line import Shape, loads, slices
from fitlink.placement.model import Item

MOST_MEMBERS = 16
UNEVENNESS = 6  # A group's load may vary by one such part of it.
WASTE = 32  # Its layout may exceed its load by one such part.
STEPS_PER_BLOCK = 10_000  # For the plain Python of one round.


class Block(NamedTuple):
    shape: Shape
    offsets: dict[int, int]  # Of the pieces in it.


def join_pieces(
    shapes: Sequence[Shape], arrange: Callable[[list[Shape]], list[int]], budget: Budget
) -> list[Block]:
    """`arrange` returns the starts of a low layout of a few shapes."""
    blocks = [Block(shape, {piece: 0}) for piece, shape in enumerate(shapes)]
    while budget.left > 0:
        budget.spend(STEPS_PER_BLOCK * len(blocks))
        joined: list[Block] = []
        taken: set[int] = set()
        for group in sorted(groups([block.shape for block in blocks]), key=len):
            if taken.isdisjoint(group) and (block := join([blocks[at] for at in group], arrange)):
                joined.append(block)
                taken.update(group)
        if not joined:
            break
        blocks = [*(block for at, block in enumerate(blocks) if at not in taken), *joined]
    compact = resliced([block.shape for block in blocks])
    return [block._replace(shape=shape) for block, shape in zip(blocks, compact, strict=True)]


def groups(shapes: Sequence[Shape]) -> Iterator[list[int]]:
    """The pieces that have the same life, and the closed group round each moment."""
    lives = [(shape.first_slice, shape.end_slice) for shape in shapes]
    twins: dict[tuple[int, int], list[int]] = {}
    events: dict[int, list[int]] = {}
    for piece, life in enumerate(lives):
        twins.setdefault(life, []).append(piece)
        for moment in life:
            events.setdefault(moment, []).append(piece)
    yield from (group[:MOST_MEMBERS] for group in twins.values() if len(group) > 1)
    for moment, pieces in events.items():
        group, seen = set(pieces), {moment}
        while len(group) <= MOST_MEMBERS:
            inner = set(sorted({each for piece in group for each in lives[piece]})[1:-1])
            if inner <= seen:
                if moment in inner:
                    yield sorted(group)
                break
            group.update(piece for each in inner - seen for piece in events[each])
            seen |= inner


def join(members: list[Block], arrange: Callable[[list[Shape]], list[int]]) -> Block | None:
    """Return nothing if the members have rules of their own, or would waste too much."""
    shapes = [member.shape for member in members]
    align, base = shapes[0].align, shapes[0].windows[0][0]
    for shape in shapes:
        if len(shape.windows) > 1 or shape.room % align:
            return None
        if (shape.align, shape.windows[0][0]) != (align, base):
            return None
    local = resliced(shapes)
    load = loads(local, padded=True)
    if max(load) - min(load) > max(load) // UNEVENNESS + 1 or not (starts := arrange(local)):
        return None
    placed = [(start - base, shape) for start, shape in zip(starts, shapes, strict=True)]
    room = max(offset + shape.room for offset, shape in placed)
    if room > max(load) + max(load) // WASTE:
        return None
    whole = shapes[0]._replace(
        size=max(offset + shape.size for offset, shape in placed),
        room=room,
        first_slice=min(shape.first_slice for shape in shapes),
        end_slice=max(shape.end_slice for shape in shapes),
        windows=[(base, min(shape.windows[0][1] - offset for offset, shape in placed))],
    )
    offsets = {
        piece: offset + inner
        for (offset, _), member in zip(placed, members, strict=True)
        for piece, inner in member.offsets.items()
    }
    return Block(whole, offsets)


def resliced(shapes: Sequence[Shape]) -> list[Shape]:
    """The same shapes, on no more slices than they need."""
    spans = slices([Item("", 0, live=(shape.first_slice, shape.end_slice)) for shape in shapes])
    return [
        shape._replace(first_slice=first, end_slice=end)
        for shape, (first, end) in zip(shapes, spans, strict=True)
    ]
