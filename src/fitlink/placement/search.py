"""The exact search for a fit: which piece to place next, and when to start again.

Memory is filled from the bottom, in the valleys of the skyline that the slices' floors make. The
slice with the fewest candidates and the least slack goes first, as does one that has been failing.
Of its candidates, a long-lived one that meets the valley's walls is preferred. Since an early
mistake can be slow to refute, the search restarts with other preferences, keeping its nogoods.

A little slack defeats that: no two floors are level, and a bad start shows only near the top, when
the slack runs out. So a *rationed* search holds some slack back for the pieces still to be placed,
and takes floors that nearly agree as level. It may miss a layout, and so it proves nothing.

All arithmetic is on integers, so that every machine makes the same choices.
"""

import enum

import cython
from cython.cimports.fitlink.native.types import Index, i64, u64
from cython.cimports.fitlink.placement.bounds import LIFTED, Slices, StartBounds, States
from cython.cimports.fitlink.placement.table import Pieces, PieceTable, nowhere

from fitlink.placement.budget import Budget

# Priorities are logarithms, with this much for each doubling.
DOUBLING = cython.declare(i64, 256)
WALL_BONUS = cython.declare(i64, 370)
LEVEL_BONUS = cython.declare(i64, 185)
NOISE = cython.declare(i64, 220)
LOAD_WEIGHT = cython.declare(i64, 37_000)
URGENCY_WEIGHT = cython.declare(i64, 1 << 20)
# A slice's cost is its candidates plus its slack, divided by its activity.
CANDIDATE_COST = cython.declare(i64, 64)
SLACK_COST = cython.declare(i64, 1280)  # For a slack of the whole height.
BASE_ACTIVITY = cython.declare(i64, 128)
FAILURES_TO_DECAY = cython.declare(i64, 16)
# For a rationed search.
TOLERANCE_STEP = cython.declare(i64, 256)  # Floors are level within a few such parts of the height.
WASTE_COST = cython.declare(i64, 20_000)  # For a hole of the whole height under a candidate.
RATIONED_SLACK_COST = cython.declare(i64, 400)
RATIONED_DIVES = 6  # How many times as long they are.

FAILURES_TO_RESTART = cython.declare(i64, 150)
STEPS_TO_REPORT = cython.declare(i64, 1 << 24)
STEPS_PER_PIECE = cython.declare(i64, 150)  # To reset it.
MOST_HEIGHTS = 64
MOST_FACTS = cython.declare(Index, 1 << 22)


class FitResult(enum.Enum):
    FOUND = enum.auto()
    IMPOSSIBLE = enum.auto()
    UNDECIDED = enum.auto()


@cython.cfunc
def logarithm(value: i64) -> i64:
    """Base two, in units of 1 / DOUBLING, and straight between the powers."""
    exponent: i64 = 0
    while value >> exponent > 1:
        exponent += 1
    return exponent * DOUBLING + fraction(value, cython.cast(i64, 1) << exponent, DOUBLING)


@cython.cfunc
def fraction(part: i64, whole: i64, scale: i64) -> i64:
    """About `scale * part / whole`, without overflow."""
    return scale * part // whole if whole >> 40 == 0 else scale * (part >> 22) // (whole >> 22)


