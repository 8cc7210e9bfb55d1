"""What grew and what shrank between two reports."""

from __future__ import annotations

import json
from collections import Counter
from functools import cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec

from fitlink.diagnostics import demangle, error
from fitlink.elf.layouts import MAGIC
from fitlink.files import load_named
from fitlink.model.parts import Count, Part
from fitlink.reports.formats import FORMAT, VERSION, Items, listed, outline
from fitlink.reports.gpu import comparing
from fitlink.reports.gpu.tables import COUNTS
from fitlink.reports.groups.groupings import BY_SOURCE, NAMED_KINDS, NO_SYMBOL
from fitlink.reports.groups.pieces import Cutter, Piece, pieces_of_data, pieces_of_report
from fitlink.reports.item_names import KIND_NAMES, Columns
from fitlink.reports.memories import DEVICE_TOTALS, HOST_TOTALS
from fitlink.reports.readers.from_file import read_report

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Iterator

    from fitlink.files import Buffer, Path
    from fitlink.reports.model import Report

# The groups of a diff in the order of its table, and what the column "In" says for each.
PLACES = {
    "totals": "total",
    "regions": "region",
    "kernels": "{architecture} {figure}",
    "sections": "section",
    "symbols": "{section}",
}


class Sizes:
    """The numbers of a report, by name. Symbols of one name are added up.

    `data` is the report in its JSON form, and `items` has each section's names, kinds and sizes.
    """

    def __init__(
        self, data: dict[str, Any], items: Iterable[Iterable[tuple[str, str, int]]]
    ) -> None:
        self.name = str(data["file"])
        self.totals = Counter({name: int(data[name]) for name in ("flash", "ram")})
        self.is_hosted = bool(data.get("hosted"))
        self.pieces: dict[str, list[Piece]] = {}
        self.lines = {
            key: {str(each["name"]): list(map(_line, each["lines"])) for each in data[key]}
            for key in ("totals", "regions")
        }
        self.reserved_ends: dict[str, int] = {}  # Of zeroed sections that hold no variable.
        self.regions = Counter({str(each["name"]): int(each["used"]) for each in data["regions"]})
        self.sections: Counter[str] = Counter()
        self.symbols: dict[str, dict[str, int]] = {}  # By section, and then by name.
        for section, contents in zip(data["sections"], items, strict=True):
            if section["allocated"]:
                self._add_section(section, contents)
        if data.get("file_size") is not None:
            self.totals["file"] = int(data["file_size"])
        self.totals["memory"] = self.sections.total()
        # None where it is not known: a report may have been kept without its kernels.
        self.kernels = comparing.checked_rows(data["kernels"]) if "kernels" in data else None

    def _add_section(self, section: dict[str, Any], items: Iterable[tuple[str, str, int]]) -> None:
        title, has_variable = str(section["name"]), False
        self.sections[title] += int(section["size"])
        symbols = self.symbols.setdefault(title, {})
        for name, kind, size in items:
            key = name if kind in NAMED_KINDS else NO_SYMBOL
            symbols[key] = symbols.get(key, 0) + size
            if kind == "variable":
                has_variable = True
        if not section["stored"] and not has_variable:
            self.reserved_ends[title] = int(section["address"]) + int(section["size"])


def _sizes_of_report(report: Report, spell: Callable[[bytes], str]) -> Sizes:
    rows = report.item_rows
    sections = (Columns(rows, rows.positions(each.number), spell) for each in listed(report))
    items = (
        zip(each.names, map(KIND_NAMES.__getitem__, each.kinds), each.sizes, strict=True)
        for each in sections
    )
    return Sizes(outline(report), items)


def _sizes_of_data(data: dict[str, Any]) -> Sizes:
    items = (
        ((str(each["name"]), each["kind"], int(each["size"])) for each in section["items"])
        for section in data["sections"]
    )
    return Sizes(data, items)


def _line(line: dict[str, Any]) -> tuple[str | None, int]:
    return line["section"] and str(line["section"]), int(line["size"])


