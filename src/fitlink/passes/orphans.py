"""Placing the sections that no rule takes (GNU ld's manual, "Orphan Sections").

An orphan joins the output section of its name. If there is none, it gets one of its own after the
last section of its kind, with that one's regions and segments.
"""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, show
from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle
from fitlink.model.statements import DISCARD, OutputSection, Rule, Selector
from fitlink.passes.arrange import describe
from fitlink.passes.compose import point_after

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.members import Members
    from fitlink.model.options import Options
    from fitlink.model.statements import Script, Statement

# The kinds of section in their conventional order, each with the name that usually heads it.
KINDS = {
    "note": b".interp",
    "code": b".text",
    "constants": b".rodata",
    "thread data": b".tdata",
    "thread zeros": b".tbss",
    "data": b".data",
    "zeros": b".bss",
    "unloaded": b".comment",
}
# Where the linker's own tables go if a script names their output section but not them.
HOMES = {
    b"COMMON": b".bss",
    b"LARGE_COMMON": b".lbss",
    b".dynbss": b".bss",
    b".rela.iplt": b".rela.plt",
}


def kind_of(section: OutputSection) -> str:
    flags = section.flags
    if not flags & elf.SHF_ALLOC:
        return "unloaded"
    if flags & elf.SHF_TLS:
        return "thread data" if section.stored else "thread zeros"
    if section.type == elf.SHT_NOTE:
        return "note"
    if not section.stored:
        return "zeros"
    if flags & elf.SHF_WRITE:
        return "data"
    return "code" if flags & elf.SHF_EXECINSTR else "constants"


def report_orphans(
    graph: Graph, orphans: dict[bytes, Members], options: Options
) -> list[Diagnostic]:
    if options.orphan_handling not in ("warn", "error"):
        return []
    severity = "error" if options.orphan_handling == "error" else "warning"
    sections = (
        SectionHandle(graph, number) for members in orphans.values() for number in members.to_list()
    )
    return [
        Diagnostic(
            "orphan",
            f"no rule places the section {show(section.name)}",
            place=str(section.file),
            severity=severity,
        )
        for section in sections
        if not section.state & kinds.SYNTHETIC
    ]


def place_orphans(script: Script, orphans: dict[bytes, Members], options: Options) -> None:
    outputs = [section for section in script.outputs() if section.name != DISCARD]
    by_name = {section.name: section for section in reversed(outputs)}
    created = [section for section in script.overwrites if section.orphan]
    for name, members in orphans.items():
        if options.orphan_handling == "discard":
            members.discard_inputs()
        rule = Rule([Selector(name)])
        rule.members = members
        home = HOMES.get(name, name)
        if home not in by_name:
            by_name[home] = OutputSection(home, [])
            by_name[home].orphan = True
            by_name[home].start = options.section_starts.get(home)
            created.append(by_name[home])
        by_name[home].commands.append(rule)
    for section in outputs + created:
        describe(section, options, expect_tables=section.orphan)

    # All orphans of a kind go together, so there are only a few insertions however many there are.
    groups: dict[str, list[OutputSection]] = {}
    for section in created:
        groups.setdefault(kind_of(section), []).append(section)
    for kind in KINDS:
        if kind in groups:
            _insert(script.statements, kind, groups[kind])


def _insert(statements: list[Statement], kind: str, sections: list[OutputSection]) -> None:
    neighbour = _neighbour([each for each in statements if isinstance(each, OutputSection)], kind)
    if neighbour is not None:
        position = point_after(statements, statements.index(neighbour))
        if kind != "unloaded":
            for section in sections:
                section.region_name = neighbour.region_name
                section.load_region_name = neighbour.load_region_name
                section.segment_names = neighbour.segment_names
    elif kind == "unloaded":
        position = len(statements)
    else:
        position = next(
            (i for i, each in enumerate(statements) if isinstance(each, OutputSection)),
            len(statements),
        )
    statements[position:position] = sections


def _neighbour(outputs: list[OutputSection], kind: str) -> OutputSection | None:
    """The section of the conventional name; or the last of this kind, or of the nearest before."""
    filled = [section for section in outputs if section.input_count or section.present]
    if kind == "note" and (notes := [section for section in filled if kind_of(section) == kind]):
        return notes[-1]
    if named := [section for section in outputs if section.name == KINDS[kind]]:
        return named[0]
    order = list(KINDS)
    for wanted in [*order[order.index(kind) :: -1], *(["code"] if kind == "note" else [])]:
        if alike := [section for section in filled if kind_of(section) == wanted]:
            return alike[-1]
    return None
