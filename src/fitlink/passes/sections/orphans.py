"""Placing the sections that no rule takes (GNU ld's manual, "Orphan Sections").

An orphan joins the output section of its name. If there is none, it gets one of its own, after the
section that conventionally heads its kind or else the last that is most like it, and with that
one's regions and segments.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.statements import OutputSection, Rule, Script, Selector
from cython.cimports.fitlink.native.types import u32

from fitlink.diagnostics import Diagnostic, show
from fitlink.passes.sections.join_scripts import START, point_after, repeat_insertions
from fitlink.passes.sections.output_sections import update_all, update_attributes
from fitlink.targets.cpus import Cpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.options import Options
    from fitlink.model.statements import Statement

# The traits of a section that decide where an orphan goes.
ALLOCATED = cython.declare(u32, 1)
STORED = cython.declare(u32, 2)
WRITABLE = cython.declare(u32, 4)
CODE = cython.declare(u32, 8)
THREAD_LOCAL = cython.declare(u32, 16)
EVERYTHING = cython.declare(u32, 31)
# The section that heads each kind, and the traits that a neighbour may lack if none has them all.
HEADS = {
    b".interp": CODE | THREAD_LOCAL,
    b".text": WRITABLE,
    b".rodata": CODE | THREAD_LOCAL,
    b".tdata": WRITABLE | CODE,
    b".data": WRITABLE | CODE,
    b".bss": EVERYTHING & ~ALLOCATED,
}
UNLOADED = b".comment"
# Where the linker's own tables go if a script names their output section but not them.
DEFAULT_OUTPUTS = {
    b"COMMON": b".bss",
    b"LARGE_COMMON": b".lbss",
    b".tcommon": b".tbss",
    b".dynbss": b".bss",
    b".rel.iplt": b".rel.plt",
    b".rela.iplt": b".rela.plt",
}


@cython.cfunc
def _traits(section: OutputSection) -> u32:
    flags = section.flags
    return (
        (ALLOCATED if flags & elf.SHF_ALLOC else 0)
        | (STORED if section.type != elf.SHT_NOBITS else 0)
        | (WRITABLE if flags & elf.SHF_WRITE else 0)
        | (CODE if flags & elf.SHF_EXECINSTR else 0)
        | (THREAD_LOCAL if flags & elf.SHF_TLS else 0)
    )


@cython.cfunc
def _head_of(section: OutputSection) -> bytes:
    traits = _traits(section)
    if not traits & ALLOCATED:
        return UNLOADED
    if section.type == elf.SHT_NOTE:
        return b".interp"
    if traits & THREAD_LOCAL:
        return b".tdata"
    if not traits & STORED:
        return b".bss"
    return b".data" if traits & WRITABLE else b".text" if traits & CODE else b".rodata"


def report_orphans(orphans: dict[bytes, Members], options: Options) -> list[Diagnostic]:
    if options.orphan_handling not in ("warn", "error"):
        return []
    severity = "error" if options.orphan_handling == "error" else "warning"
    found = []
    for section in [each for members in orphans.values() for each in members.handles()]:
        if not section.state & kinds.SYNTHETIC:
            message = f"no rule places the section {show(section.name)}"
            found.append(Diagnostic("orphan", message, place=str(section.file), severity=severity))
    return found


def place_orphans(
    script: Script, orphans: dict[bytes, Members], cpu: Cpu, options: Options, *apart: Members
) -> None:
    """Each of `apart` is one section, which joins no other."""
    section: OutputSection
    created = [section for section in script.overwrites if section.orphan]
    update_all(script.outputs() + created, cpu, options)
    if script.insertions:
        repeat_insertions(script)
    outputs: list[OutputSection] = script.outputs() + created
    by_name: dict[bytes, OutputSection] = {section.name: section for section in reversed(outputs)}
    heads = {name: each for name, each in by_name.items() if not each.is_apart}
    # Most of the linker's own tables will stay empty, so they go last and decide no other's place.
    candidates: list[OutputSection]
    candidates = [_own_section(name, members, cpu, options) for name, members in orphans.items()]
    filled = [each for each in candidates if each.input_count]
    for section in filled + [each for each in candidates if not each.input_count]:
        rule = cython.cast(Rule, section.commands[0])
        if section.input_count < rule.members.ids.count:  # The others are tables that are empty.
            update_attributes(section, cpu, options, expect_tables=True)
        existing = by_name.get(section.name)
        if existing and (rule.selectors[0].glob in DEFAULT_OUTPUTS or _can_join(section, existing)):
            existing.commands += section.commands
            update_attributes(existing, cpu, options, expect_tables=existing.orphan)
        elif section.input_count:
            by_name.setdefault(section.name, section)
            created.append(section)
    created += [_own_section(each.handles()[0].name, each, cpu, options) for each in apart]
    _insert_by_kind(script, created, heads)


@cython.cfunc
def _insert_by_kind(
    script: Script, created: list[OutputSection], heads: dict[bytes, OutputSection]
) -> None:
    """All orphans of a kind go together, so there are few insertions however many there are."""
    # GNU ld always has orphans of its own that are code, so that kind has the first choice.
    groups: dict[bytes, list[OutputSection]] = {b".text": []}
    for section in created:
        groups.setdefault(_head_of(section), []).append(section)
    for head, sections in groups.items():
        if head == UNLOADED:
            _insert_unloaded(script.statements, sections, heads.get(head))
        elif sections:
            neighbour = heads.get(head)
            if neighbour is None:
                # An orphan follows only those that came before it. Thread data follow all code.
                later = set(created[created.index(sections[0]) :] if head != b".tdata" else ())
                known = [each for each in script.outputs() if each not in later]
                neighbour = _neighbour(known, sections[0], head)
            if neighbour is None and head != b".text":  # Never ahead of a vector table.
                neighbour = groups[b".text"][0] if groups[b".text"] else heads.get(b".text")
            _insert(script.statements, sections, neighbour)


@cython.cfunc
def _own_section(name: bytes, members: Members, cpu: Cpu, options: Options) -> OutputSection:
    if options.orphan_handling == "discard":
        members.discard_inputs()
    rule = Rule([Selector(name, ("none",))])
    rule.members = members
    section = OutputSection(DEFAULT_OUTPUTS.get(name, name), [rule])
    section.orphan = True
    update_attributes(section, cpu, options)
    return section


@cython.cfunc
def _can_join(orphan: OutputSection, existing: OutputSection) -> bool:
    """Bytes must not vanish into a NOLOAD section, nor zeros take up flash."""
    if not existing.input_count and not existing.allocated:
        return True
    if orphan.allocated and existing.allocated:
        return orphan.stored == existing.stored and (_has_type(existing) or not existing.stored)
    return orphan.allocated == existing.allocated


@cython.cfunc
def _has_type(section: OutputSection) -> bool:
    """Until layout, GNU ld knows a section's type only from its inputs or a conventional name."""
    is_known = section.input_count > 0 or section.name in (b".text", b".rodata", b".data")
    return is_known and section.kind != "NOLOAD"


