"""Listing what was folded: for --print-icf-sections, and as a part of the reports."""

from __future__ import annotations

from fitlink.diagnostics import demangle, show
from fitlink.model.handles import SectionHandle
from fitlink.model.parts import Count, Part

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.outcome import Outcome

MOST_ROWS = 100  # In the table that people read. The JSON has every class.
MOST_NAMED = 3


def report_folds(graph: Graph, folds: dict[int, list[int]], outcome: Outcome) -> None:
    classes = [
        [SectionHandle(graph, number) for number in (kept, *dropped)]
        for kept, dropped in sorted(folds.items())
    ]
    if outcome.options.print_icf_sections:  # In lld's words, which scripts already read.
        for kept, *dropped in classes:
            outcome.listing.append(f"selected section {_place(kept)}")
            outcome.listing += (f"  removing identical section {_place(each)}" for each in dropped)
    if outcome.options.reports:
        outcome.parts.append(_part(sorted(classes, key=lambda members: -_saving(members))))


def _part(classes: list[list[SectionHandle]]) -> Part:
    saved, count = sum(map(_saving, classes)), sum(len(members) - 1 for members in classes)
    records = [
        {"kept": _record(kept), "size": kept.size, "folded": [*map(_record, dropped)]}
        for kept, *dropped in classes
    ]
    return Part(
        "folding",
        "Folded sections",
        {"saved": saved, "classes": records},
        summary=f"{count} sections were folded into {len(classes)}, which saved {saved} bytes.",
        columns=("Kept", "Saved", "Copies", "Folded into it"),
        rows=[
            (_subject(members[0]), _saving(members), Count(len(members) - 1), _some(members[1:]))
            for members in classes[:MOST_ROWS]
        ],
    )


def _saving(members: list[SectionHandle]) -> int:
    return members[0].size * (len(members) - 1)


def _place(section: SectionHandle) -> str:
    return f"{section.file}:({show(section.name)})"


def _record(section: SectionHandle) -> dict[str, str]:
    return {"file": str(section.file), "section": show(section.name)}


def _subject(section: SectionHandle) -> str:
    """A section is usually named after its one function or table."""
    kind, dot, symbol = section.name.partition(b"._Z")
    return f"{demangle(b'_Z' + symbol)} ({show(kind)})" if dot else show(section.name)


def _some(sections: list[SectionHandle]) -> str:
    return "; ".join(map(_subject, sections[:MOST_NAMED])) + "; ..." * (len(sections) > MOST_NAMED)
