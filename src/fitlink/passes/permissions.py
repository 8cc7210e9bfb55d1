"""The checks that hardened distributions ask for: no memory is both writable and executable."""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, show
from fitlink.elf import constants as elf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.files import InputFile
    from fitlink.model.options import Options
    from fitlink.passes.segments import Segments

SEVERITIES = {False: "warning", True: "error"}


def check_permissions(
    segments: Segments, objects: list[InputFile], options: Options
) -> Iterator[Diagnostic]:
    scope = options.warn_stack or ("objects" if options.refuse_stack else "none")
    if scope != "none" and segments.executable_stack:
        yield from _executable_stack(objects, options, scope)
    asked = options.warn_writable_code
    if asked or (asked is None and options.refuse_writable_code):
        yield from _writable_code(segments, SEVERITIES[options.refuse_writable_code])


def _executable_stack(
    objects: list[InputFile], options: Options, scope: str
) -> Iterator[Diagnostic]:
    severity = SEVERITIES[options.refuse_stack]
    if options.executable_stack is None:
        notes = ["gcc asks for one if a nested function's address is taken"]
        for file in objects:
            if file.needs_executable_stack:
                message = "this object makes the stack executable"
                yield Diagnostic(
                    "executable-stack", message, place=str(file), notes=notes, severity=severity
                )
    elif scope == "any":
        message = "-z execstack makes the stack executable"
        yield Diagnostic("executable-stack", message, severity=severity)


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
