"""A link that makes another object (-r): sections are joined, and relocations are passed on.

Nothing is relaxed, merged or given a slot, since only the final link knows enough for that. The
sections that a script names go through the layout engine, and all others go into bins.
"""

from __future__ import annotations

from fitlink.diagnostics import error, show
from fitlink.driver.stages import Resolved, resolve, select, stop_on_problems
from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle, add_section, find_symbol
from fitlink.model.members import Members
from fitlink.model.statements import DISCARD, OutputSection, Rule, Selector
from fitlink.passes.layout.addresses import Layout
from fitlink.passes.layout.check_permissions import check_stack_notes
from fitlink.passes.layout.link_order import follow_link_order
from fitlink.passes.output.headers import OutputFile, part_of, replace_contents
from fitlink.passes.output.sink import Sink
from fitlink.passes.output.write import Writer
from fitlink.passes.relocatable.groups import Groups
from fitlink.passes.relocatable.unscripted_sections import Bins
from fitlink.passes.sections.join_scripts import compose
from fitlink.passes.sections.match import gather_members
from fitlink.passes.sections.orphans import place_orphans, report_orphans
from fitlink.passes.sections.output_sections import number_outputs, sort_members, update_attributes
from fitlink.passes.symbols.exports import hide_excluded
from fitlink.passes.symbols.linker_symbols import Bounds, Declarations
from fitlink.reports.requests import Reports
from fitlink.script.default import section, take
from fitlink.script.evaluator import symbols_in
from fitlink.synthetic.contents import Filled
from fitlink.synthetic.symbol_entries import EntryWriter
from fitlink.synthetic.symtab import restore_default_versions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import Script
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.layout.segments import Segments
    from fitlink.synthetic.emitted_relocations import RelocationTables
    from fitlink.synthetic.section_table import SectionTable
    from fitlink.targets.base import Target

# Given bytecode, the next link would ignore the machine code that was joined to it.
BYTECODE = b".gnu.lto_* .gnu.debuglto_* .llvm.lto"
INSERTION_POINTS = (b".text", b".rodata", b".data", b".bss")


def link_relocatable(inputs: Inputs, outcome: Outcome) -> None:
    _refuse_conflicts(inputs)
    with Reports(inputs, outcome) as reports:
        reports.layout = _link(resolve(inputs, outcome), outcome)


def _link(resolved: Resolved, outcome: Outcome) -> Layout:
    """Return the layout. If a map is wanted, it includes the bins."""
    inputs, target, tables = resolved.inputs, resolved.target, resolved.tables
    graph, script, options = inputs.graph, inputs.script, inputs.options
    tables.comment.reserve(0)  # It names the linker of the final link.
    outcome.add(check_stack_notes(inputs.objects, target))

    groups = Groups(graph, options.dissolve_groups)
    by_priority, named, loose = _compose(script, options, target)
    selected = select(resolved, by_priority, outcome, lambda: groups.stragglers())
    rules, declarations, unwind = selected.rules, selected.declarations, selected.eh_frame
    headers = groups.make_sections()

    gather_members(graph, rules)
    outcome.add(report_orphans(graph, {b"": loose.members}, options))
    stand_ins = _stand_ins(graph, script, declarations, loose.members)
    _place_named(graph, script, named.members, options)
    sort_members(graph, script, options, target.word_size)
    target.keep_alignments(script.outputs())
    outputs = number_outputs(graph, script)
    unwind.rewrite(outputs)
    bins = Bins(target, len(outputs) + 1)
    bins.gather(headers)
    bins.gather(loose.members)
    _add_stack_note(inputs, bins)
    outcome.finished("arrange")

    layout = Layout(script, target, declarations, Bounds(graph, [], False), inputs.objects)
    _lay_out(layout, stand_ins)
    outcome.add(layout.problems)
    outcome.stop_on_errors()
    bins.gather_dependents(loose.members)
    unwind.finish()
    outcome.finished("layout")

    hide_excluded(graph, options)
    restore_default_versions(graph, inputs.resolver.default_versions)
    file = ObjectFile(target, outputs, layout.segments, inputs.retained_symbols, bins, groups)
    file.finish(Filled(), 0)
    outcome.finished("tables")

    Sink(outcome).write(file, tables, lambda: stop_on_problems(target, outcome))
    outcome.finished("write")
    if options.map:
        described = bins.as_statements()
        layout.outputs.extend(described)
        script.statements += described
    return layout


def _refuse_conflicts(inputs: Inputs) -> None:
    options, script = inputs.options, inputs.script
    if options.format not in ("", "elf"):
        raise error("bad-option", f"-r cannot be combined with the {options.format} format")
    if libraries := list(inputs.libraries.named.values()):
        message = "a shared library cannot be part of a relocatable object"
        raise error("foreign-input", message, place=str(libraries[0]))
    roots = options.entry, script.entry, options.undefined, options.required, script.externs
    if options.gc_sections and not any(roots) and not options.gc_keep_exported:
        notes = ["name one with -e or -u, or give --gc-keep-exported"]
        raise error("bad-option", "-r with --gc-sections needs a symbol to keep", notes=notes)


