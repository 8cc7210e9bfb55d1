"""The one report: sections, the memories that they are in, and the items that they are made of.

It is read from a link (`from_link`) or from a linked file (`from_file`), and every view shows it.
At each level the parts add up to the whole: a memory is its lines, and a section is its items.
"""

from __future__ import annotations

from fitlink.diagnostics import show
from fitlink.native.host import normalize_path
from fitlink.reports import item_kinds
from fitlink.reports.item_names import KIND_NAMES, item_name
from fitlink.reports.itemize import Itemizer
from fitlink.reports.memories import (
    DEVICE_TOTALS,
    HOST_TOTALS,
    MemoryUsage,
    Section,
    flash_of,
    memory_of,
    ram_of,
    region_memories,
)
from fitlink.reports.rows import RowTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from fitlink.diagnostics import Diagnostic
    from fitlink.elf.image import Image
    from fitlink.model.parts import Part
    from fitlink.reports.gpu.tables import KernelRow
    from fitlink.reports.memories import ReportRegion

LINKER = b"linker stubs"  # What GNU ld's map calls the owner of the sections that it makes.


class Owner:
    """An object, or an archive and its member. A report's first owner stands for no file."""

    def __init__(self, path: bytes = b"", member: bytes = b"") -> None:
        path, member = normalize_path(path), normalize_path(member)  # GNU ld mixes the slashes.
        self.archive = show(path) if member else ""
        self.object = show(member or path)
        self.short_file = self.file.rpartition("/")[2]  # A report adds folders where two are alike.

    @property
    def file(self) -> str:
        return self.archive or self.object

    def __str__(self) -> str:
        return f"{self.short_file}({self.object})" if self.archive else self.short_file


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """Each path with as few of its folders as tell it from the others."""
    short: dict[str, str] = {}
    pending, length = set(paths), 1
    while pending:
        alike: dict[str, list[str]] = {}
        for path in pending:
            alike.setdefault("/".join(path.split("/")[-length:]), []).append(path)
        short |= {found[0]: ending for ending, found in alike.items() if len(found) == 1}
        pending, length = pending - short.keys(), length + 1
    return short


class ReportItem:
    """A symbol, or a run of bytes that has none. `name` is then its input section's, if known."""

    def __init__(self, report: Report, position: int) -> None:
        section, self.address, self.size, self._name, self._kind, owner = report.item_rows[position]
        self.section = report.sections[section]
        self.owner = report.owners[owner]
        self.kind = KIND_NAMES[self._kind]

    @property
    def name(self) -> str:
        return item_name(self._name, self._kind)


def kind_of_move(expression: bytes) -> int:
    """What the bytes are that a script skips by setting the location counter to this."""
    return item_kinds.PADDING if expression.startswith(b"ALIGN") else item_kinds.RESERVED


class Report:
    """`memories` are the script's regions if they are known, and else `flash` and `ram`.

    A host has no flash, so its one memory is all that is loaded.
    """

    def __init__(
        self,
        name: str,
        sections: list[Section],
        regions: list[ReportRegion],
        owners: list[Owner],
        inputs: RowTable,
        symbols: RowTable,
    ) -> None:
        self.name = name
        self.sections = sections
        self.owners = owners
        self.short_files = short_paths(owner.file for owner in owners)
        for owner in owners:
            owner.short_file = self.short_files[owner.file]
        self.parts: list[Part] = []
        self.image: Image | None = None  # The linked file, if there is one.
        self.file_size: int | None = None
        self.is_hosted = False
        self.problems: list[Diagnostic] = []
        self.sources_by_item: Callable[[Section], dict[int, dict[str, int]]] | None = None
        self.kernels: list[KernelRow] = []
        self.regions = region_memories(sections, regions)
        self.flash = flash_of(sections, regions)
        self.ram = ram_of(sections, self.flash)
        self.memory = memory_of(sections)
        self.memories = self.regions or [self.flash, self.ram]
        # A plan's buffers are absolute symbols, over which it lays an empty section.
        symbols.adopt_absolute(
            [
                (number, each.address, each.address + each.extent)
                for number, each in enumerate(sections)
                if not each.stored
            ]
        )
        self._itemizer = itemizer = Itemizer(inputs, symbols)
        for number, section in enumerate(sections):
            section.number = number
            if section.allocated:
                end = min(section.address + section.size, (1 << 64) - 1)
                itemizer.cut(number, section.address, end, section.alignment, section.is_table)
        self.item_rows = itemizer.items

    def __repr__(self) -> str:
        used = [f"{memory.name} {memory.used} bytes" for memory in self.memories]
        return f"<Report {self.name}: {', '.join(used)}, {len(self.kernels)} kernels>"

    def describe_file(self, size: int, is_hosted: bool) -> None:
        self.file_size, self.is_hosted = size, is_hosted
        if is_hosted:
            self.memories = [self.memory]

    def all_totals(self) -> dict[str, int]:
        totals = {each.name: each.used for each in (self.flash, self.ram, self.memory)}
        return totals if self.file_size is None else {**totals, "file": self.file_size}

    def totals(self) -> dict[str, int]:
        """The bytes of `file` and `memory` for a host, and of `flash` and `ram` for a device."""
        names = HOST_TOTALS if self.is_hosted else DEVICE_TOTALS
        return {name: self.all_totals()[name] for name in names}

    def data(self, key: str) -> Any:
        """What an option added to the report's JSON, such as "by_source", "diff" or "budgets"."""
        return {part.key: part.data for part in self.parts}[key]

    def items(self, section: Section) -> list[ReportItem]:
        """All of a section, in the order of their addresses."""
        return [ReportItem(self, position) for position in self.item_rows.positions(section.number)]

    def aliases(self) -> dict[int, list[tuple[int, bytes, int]]]:
        """By an item's position, the address, name and size of each other symbol in its bytes."""
        return {
            position: sorted(set(found)) for position, found in self._itemizer.aliases().items()
        }

    def largest(self, memory: MemoryUsage, count: int) -> list[ReportItem]:
        positions = (
            position
            for section in memory.sections
            for position in self.item_rows.largest(section.number, count)
        )
        items = [ReportItem(self, position) for position in positions]
        return sorted(items, key=lambda item: -item.size)[:count]

    def by_file(self, memory: MemoryUsage) -> dict[str, int]:
        """A memory's bytes by archive or loose object, and by kind those that are no file's."""
        return _ranked(
            (self.owners[owner].file or item_name(b"", kind), size)
            for (owner, kind), size in self._totals(memory)
        )

    def by_kind(self, memory: MemoryUsage) -> dict[str, int]:
        return _ranked((KIND_NAMES[kind], size) for (_, kind), size in self._totals(memory))

    def _totals(self, memory: MemoryUsage) -> Iterable[tuple[tuple[int, int], int]]:
        for line in memory.lines:
            if line.section:
                yield from self.item_rows.totals(line.section.number).items()
            else:
                yield (0, item_kinds.PADDING if line.size > 0 else item_kinds.OVERLAP), line.size


def _ranked(amounts: Iterable[tuple[str, int]]) -> dict[str, int]:
    totals: dict[str, int] = {}
    for name, size in amounts:
        totals[name] = totals.get(name, 0) + size
    return dict(sorted(totals.items(), key=lambda each: -each[1]))
