"""The four stages of a link, each a list of passes that returns a record of what it decided."""

from __future__ import annotations

from fitlink import targets
from fitlink.diagnostics import error, show
from fitlink.passes.inputs.free_pages import keep_small_inputs, release_tables
from fitlink.passes.layout.addresses import Layout
from fitlink.passes.layout.check_regions import check_layout
from fitlink.passes.layout.converge import settle_layout
from fitlink.passes.layout.far_data import FarData
from fitlink.passes.objects.commons import empty_overridden_commons
from fitlink.passes.objects.link_warnings import link_warnings
from fitlink.passes.objects.parse import parse_objects
from fitlink.passes.output.headers import OutputFile
from fitlink.passes.scan_relocations import scan_relocations
from fitlink.passes.sections.gc_sections import collect_garbage, removal_remarks
from fitlink.passes.sections.join_scripts import join_scripts
from fitlink.passes.sections.match import gather_members, match_sections
from fitlink.passes.sections.merge_strings import merge_sections
from fitlink.passes.sections.orphans import place_orphans, report_orphans
from fitlink.passes.sections.output_sections import number_outputs, sort_members
from fitlink.passes.symbols import exports
from fitlink.passes.symbols.entry import entry_address, named_roots
from fitlink.passes.symbols.linker_symbols import (
    Declarations,
    StartStopSymbols,
    define_table_symbols,
)
from fitlink.synthetic.contents import TableContents
from fitlink.synthetic.eh_frame import EhFrame
from fitlink.synthetic.notes import merge_properties, properties_note
from fitlink.synthetic.sections import SyntheticSections
from fitlink.synthetic.symtab import restore_default_versions
from fitlink.targets import cpus
from fitlink.targets.symbol_addresses import tabulate_addresses

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import OutputSection, Rule, Version
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.messages.wording import Explainer
    from fitlink.passes.objects.select_sections import SpecialSections
    from fitlink.passes.output.sink import Sink
    from fitlink.shrink import Shrinker
    from fitlink.targets.base import Target

BYTES_FOR_A_THREAD = 2 << 20  # With less input than this each, threads cost more than they save.


class Resolved:
    """The tables of sections and symbols are filled, and every name has its definition."""

    def __init__(
        self, inputs: Inputs, target: Target, tables: SyntheticSections, special: SpecialSections
    ) -> None:
        self.inputs, self.target, self.tables, self.special = inputs, target, tables, special


class Selected:
    """Each section is dead, or has the rule that takes it. This is the first half of arranging."""

    def __init__(self, rules: list[Rule], declarations: Declarations, eh_frame: EhFrame) -> None:
        self.rules, self.declarations, self.eh_frame = rules, declarations, eh_frame
        self.keepers: dict[int, int] = {}  # For reports: the section that keeps each live one.
        self.version_nodes: list[Version] = []  # As the scripts give them,
        self.versions: list[Version] = []  # and those that the output defines.


class Arranged:
    """The output sections and their order are fixed, and the linker's own have their sizes."""

    def __init__(
        self,
        inputs: Inputs,
        contents: TableContents,
        selected: Selected,
        bounds: StartStopSymbols,
    ) -> None:
        self.inputs, self.target, self.contents = inputs, contents.target, contents
        self.declarations, self.keepers = selected.declarations, selected.keepers
        self.bounds = bounds


class Placed:
    """Addresses and segments are final, even if they do not fit. Reports can be made from this."""

    def __init__(self, arranged: Arranged, layout: Layout) -> None:
        self.inputs, self.target = arranged.inputs, arranged.target
        self.contents, self.layout = arranged.contents, layout


def resolve(inputs: Inputs, outcome: Outcome) -> Resolved:
    graph, options, resolver = inputs.graph, inputs.options, inputs.resolver
    target = make_target(inputs)
    keep_small_inputs(graph, inputs.size)
    worthwhile = 1 + inputs.size // BYTES_FOR_A_THREAD
    threads = min(options.most_threads(), worthwhile) if worthwhile > 1 else 1
    graph.thread_pool.size = options.threads or threads
    tables = SyntheticSections(graph, options, target)

    if not options.relocatable:
        empty_overridden_commons(graph, inputs.script)
    special = parse_objects(resolver, target, options, inputs.awaits_bytecode)
    if special.libraries:
        from fitlink.passes.objects.dependent_libraries import add_dependent_libraries

        outcome.add(add_dependent_libraries(inputs, special.libraries))
    outcome.add(link_warnings(graph, special.warnings))
    clashes = resolver.common_clashes if options.warn_common else []
    if resolver.duplicates or clashes:
        outcome.add(_explainer(inputs, target).definitions(resolver.duplicates, clashes))

    # Check that the objects can work together, and merge what they say of themselves.
    properties = merge_properties(inputs.objects, target.cpu)
    target.inspect(inputs.objects, properties)
    tables.properties.contents = properties_note(properties, target.cpu)
    tables.attributes.contents = target.attributes
    outcome.finished("parse")
    return Resolved(inputs, target, tables, special)