def _compose(
    script: Script, options: Options, target: Target
) -> tuple[list[OutputSection], Rule, Rule]:
    """Return the output sections as they match, and two rules for what the script's leave.

    The first of those is for sections that go into an output section of their name: the script's,
    or one that the linker edits. The second is for the bins.
    """
    if script.insertions and not script.replaces_default:
        script.statements += [_at_zero(name) for name in INSERTION_POINTS]
    script.replaces_default = True
    by_priority = compose(script, options, target)

    globs = [each.name for each in by_priority] + [b".eh_frame", b".note.gnu.build-id"]
    globs += [b".note.package"] if options.package_metadata else []
    globs += options.section_starts
    if options.define_commons:
        globs += [b"COMMON", b"LARGE_COMMON", b".tcommon", b".bss", b".lbss", b".tbss"]
    globs += [b".debug*"] if options.debug_compression else []
    named, loose = Rule([Selector(glob) for glob in globs]), take(b"*")
    named.without_flags = 1 << elf.SHF_EXCLUDE_BIT
    by_priority = [section(DISCARD, take(BYTECODE)), *by_priority, OutputSection(b"", [named])]
    for each in by_priority:
        for rule in each.rules if each.name != DISCARD else ():
            rule.without_flags |= elf.SHF_GROUP
    if options.orphan_handling == "discard":
        rest = take(b"*")
        rest.without_flags = elf.SHF_GROUP
        by_priority.append(section(DISCARD, rest))
    return [*by_priority, section(b"", loose)], named, loose


def _at_zero(name: bytes) -> OutputSection:
    output = OutputSection(name, [])
    output.start = 0
    return output


def _place_named(graph: Graph, script: Script, members: Members, options: Options) -> None:
    by_name: dict[bytes, Members] = {}
    for number in members.to_list():
        by_name.setdefault(SectionHandle(graph, number).name, Members(graph)).append(number)
    place_orphans(script, by_name, options)
    # At address 0, and after the script's own, whose addresses they would disturb.
    for each in script.outputs():
        if each.orphan and each.start is None:
            each.start = 0
    script.statements.sort(key=lambda each: isinstance(each, OutputSection) and each.orphan)


def _stand_ins(
    graph: Graph, script: Script, declarations: Declarations, loose: Members
) -> dict[int, OutputSection]:
    """An empty output section to stand for the bin of each section that an expression uses."""
    for name in (name for each in declarations.evaluated for name in symbols_in(each)):
        symbol = find_symbol(graph, name)
        if symbol and symbol.state == kinds.COMMON:
            message = f"the common symbol {show(name)} has no address for a script to use"
            raise error("script", message, notes=["-d allocates common symbols"])
    used = set(declarations.roots).intersection(loose.to_list()) if declarations.roots else set()
    stand_ins = {number: _at_zero(b"") for number in sorted(used)}
    script.statements[:0] = stand_ins.values()
    return stand_ins


def _lay_out(layout: Layout, stand_ins: dict[int, OutputSection]) -> None:
    graph, outputs = layout.graph, layout.outputs
    sections = {number: SectionHandle(graph, number) for number in stand_ins}
    bins = {number: each.output for number, each in sections.items()}
    for number, each in sections.items():
        each.output = stand_ins[number].number
    for output in outputs:
        update_attributes(output, layout.target.options)
    layout.assign()
    if follow_link_order(graph, outputs):
        layout.assign()
    for number, each in sections.items():
        each.output = SectionHandle(graph, stand_ins[number].anchor).output = bins[number]
    for output in outputs:
        # An empty section may still have symbols, and it is for the final link to collect.
        output.present |= output.name != DISCARD and output.input_count > 0
        for rule in output.rules if output.present else ():
            if any(
                SectionHandle(graph, each).flags & elf.SHF_GNU_RETAIN
                for each in rule.members.to_list()
            ):
                output.flags |= elf.SHF_GNU_RETAIN
    layout.segments.planned.clear()


def _add_stack_note(inputs: Inputs, bins: Bins) -> None:
    chosen = inputs.options.executable_stack
    if chosen is not None or any(file.has_stack_note for file in inputs.objects):
        asked = any(file.needs_executable_stack for file in inputs.objects)
        flags = elf.SHF_EXECINSTR * (asked if chosen is None else chosen)
        bins.add(add_section(inputs.graph, b".note.GNU-stack", elf.SHT_PROGBITS, flags).id)


class ObjectFile(OutputFile):
    def __init__(
        self,
        target: Target,
        outputs: list[OutputSection],
        segments: Segments,
        retained_symbols: frozenset[bytes] | None,
        bins: Bins,
        groups: Groups,
    ) -> None:
        super().__init__(target, outputs, segments, retained_symbols)
        self.bins = bins
        self.groups = groups

    def number_sections(self) -> EntryWriter:
        return EntryWriter(self.target.relocator, self.outputs, len(self.bins))

    def gather_relocations(self, entries: EntryWriter, *more: Members) -> RelocationTables:
        relocations = super().gather_relocations(entries, *more, self.bins.placed)
        self.groups.find_symbols(entries)
        return relocations

    def symbol_tables(self, entries: EntryWriter) -> list[OutputSection]:
        """The rows cannot be streamed, since the bins are about to move to their file offsets."""
        tables = super().symbol_tables(entries)
        writer = Writer(self.target, tables[:1])
        rows = writer.to_memory(tables[0].size)
        writer.render(None)
        replace_contents(self.graph, tables[0], rows)
        return tables

    def add_bins(self, table: SectionTable, entries: EntryWriter) -> None:
        for flags in (elf.SHF_EXECINSTR, 0):  # The gaps in code are filled differently.
            start = self.size
            members, self.size = self.bins.lay_out(start, flags != 0)
            part = part_of(members, start, self.size - start)
            part.offset, part.flags = start, flags
            self.parts.append(part)
        self.bins.add_headers(table, entries)

    def complete(self, table: SectionTable, entries: EntryWriter) -> None:
        self.groups.finish(table, entries)
