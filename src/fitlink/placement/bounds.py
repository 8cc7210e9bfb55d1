"""What a search knows: a lower bound on each piece's start, and the reason for it.

There is one kind of decision. A piece is placed at its bound, and its unplaced neighbours (those
live at the same time) are pushed above it. That fails when the pieces of some slice no longer fit
between their bounds and their ends.

A failure is explained as a set of facts, "this piece starts at least here", that cannot all hold.
Changes are undone until one of those facts goes, so decisions that played no part are not tried
again. If placing a piece caused the failure by pushing up some others, then it cannot be under all
of them: it *waits* until one of them is placed. The explanation is also kept as a *nogood*, which
is true whatever was decided, and cuts short every later route to the same dead end.

Each of these steps is a deduction, so a failure that no decision caused proves that nothing fits.
"""

import cython
from cython.cimports.fitlink.native.memory import Arena, VectorRef, push, push_index
from cython.cimports.fitlink.native.types import Index, Indices, i64
from cython.cimports.fitlink.placement.bounds import (
    LIFTED,
    PLACED,
    PUSHED,
    RELEASED,
    WAITING,
    Change,
    Changes,
    ChangeVector,
    Fact,
    FactVector,
    FactVectorRef,
    Nogood,
    Nogoods,
    NogoodVector,
    Slice,
    Slices,
    State,
    States,
    Wait,
    Waits,
    WaitVector,
)
from cython.cimports.fitlink.placement.table import Pieces, PieceTable, earliest, nowhere

ACTIVITY_PER_FAILURE = cython.declare(i64, 64)
STEPS_PER_NOGOOD = cython.declare(i64, 4)