def select(
    resolved: Resolved,
    by_priority: list[OutputSection],
    outcome: Outcome,
    more_roots: Callable[[], list[int]] = list,
) -> Selected:
    """Garbage collection repeats for as long as `more_roots` returns sections to keep."""
    inputs, target, tables = resolved.inputs, resolved.target, resolved.tables
    graph, script, options = inputs.graph, inputs.script, inputs.options
    is_final, dynamic = not options.relocatable, target.relocator.dynamic

    # KEEP and /DISCARD/ decide what is collected, so rules are matched first.
    rules = match_sections(graph, script, by_priority)
    outcome.finished("match")

    # What is exported is a root of garbage collection, as is what scripts and options name.
    declarations = Declarations(graph, options, script, target.cpu.code_bit)
    eh_frame = EhFrame(graph, target, tables, resolved.special.sframes)
    selected = Selected(rules, declarations, eh_frame)
    if is_final:
        define_table_symbols(graph, options, target, tables)
        nodes = selected.version_nodes = inputs.versions()
        exports.mark_versioned(inputs.resolver, list(declarations.symbols))
        selected.versions = exports.assign_versions(inputs.resolver, nodes, options)
        if dynamic:
            exports.define_version_symbols(graph, selected.versions)
        exports.decide_exports(graph, options, inputs.listed_symbols(), dynamic)
        if not options.ifunc_plt:
            from fitlink.passes.symbols.ifunc_noplt import export_ifuncs

            export_ifuncs(graph, target, dynamic)
        outcome.finished("exports")

    eh_frame.split()
    roots = declarations.begin_collection() if is_final else declarations.roots
    roots = roots + named_roots(graph, options, target, script, outcome)
    keepers = selected.keepers = collect_garbage(graph, options, roots, dynamic)
    while options.gc_sections and (roots := more_roots()):
        collect_garbage(graph, options, roots, dynamic)
    if options.why_live:
        from fitlink.reports.listings.liveness import why_live

        outcome.listing += why_live(inputs, keepers, target.cpu.code_bit)
    if is_final:
        declarations.end_collection()
        eh_frame.drop_unread(script, options)
    if options.print_gc_sections:
        outcome.remarks += removal_remarks(graph)
    outcome.finished("collect")
    return selected


def arrange(resolved: Resolved, outcome: Outcome) -> Arranged:
    inputs, target = resolved.inputs, resolved.target
    graph, script, options = inputs.graph, inputs.script, inputs.options
    is_shrunk = options.shrink or options.shrink_choices
    shrinker = _shrinker(inputs, target, outcome) if is_shrunk else None
    selected = select(resolved, join_scripts(script, options, target), outcome)

    orphans = gather_members(graph, selected.rules)
    outcome.add(report_orphans(orphans, options))
    apart = []
    if options.unique_sections or options.unique_orphans:
        from fitlink.passes.sections.unique import take_unique

        apart = take_unique(graph, selected.rules, orphans, options)
    if options.gdb_index:
        from fitlink.passes.debug_info.indexes import reserve_gdb_index

        reserve_gdb_index(graph, orphans)
    place_orphans(script, orphans, target.cpu, options, *apart)
    sort_members(script, options, target.word_size)
    if options.shuffles:
        from fitlink.passes.sections.shuffle import shuffle_sections

        shuffle_sections(script, options.shuffles)
    outputs = number_outputs(graph, script)
    visibility = options.start_stop_visibility
    bounds = StartStopSymbols(graph, outputs, target.relocator.dynamic, visibility)
    if bounds.exportable:
        exports.export_bounds(graph, bounds.exportable, selected.version_nodes, options)
    if options.cluster_calls and target.short_call_reach:
        from fitlink.passes.sections.call_order import cluster_calls

        cluster_calls(target, outputs)
    if target.word_size == 8 and b".debug_info" in [section.name for section in outputs]:
        from fitlink.passes.debug_info.dwarf64_last import put_dwarf64_last

        put_dwarf64_last(graph, outputs)
    release_tables(graph)
    outcome.finished("arrange")

    # Share what is identical: strings and constants, then code, then unwind records.
    merge_sections(graph, outputs, options.optimize >= 2, options.gc_sections)
    if shrinker:
        shrinker.fold(outputs, selected.declarations.roots)
    elif options.icf != "none":
        from fitlink.passes.sections.icf import fold_identical

        outcome.finished("merge")
        fold_identical(target, outputs, selected.declarations.roots, outcome, options.icf)
        outcome.finished("fold")
    if options.orders_sections:
        from fitlink.passes.sections.ordering import order_sections

        outcome.add(order_sections(inputs, outputs))
    if shrinker:  # It relies on the distances between sections, so none may move after this.
        shrinker.rewrite(outputs, selected.declarations)
        shrinker.report()
        outcome.finished("shrink")
    selected.eh_frame.rewrite(outputs)
    outcome.finished("merge")

    # Find what relocations need, and size the linker's own tables to match.
    needs = scan_relocations(target.relocator, options)
    problems = inputs.libraries.check(options, selected.versions, inputs.finder.is_cross_link)
    if any(problems):
        outcome.add(_explainer(inputs, target).libraries(*problems))
    stop_on_problems(inputs, target, outcome)
    contents = TableContents(graph, options, target, resolved.tables, selected.eh_frame, outputs)
    contents.allocate(needs, inputs.libraries.needed, selected.versions)
    outcome.finished("scan")
    return Arranged(inputs, contents, selected, bounds)


