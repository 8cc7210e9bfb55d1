"""Placing a plan: the Python form of `fitlink place`, and what a link calls once it has sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fitlink.diagnostics import error
from fitlink.parameters import checked
from fitlink.placement import Solution, solve
from fitlink.placement.budget import MOST_EFFORT, Progress
from fitlink.placement.free import enlarge
from fitlink.plan import reports, scripts
from fitlink.plan.loading import PlanSource, load_plan, mistakes_in
from fitlink.plan.model import Plan
from fitlink.plan.spreadsheet import is_spreadsheet, load_spreadsheet
from fitlink.plan.translation import STACK, STACK_ALIGNMENT, PlacedSection, Translation
from fitlink.plan.values import Mistake, read_size
from fitlink.plan.views import CoreView


@dataclass(frozen=True)
class Placement(Solution):
    """A checked layout of a plan. `core` names the AI Engine tile to look from, among several."""

    plan: Plan

    def __repr__(self) -> str:
        proof = "optimal" if self.optimal else "not proved optimal"
        counts = f"{len(self.addresses)} items, peak {self.peak}, {self.conflicts} conflicts"
        return f"<Placement: {counts}, {proof}>"

    def symbols(self, core: str | None = None) -> dict[str, int]:
        """The value of each symbol that the plan defines."""
        return CoreView(self.plan, self, core).symbols()

    def to_script(self, core: str | None = None) -> str:
        """The symbols as a linker script. For an AI Engine core, a whole script for Peano's lld."""
        return scripts.linker_script(CoreView(self.plan, self, core))

    def to_bcf(self, core: str | None = None) -> str:
        return scripts.bcf_file(CoreView(self.plan, self, core))

    def to_table(self) -> str:
        return reports.table(self)

    def to_json(self) -> str:
        return reports.as_json(self)

    def to_csv(self) -> str:
        return reports.as_csv(self)

    def to_html(self) -> str:
        return reports.page(self)


@checked
def place(
    source: PlanSource,
    *,
    capacity: int | str | None = None,
    stack_needed: int | str | None = None,
    stack_align: int = STACK_ALIGNMENT,
    sections: Sequence[PlacedSection] = (),
    effort: float | None = None,
    progress: Progress | None = None,
) -> Placement:
    """Place a plan or a CSV file, or raise `LinkError`.

        placed = fitlink.place("tensors.csv")
        print(placed.peak, placed.addresses["input"])

    `capacity` is the size of a CSV file's memory. A link gives the `stack_needed` that it measured,
    its target's `stack_align`, and the `sections` that need addresses too.
    """
    plan = load(source, capacity)
    with mistakes_in(plan.path):
        if plan.effort is not None and not 0 < plan.effort <= MOST_EFFORT:
            raise Mistake(("effort",), f"expected a number from 1 to {MOST_EFFORT}")
        if stack_needed is not None:
            stack_needed = read_size(stack_needed, ("stack_needed",))
        problem = Translation(plan).problem(sections, stack_needed, stack_align)
    effort = (plan.effort or 1) if effort is None else effort
    layout = solve(problem, effort=effort, progress=progress)
    if plan.stack and plan.stack.fill:
        layout = enlarge(layout, STACK, plan.stack.max)
    return Placement(**vars(layout), plan=plan)


def load(source: PlanSource, capacity: int | str | None) -> Plan:
    if not isinstance(source, Plan | Mapping) and is_spreadsheet(source):
        with mistakes_in(""):
            size = None if capacity is None else read_size(capacity, ("capacity",))
        return load_spreadsheet(source, size)
    plan = load_plan(source)
    if capacity is not None:
        message = "a capacity is for a .csv file; in a plan, give each memory its size"
        raise error("bad-plan", message, place=plan.path)
    return plan
