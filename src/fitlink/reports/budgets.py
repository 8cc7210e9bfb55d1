"""Whether a report keeps to its budgets."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from fitlink.diagnostics import Diagnostic, error, suggest
from fitlink.model.parts import Bar, Count, Part
from fitlink.plan.values import parse_size
from fitlink.reports.gpu import comparing
from fitlink.reports.gpu.tables import COUNTS
from fitlink.reports.groups.groupings import Selector, group_of
from fitlink.reports.memories import NEAR

if TYPE_CHECKING:
    from collections.abc import Iterable

    from fitlink.reports.changes import Sizes
    from fitlink.reports.groups.pieces import Piece
    from fitlink.reports.memories import MemoryUsage
    from fitlink.reports.model import Report

TOTAL = "total:"  # It reaches a total whose name a region also has.


class Budget(NamedTuple):
    """A limit on a memory, a section or a stack: in bytes or a percentage, and maybe growth."""

    name: str
    amount: float
    is_share: bool
    is_growth: bool
    text: str

    @property
    def is_of_length(self) -> bool:
        return self.is_share and not self.is_growth

    def limit(self, whole: int) -> int:
        """`whole` is the old amount for a limit on growth, and else what there is room for."""
        allowed = int(self.amount * whole / 100 if self.is_share else self.amount)
        return allowed + whole * self.is_growth


def parse_budget(text: str) -> Budget:
    name, _, limit = text.rpartition("=")
    digits, is_share = limit.removeprefix("+").removesuffix("%"), limit.endswith("%")
    if is_share:
        amount = float(digits) if re.fullmatch(r"\d+\.?\d*|\.\d+", digits) else None
    else:
        amount = parse_size(digits)
    if not name or amount is None or not 0 <= amount < 1 << 64:
        raise error("bad-option", "expected NAME=LIMIT, such as flash=240K or RAM=90%")
    return Budget(name, amount, is_share, limit.startswith("+"), text)


def split_name(name: str) -> tuple[str, Selector | None]:
    """Read [MEMORY:]GROUPING:GLOB, if that is what a budget's name is."""
    if selector := Selector.parse(name):
        return "memory", selector
    memory, _, rest = name.partition(":")
    return memory, Selector.parse(rest)


def check_budgets(
    report: Report, budgets: list[Budget], pieces: dict[str, list[Piece]], old: Sizes | None
) -> tuple[Part, list[Diagnostic]]:
    taken = {each.name for each in report.regions} | {each.name for each in report.sections}
    names = comparing.budget_names(report.kernels) if report.kernels else {}
    for_kernels = {name: scope for name, scope in names.items() if name not in taken}
    checked = []
    for budget in budgets:
        if budget.name in for_kernels:
            checked.append(_apply_to_kernels(budget, for_kernels[budget.name], old))
        elif split_name(budget.name)[1]:
            checked.append(_apply_to_group(report, budget, pieces, old))
        else:
            checked.append(_apply(report, budget, old, for_kernels))
    part, problems = judge_budgets(report.name, checked, for_kernels)
    for budget in budgets:
        if budget.name in for_kernels and (doubt := for_kernels[budget.name].doubt()):
            message = f"{budget.name} may be over its budget: {doubt}"
            problems.append(Diagnostic("over-budget", message, place=report.name))
    return part, problems


def judge_budgets(
    place: str,
    checked: list[tuple[str, int, int]],
    for_kernels: dict[str, comparing.Scope] | None = None,
) -> tuple[Part, list[Diagnostic]]:
    """Each row is a name, the amount that it uses and its limit."""
    problems = []
    rows: list[list[str | int | Bar]] = []
    for name, used, limit in checked:
        scope = (for_kernels or {}).get(name)
        amount, unit = (Count, "") if scope and scope.figure in COUNTS else (int, " bytes")
        rows.append([name, amount(used), amount(limit), Bar(used, limit)])
        if used > limit:
            message = f"{name} is over its budget by {used - limit}{unit} ({used} of {limit})"
            notes = [f"the most is taken by {scope.largest()}"] if scope else []
            problems.append(
                Diagnostic("over-budget", message, place=place, notes=notes, excess=used - limit)
            )
    data = [{"name": name, "used": used, "limit": limit} for name, used, limit in checked]
    columns = ["Name", "Used", "Limit", ""]
    return Part("budgets", "Budgets", data, columns=columns, rows=rows), problems