@cython.cfunc
def _insert(
    statements: list[Statement], sections: list[OutputSection], neighbour: OutputSection | None
) -> None:
    position = START
    if neighbour:
        position = statements.index((neighbour.overlay or [neighbour])[-1])
        for section in sections:
            if not section.place:  # One from OVERWRITE_SECTIONS names its own.
                section.region_name = neighbour.region_name
                section.load_region_name = neighbour.load_region_name
                section.segment_names = neighbour.segment_names
    if neighbour and neighbour.orphan:  # Orphans of one kind stay together.
        for each in statements[position + 1 :]:
            if not isinstance(each, OutputSection) or not each.orphan:
                break
            if _head_of(each) != _head_of(neighbour):
                break
            position += 1
    position = point_after(statements, position)
    # Notes that differ in alignment need segments of their own, and thread data comes first.
    statements[position:position] = sorted(sections, key=_rank)


def _rank(section: OutputSection) -> int:
    return (
        -section.input_alignment
        if section.type == elf.SHT_NOTE
        else int(section.type == elf.SHT_NOBITS)
    )


@cython.cfunc
def _insert_unloaded(
    statements: list[Statement], sections: list[OutputSection], head: OutputSection | None
) -> None:
    for section in sections:
        section.start = 0 if section.start is None else section.start
    debugging = [section for section in sections if section.name.startswith(b".debug")]
    position = point_after(statements, statements.index(head)) if head else len(statements)
    others = [section for section in sections if not section.name.startswith(b".debug")]
    statements[position:position] = others
    statements += debugging


@cython.cfunc
def _neighbour(
    outputs: list[OutputSection], orphan: OutputSection, head: bytes
) -> OutputSection | None:
    """The last section that is most like an orphan: in type if possible, and then in traits."""
    wanted = _traits(orphan)
    candidates: list[OutputSection]
    candidates = [each for each in outputs if each.flags & elf.SHF_ALLOC and not each.is_apart]
    if head == b".tdata" and (local := [each for each in candidates if each.flags & elf.SHF_TLS]):
        ahead = [each for each in local if each.stored or not orphan.stored]
        before = candidates[: candidates.index(local[0])]
        return next(reversed(ahead or before), None)
    same_type = [each for each in candidates if each.type == orphan.type and _has_type(each)]
    searches = [(among, lacks) for among in (same_type, candidates) for lacks in (0, HEADS[head])]
    if head == b".tdata":
        wanted, searches = ALLOCATED | STORED, searches[-1:]
    for sections, ignored in searches:
        for section in reversed(sections):
            if not (_traits(section) ^ wanted) & ~ignored:
                return section
    return None
