"""The stack as a part of a link's JSON and HTML reports."""

from collections.abc import Iterator
from itertools import groupby

from fitlink.diagnostics import LinkError
from fitlink.elf.image import Image
from fitlink.model.parts import Part
from fitlink.plan import Plan
from fitlink.stack.analysis import Analysis
from fitlink.stack.collector import without_collection
from fitlink.stack.depth import reach
from fitlink.stack.program import Executable
from fitlink.stack.report import EntryBound, StackReport, show_name


@without_collection()
def stack_part(image: Image, plan: Plan | None) -> Part:
    """A stack that cannot be measured is no reason to fail a link that only wanted a report."""
    try:
        analysis = Analysis(Executable(image), plan, [])
        report = analysis.report()
    except LinkError as failure:
        reason = failure.diagnostics[0].message
        return Part("stack", "Stack", None, summary=f"Not measured: {reason}")
    drawing = {
        "total": report.total,
        "room": report.room,
        "assumptions": report.assumptions,
        "entries": [_entry(entry) for entry in report.entries],
    }
    part = Part("stack", "Stack", report.to_json(), summary=report.headline(), drawing=drawing)
    part.warnings, part.frames = list(_warnings(report)), _frames(analysis)
    return part


def _entry(entry: EntryBound) -> dict[str, object]:
    steps = ((step, len(list(repeats))) for step, repeats in groupby(entry.chain))
    return {
        "name": show_name(entry.name),
        "kind": entry.kind,
        "bytes": entry.bytes,
        "room": entry.room,
        "chain": [(show_name(step.name), step.bytes, times) for step, times in steps],
        "obstacles": entry.reasons,
        "notes": list(entry.notes()),
        "assumptions": entry.assumptions,
    }


def _warnings(report: StackReport) -> Iterator[str]:
    stacks = [("the main stack", report.total, report.room)]
    for entry in report.entries:
        if entry.kind == "task" or (entry.kind == "mode" and entry.bytes is not None):
            stacks.append((f"the stack of {show_name(entry.name)}", entry.bytes, entry.room))
    for name, size, room in stacks:
        if size is None:
            yield f"no bound was found for {name}"
        elif room is not None and size > room:
            yield f"{name} may need {size} bytes, and has room for {room} bytes"


def _frames(analysis: Analysis) -> dict[int, tuple[int, bool]]:
    frames: dict[int, tuple[int, bool]] = {}
    for root in [*analysis.roots.values(), *analysis.task_roots.values()]:
        for node in (root, *reach(root)):
            if node.start is not None and node.name:
                is_least = any("call" not in problem.kind for problem in node.problems)
                size, was_least = frames.get(node.start, (0, False))
                frames[node.start] = max(size, node.frame), is_least or was_least
    return frames
