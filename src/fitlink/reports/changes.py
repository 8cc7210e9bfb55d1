"""What grew and what shrank between two reports."""

from __future__ import annotations

import json
import os
from collections import Counter
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from fitlink.diagnostics import error
from fitlink.elf.layouts import MAGIC
from fitlink.files import load_file, show_path
from fitlink.model.parts import Count, Part
from fitlink.reports.formats import FORMAT, VERSION, to_data
from fitlink.reports.gpu import comparing
from fitlink.reports.gpu.tables import COUNTS
from fitlink.reports.groups.groupings import BY_SOURCE, NAMED_KINDS, NO_SYMBOL
from fitlink.reports.groups.pieces import Cutter, Piece, pieces_of_data
from fitlink.reports.memories import DEVICE_TOTALS, HOST_TOTALS
from fitlink.reports.readers.from_file import read_report

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from fitlink.files import Buffer, Path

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

    def __init__(self, data: dict[str, Any], is_grouped: bool = False) -> None:
        self.name = str(data["file"])
        self.totals = Counter({name: int(data[name]) for name in ("flash", "ram")})
        self.is_hosted = bool(data.get("hosted"))
        self.pieces: dict[str, list[Piece]] = pieces_of_data(data) if is_grouped else {}
        self.lines = {
            key: {str(each["name"]): list(map(_line, each["lines"])) for each in data[key]}
            for key in ("totals", "regions")
        }
        self.reserved_ends: dict[str, int] = {}  # Of zeroed sections that hold no variable.
        self.regions = Counter({str(each["name"]): int(each["used"]) for each in data["regions"]})
        self.sections: Counter[str] = Counter()
        self.symbols: Counter[tuple[str, str]] = Counter()
        for section in filter(lambda section: section["allocated"], data["sections"]):
            self.sections[str(section["name"])] += int(section["size"])
            if not section["stored"] and all(
                each["kind"] != "variable" for each in section["items"]
            ):
                end = int(section["address"]) + int(section["size"])
                self.reserved_ends[str(section["name"])] = end
            for item in section["items"]:
                name = item["name"] if item["kind"] in NAMED_KINDS else NO_SYMBOL
                self.symbols[str(name), str(section["name"])] += int(item["size"])
        if data.get("file_size") is not None:
            self.totals["file"] = int(data["file_size"])
        self.totals["memory"] = self.sections.total()
        # None where it is not known: a report may have been kept without its kernels.
        self.kernels = comparing.checked_rows(data["kernels"]) if "kernels" in data else None


def _line(line: dict[str, Any]) -> tuple[str | None, int]:
    return line["section"] and str(line["section"]), int(line["size"])


def read_sizes(
    file: Path | Buffer,
    script: Path | Buffer | None,
    kernels: bool | None,
    groupings: Collection[str],
    new: dict[str, Any],
) -> Sizes:
    """Of a file that `size` reads, or of the JSON report that was kept of it.

    `new` is the report that it will be compared with, in its JSON form.
    """
    if isinstance(file, (str, os.PathLike)):
        contents, place = load_file(file), show_path(file)
    else:
        contents, place = memoryview(file), "<diff>"
    if contents[:4] == MAGIC or is_container_or_archive(contents):
        report = read_report(file, script=script, kernels=kernels)
        if any(grouping in BY_SOURCE for grouping in groupings):
            report.sources_by_item = Cutter(report, sources=True).sources_by_item
        sizes = Sizes(to_data(report), bool(groupings))
        sizes.kernels = None if kernels is False else sizes.kernels or []
        return sizes
    try:
        data = json.loads(bytes(contents))
        if (data["format"], data["version"]) == (FORMAT, VERSION):
            if kernels is False:
                data.pop("kernels", None)
            _name_buffers(data, new)
            return Sizes(data, bool(groupings))
        message = (
            f"this is {data['format']} version {data['version']}, not {FORMAT} version {VERSION}"
        )
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        message = "neither a linked ELF file nor the JSON of `fitlink size`"
    raise error("foreign-input", message, place=place)


def _name_buffers(old: dict[str, Any], new: dict[str, Any]) -> None:
    """A report whose items have no `aliases` has a plan's buffers as one run with no symbol.

    Where that run has kept its place and size, it is taken to hold the same buffers.
    """
    extent = itemgetter("name", "address", "size")
    zeroed = {extent(each): each["items"] for each in new["sections"] if not each["stored"]}
    for section in old["sections"]:
        items = zeroed.get(extent(section), [])
        had_names = any(
            "aliases" in each or each["kind"] in NAMED_KINDS for each in section["items"]
        )
        if not had_names and any(each["kind"] == "variable" for each in items):
            section["items"] = items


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
        if not is_brief or key not in ("sections", "symbols")
        for each in changes.get(key, [])
        if key != "totals" or each["name"] not in hidden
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