def place(
    arranged: Arranged, outcome: Outcome, extra_steps: Iterable[tuple[str, Callable[[], bool]]] = ()
) -> Placed:
    """An extra step is what it changes, in words, and a function that says whether it did."""
    inputs, target = arranged.inputs, arranged.target
    options, objects = inputs.options, inputs.objects

    def new_layout() -> Layout:
        return Layout(inputs, target, arranged.declarations, arranged.bounds)

    if options.shrink_choices:
        extra_steps = [*extra_steps, *options.shrink_choices.layout_steps(inputs, target)]
    far_data = FarData(arranged.contents)
    layout = settle_layout(new_layout, far_data, extra_steps)
    outcome.add(check_layout(layout))
    lacks_note = target.stack_needs_note and not all(file.has_stack_note for file in objects)
    if options.checks_permissions or layout.segments.executable_stack or lacks_note:
        from fitlink.passes.layout.check_permissions import check_permissions

        outcome.add(check_permissions(layout, objects))
    far_data.report(layout, outcome)
    outcome.finished("layout")
    return Placed(arranged, layout)


def emit(placed: Placed, sink: Sink, outcome: Outcome) -> None:
    inputs, target, contents = placed.inputs, placed.target, placed.contents
    graph, options = inputs.graph, inputs.options
    stop_on_problems(inputs, target, outcome)
    tabulate_addresses(target.relocator)
    restore_default_versions(inputs.graph, inputs.resolver.default_versions, True)
    if options.gdb_index or options.debug_names:
        from fitlink.passes.debug_info.indexes import make_indexes

        outcome.add(make_indexes(target, placed.layout.outputs))
        stop_on_problems(inputs, target, outcome)
        outcome.finished("index")
    file = OutputFile(placed.layout, inputs.retained_symbols, None)
    file.finish(contents.fill(), entry_address(graph, options, inputs.script, outcome))
    outcome.finished("tables")

    side_files = target.finish()
    sink.write(file, contents.tables, lambda: stop_on_problems(inputs, target, outcome))
    for path, data in side_files.items():
        outcome.outputs.write(path, data)
    outcome.finished("write")


def make_target(inputs: Inputs) -> Target:
    options = inputs.options
    if inputs.machine is None:
        raise error("no-input", "no input objects" if options.inputs else "no input files")
    if (options.auxiliaries or options.filters) and not options.shared:
        word = f"-f{show(options.auxiliaries[0])}" if options.auxiliaries else "-F"
        raise error("bad-option", f"{word} names a library to filter, which needs -shared")
    target = targets.target_class(*inputs.machine)(inputs.graph, options)
    target.check_flags()
    target.relocator.dynamic = options.position_independent or bool(inputs.libraries.needed)
    if target.relocator.dynamic and not target.load_types:
        machine = cpus.describe(*inputs.machine)
        raise error("unsupported", f"fitlink links only statically for {machine}")
    return target


def stop_on_problems(inputs: Inputs, target: Target, outcome: Outcome) -> None:
    """Report what the target and its relocator have noted, and end the link after any error."""
    outcome.add(target.diagnostics)
    target.diagnostics.clear()
    if problems := target.relocator.problems:
        outcome.add(_explainer(inputs, target).relocations(problems))
        problems.clear()
    outcome.stop_on_errors()


def _shrinker(inputs: Inputs, target: Target, outcome: Outcome) -> Shrinker:
    from fitlink.shrink import Shrinker

    return Shrinker(inputs, target, outcome)


def _explainer(inputs: Inputs, target: Target) -> Explainer:
    """A link with no problems does not import their wording."""
    from fitlink.passes.messages.wording import Explainer

    return Explainer(inputs.graph, inputs.options, target)
