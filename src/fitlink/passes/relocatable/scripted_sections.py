"""The output sections of a relocatable link that go through the layout engine.

Those are the ones that a script names, and the few that the linker must edit or place itself.
"""

from __future__ import annotations

from fitlink.diagnostics import error, show
from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle, find_symbol
from fitlink.model.members import Members
from fitlink.model.statements import DISCARD, OutputSection, Rule, Selector
from fitlink.passes.layout.addresses import Layout
from fitlink.passes.layout.link_order import follow_link_order
from fitlink.passes.sections.join_scripts import join_scripts
from fitlink.passes.sections.orphans import place_orphans
from fitlink.passes.sections.output_sections import update_attributes
from fitlink.passes.symbols.linker_symbols import Declarations
from fitlink.script.default import at_zero, section, take
from fitlink.script.evaluator import symbols_in
from fitlink.targets.cpus import Cpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.statements import Script
    from fitlink.targets.base import Target

# Given bytecode, the next link would ignore the machine code that was joined to it.
BYTECODE = b".gnu.lto_* .gnu.debuglto_* .llvm.lto"
INSERTION_POINTS = (b".text", b".rodata", b".data", b".bss")


def join_scripts_for_object(
    script: Script, options: Options, target: Target
) -> tuple[list[OutputSection], Rule, Rule]:
    """Return the output sections as they match, and two rules for what the script's leave.

    The first of those is for sections that go into an output section of their name: the script's,
    or one that the linker edits. The second is for the unscripted sections.
    """
    if script.insertions and not script.replaces_default:
        script.statements += [at_zero(OutputSection(name, [])) for name in INSERTION_POINTS]
    script.replaces_default = True
    by_priority = join_scripts(script, options, target)

    globs = [each.name for each in by_priority] + [b".eh_frame", b".note.gnu.build-id"]
    globs += [b".note.package"] if options.package_metadata else []
    globs += options.section_starts
    if options.define_commons:
        globs += [b"COMMON", b"LARGE_COMMON", b".tcommon", b".bss", b".lbss", b".tbss"]
    globs += [b".debug*"] if options.debug_compression else []
    named, rest = Rule([Selector(glob) for glob in globs]), take(b"*")
    named.without_flags = 1 << elf.SHF_EXCLUDE_BIT
    by_priority = [section(DISCARD, take(BYTECODE)), *by_priority, OutputSection(b"", [named])]
    for each in by_priority:
        if each.name != DISCARD:
            for rule in each.rules:
                rule.without_flags |= elf.SHF_GROUP
    if options.orphan_handling == "discard":
        orphans = take(b"*")
        orphans.without_flags = elf.SHF_GROUP
        by_priority.append(section(DISCARD, orphans))
    return [*by_priority, section(b"", rest)], named, rest


def place_by_name(
    graph: Graph, script: Script, members: Members, cpu: Cpu, options: Options
) -> None:
    by_name: dict[bytes, Members] = {}
    for member in members.handles():
        by_name.setdefault(member.name, Members(graph)).append(member.id)
    place_orphans(script, by_name, cpu, options)
    # At address 0, and after the script's own, whose addresses they would disturb.
    for each in script.outputs():
        if each.orphan and each.start is None:
            each.start = 0
    script.statements.sort(key=lambda each: isinstance(each, OutputSection) and each.orphan)


def add_placeholders(
    graph: Graph, script: Script, declarations: Declarations, rest: Members
) -> dict[int, OutputSection]:
    """Give each unscripted section that an expression uses an empty output section at 0."""
    for name in (name for each in declarations.evaluated for name in symbols_in(each)):
        symbol = find_symbol(graph, name)
        if symbol and symbol.state == kinds.COMMON:
            message = f"the common symbol {show(name)} has no address for a script to use"
            raise error("script", message, notes=["-d allocates common symbols"])
    used = set(declarations.roots).intersection(rest.to_list()) if declarations.roots else set()
    placeholders = {number: at_zero(OutputSection(b"", [])) for number in sorted(used)}
    script.statements[:0] = placeholders.values()
    return placeholders


def lay_out(layout: Layout, placeholders: dict[int, OutputSection]) -> None:
    """Assign addresses. Meanwhile, a section that an expression uses is in its placeholder."""
    graph, outputs = layout.graph, layout.outputs
    sections = {number: SectionHandle(graph, number) for number in placeholders}
    real_outputs = {number: each.output for number, each in sections.items()}
    for number, each in sections.items():
        each.output = placeholders[number].number
    for output in outputs:
        update_attributes(output, layout.target.cpu, layout.options)
    layout.assign()
    if follow_link_order(graph, outputs):
        layout.assign()
    for number, each in sections.items():
        anchor = SectionHandle(graph, placeholders[number].anchor)
        each.output = anchor.output = real_outputs[number]
    for output in outputs:
        # An empty section may still have symbols, and it is for the final link to collect.
        output.present |= output.name != DISCARD and output.input_count > 0
        if output.present and any(each.flags & elf.SHF_GNU_RETAIN for each in output.inputs()):
            output.flags |= elf.SHF_GNU_RETAIN
    layout.segments.planned.clear()