class StartBounds:
    def __init__(self, table: PieceTable) -> None:
        self.table = table
        self.arena = arena = Arena()
        self.states = cython.cast(States, arena.allocate(table.count * cython.sizeof(State)))
        self.slices = cython.cast(Slices, arena.allocate(table.slice_count * cython.sizeof(Slice)))
        self.unplaced = table.count
        self.checked = self.first_stale = self.end_stale = self.steps = self.visit = 0
        self.trail: ChangeVector
        self.waits: WaitVector
        self.wait_facts: FactVector
        self.supports: VectorRef
        self.nogoods: NogoodVector
        self.nogood_facts: FactVector
        self.blamed_pieces: VectorRef
        self.frontier: VectorRef
        self.connect()

    def connect(self) -> cython.int:
        """List the neighbours of each piece, and make room for the members of each slice."""
        pieces = self.table.pieces
        found = cython.cast(Indices, self.arena.allocate(self.table.count * cython.sizeof(Index)))
        for piece in range(self.table.count):
            state: States = self.states + piece
            for other in range(self.table.count):
                if (
                    other != piece
                    and pieces[other].first_slice < pieces[piece].end_slice
                    and pieces[piece].first_slice < pieces[other].end_slice
                ):
                    found[state.neighbour_count] = other
                    state.neighbour_count += 1
            state.neighbours = cython.cast(
                Indices, self.arena.copy(found, state.neighbour_count * cython.sizeof(Index))
            )
            for position in range(pieces[piece].first_slice, pieces[piece].end_slice):
                self.slices[position].member_count += 1
        for position in range(self.table.slice_count):
            size = self.slices[position].member_count * cython.sizeof(Index)
            self.slices[position].members = cython.cast(Indices, self.arena.allocate(size))
        return 0

    def reset(self, ceiling: i64) -> cython.int:
        """Start again from the table's windows, with every piece to end by `ceiling`."""
        while self.trail.count:
            self.undo()
        self.clear_nogoods()
        ends = []
        piece: Index
        for piece in range(self.table.count):
            shape: Pieces = self.table.pieces + piece
            state: States = self.states + piece
            state.room = shape.room
            state.low = state.root_low = earliest(shape, shape.lowest)
            state.last = min(shape.highest, ceiling - shape.size)
            ends.append((state.last + state.room, piece))
            self.touch(piece)
        for position in range(self.table.slice_count):
            self.slices[position].member_count = self.slices[position].activity = 0
            self.slices[position].reserve = 0
        for _, piece in sorted(ends):
            shape = self.table.pieces + piece
            for position in range(shape.first_slice, shape.end_slice):
                row: Slices = self.slices + position
                row.members[row.member_count] = piece
                row.member_count += 1
        return 0

    def clear_nogoods(self) -> None:
        self.nogoods.count = self.nogood_facts.count = 0
        for piece in range(self.table.count):
            self.states[piece].watcher = 0

    # Changes, and taking them back

    def log(self, kind: cython.int, piece: Index, before: i64) -> cython.int:
        added = push(self.arena, cython.address(self.trail), cython.sizeof(Change))
        change = self.trail.data + added
        change.kind, change.piece, change.before = kind, piece, before
        return 0

    def touch(self, piece: Index) -> None:
        """Note that the slices of this piece must be measured again."""
        shape: Pieces = self.table.pieces + piece
        self.first_stale = min(self.first_stale, shape.first_slice)
        self.end_stale = max(self.end_stale, shape.end_slice)
        for position in range(shape.first_slice, shape.end_slice):
            self.slices[position].stale = True
        self.steps += 8 + (shape.end_slice - shape.first_slice) // 2

    def raise_low(self, kind: cython.int, piece: Index, floor: i64) -> cython.int:
        if floor > self.states[piece].low:
            self.log(kind, piece, self.states[piece].low)
            self.states[piece].low = earliest(self.table.pieces + piece, floor)
            self.touch(piece)
        return 0

    def place(self, piece: Index) -> cython.int:
        state: States = self.states + piece
        self.log(PLACED, piece, 0)
        self.touch(piece)
        state.placed = True
        self.unplaced -= 1
        for index in range(state.neighbour_count):
            other = state.neighbours[index]
            if self.states[other].placed:
                continue
            self.raise_low(PUSHED, other, state.low + state.room)
            if self.states[other].wait and self.waits_for(other, piece):
                self.log(RELEASED, other, self.states[other].wait)
                self.states[other].wait = 0
        self.steps += state.neighbour_count
        return 0

    def undo(self) -> None:
        self.trail.count -= 1
        self.checked = min(self.checked, self.trail.count)
        change: Changes = self.trail.data + self.trail.count
        state: States = self.states + change.piece
        self.touch(change.piece)
        if change.kind == PLACED:
            state.placed = False
            self.unplaced += 1
        elif change.kind == RELEASED:
            state.wait = change.before
        elif change.kind == WAITING:
            self.waits.count -= 1
            wait: Waits = self.waits.data + self.waits.count
            self.supports.count, self.wait_facts.count = wait.first_support, wait.first_fact
            state.wait = 0
        else:
            state.low = change.before

    # Pieces that wait

    def waits_for(self, piece: Index, other: Index) -> cython.bint:
        wait: Waits = self.waits.data + (self.states[piece].wait - 1)
        for index in range(wait.first_support, wait.end_support):
            if self.supports.data[index] == other:
                return True
        return False

    def widen_frontier(self, piece: Index) -> cython.int:
        """Add what a piece waits for to the frontier, unless it has been there."""
        wait: Waits = self.waits.data + (self.states[piece].wait - 1)
        for index in range(wait.first_support, wait.end_support):
            other = self.supports.data[index]
            if self.states[other].visit != self.visit:
                self.states[other].visit = self.visit
                push_index(self.arena, cython.address(self.frontier), other)
        self.steps += wait.end_support - wait.first_support
        return 0

    def support(self, piece: Index) -> i64:
        """The lowest start that a waiting piece can have.

        It lies above one of a frontier of pieces. If the lowest of those also waits, it can be
        exchanged for the ones it waits for. Pieces that wait only for each other lie nowhere.
        """
        self.visit += 1
        self.states[piece].visit = self.visit
        self.frontier.count = 0
        floor: i64 = 0
        while self.states[piece].wait:
            self.widen_frontier(piece)
            if not self.frontier.count:
                return nowhere()
            frontier = self.frontier.data
            lowest: Index = 0
            lowest_top: i64 = 2 * nowhere()
            for index in range(self.frontier.count):
                top = self.states[frontier[index]].low + self.states[frontier[index]].room
                if top < lowest_top:
                    lowest, lowest_top = index, top
            self.steps += self.frontier.count
            floor = max(floor, lowest_top)
            piece = frontier[lowest]
            self.frontier.count -= 1
            frontier[lowest] = frontier[self.frontier.count]
        return floor

    # Finding failures. Each of these blames the facts that it found at fault.

    def consistent(self) -> cython.bint:
        while self.checked < self.trail.count:
            change = self.trail.data[self.checked]
            self.checked += 1
            state: States = self.states + change.piece
            if change.kind > LIFTED:
                continue
            if state.low > state.last:
                self.blame(change.piece, state.last + 1)
                return False
            if state.watcher and not self.check_nogoods(change.piece):
                return False
        for position in range(self.first_stale, self.end_stale):
            if self.slices[position].stale and not self.measure(position, 0):
                return False
        self.first_stale, self.end_stale = self.table.slice_count, 0
        return True

    def measure(self, position: Index, above: i64) -> cython.bint:
        """Find a slice's floor, and whether its members at or over `above` fit under their ends."""
        row: Slices = self.slices + position
        floor: i64 = nowhere()
        total: i64 = 0
        slack: i64 = 0
        on_floor: Index = 0
        self.steps += 4 + row.member_count
        for index in range(row.member_count):
            state: States = self.states + row.members[index]
            if state.placed or state.low < above:
                continue
            on_floor = 1 if state.low < floor else on_floor + (state.low == floor)
            floor = min(floor, state.low)
            slack = state.last - total - floor
            total += state.room
            if row.reserve:
                slack -= (total >> 10) * row.reserve + ((total & 1023) * row.reserve >> 10)
            if slack < 0:
                for earlier in range(index + 1):
                    state = self.states + row.members[earlier]
                    if not state.placed and state.low >= above:
                        self.blame(row.members[earlier], floor + slack + 1)
                row.activity += ACTIVITY_PER_FAILURE
                return False
        row.floor, row.slack, row.on_floor, row.stale = floor, slack, on_floor, above > 0
        return True

    def check_nogoods(self, piece: Index) -> cython.bint:
        """Move each nogood that this piece has caught up with to a fact that does not hold yet."""
        facts = self.nogood_facts.data
        link: Indices = cython.address(self.states[piece].watcher)
        while link[0]:
            number = link[0]
            nogood: Nogoods = self.nogoods.data + (number - 1)
            self.steps += STEPS_PER_NOGOOD
            if self.states[piece].low < nogood.watched:
                link = cython.address(nogood.next)
                continue
            index = nogood.first_fact
            while (
                index < nogood.end_fact and self.states[facts[index].piece].low >= facts[index].low
            ):
                index += 1
            self.steps += STEPS_PER_NOGOOD + index - nogood.first_fact
            if index == nogood.end_fact:
                for index in range(nogood.first_fact, nogood.end_fact):
                    self.blame(facts[index].piece, facts[index].low)
                return False
            link[0] = nogood.next
            nogood.watched = facts[index].low
            nogood.next = self.states[facts[index].piece].watcher
            self.states[facts[index].piece].watcher = number
        return True

    # Explaining failures

    def blame(self, piece: Index, low: i64) -> cython.int:
        state: States = self.states + piece
        self.steps += 2
        if low > state.root_low:
            state.blamed = max(state.blamed, low)
            if not state.listed:
                state.listed = True
                push_index(self.arena, cython.address(self.blamed_pieces), piece)
        return 0

    def blame_wait(self, piece: Index) -> cython.int:
        """Exchange the blame on a lifted piece for the facts that lifted it."""
        floor = min(self.states[piece].blamed, self.support(piece))
        self.states[piece].blamed = 0
        self.visit += 1
        self.states[piece].visit = self.visit
        self.frontier.count = 0
        push_index(self.arena, cython.address(self.frontier), piece)
        facts = self.wait_facts.data
        while self.frontier.count:
            self.frontier.count -= 1
            other = self.frontier.data[self.frontier.count]
            state: States = self.states + other
            if other != piece and state.low + state.room >= floor:
                self.blame(other, floor - state.room)
                continue
            wait: Waits = self.waits.data + (state.wait - 1)
            for index in range(wait.first_fact, wait.end_fact):
                self.blame(facts[index].piece, facts[index].low)
            self.widen_frontier(other)
        return 0

    def clear_blame(self) -> None:
        for index in range(self.blamed_pieces.count):
            state: States = self.states + self.blamed_pieces.data[index]
            state.blamed, state.listed = 0, False
        self.blamed_pieces.count = 0

    def copy_blame(self, facts: FactVectorRef) -> cython.int:
        for index in range(self.blamed_pieces.count):
            piece = self.blamed_pieces.data[index]
            if self.states[piece].blamed:
                added = push(self.arena, facts, cython.sizeof(Fact))
                fact = facts.data + added
                fact.piece, fact.low = piece, self.states[piece].blamed
        self.steps += 4 * self.blamed_pieces.count
        return 0

    def learn(self, piece: Index) -> cython.int:
        """Keep the present blame as a nogood, watching a piece whose fact has just been undone."""
        added = push(self.arena, cython.address(self.nogoods), cython.sizeof(Nogood))
        nogood = self.nogoods.data + added
        nogood.first_fact = self.nogood_facts.count
        self.copy_blame(cython.address(self.nogood_facts))
        nogood.end_fact = self.nogood_facts.count
        nogood.watched, nogood.next = self.states[piece].blamed, self.states[piece].watcher
        self.states[piece].watcher = self.nogoods.count
        return 0

    def backtrack(self) -> cython.bint:
        """Take back the last decision that is to blame, if any, and make its piece wait."""
        pushed_to: i64 = 0
        first_support: Index = 0
        while self.trail.count:
            change = self.trail.data[self.trail.count - 1]
            state: States = self.states + change.piece
            self.undo()
            if change.kind == LIFTED and state.blamed > state.low:
                self.blame_wait(change.piece)
            elif change.kind == PUSHED and state.blamed > state.low:
                if not pushed_to:
                    self.learn(change.piece)
                    first_support = self.supports.count
                push_index(self.arena, cython.address(self.supports), change.piece)
                pushed_to = max(pushed_to, state.blamed)
                state.blamed = 0
            elif change.kind == PLACED and pushed_to:
                self.blame(change.piece, min(state.low, pushed_to - state.room))
                self.make_wait(change.piece, first_support)
                return True
        self.clear_blame()
        return False

    def make_wait(self, piece: Index, first_support: Index) -> cython.int:
        added = push(self.arena, cython.address(self.waits), cython.sizeof(Wait))
        wait = self.waits.data + added
        wait.first_support, wait.end_support = first_support, self.supports.count
        wait.first_fact = self.wait_facts.count
        self.copy_blame(cython.address(self.wait_facts))
        wait.end_fact = self.wait_facts.count
        self.clear_blame()
        self.log(WAITING, piece, 0)
        self.states[piece].wait = self.waits.count
        return self.raise_low(LIFTED, piece, self.support(piece))
