"""Reports as text, JSON, HTML, Markdown or CSV."""

from __future__ import annotations

import io
import re

from fitlink.diagnostics import error
from fitlink.model.parts import Bar, Part
from fitlink.reports.terminal import Terminal, headline, is_number, printable, region_rows

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from fitlink.model.parts import Cell
    from fitlink.reports.model import Report

FORMATS = ("text", "json", "html", "markdown", "csv")
CHANGES_FOR_A_ROW = 4  # A diff is one table, so it gets the room of several rankings.
KERNEL_RANKINGS = ("templates", "kernels", "spills")


def render(reports: Sequence[Report], form: str, terminal: Terminal) -> str:
    if form not in FORMATS:
        notes = [f"the formats are {', '.join(FORMATS)}"]
        raise error("bad-option", f"there is no format {form}", notes=notes)
    if form == "json":
        from fitlink.reports.formats import to_json

        return b"".join(map(to_json, reports)).decode()
    if form == "html":
        from fitlink.reports.page import to_html

        if len(reports) != 1:
            raise error("bad-option", "a page is of one file")
        return to_html(reports[0]).decode()
    if form == "csv":
        return _csv(reports)
    lines = _text(reports, terminal) if form == "text" else _markdown(reports, terminal.top)
    return "".join(f"{line}\n" for line in lines).lstrip("\n")


def _groups(report: Report) -> list[Part]:
    return [part for part in report.parts if part.key.startswith("by_")]


def _is_diff(report: Report) -> bool:
    return any(part.key == "diff" for part in report.parts)


def _shown_parts(report: Report, top: int | None) -> Iterator[tuple[Part, int | None]]:
    """Each with the most rows to show of it."""
    for part in report.parts:
        if part in _groups(report):
            yield part, top
        elif part.key not in KERNEL_RANKINGS:
            yield part, top and CHANGES_FOR_A_ROW * top
        elif report.kernels and not _is_diff(report):
            yield part, top


def _overview(reports: Sequence[Report]) -> Part:
    """A row for each file. Those of a host and of a device have different totals."""
    names = list(dict.fromkeys(name for report in reports for name in report.totals()))
    amounts = [report.totals() for report in reports]
    rows: list[list[Cell]] = [
        [*(each.get(name, "") for name in names), report.name]
        for report, each in zip(reports, amounts, strict=True)
    ]
    rows.append([*(sum(each.get(name, 0) for each in amounts) for name in names), "(all)"])
    columns = [name.capitalize().replace("Ram", "RAM") for name in names]
    return Part("files", f"{len(reports)} files", None, columns=[*columns, "Name"], rows=rows)


def _text(reports: Sequence[Report], terminal: Terminal) -> Iterator[str]:
    if len(reports) > 1:
        yield from terminal.part(_overview(reports))
    for report in reports:
        if len(reports) > 1 and not report.parts:
            continue
        yield ""
        yield from terminal.summary(report)
        if len(reports) == 1 and not _is_diff(report) and not _groups(report):
            for memory in report.memories:
                if memory.used:
                    yield from terminal.memory(report, memory)
            if report.is_hosted:
                yield from terminal.unloaded(report)
        for part, most in _shown_parts(report, terminal.top):
            yield from terminal.part(part, most)


def _markdown(reports: Sequence[Report], top: int | None) -> Iterator[str]:
    if len(reports) > 1:
        overview = _overview(reports)
        yield from _markdown_table(overview.columns, overview.rows)
    for report in reports:
        yield from ("", f"### {_code(report.name)}: {headline(report)}")
        for problem in report.problems:
            yield from ("", f"**Error:** {_code(problem.message)}")
        yield from _markdown_table(["Region", "Used", "Size", "Free", "Share"], region_rows(report))
        for part, most in _shown_parts(report, top):
            title = " ".join(map(_markdown_word, part.title.split()))
            yield from ("", f"**{title}**" + f": {part.summary}" * bool(part.summary))
            yield from _markdown_table(part.columns, part.rows[:most])
            if most is not None and len(part.rows) > most:
                yield from ("", f"And {len(part.rows) - most} more.")


def _markdown_table(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Iterator[str]:
    if not rows:
        return
    numeric = [
        all(is_number(cell) or isinstance(cell, Bar) for cell in column)
        for column in zip(*rows, strict=True)
    ]
    rule = ["--:" if is_numeric else "---" for is_numeric in numeric]
    yield ""
    for cells in (columns, rule, *(list(map(_markdown_cell, row)) for row in rows)):
        yield f"| {' | '.join(cells)} |"


def _markdown_cell(cell: Cell) -> str:
    if isinstance(cell, Bar):
        return f"{cell.used / cell.limit:.1%}" if cell.limit else ""
    return str(cell) if is_number(cell) or not cell else _code(str(cell)).replace("|", r"\|")


def _markdown_word(word: str) -> str:
    """A title may hold a file's name. A backslash would not stop a mention or a link."""
    return word if word.removesuffix(",").isalpha() else _code(word)


def _code(text: str) -> str:
    """A code span, in which no name is taken for markup or for a mention of someone."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, space = "`" * (longest + 1), " " * bool(longest)
    return f"{fence}{space}{printable(text)}{space}{fence}"


def _csv(reports: Sequence[Report]) -> str:
    """One row for each group and total, so that the columns are the same for every file."""
    import csv

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["file", "grouping", "name", "total", "bytes", "change"])
    for report in reports:
        if not _groups(report):
            raise error("bad-option", "CSV lists groups, so the report must be made with `by`")
        for part in _groups(report):
            grouping = part.key.removeprefix("by_")
            for row in report.data(part.key):
                for total, size in row["sizes"].items():
                    change = size - row["old"][total] if "old" in row else ""
                    file, name = _csv_text(report.name), _csv_text(row["name"])
                    writer.writerow([file, grouping, name, total, size, change])
    return text.getvalue()


def _csv_text(name: str) -> str:
    """After an apostrophe, a spreadsheet does not take a name for a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@", "'")) else name
