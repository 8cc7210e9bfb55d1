"""The solver's steps: a fit for every part, then the fewest conflicts or the lowest peak."""

from collections.abc import Iterator

from fitlink.placement import infeasibility
from fitlink.placement.banks import BankSearch
from fitlink.placement.budget import MOST_EFFORT, STEPS, Budget, Progress
from fitlink.placement.checker import check_layout
from fitlink.placement.line import AddressLine, Shape, peak_bound, starts_in
from fitlink.placement.model import Item, PlacementProblem, Solution
from fitlink.placement.packing import Packer
from fitlink.placement.parts import Subproblem, divide
from fitlink.placement.search import FitResult
from fitlink.placement.validation import validate

FIT_WEIGHT = 3  # Failing to fit is worse than failing to improve, so it may take this much longer.


def solve(
    problem: PlacementProblem, *, effort: float = 1, progress: Progress | None = None
) -> Solution:
    """Return a checked layout, or raise `LinkError` with the items that do not fit.

    `effort` scales the steps that the search may take, and `progress` is told the fraction spent.
    """
    validate(problem)
    if not 0 < effort <= MOST_EFFORT:
        raise ValueError(f"effort must be above 0 and at most {MOST_EFFORT}")
    solver = Solver(problem, int(STEPS * effort), progress)
    places = dict(solver.places())
    addresses = {name: address for name, (_, address) in places.items()}
    homes = {name: home for name, (home, _) in places.items()}
    return check_layout(problem, addresses, homes, optimal=solver.optimal)


class Solver:
    def __init__(self, problem: PlacementProblem, steps: int, progress: Progress | None) -> None:
        self.problem, self.source = problem, problem.source
        self.steps = steps
        self.fitting = Budget(FIT_WEIGHT * steps, progress)
        self.improving = Budget(steps, progress)
        self.optimal = True
        # For each line with no end: the peak that is proved necessary, and the one reached.
        self.needed: dict[AddressLine, int] = {}
        self.reached: dict[AddressLine, int] = {}

    def places(self) -> Iterator[tuple[str, tuple[str, int]]]:
        """Yield each item's name, with its region and address."""
        yield from (
            (item.name, self.place_empty(item)) for item in self.problem.items if not item.size
        )
        parts = [(part, self.shapes(part)) for part in divide(self.problem)]
        # The fullest part goes first, since the others need go no lower than it.
        parts.sort(key=lambda pair: -peak_bound(pair[1]))
        for number, (part, shapes) in enumerate(parts, 1):
            share = self.improving.left if number == len(parts) else self.improving.left // 2
            starts = self.arrange(part, Packer(shapes), self.improving.share(share))
            for item, start in zip(part.items, starts, strict=True):
                yield item.name, part.line.locate(start, item.size)
        self.optimal &= self.reached == self.needed

    def place_empty(self, item: Item) -> tuple[str, int]:
        for region in self.problem.regions:
            for first, _ in starts_in(region, item):
                return region.name, first
        raise infeasibility.unplaceable(AddressLine(self.problem.regions), item, self.source)

    def shapes(self, part: Subproblem) -> list[Shape]:
        shapes = part.line.shapes(part.items)
        for item, shape in zip(part.items, shapes, strict=True):
            if not shape.windows:
                raise infeasibility.unplaceable(part.line, item, self.source)
        return shapes

    def arrange(self, part: Subproblem, packer: Packer, budget: Budget) -> list[int]:
        line = part.line
        outcome = packer.fit(line.length, self.fitting)
        if outcome is FitResult.IMPOSSIBLE:
            raise infeasibility.impossible(line, part.items, Budget(self.steps), self.source)
        if outcome is FitResult.UNDECIDED:
            raise infeasibility.not_found(line, part.items, packer, self.source)
        if line.endless:
            packer.lower(self.reached.get(line, 0), budget)
            self.needed[line] = max(self.needed.get(line, 0), packer.bound)
            self.reached[line] = max(self.reached.get(line, 0), packer.peak)
        return self.separate(part, packer, budget) if part.pairs else packer.starts

    def separate(self, part: Subproblem, packer: Packer, budget: Budget) -> list[int]:
        if not packer.search:
            self.optimal = False
            return packer.starts
        partners: dict[int, list[int]] = {}
        for one, other in part.pairs:
            partners.setdefault(one, []).append(other)
            partners.setdefault(other, []).append(one)
        # Of equally constrained pieces the first is decided first, and a large one prunes most.
        largest = sorted(partners, key=lambda piece: (-packer.shapes[piece].size, piece))
        choices = {piece: part.line.choices(packer.shapes[piece]) for piece in largest}
        partners = {piece: partners[piece] for piece in largest}
        search = BankSearch(packer.table, packer.search, choices, partners)
        starts, proved = search.run(packer.starts, budget)
        self.optimal &= proved
        return starts
