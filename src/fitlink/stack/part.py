"""The stack as a part of a link's JSON and HTML reports."""

from fitlink.diagnostics import LinkError
from fitlink.elf.image import Image
from fitlink.model.parts import Bar, Part
from fitlink.plan import Plan
from fitlink.stack.analysis import measure_stack
from fitlink.stack.report import EntryBound, show_chain, show_name

COLUMNS = ("Entry", "Kind", "Bytes", "Of the room", "Deepest chain", "Notes")


def stack_part(image: Image, plan: Plan | None) -> Part:
    """A stack that cannot be measured is no reason to fail a link that only wanted a report."""
    try:
        report = measure_stack(image, plan=plan)
    except LinkError as failure:
        reason = failure.diagnostics[0].message
        return Part("stack", "Stack", None, summary=f"Not measured: {reason}")
    rows = [row(entry, report.room) for entry in report.entries]
    summary = "; ".join([report.headline(), *(f"assumes {text}" for text in report.assumptions)])
    return Part("stack", "Stack", report.to_json(), summary=summary, columns=COLUMNS, rows=rows)


def row(entry: EntryBound, room: int | None) -> list[str | int | Bar]:
    room = entry.room if entry.kind in ("task", "mode") else room
    return [
        show_name(entry.name),
        entry.kind,
        "unbounded" if entry.bytes is None else entry.bytes,
        Bar(entry.bytes, room) if room and entry.bytes is not None else "",
        " > ".join(line.strip() for line in show_chain(entry.chain)),
        "; ".join(entry.reasons or entry.assumptions),
    ]