def _apply(
    report: Report, budget: Budget, old: Sizes | None, other_names: Iterable[str]
) -> tuple[str, int, int]:
    sections: Counter[str] = Counter()
    for section in report.sections:
        sections[section.name] += section.size
    totals = report.all_totals() if report.sections else {}
    regions = {each.name: each for each in report.regions}
    name = budget.name.removeprefix(TOTAL)
    # A total has no length, so a share of flash can only mean one of the region FLASH.
    if budget.name not in (*regions, *sections) and (name not in totals or budget.is_of_length):
        alike = [each for each in regions if each.lower() == budget.name.lower()]
        name = alike[0] if len(alike) == 1 else name
    if budget.name.startswith(TOTAL):
        regions, sections = {}, Counter()
    if name not in (*regions, *totals, *sections):
        message = f"there is no region or section {budget.name} to have a budget"
        notes = suggest(name, [*regions, *totals, *sections, *other_names])
        raise error("bad-option", message, notes=notes)

    region = regions.get(name)
    used = region.used if region else totals.get(name, sections[name])
    if old and budget.is_growth:
        if region or name in totals:
            return _apply_to_growth(report, budget, name, region, old)
        return name, used, budget.limit(old.sections[name])
    if budget.is_share and (not region or region.length is None):
        notes = ["--map or --script gives the regions"]
        raise error("bad-option", f"{name} has no length to take a share of", notes=notes)
    return name, used, budget.limit(region.length or 0 if region else 0)


def _apply_to_growth(
    report: Report, budget: Budget, name: str, region: MemoryUsage | None, old: Sizes
) -> tuple[str, int, int]:
    """Of a region, or else of the total of that name. The worse of two ways to count is taken."""
    if region:
        known, note = old.regions, "give --script, or compare with a JSON report of the regions"
    else:
        known, note = old.totals, "compare with the file itself"
    if name not in known:
        raise error("bad-option", f"the use of {name} in {old.name} is not known", notes=[note])
    amounts = [(known[name], region.used if region else report.all_totals()[name])]
    if memory := region or {"flash": report.flash, "ram": report.ram}.get(name):
        amounts.append(_occupied(report, memory, old))
    before, used = max(amounts, key=lambda pair: pair[1] - budget.limit(pair[0]))
    return name, used, budget.limit(before)


def _occupied(report: Report, memory: MemoryUsage, old: Sizes) -> tuple[int, int]:
    """A memory's old and new use, without what gives way as the rest grows.

    That is the gap below a stack that stays at the top, or a heap that takes whatever is left.
    Either would hide all growth.
    """
    heaps = {
        section.name
        for section in memory.sections
        if section.size < old.sections[section.name]
        and old.reserved_ends.get(section.name) == section.address + section.size
    }

    def amount(lines: Iterable[tuple[str | None, int]]) -> int:
        return sum(size for name, size in lines if name not in heaps and (name or size < NEAR))

    before = old.lines["totals" if memory in (report.flash, report.ram) else "regions"]
    now = ((line.section.name if line.section else None, line.size) for line in memory.lines)
    return amount(before[memory.name]), amount(now)


def _apply_to_group(
    report: Report, budget: Budget, pieces: dict[str, list[Piece]], old: Sizes | None
) -> tuple[str, int, int]:
    memory, selector = split_name(budget.name)
    assert selector
    if memory not in pieces:
        message = f"there is no total or region {memory} to have a budget"
        raise error("bad-option", message, notes=suggest(memory, pieces))
    whole, sides = 0, [pieces]
    if old and budget.is_growth:
        if memory not in old.pieces:
            raise error("bad-option", f"the use of {memory} in {old.name} is not known")
        whole = sum(piece.size for piece in selector.choose(old.pieces[memory]))
        sides.append(old.pieces)
    elif budget.is_share:
        whole = next((each.length or 0 for each in report.regions if each.name == memory), 0)
        if not whole:
            raise error("bad-option", f"{memory} has no length to take a share of")
    if not any(selector.choose(each) for side in sides for each in side.values()):
        names = {group_of(piece, selector.grouping) for piece in pieces[memory]}
        message = f"no {selector.grouping} matches {selector.pattern}, so its budget cannot fail"
        raise error("bad-option", message, notes=suggest(selector.pattern, names))
    used = sum(piece.size for piece in selector.choose(pieces[memory]))
    return budget.name, used, budget.limit(whole)


def _apply_to_kernels(
    budget: Budget, scope: comparing.Scope, old: Sizes | None
) -> tuple[str, int, int]:
    name, before = budget.name, 0
    if old and budget.is_growth:
        if old.kernels is None:
            notes = ["compare with the file itself, or with a JSON report that has its kernels"]
            raise error("bad-option", f"the use of {name} in {old.name} is not known", notes=notes)
        old_scope = comparing.budget_names(old.kernels).get(name)
        before = old_scope.amount() if old_scope else 0
    elif budget.is_share:
        raise error("bad-option", f"{name} has no length to take a share of")
    return name, scope.amount(), budget.limit(before)
