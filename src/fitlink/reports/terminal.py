"""A report as text: a bar for each memory, then its lines, its largest files and largest items."""

from __future__ import annotations

from fitlink.model.parts import Bar, align_columns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from fitlink.model.parts import Cell, Part
    from fitlink.reports.memories import MemoryUsage
    from fitlink.reports.model import Report

BAR_WIDTH = 30
WIDEST_NAME = 72
NEARLY_FULL = 0.9
BOLD, FAINT, RED, GREEN, YELLOW = 1, 2, 31, 32, 33


class Terminal:
    """`top` is the most rows that a ranking has, or 0 for all of them."""

    def __init__(self, top: int, *, colour: bool, unicode: bool) -> None:
        self.top = top or None
        self.colour = colour
        self.full, self.empty = "█░" if unicode else "#."

    def summary(self, report: Report) -> Iterator[str]:
        name = self._styled(printable(report.name), BOLD)
        yield f"{name}: {headline(report)}" if report.sections else name
        if rows := region_rows(report):
            yield from self._table(["Region", "Used", "Size", "Free", ""], rows)

    def memory(self, report: Report, memory: MemoryUsage) -> Iterator[str]:
        lines: list[list[Cell]] = [
            [line.size, line.name, f"{line.address:#010x}", Bar(max(line.size, 0), memory.used)]
            for line in memory.lines
            if line.kind != "padding"
        ]
        if padding := sum(line.size for line in memory.lines if line.kind == "padding"):
            lines.append([padding, "(padding)", "", Bar(padding, memory.used)])
        yield ""
        yield f"{self._styled(printable(memory.name), BOLD)}: {memory.used} bytes"
        yield from self._table(["Bytes", "Section", "Address", ""], lines, is_share=True)
        if len(report.owners) > 1:
            files = list(report.by_file(memory).items())[: self.top]
            rows: list[list[Cell]] = [
                [size, report.short_files.get(name, name)] for name, size in files
            ]
            yield from self._ranking(["Bytes", "File"], rows, memory.used)
        items = report.largest(memory, min(self.top or 1 << 30, len(report.item_rows)))
        rows = [[item.size, item.name, item.section.name, str(item.owner)] for item in items]
        columns = ["Bytes", "Largest", "Section", "File" * (len(report.owners) > 1)]
        yield from self._ranking(columns, rows, memory.used)

    def unloaded(self, report: Report) -> Iterator[str]:
        """The rest of a host's file: debug information, symbols and headers."""
        stored = [each for each in report.sections if each.stored and each.size]
        whole = report.totals()["file"] - sum(each.size for each in stored if each.allocated)
        rest = sorted((each for each in stored if not each.allocated), key=lambda each: -each.size)
        yield ""
        yield f"{self._styled('only in the file', BOLD)}: {whole} bytes"
        rows: list[list[Cell]] = [[each.size, each.name] for each in rest[: self.top]]
        yield from self._ranking(["Bytes", "Section"], rows, whole)

    def part(self, part: Part, most: int | None = None) -> Iterator[str]:
        yield ""
        yield self._styled(printable(part.title), BOLD)
        if part.summary:
            yield printable(part.summary)
        if part.rows:
            yield from self._table(part.columns, part.rows[:most])
        if most is not None and len(part.rows) > most:
            yield f"  and {len(part.rows) - most} more; --top 0 lists them all"

    def _ranking(self, columns: list[str], rows: list[list[Cell]], whole: int) -> Iterator[str]:
        """End with what is left, so that the column adds up."""
        if rest := whole - sum(row[0] for row in rows if isinstance(row[0], int)):
            rows.append([rest, "(all else)", *[""] * (len(columns) - 2)])
        return self._table(columns, rows)

    def _table(
        self, columns: Sequence[str], rows: Sequence[Sequence[Cell]], *, is_share: bool = False
    ) -> Iterator[str]:
        texts = [[self._cell(cell, is_share) for cell in row] for row in rows]
        numeric = [all(map(is_number, filter(None, column))) for column in zip(*rows, strict=True)]
        heading, *lines = (
            f"  {line}".rstrip() for line in align_columns([columns, *texts], numeric)
        )
        yield ""
        yield self._styled(heading, FAINT)
        yield from lines

    def _cell(self, cell: Cell, is_share: bool) -> str:
        if not isinstance(cell, Bar):
            text = printable(str(cell))
            if not self.top or len(text) <= WIDEST_NAME:
                return text
            is_path = "/" in text and " " not in text
            return "..." + text[3 - WIDEST_NAME :] if is_path else text[: WIDEST_NAME - 3] + "..."
        share = cell.used / cell.limit if cell.limit else float(cell.used > 0)
        filled = min(max(round(share * BAR_WIDTH), cell.used > 0), BAR_WIDTH)
        if is_share:
            return f"{share:6.1%} {self.full * round(share * BAR_WIDTH)}"
        style = RED if cell.used > cell.limit else YELLOW if share >= NEARLY_FULL else GREEN
        bar = self._styled(self.full * filled, style) + self.empty * (BAR_WIDTH - filled)
        return f"{bar} {share:6.1%}"

    def _styled(self, text: str, style: int) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.colour else text


def headline(report: Report) -> str:
    return ", ".join(f"{name} {size} bytes" for name, size in report.totals().items())


def region_rows(report: Report) -> list[list[Cell]]:
    """The name, bytes used, size, bytes free and share of each region that has a size."""
    return [
        [each.name, each.used, each.length, each.length - each.used, Bar(each.used, each.length)]
        for each in report.regions
        if each.length is not None
    ]


def is_number(cell: Cell) -> bool:
    return isinstance(cell, int) or (isinstance(cell, str) and cell.strip("+-").isdigit())


def printable(text: str) -> str:
    """A name may hold escape sequences, which a terminal would obey."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()
