"""Saying when memory is both writable and executable: the stack, or a segment.

Also refusing data in a segment that --execute-only makes unreadable.
"""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, show
from fitlink.elf import constants as elf
from fitlink.model.handles import find_symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.files import InputFile
    from fitlink.model.options import Options
    from fitlink.passes.layout.addresses import Layout
    from fitlink.passes.layout.segments import Segments
    from fitlink.targets.base import Target

SEVERITIES = {False: "warning", True: "error"}


def check_permissions(layout: Layout, objects: list[InputFile]) -> Iterator[Diagnostic]:
    options, target, segments = layout.options, layout.target, layout.segments
    has_loader = any(segment.type == elf.PT_GNU_STACK for segment in segments.planned)
    if segments.executable_stack and (has_loader or options.warn_stack or options.refuse_stack):
        yield from _executable_stack(objects, options)
    # A static program with a script of its own and no C library's start-up code is bare metal.
    is_hosted = target.relocator.dynamic or find_symbol(layout.graph, b"__libc_start_main")
    if has_loader and (is_hosted or not layout.script.replaces_default):
        yield from check_stack_notes(objects, options, target)
    asked = options.warn_writable_code
    if asked or (asked is None and options.refuse_writable_code):
        yield from _writable_code(segments, SEVERITIES[options.refuse_writable_code])
    if options.execute_only:
        yield from _unreadable_data(segments)


def check_stack_notes(
    objects: list[InputFile], options: Options, target: Target
) -> Iterator[Diagnostic]:
    """Report the objects for which GNU ld would make the stack executable, and we do not."""
    if (
        not target.stack_needs_note
        or options.executable_stack is not None
        or options.warn_stack == "none"
        or any(file.needs_executable_stack for file in objects)
    ):
        return
    lacking = [file for file in objects if not file.has_stack_note]
    if 0 < len(lacking) < len(objects):
        notes = [f"nor have {len(lacking) - 1} more objects"] if len(lacking) > 1 else []
        yield Diagnostic(
            "no-stack-note",
            "this object has no .note.GNU-stack, and the stack is taken not to be executable",
            place=str(lacking[0]),
            notes=[*notes, "link with -z execstack if it runs code there, or else -z noexecstack"],
            severity=SEVERITIES[options.refuse_stack],
        )


def _executable_stack(objects: list[InputFile], options: Options) -> Iterator[Diagnostic]:
    code, severity = "executable-stack", SEVERITIES[options.refuse_stack]
    if options.executable_stack is None and options.warn_stack != "none":
        message = "this object makes the stack executable"
        notes = ["gcc asks for one if a nested function's address is taken"]
        for name in [str(file) for file in objects if file.needs_executable_stack]:
            yield Diagnostic(code, message, place=name, notes=notes, severity=severity)
    elif options.warn_stack == "any":
        message = "-z execstack makes the stack executable"
        yield Diagnostic(code, message, severity=severity)


def _writable_code(segments: Segments, severity: str) -> Iterator[Diagnostic]:
    both = elf.PF_W | elf.PF_X
    for segment in segments.planned:
        filled = [section for section in segment.sections if section.extent]
        code = [each.name for each in filled if each.flags & elf.SHF_EXECINSTR]
        data = [each.name for each in filled if each.flags & elf.SHF_WRITE]
        forced = segment.forced_flags
        is_mixed = code and data if forced is None else filled and forced & both == both
        if segment.type == elf.PT_LOAD and is_mixed:
            names = dict.fromkeys(code[:1] + data[:1] or [filled[0].name])
            message = f"the segment with {show(b' and '.join(names))} is writable and executable"
            yield Diagnostic("writable-code", message, place=filled[0].place, severity=severity)


def _unreadable_data(segments: Segments) -> Iterator[Diagnostic]:
    for segment in segments.planned:
        inputs = [part for each in segment.sections for part in each.inputs() if part.size]
        is_code = any(each.flags & elf.SHF_EXECINSTR for each in inputs)
        if segment.type != elf.PT_LOAD or segment.forced_flags is not None or not is_code:
            continue
        names = [each.name for each in segment.sections if each is segments.headers]
        names += [each.name for each in inputs if not each.flags & elf.SHF_EXECINSTR]
        if names:
            message = f"--execute-only: code shares a segment with {show(names[0])}"
            yield Diagnostic("bad-option", message, notes=["give the code pages of its own"])
