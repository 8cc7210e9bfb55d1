"""A report cut into pieces, each of which is in one group of every grouping."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NamedTuple

from fitlink.diagnostics import show
from fitlink.dwarf.sections import Sections
from fitlink.dwarf.sources import SourceFiles
from fitlink.reports.groups.attribution import Attribution
from fitlink.reports.item_kinds import PADDING
from fitlink.reports.item_names import KIND_NAMES, Columns, item_name

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.reports.memories import Section
    from fitlink.reports.model import Report

DEBUG_PREFIXES = (".debug", ".zdebug", ".gdb_index", ".stab")


class Piece(NamedTuple):
    """What is not known is empty."""

    size: int
    kind: str
    section: str = ""
    archive: str = ""
    object: str = ""
    source: str = ""
    symbol: str = ""


def plain_path(path: str) -> str:
    """From the current folder, if it is inside that. So two checkouts give a file one name."""
    here = os.path.join(os.getcwd(), "")
    plain = path and os.path.normpath(path)
    full = os.path.join(here, plain)  # On Windows, it may lack a drive or differ in case.
    is_inside = os.path.normcase(full).startswith(os.path.normcase(here))
    return (full[len(here) :] if is_inside else plain).replace(os.sep, "/")


class Cutter:
    """Cuts the sections of a report. With `sources`, it reads the debug information."""

    def __init__(self, report: Report, *, sources: bool) -> None:
        self.report = report
        debug = Sections({}, report.name)
        if sources and report.image:
            from fitlink.dwarf.images import sections_of

            debug = sections_of(report.image)
        files = SourceFiles(debug)
        self.paths = [plain_path(show(path)) for path in files.paths]
        self.attribution = Attribution(report.item_rows, files)
        # An address does not say which of several overlays is meant.
        self.overlays: set[Section] = set()
        reaching: Section | None = None
        for each in sorted(report.sections, key=lambda section: section.address):
            if each.extent and not each.address:
                self.attribution.settle_address_zero(each.number)
            reach = reaching.address + reaching.extent if reaching else 0
            if each.extent and reaching and each.address < reach:
                self.overlays |= {each, reaching}
            if each.extent and each.address + each.extent > reach:
                reaching = each

    def _paths_in(self, section: Section) -> list[str]:
        is_placed = section.extent and section not in self.overlays
        return self.paths if is_placed else [""] * len(self.paths)

    def pieces(self, section: Section, *, symbols: bool) -> list[Piece]:
        rows, owners, paths = self.report.item_rows, self.report.owners, self._paths_in(section)
        first = (positions := rows.positions(section.number)).start
        names = Columns(rows, positions).names if symbols else None
        padding = item_name(b"", PADDING)
        shares = self.attribution.of(section.number, symbols)
        return [
            Piece(
                size,
                KIND_NAMES[kind],
                section.name,
                owners[owner].archive,
                owners[owner].object,
                paths[source],
                "" if not names else padding if kind == PADDING else names[position - first],
            )
            for (owner, kind, source, position), size in shares.items()
        ]

    def sources_by_item(self, section: Section) -> dict[int, dict[str, int]]:
        found: dict[int, dict[str, int]] = {}
        paths = self._paths_in(section)
        for (_, _, number, position), size in self.attribution.of(section.number, True).items():
            if source := paths[number]:
                sources = found.setdefault(position, {})
                sources[source] = sources.get(source, 0) + size
        return found


def pieces_of_report(report: Report, cutter: Cutter, *, symbols: bool) -> dict[str, list[Piece]]:
    """By the name of each total and region."""
    cut = {each: cutter.pieces(each, symbols=symbols) for each in report.sections if each.allocated}
    memories = {
        memory.name: [
            piece
            for line in memory.lines
            for piece in (cut[line.section] if line.section else [Piece(line.size, line.kind)])
        ]
        for memory in (*report.regions, report.flash, report.ram, report.memory)
    }
    if report.file_size is not None:
        stored = [
            piece
            for each in report.sections
            if each.stored and each.size
            for piece in (cut[each] if each.allocated else [_unloaded(each.name, each.size)])
        ]
        memories["file"] = _whole_file(stored, report.file_size)
    return memories


def pieces_of_data(data: dict[str, Any]) -> dict[str, list[Piece]]:
    """The same of a report in its JSON form."""
    placed: dict[tuple[str, int], list[Piece]] = {}
    loaded, stored = [], []
    for section in data["sections"]:
        name = str(section["name"])
        if section["allocated"]:
            cut = [piece for item in section["items"] for piece in _pieces_of_item(item, name)]
            placed[name, section["address"]] = placed[name, section["load_address"]] = cut
            loaded += cut
        else:
            cut = [_unloaded(name, int(section["size"]))]
        if section["stored"]:
            stored += cut
    memories = {"memory": loaded}
    for memory in data["regions"] + data["totals"]:
        memories[str(memory["name"])] = [
            piece
            for line in memory["lines"]
            for piece in (
                [Piece(int(line["size"]), str(line["kind"]))]
                if line["section"] is None
                else placed[line["section"], line["address"]]
            )
        ]
    if data.get("file_size") is not None:
        memories["file"] = _whole_file(stored, int(data["file_size"]))
    return memories


def _pieces_of_item(item: dict[str, Any], section: str) -> Iterator[Piece]:
    kind, archive, owner = (str(item[key] or "") for key in ("kind", "archive", "object"))
    shares = {str(path): int(size) for path, size in dict(item.get("sources", {})).items()}
    shares[""] = int(item["size"]) - sum(shares.values())
    for source, size in shares.items():
        if size:
            yield Piece(size, kind, section, archive, owner, source, str(item["name"]))


def _unloaded(name: str, size: int) -> Piece:
    return Piece(size, "debug" if name.startswith(DEBUG_PREFIXES) else "not loaded", name)


def _whole_file(stored: list[Piece], file_size: int) -> list[Piece]:
    return [*stored, Piece(file_size - sum(piece.size for piece in stored), "headers and gaps")]
