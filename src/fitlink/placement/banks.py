"""The fewest bank conflicts, by branch and bound.

Each piece that is in some pair chooses the banks it will touch, which fixes the conflicts. A choice
narrows the piece's windows, and stands only if everything still fits: the layout in hand often
shows that, and otherwise the exact search decides. A branch is cut once the conflicts so far, plus
the cheapest choice of each undecided piece, reach those of the best layout.

The first passes stray from the cheapest choice only a few times on the way down. They find a good
layout early, where a plain search would spend its budget among the last few pieces.
"""

from collections.abc import Mapping, Sequence

import cython
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import Index, Indices, i64
from cython.cimports.fitlink.placement.banks import Option, Options, PairedPiece, PairedPieces
from cython.cimports.fitlink.placement.table import Pieces, PieceTable, nowhere

from fitlink.placement.budget import Budget
from fitlink.placement.line import BankChoice
from fitlink.placement.search import FitResult, FitSearch

DETOURS = (0, 1, 2, 1 << 30)
FITS_IN_A_BUDGET = 64  # One hard question of fit may take no more than its share.
STEPS_TO_REPORT = cython.declare(i64, 1 << 20)
STEPS_PER_FIT = cython.declare(i64, 3000)


@cython.cfunc
@cython.inline
def share_bank(one: Options, other: Options) -> cython.bint:
    return one.first_bank <= other.last_bank and other.first_bank <= one.last_bank


