"""Which stacks' bounds changed between two programs, and whether they keep to their budgets."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from fitlink.diagnostics import Diagnostic, error, suggest
from fitlink.elf.image import Image
from fitlink.elf.layouts import MAGIC
from fitlink.files import load_file, show_path
from fitlink.model.parts import Part
from fitlink.reports.budgets import Budget, judge_budgets
from fitlink.reports.changes import change, largest_first
from fitlink.stack.analysis import measure_stack
from fitlink.stack.report import FORMAT_VERSION, show_name

if TYPE_CHECKING:
    from fitlink.files import Path
    from fitlink.plan import Plan

TOTAL = "total"


class Bounds:
    """The numbers of a stack report in its JSON form. Of entries of one name, the worst counts."""

    def __init__(self, name: str, data: dict[str, Any]) -> None:
        self.name = name
        self.bytes: dict[str, int | None] = {}  # None is no bound.
        self.rooms: dict[str, int] = {}
        self.add(TOTAL, data["total"], data["room"])
        for entry in data["entries"]:
            # A compiler numbers its copies of a function anew in each build.
            entry_name = show_name(str(entry["name"]).partition(".")[0])
            key = f"{TOTAL}()" if entry_name == TOTAL else entry_name
            room = entry.get("room") if entry["kind"] in ("task", "mode") else data["room"]
            self.add(key, entry["bytes"], room)

    def add(self, name: str, size: int | None, room: int | None) -> None:
        other = self.bytes.get(name, 0)
        self.bytes[name] = None if size is None or other is None else max(int(size), other)
        if room is not None:
            self.rooms[name] = min(int(room), self.rooms.get(name, room))


def read_bounds(path: Path, entries: list[str], plan: Plan | None) -> Bounds:
    """Of a linked file, of the JSON of `fitlink stack`, or of a link's JSON report."""
    contents, place = load_file(path), show_path(path)
    if contents[:4] == MAGIC:
        report = measure_stack(Image(contents, place), entries=entries, plan=plan)
        return Bounds(place, report.to_json())
    try:
        data = json.loads(bytes(contents))
        data = data.get("stack", data)
        if data["version"] == FORMAT_VERSION:
            return Bounds(place, data)
        message = f"this is version {data['version']} of the stack's JSON, not {FORMAT_VERSION}"
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        message = "neither a linked ELF file nor the JSON of `fitlink stack`"
    raise error("foreign-input", message, place=place)


def difference(old: Bounds, new: Bounds) -> Part:
    """A bound that was lost or gained has no amount, and comes first."""
    lost_or_gained, changed = [], []
    for name in new.bytes | old.bytes:
        before, after = old.bytes.get(name, 0), new.bytes.get(name, 0)
        if before is not None and after is not None:
            changed.append(change(name, before, after))
        elif before != after:
            lost_or_gained.append({"name": name, "old": before, "new": after, "change": None})
    changes: list[dict[str, Any]] = [*lost_or_gained, *largest_first(changed)]
    rows = [
        [
            "" if each["change"] is None else f"{each['change']:+}",
            *("unbounded" if each[side] is None else each[side] for side in ("old", "new")),
            each["name"],
        ]
        for each in changes
    ]
    title, columns = f"Changes since {old.name}", ["Change", "Old", "New", "Name"]
    return Part("diff", title, changes, summary="" if rows else "None.", columns=columns, rows=rows)


def check_budgets(
    new: Bounds, budgets: list[Budget], old: Bounds | None
) -> tuple[Part, list[Diagnostic]]:
    checked, unbounded = [], []
    for budget in budgets:
        name = show_name(budget.name)
        if name not in new.bytes:
            message = f"there is no entry {name} to have a budget"
            raise error("bad-option", message, notes=suggest(name, new.bytes))
        if (used := new.bytes[name]) is None:
            message = f"{name} has no bound, so it may be over its budget"
            unbounded.append(Diagnostic("stack-unbounded", message, place=new.name, entry=name))
        else:
            checked.append((name, used, budget.limit(measured_against(name, budget, new, old))))
    part, problems = judge_budgets(new.name, checked)
    return part, [*unbounded, *problems]


def measured_against(name: str, budget: Budget, new: Bounds, old: Bounds | None) -> int:
    if old and budget.is_growth:
        if (before := old.bytes.get(name, 0)) is None:
            raise error("bad-option", f"{name} has no bound in {old.name} to grow from")
        return before
    if budget.is_share and name not in new.rooms:
        message = f"the size of the stack of {name} is not known, so no share of it can be taken"
        raise error("bad-option", message, notes=["give the budget in bytes"])
    return new.rooms.get(name, 0)
