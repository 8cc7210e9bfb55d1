"""What grew and what shrank between two reports, and whether the sizes keep to their budgets."""

from __future__ import annotations

import json
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from fitlink.diagnostics import Diagnostic, error, suggest
from fitlink.elf.layouts import MAGIC
from fitlink.files import load_file, show_path
from fitlink.model.parts import Bar, Part
from fitlink.reports.formats import FORMAT, VERSION, to_data
from fitlink.reports.readers.from_file import size

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from fitlink.files import Path
    from fitlink.reports.model import Report

# What else there is can be told apart only with a map, which one side may lack.
NAMED_KINDS = ("function", "variable")
THE_REST = "(bytes with no symbol)"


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

    def of(self, name: str) -> int:
        """A region hides a total of its name. A section that is absent takes nothing."""
        return {**self.sections, **self.totals, **self.regions}.get(name, 0)


def read_sizes(path: Path, script: Path | None) -> Sizes:
    """Of a linked file, or of the JSON report that was kept of it."""
    contents, place = load_file(path), show_path(path)
    if contents[:4] == MAGIC:
        return Sizes(to_data(size(path, script=script)))
    try:
        data = json.loads(bytes(contents))
        if (data["format"], data["version"]) == (FORMAT, VERSION):
            return Sizes(data)
        message = (
            f"this is {data['format']} version {data['version']}, not {FORMAT} version {VERSION}"
        )
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        message = "neither a linked ELF file nor the JSON of `fitlink size`"
    raise error("foreign-input", message, place=place)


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
    rows = [
        [f"{each['change']:+}", each["old"], each["new"], each.get("section", kind), each["name"]]
        for kind, group in zip(("total", "region", "section", ""), changes.values(), strict=True)
        for each in group
    ]
    columns = ["Change", "Old", "New", "In", "Name"]
    return Part("diff", f"Changes since {old.name}", changes, columns=columns, rows=rows)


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
    return judge_budgets(report.name, list(_apply(report, budgets, old)))


def judge_budgets(place: str, checked: list[tuple[str, int, int]]) -> tuple[Part, list[Diagnostic]]:
    """Each row is a name, the bytes that it uses and its limit."""
    problems = [
        Diagnostic(
            "over-budget",
            f"{name} is over its budget by {used - limit} bytes ({used} of {limit})",
            place=place,
            excess=used - limit,
        )
        for name, used, limit in checked
        if used > limit
    ]
    data = [{"name": name, "used": used, "limit": limit} for name, used, limit in checked]
    rows: list[list[str | int | Bar]] = [
        [name, used, limit, Bar(used, limit)] for name, used, limit in checked
    ]
    columns = ["Name", "Used", "Limit", ""]
    return Part("budgets", "Budgets", data, columns=columns, rows=rows), problems


def _apply(
    report: Report, budgets: list[Budget], old: Sizes | None
) -> Iterator[tuple[str, int, int]]:
    sizes: Counter[str] = Counter()
    for section in report.sections:
        sizes[section.name] += section.size
    # A script may well call its regions flash and ram, and a share must then be of those.
    memories = {memory.name: memory for memory in (report.flash, report.ram, *report.regions)}
    for budget in budgets:
        name, _, is_share, is_growth = budget
        if name not in memories and name not in sizes:
            message = f"there is no region or section {name} to have a budget"
            raise error("bad-option", message, notes=suggest(name, [*memories, *sizes]))
        memory = memories.get(name)
        if old and is_growth and memory and memory.region and name not in old.regions:
            notes = ["give --script, or compare with a JSON report that has the regions"]
            raise error("bad-option", f"the use of {name} in {old.name} is not known", notes=notes)
        whole = old.of(name) if old and is_growth else memory.length if memory else None
        if whole is None and is_share:
            notes = ["--map or --script gives the regions"]
            raise error("bad-option", f"{name} has no length to take a share of", notes=notes)
        yield name, memory.used if memory else sizes[name], budget.limit(whole or 0)