@cython.final
@cython.cclass
class FitSearch:
    table: PieceTable
    bounds: StartBounds
    height: i64
    restarts: i64
    failures: i64
    random: u64
    is_rationed: cython.bint
    tolerance: i64  # Floors that differ by no more are taken as level.

    def __init__(self, table: PieceTable) -> None:
        self.table = table
        self.bounds = StartBounds(table)
        self.random = 1

    def run(self, ceiling: int, budget: Budget, ration: int = 0) -> FitResult:
        """Seek a layout that ends by `ceiling`, and leave it in the table.

        `ration` is the percentage of each slice's slack to hold back.
        """
        self.bounds.reset(ceiling)
        self.is_rationed = ration > 0
        if ration:
            self.hold_back(ceiling, ration)
        self.bounds.steps += STEPS_PER_PIECE * self.table.count
        outcome = FitResult.UNDECIDED if self.is_plausible() else FitResult.IMPOSSIBLE
        self.charge(budget)
        # The lengths of the dives follow Luby's sequence: 1 1 2 1 1 2 4 ...
        cycle = length = 1
        unit = FAILURES_TO_RESTART * (RATIONED_DIVES if ration else 1)
        while outcome is FitResult.UNDECIDED and budget.left > 0:
            self.restart()
            outcome = self.dive(self.failures + length * unit, budget)
            self.charge(budget)
            cycle, length = (cycle + 1, 1) if cycle & -cycle == length else (cycle, 2 * length)
        if outcome is FitResult.FOUND:
            for piece in range(self.table.count):
                self.table.pieces[piece].start = self.bounds.states[piece].low
        return FitResult.UNDECIDED if ration and outcome is FitResult.IMPOSSIBLE else outcome

    @cython.cfunc
    def hold_back(self, ceiling: int, ration: int) -> None:
        for position in range(self.table.slice_count):
            row: Slices = self.bounds.slices + position
            load: i64 = 0
            for index in range(row.member_count):
                load += self.bounds.states[row.members[index]].room
            slack = max(0, min(ceiling - load, load))
            row.reserve = fraction(slack, max(load, 1), 1024) * ration // 100

    @cython.cfunc
    def charge(self, budget: Budget) -> None:
        budget.spend(self.bounds.steps)
        self.bounds.steps = 0

    @cython.cfunc
    def is_plausible(self) -> cython.bint:
        """Whether each slice has room above each height at which some pieces must start."""
        lows = set()
        self.height = 1
        for piece in range(self.table.count):
            state: States = self.bounds.states + piece
            if state.low > state.last:
                return False
            self.height = max(self.height, state.last + state.room)
            lows.add(state.low)
        for low in sorted(lows)[:MOST_HEIGHTS]:
            for position in range(self.table.slice_count):
                if not self.bounds.measure(position, low):
                    self.bounds.clear_blame()
                    return False
        return True

    @cython.cfunc
    def restart(self) -> None:
        while self.bounds.trail.count:
            self.bounds.undo()
        if self.bounds.nogood_facts.count > MOST_FACTS:
            self.bounds.clear_nogoods()
        self.bounds.consistent()
        for piece in range(self.table.count):
            noise = self.next_random() % NOISE if self.restarts >= 3 else 0
            self.bounds.states[piece].priority = self.priority(piece) + noise
        self.restarts += 1
        self.tolerance = 0
        if self.is_rationed:
            self.tolerance = self.height // TOLERANCE_STEP * (1 + self.next_random() % 3)

    @cython.cfunc
    def next_random(self) -> i64:
        """Marsaglia's xorshift."""
        self.random ^= self.random << 13
        self.random ^= self.random >> 7
        self.random ^= self.random << 17
        return self.random >> 1

    @cython.cfunc
    def priority(self, piece: Index) -> i64:
        """What must end low comes first. Then the restarts take turns with three measures."""
        shape: Pieces = self.table.pieces + piece
        end = self.bounds.states[piece].last + shape.room
        slack = self.height
        for position in range(shape.first_slice, shape.end_slice):
            slack = min(slack, self.bounds.slices[position].slack)
        urgency = -fraction(end, self.height, 64) * URGENCY_WEIGHT
        load = 0 if self.is_rationed else -fraction(slack, self.height, LOAD_WEIGHT)
        life, size = logarithm(shape.end_slice - shape.first_slice), logarithm(shape.room)
        if self.restarts % 3 == 0:
            return urgency + life + size // 64
        return urgency + load + life + (size if self.restarts % 3 == 1 else size // 64)

    @cython.cfunc
    def dive(self, most_failures: i64, budget: Budget) -> FitResult:
        bounds = self.bounds
        while self.failures < most_failures:
            if bounds.steps > STEPS_TO_REPORT:
                self.charge(budget)
                if budget.left <= 0:
                    break
            if not bounds.consistent():
                if not bounds.backtrack():
                    return FitResult.IMPOSSIBLE
                self.count_failure()
            elif not bounds.unplaced:
                return FitResult.FOUND
            else:
                piece = self.best_candidate(self.tightest_slice())
                if bounds.states[piece].wait:
                    bounds.raise_low(LIFTED, piece, bounds.support(piece))
                else:
                    bounds.place(piece)
        return FitResult.UNDECIDED

    @cython.cfunc
    def count_failure(self) -> None:
        self.failures += 1
        if self.failures % FAILURES_TO_DECAY == 0:
            for position in range(self.table.slice_count):
                self.bounds.slices[position].activity //= 2

    @cython.cfunc
    @cython.inline
    def floor(self, position: i64) -> i64:
        inside = 0 <= position < self.table.slice_count
        return self.bounds.slices[position].floor if inside else nowhere()

    @cython.cfunc
    def tightest_slice(self) -> Index:
        """Choose among the slices of the valleys: runs of one floor with higher ones each side."""
        best: Index = 0
        least: i64 = nowhere()
        first: i64 = 0
        while first < self.table.slice_count:
            floor = self.floor(first)
            end: i64 = first + 1
            while end < self.table.slice_count and self.floor(end) == floor:
                end += 1
            if self.floor(first - 1) > floor and self.floor(end) > floor:
                for position in range(first, end):
                    cost = self.cost(self.bounds.slices + position)
                    if cost < least:
                        best, least = position, cost
                self.bounds.steps += 4 * (end - first)
            first = end
        self.bounds.steps += 32 + self.table.slice_count
        return best

    @cython.cfunc
    def cost(self, row: Slices) -> i64:
        options: i64 = row.on_floor + (row.slack > 0)
        weight = RATIONED_SLACK_COST if self.is_rationed else SLACK_COST
        cost = CANDIDATE_COST * options + fraction(row.slack, self.height, weight)
        return cost * BASE_ACTIVITY * BASE_ACTIVITY // (BASE_ACTIVITY + row.activity)

    @cython.cfunc
    def best_candidate(self, position: Index) -> Index:
        """Choose a piece on the slice's floor. One that waits goes first, to be lifted off it."""
        row: Slices = self.bounds.slices + position
        best: Index = 0
        highest: i64 = -nowhere()
        for index in range(row.member_count):
            piece = row.members[index]
            state: States = self.bounds.states + piece
            if state.placed or state.low > row.floor + self.tolerance:
                continue
            if state.wait:
                if state.low == row.floor:
                    return piece
                continue
            hole: i64 = self.hole_under(piece) if state.low > row.floor else 0
            merit: i64 = self.merit(piece, hole)
            if hole <= self.tolerance and merit > highest:
                best, highest = piece, merit
        return best

    @cython.cfunc
    def hole_under(self, piece: Index) -> i64:
        """The most bytes that placing a piece would waste in any slice."""
        shape: Pieces = self.table.pieces + piece
        lowest: i64 = nowhere()
        for position in range(shape.first_slice, shape.end_slice):
            lowest = min(lowest, self.bounds.slices[position].floor)
        self.bounds.steps += shape.end_slice - shape.first_slice
        return self.bounds.states[piece].low - lowest

    @cython.cfunc
    def merit(self, piece: Index, hole: i64) -> i64:
        state: States = self.bounds.states + piece
        left = self.floor(cython.cast(i64, self.table.pieces[piece].first_slice) - 1)
        right = self.floor(self.table.pieces[piece].end_slice)
        top, near = state.low + state.room, self.tolerance
        walls: i64 = (left > state.low + near) + (right > state.low + near)
        levels: i64 = (top - near <= left <= top + near) + (top - near <= right <= top + near)
        waste = fraction(hole, self.height, WASTE_COST) if hole else 0
        return state.priority + WALL_BONUS * walls + LEVEL_BONUS * levels - waste
