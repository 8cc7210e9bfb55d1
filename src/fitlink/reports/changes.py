"""What grew and what shrank between two reports, and whether the sizes keep to their budgets."""

from __future__ import annotations

import json
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from fitlink.diagnostics import Diagnostic, error, suggest
from fitlink.elf.layouts import MAGIC
from fitlink.files import load_file, show_path
from fitlink.model.parts import Bar, Count, Part
from fitlink.reports.formats import FORMAT, VERSION, to_data
from fitlink.reports.gpu import comparing
from fitlink.reports.gpu.tables import COUNTS
from fitlink.reports.readers.from_file import size

if TYPE_CHECKING:
    from collections.abc import Iterable

    from fitlink.files import Path
    from fitlink.reports.model import Report

# What else there is can be told apart only with a map, which one side may lack.
NAMED_KINDS = ("function", "variable")
THE_REST = "(bytes with no symbol)"
# The groups of a diff in the order of its table, and what the column "In" says for each.
PLACES = {
    "totals": "total",
    "regions": "region",
    "kernels": "{architecture} {figure}",
    "sections": "section",
    "symbols": "{section}",
}


class Sizes:
    """The numbers of a report in its JSON form, by name. Symbols of one name are added up."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.name = str(data["file"])
        self.totals = Counter({name: int(data[name]) for name in ("flash", "ram")})
        self.regions = Counter({str(each["name"]): int(each["used"]) for each in data["regions"]})
        self.sections: Counter[str] = Counter()
        self.symbols: Counter[tuple[str, str]] = Counter()
        for section in filter(lambda section: section["allocated"], data["sections"]):
            self.sections[str(section["name"])] += int(section["size"])
            for item in section["items"]:
                name = item["name"] if item["kind"] in NAMED_KINDS else THE_REST
                self.symbols[str(name), str(section["name"])] += int(item["size"])
        # None where it is not known: a report may have been kept without its kernels.
        self.kernels = comparing.checked_rows(data["kernels"]) if "kernels" in data else None

    def of(self, name: str) -> int:
        """A region hides a total of its name. A section that is absent takes nothing."""
        return {**self.sections, **self.totals, **self.regions}.get(name, 0)


def read_sizes(path: Path, script: Path | None, kernels: bool | None = None) -> Sizes:
    """Of a file that `size` reads, or of the JSON report that was kept of it."""
    contents, place = load_file(path), show_path(path)
    if contents[:4] == MAGIC or is_container_or_archive(contents):
        sizes = Sizes(to_data(size(path, script=script, kernels=kernels)))
        sizes.kernels = None if kernels is False else sizes.kernels or []
        return sizes
    try:
        data = json.loads(bytes(contents))
        if (data["format"], data["version"]) == (FORMAT, VERSION):
            if kernels is False:
                data.pop("kernels", None)
            return Sizes(data)
        message = (
            f"this is {data['format']} version {data['version']}, not {FORMAT} version {VERSION}"
        )
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        message = "neither a linked ELF file nor the JSON of `fitlink size`"
    raise error("foreign-input", message, place=place)


def is_container_or_archive(contents: memoryview) -> bool:
    if bytes(contents[:1]) == b"{":  # JSON, which needs none of the readers.
        return False
    from fitlink.containers.reading import is_readable

    return is_readable(contents)


def difference(old: Sizes, new: Sizes) -> Part:
    both = [name for name in new.regions if name in old.regions]
    changes = {
        "totals": [change(name, old.totals[name], new.totals[name]) for name in new.totals],
        "regions": [change(name, old.regions[name], new.regions[name]) for name in both],
        "sections": largest_first(
            change(name, old.sections[name], new.sections[name])
            for name in new.sections | old.sections
        ),
        "symbols": largest_first(
            {**change(key[0], old.symbols[key], new.symbols[key]), "section": key[1]}
            for key in new.symbols | old.symbols
        ),
    }
    if old.kernels is not None and (old.kernels or new.kernels):
        changes["kernels"] = largest_first(
            {**change(name, before, after), "architecture": architecture, "figure": figure}
            for name, architecture, figure, before, after in comparing.changed_figures(
                old.kernels, new.kernels or []
            )
        )
    rows: list[list[str | int]] = [
        [f"{each['change']:+}", *_amounts(each), place.format_map(each), each["name"]]
        for key, place in PLACES.items()
        for each in changes.get(key, [])
    ]
    columns = ["Change", "Old", "New", "In", "Name"]
    return Part("diff", f"Changes since {old.name}", changes, columns=columns, rows=rows)


def _amounts(row: dict[str, Any]) -> list[int]:
    return [Count(row[key]) if row.get("figure") in COUNTS else row[key] for key in ("old", "new")]


def change(name: str, old: int, new: int) -> dict[str, Any]:
    return {"name": name, "old": old, "new": new, "change": new - old}


def largest_first(changes: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(
        (each for each in changes if each["change"]), key=lambda each: -abs(each["change"])
    )


class Budget(NamedTuple):
    """A limit on a memory, a section or a stack: in bytes or a percentage, and maybe growth."""

    name: str
    amount: float
    is_share: bool
    is_growth: bool

    def limit(self, whole: int) -> int:
        """`whole` is the old amount for a limit on growth, and else what there is room for."""
        allowed = int(self.amount * whole / 100 if self.is_share else self.amount)
        return allowed + whole * self.is_growth


def check_budgets(
    report: Report, budgets: list[Budget], old: Sizes | None
) -> tuple[Part, list[Diagnostic]]:
    taken = {each.name for each in report.regions} | {each.name for each in report.sections}
    names = comparing.budget_names(report.kernels) if report.kernels else {}
    for_kernels = {name: scope for name, scope in names.items() if name not in taken}
    checked = [
        _apply_to_kernels(budget, for_kernels[budget.name], old)
        if budget.name in for_kernels
        else _apply(report, budget, old, for_kernels)
        for budget in budgets
    ]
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
    sizes: Counter[str] = Counter()
    for section in report.sections:
        sizes[section.name] += section.size
    # A script may well call its regions flash and ram, and a share must then be of those.
    totals = (report.flash, report.ram) if report.sections else ()
    memories = {memory.name: memory for memory in (*totals, *report.regions)}
    name, _, is_share, is_growth = budget
    if name not in memories and name not in sizes:
        message = f"there is no region or section {name} to have a budget"
        raise error("bad-option", message, notes=suggest(name, [*memories, *sizes, *other_names]))
    memory = memories.get(name)
    if old and is_growth and memory and memory.region and name not in old.regions:
        notes = ["give --script, or compare with a JSON report that has the regions"]
        raise error("bad-option", f"the use of {name} in {old.name} is not known", notes=notes)
    whole = old.of(name) if old and is_growth else memory.length if memory else None
    if whole is None and is_share:
        notes = ["--map or --script gives the regions"]
        raise error("bad-option", f"{name} has no length to take a share of", notes=notes)
    return name, memory.used if memory else sizes[name], budget.limit(whole or 0)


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
