"""Finding a fit, or the lowest peak, for one independent part of a problem.

First fit settles most problems at once. Otherwise two methods take turns, on shares of the budget
that double: first fit again, with the pieces that stuck out moved up the order, and the exact
search. The search also aims lower than it needs to, because a tight ceiling shows a bad decision
sooner, and is often easier to meet than a loose one. Most of its turns go to rationed searches,
which are better at finding a fit with little slack, and most of those to the smaller problem of
`blocks`.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, cycle

from fitlink.placement.blocks import Block, join_pieces
from fitlink.placement.budget import Budget
from fitlink.placement.greedy import FirstFit
from fitlink.placement.line import ENDLESS, Shape, busiest_slice, peak_bound
from fitlink.placement.search import FitResult, FitSearch
from fitlink.placement.table import PieceTable

FIRST_SHARE = 1 << 24
RATIONS = (55, 30, 70, 45)  # Percentages of the slack.
STEPS_PER_GROUP = 1 << 18
STEPS_PER_PIECE = 1000  # For the plain Python round a pass of first fit.
# Above these the exact search could not finish one descent within a budget.
MOST_PIECES = 10_000
MOST_NEIGHBOURS = 8_000_000
UNFIT = 16 * ENDLESS


class Packer:
    """Holds the best layout found, in `starts`, and what is proved: no `peak` is under `bound`."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes = shapes
        self.table = PieceTable(shapes)
        self.first_fit = FirstFit(self.table)
        self.bound = peak_bound(shapes)
        self.peak = UNFIT
        self.starts: list[int] = []
        self.usual_orders = usual_orders(shapes)
        self.order: list[int] = []
        self.ends: list[int] = []
        self.left_out = list(range(len(shapes)))  # By the first fit that came closest.
        self.blocks: list[Block] = []
        self.coarse: Packer | None = None  # For the blocks.
        self.rations = cycle(RATIONS)

    @cached_property
    def search(self) -> FitSearch | None:
        arrivals = [0] * (max(shape.end_slice for shape in self.shapes) + 1)
        for shape in self.shapes:
            arrivals[shape.first_slice + 1] += 1
        arrived = list(accumulate(arrivals))
        pairs = sum(arrived[shape.end_slice] - arrived[shape.first_slice] for shape in self.shapes)
        too_large = len(self.shapes) > MOST_PIECES or pairs > MOST_NEIGHBOURS
        return None if too_large else FitSearch(self.table)

    def fit(self, capacity: int, budget: Budget) -> FitResult:
        """Seek any layout that ends by `capacity`."""
        if self.bound <= capacity:
            self.start(capacity, budget)
        steps = FIRST_SHARE
        while self.bound <= capacity < self.peak and budget.left > 0:
            self.aim(capacity, budget.share(steps))
            if self.bound < capacity < self.peak:
                self.aim(self.bound, budget.share(steps))
            if self.bound <= capacity < self.peak and self.search:
                self.aim_at_blocks(capacity, steps, budget)
                self.aim_rationed(capacity, budget.share(steps))
            self.reorder(capacity, budget.share(steps // 8))
            steps += steps // 2
        if self.peak <= capacity:
            return FitResult.FOUND
        return FitResult.IMPOSSIBLE if self.bound > capacity else FitResult.UNDECIDED

    def aim_rationed(self, ceiling: int, budget: Budget) -> None:
        if self.bound <= ceiling < self.peak and budget.left > 0:
            self.aim(ceiling, budget, next(self.rations))

    def aim_at_blocks(self, ceiling: int, steps: int, budget: Budget) -> None:
        """Give each ration a turn of so many steps."""
        if self.coarse is None:
            self.blocks = join_pieces(self.shapes, lambda group: arrange(group, budget), budget)
            self.coarse = Packer([block.shape for block in self.blocks])
        for _ in RATIONS:
            self.coarse.aim_rationed(ceiling, budget.share(steps))
        if self.coarse.peak <= ceiling:
            self.peak, self.starts = self.coarse.peak, [0] * len(self.shapes)
            for block, start in zip(self.blocks, self.coarse.starts, strict=True):
                for piece, offset in block.offsets.items():
                    self.starts[piece] = start + offset

    def lower(self, enough: int, budget: Budget) -> None:
        """Lower the peak of a layout already found, but not needlessly below `enough`."""
        self.start(max(self.bound, enough), budget)
        steps = FIRST_SHARE
        while self.peak > max(self.bound, enough) and budget.left > 0:
            self.reorder(max(self.bound, enough), budget.share(steps // 2))
            for eighths in (0, 2, 6, 8):
                low = max(self.bound, enough)
                if low < self.peak:
                    self.aim(low + (self.peak - 1 - low) * eighths // 8, budget.share(steps))
            steps += steps // 2

    def start(self, enough: int, budget: Budget) -> None:
        """Try the usual orders: at least the next one, whatever the budget."""
        while self.peak > enough and (order := next(self.usual_orders, None)):
            peak = self.peak
            ends = self.pack(order, budget)
            if self.peak < peak or not self.order:
                self.order, self.ends = order, ends
            if budget.left <= 0:
                return

    def pack(self, order: list[int], budget: Budget) -> list[int]:
        """Run first fit, and return where each piece ends."""
        budget.spend(self.first_fit.pack(order) + STEPS_PER_PIECE * len(order))
        ends = self.keep_if_better()
        if UNFIT in ends:
            left_out = [piece for piece, end in enumerate(ends) if end == UNFIT]
            self.left_out = min(self.left_out, left_out, key=self.bytes_of)
        return ends

    def bytes_of(self, pieces: list[int]) -> int:
        return sum(self.shapes[piece].size for piece in pieces)

    def keep_if_better(self) -> list[int]:
        starts = self.table.starts()
        ends = [
            UNFIT if start < 0 else start + shape.size
            for start, shape in zip(starts, self.shapes, strict=True)
        ]
        if max(ends) < self.peak:
            self.peak, self.starts = max(ends), starts
        return ends

    def reorder(self, enough: int, budget: Budget) -> None:
        """Repeat first fit, each time giving an earlier turn to the pieces that ended highest."""
        while self.peak > enough and budget.left > 0:
            limit = (enough + min(self.peak, max(self.ends)) - 1) // 2
            turns = [0] * len(self.order)
            for turn, piece in enumerate(self.order):
                turns[piece] = turn * 2 if self.ends[piece] <= limit else turn - 1
            self.order = sorted(self.order, key=turns.__getitem__)
            self.ends = self.pack(self.order, budget)

    def aim(self, ceiling: int, budget: Budget, ration: int = 0) -> None:
        outcome = self.search.run(ceiling, budget, ration) if self.search else FitResult.UNDECIDED
        if outcome is FitResult.FOUND:
            self.keep_if_better()
        elif outcome is FitResult.IMPOSSIBLE:
            self.bound = ceiling + 1


def arrange(shapes: Sequence[Shape], budget: Budget) -> list[int]:
    """A low layout of a few pieces, or an empty list."""
    packer = Packer(shapes)
    packer.start(packer.bound, budget)
    if packer.peak > packer.bound:
        packer.aim(packer.bound, budget.share(STEPS_PER_GROUP))
    return packer.starts


def usual_orders(shapes: Sequence[Shape]) -> Iterator[list[int]]:
    """The orders that tend to pack well. In each, pieces with few places go before the others."""
    freedoms = [shape.freedom for shape in shapes]
    sizes = [shape.size for shape in shapes]
    lives = [shape.end_slice - shape.first_slice for shape in shapes]

    def descending(*keys: list[int]) -> list[int]:
        negated = ([-value for value in key] for key in keys)
        return [row[-1] for row in sorted(zip(freedoms, *negated, range(len(shapes)), strict=True))]

    yield descending(sizes)
    yield descending(sizes, lives)
    # What is live at the busiest moment is stacked with no gaps, and the rest fits round it.
    busiest = busiest_slice(shapes)
    crowd = [shape.first_slice <= busiest < shape.end_slice for shape in shapes]
    yield descending([life * there for life, there in zip(lives, crowd, strict=True)], sizes, lives)
    yield descending([size**5 * life**2 for size, life in zip(sizes, lives, strict=True)])
    yield descending(lives, sizes)