@cython.final
@cython.cclass
class BankSearch:
    table: PieceTable
    search: FitSearch
    budget: Budget
    arena: Arena
    paired: PairedPieces
    count: Index
    best: list[int]
    fewest: i64
    steps: i64
    exhaustive: cython.bint
    exhausted: cython.bint

    def __init__(
        self,
        table: PieceTable,
        search: FitSearch,
        choices: Mapping[int, Sequence[BankChoice]],
        partners: Mapping[int, Sequence[int]],
    ) -> None:
        """Both mappings have a key for each piece that is in a pair."""
        self.table = table
        self.search = search
        self.arena = arena = Arena()
        self.count = len(partners)
        size = self.count * cython.sizeof(PairedPiece)
        self.paired = cython.cast(PairedPieces, arena.allocate(size))
        numbers = {piece: number for number, piece in enumerate(partners)}
        for piece, number in numbers.items():
            member: PairedPieces = self.paired + cython.cast(Index, number)
            member.piece = piece
            member.option_count, member.partner_count = len(choices[piece]), len(partners[piece])
            size = member.option_count * cython.sizeof(Option)
            member.options = cython.cast(Options, arena.allocate(size))
            size = member.partner_count * cython.sizeof(Index)
            member.partners = cython.cast(Indices, arena.allocate(size))
            for index in range(member.option_count):
                option: Options = member.options + index
                choice = choices[piece][index]
                option.lowest, option.highest, option.first_bank, option.last_bank = choice
            for index in range(member.partner_count):
                member.partners[index] = numbers[partners[piece][index]]

    def run(self, starts: list[int], budget: Budget) -> tuple[list[int], bool]:
        """Improve on a layout. Return the best, and whether it is proved to be."""
        self.budget = budget
        for piece in range(self.table.count):
            self.table.pieces[piece].start = starts[piece]
        self.fewest = nowhere()
        self.consider_layout()
        for detours in DETOURS:
            self.exhaustive = True
            self.branch(0, detours)
            if self.exhaustive or not self.fewest:
                return self.best, True
        return self.best, False

    @cython.cfunc
    def taken(self, member: PairedPieces) -> Options:
        """The option that the layout in hand amounts to."""
        option: Options = member.options
        while option.highest < self.table.pieces[member.piece].start:
            option += 1
        return option

    @cython.cfunc
    def consider_layout(self) -> None:
        conflicts: i64 = 0
        for number in range(self.count):
            member: PairedPieces = self.paired + number
            for index in range(member.partner_count):
                if member.partners[index] < number:
                    other = self.taken(self.paired + member.partners[index])
                    conflicts += share_bank(self.taken(member), other)
            self.steps += member.partner_count * member.option_count
        if conflicts < self.fewest:
            self.fewest, self.best = conflicts, self.table.starts()

    @cython.cfunc
    def cheapest(self, member: PairedPieces) -> i64:
        least: i64 = nowhere()
        for index in range(member.option_count):
            least = min(least, member.options[index].cost)
        return least

    @cython.cfunc
    def bound(self, conflicts: i64) -> i64:
        for number in range(self.count):
            if not self.paired[number].decided:
                conflicts += self.cheapest(self.paired + number)
                self.steps += 8 + 3 * self.paired[number].option_count
        return conflicts

    @cython.cfunc
    def most_constrained(self, spare: i64) -> PairedPieces:
        """The undecided piece with the fewest options that are affordable, for its partners."""
        best: PairedPieces = cython.NULL
        least: i64 = nowhere()
        for number in range(self.count):
            member: PairedPieces = self.paired + number
            if member.decided:
                continue
            cheapest = self.cheapest(member)
            freedom: i64 = 0
            for index in range(member.option_count):
                excess = member.options[index].cost - cheapest
                freedom += (excess < spare) + (excess == 0)
            score: i64 = (freedom << 16) // (member.partner_count + 1)
            if score < least:
                best, least = member, score
        return best

    @cython.cfunc
    def out_of_steps(self) -> cython.bint:
        if self.steps > STEPS_TO_REPORT:
            self.budget.spend(self.steps)
            self.steps = 0
            self.exhausted = self.budget.left <= 0
        return self.exhausted

    @cython.cfunc
    def branch(self, conflicts: i64, detours: i64) -> None:
        """Try the options of one piece, cheapest first."""
        bound = self.bound(conflicts)
        if bound >= self.fewest:
            return
        member = self.most_constrained(self.fewest - bound)
        cheapest = cost = self.cheapest(member)
        while cost <= member.partner_count and bound + cost - cheapest < self.fewest:
            for index in range(member.option_count):
                option: Options = member.options + index
                if option.cost != cost or bound + cost - cheapest >= self.fewest:
                    continue
                if detours < 0 or self.out_of_steps():
                    self.exhaustive = False
                    return
                detours -= self.follow(member, option, conflicts + cost, detours)
            cost += 1

    @cython.cfunc
    def follow(
        self, member: PairedPieces, option: Options, conflicts: i64, detours: i64
    ) -> cython.bint:
        """Explore what follows from one choice. Return whether it could be made at all."""
        piece: Pieces = self.table.pieces + member.piece
        lowest, highest = piece.lowest, piece.highest
        piece.lowest, piece.highest = option.lowest, option.highest
        self.charge_partners(member, option, 1)
        member.decided = True
        can_improve = self.bound(conflicts) < self.fewest
        viable = can_improve and (self.taken(member) == option or self.fit())
        if viable:
            self.branch(conflicts, detours)
        member.decided = False
        self.charge_partners(member, option, -1)
        piece.lowest, piece.highest = lowest, highest
        return viable

    @cython.cfunc
    def charge_partners(self, member: PairedPieces, option: Options, amount: i64) -> None:
        for index in range(member.partner_count):
            partner: PairedPieces = self.paired + member.partners[index]
            for position in range(partner.option_count):
                other: Options = partner.options + position
                other.cost += amount * share_bank(option, other)
            self.steps += partner.option_count

    @cython.cfunc
    def fit(self) -> cython.bint:
        share = self.budget.share(self.budget.steps // FITS_IN_A_BUDGET)
        outcome = self.search.run(nowhere(), share)
        self.steps += STEPS_PER_FIT
        self.exhausted = self.budget.left <= 0
        if outcome is FitResult.FOUND:
            self.consider_layout()
        elif outcome is FitResult.UNDECIDED:
            self.exhaustive = False
        return outcome is FitResult.FOUND