def read_sizes(
    file: Path | Buffer,
    script: Path | Buffer | None,
    kernels: bool | None,
    groupings: Collection[str],
    new: Report,
) -> tuple[Sizes, Sizes]:
    """Of a file that `size` reads or the JSON report that was kept of it, and of the `new` one."""
    spell = cache(demangle)  # Most symbols are in both.
    contents, place = load_named(file, "<diff>")
    if contents[:4] == MAGIC or is_container_or_archive(contents):
        report = read_report(file, script=script, kernels=kernels)
        sizes = _sizes_of_report(report, spell)
        if groupings:
            cutter = Cutter(report, sources=any(each in BY_SOURCE for each in groupings))
            sizes.pieces = pieces_of_report(report, cutter, symbols="symbol" in groupings)
        sizes.kernels = None if kernels is False else sizes.kernels or []
        return sizes, _sizes_of_report(new, spell)
    try:
        data = json.loads(bytes(contents))
        if (data["format"], data["version"]) == (FORMAT, VERSION):
            if kernels is False:
                data.pop("kernels", None)
            _name_buffers(data, new)
            sizes = _sizes_of_data(data)
            sizes.pieces = pieces_of_data(data) if groupings else {}
            return sizes, _sizes_of_report(new, demangle)
        message = (
            f"this is {data['format']} version {data['version']}, not {FORMAT} version {VERSION}"
        )
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        message = "neither a linked ELF file nor the JSON of `fitlink size`"
    raise error("foreign-input", message, place=place)


def _name_buffers(old: dict[str, Any], new: Report) -> None:
    """A report whose items have no `aliases` has a plan's buffers as one run with no symbol.

    Where that run has kept its place and size, it is taken to hold the same buffers.
    """
    extent = itemgetter("name", "address", "size")
    zeroed = {(each.name, each.address, each.size): each for each in listed(new) if not each.stored}
    for section in old["sections"]:
        had_names = any(
            "aliases" in each or each["kind"] in NAMED_KINDS for each in section["items"]
        )
        if not had_names and (same := zeroed.get(extent(section))):
            items = [item for batch in Items(new).batches(same) for item in batch]
            if any(item.kind == "variable" for item in items):
                section["items"] = msgspec.to_builtins(items)


def is_container_or_archive(contents: memoryview) -> bool:
    if bytes(contents[:1]) == b"{":  # JSON, which needs none of the readers.
        return False
    from fitlink.containers.reading import is_readable

    return is_readable(contents)


def difference(old: Sizes, new: Sizes, *, is_brief: bool) -> Part:
    """If it `is_brief`, the table has no sections or symbols. The data always has them."""
    totals = [name for name in new.totals if name in old.totals]
    hidden = DEVICE_TOTALS if new.is_hosted else HOST_TOTALS
    if not new.is_hosted:
        totals = [name for name in totals if name not in hidden]
    both = [name for name in new.regions if name in old.regions]
    changes = {
        "totals": [change(name, old.totals[name], new.totals[name]) for name in totals],
        "regions": [change(name, old.regions[name], new.regions[name]) for name in both],
        "sections": largest_first(
            change(name, old.sections[name], new.sections[name])
            for name in new.sections | old.sections
        ),
        "symbols": largest_first(_changed_symbols(old.symbols, new.symbols)),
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
        if not is_brief or key not in ("sections", "symbols")
        for each in changes.get(key, [])
        if key != "totals" or each["name"] not in hidden
    ]
    columns = ["Change", "Old", "New", "In", "Name"]
    return Part("diff", f"Changes since {old.name}", changes, columns=columns, rows=rows)


def _changed_symbols(
    old: dict[str, dict[str, int]], new: dict[str, dict[str, int]]
) -> Iterator[dict[str, Any]]:
    """Those that are still there, and then those that are gone."""
    for section, sizes in new.items():
        before = old.get(section, {})
        for name, size in sizes.items():
            if before.get(name) != size:
                yield {**change(name, before.get(name, 0), size), "section": section}
    for section, sizes in old.items():
        after = new.get(section, {})
        for name, size in sizes.items():
            if name not in after:
                yield {**change(name, size, 0), "section": section}


def _amounts(row: dict[str, Any]) -> list[int]:
    return [Count(row[key]) if row.get("figure") in COUNTS else row[key] for key in ("old", "new")]


def change(name: str, old: int, new: int) -> dict[str, Any]:
    return {"name": name, "old": old, "new": new, "change": new - old}


def largest_first(changes: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(
        (each for each in changes if each["change"]), key=lambda each: -abs(each["change"])
    )
