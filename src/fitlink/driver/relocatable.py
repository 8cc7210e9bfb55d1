"""A link that makes another object (-r): sections are joined, and relocations are passed on.

Nothing is relaxed, merged or given a slot, since only the final link knows enough for that. The
sections that a script names go through the layout engine, and all others are joined by name.
"""

from __future__ import annotations

from fitlink.diagnostics import error
from fitlink.driver.stages import Resolved, resolve, select, stop_on_problems
from fitlink.passes.layout.addresses import Layout
from fitlink.passes.layout.check_permissions import check_stack_notes
from fitlink.passes.output.headers import OutputFile
from fitlink.passes.output.sink import Sink
from fitlink.passes.relocatable import add_stack_note, finish_object_file
from fitlink.passes.relocatable.groups import Groups
from fitlink.passes.relocatable.scripted_sections import (
    add_placeholders,
    join_scripts_for_object,
    lay_out,
    place_by_name,
)
from fitlink.passes.relocatable.unscripted_sections import UnscriptedSections
from fitlink.passes.sections.match import gather_members
from fitlink.passes.sections.orphans import report_orphans
from fitlink.passes.sections.output_sections import number_outputs, sort_members
from fitlink.passes.symbols.exports import hide_excluded
from fitlink.passes.symbols.linker_symbols import StartStopSymbols
from fitlink.reports.requests import Reports
from fitlink.synthetic.symtab import restore_default_versions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs


def link_relocatable(inputs: Inputs, outcome: Outcome) -> None:
    _refuse_conflicts(inputs)
    with Reports(inputs, outcome) as reports:
        reports.layout = _link(resolve(inputs, outcome), outcome)


def _link(resolved: Resolved, outcome: Outcome) -> Layout:
    """Return the layout. If a map is wanted, it includes the unscripted sections."""
    inputs, target, tables = resolved.inputs, resolved.target, resolved.tables
    graph, script, options = inputs.graph, inputs.script, inputs.options
    tables.comment.reserve(0)  # It names the linker of the final link.
    outcome.add(check_stack_notes(inputs.objects, options, target))

    groups = Groups(graph, options.dissolve_groups)
    by_priority, named, rest = join_scripts_for_object(script, options, target)
    selected = select(resolved, by_priority, outcome, lambda: groups.unreached_members())
    rules, declarations, eh_frame = selected.rules, selected.declarations, selected.eh_frame
    headers = groups.make_sections()

    gather_members(graph, rules)
    outcome.add(report_orphans({b"": rest.members}, options))
    placeholders = add_placeholders(graph, script, declarations, rest.members)
    place_by_name(graph, script, named.members, target.cpu, options)
    sort_members(script, options, target.word_size)
    target.keep_alignments(script.outputs())
    outputs = number_outputs(graph, script)
    eh_frame.rewrite(outputs)
    unscripted = UnscriptedSections(graph, target, len(outputs) + 1)
    unscripted.gather(headers)
    unscripted.gather(rest.members)
    add_stack_note(inputs, unscripted)
    outcome.finished("arrange")

    layout = Layout(inputs, target, declarations, StartStopSymbols(graph, [], False))
    lay_out(layout, placeholders)
    outcome.add(layout.problems)
    outcome.stop_on_errors()
    unscripted.gather_dependents(rest.members)
    eh_frame.finish()
    outcome.finished("layout")

    hide_excluded(graph, options)
    restore_default_versions(graph, inputs.resolver.default_versions, False)
    file = OutputFile(layout, inputs.retained_symbols, unscripted)
    finish_object_file(file, groups)
    outcome.finished("tables")

    Sink(outcome).write(file, tables, lambda: stop_on_problems(target, outcome))
    outcome.finished("write")
    if options.map:
        described = unscripted.as_statements()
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
