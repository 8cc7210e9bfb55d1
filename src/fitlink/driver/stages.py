"""The four stages of a link, each a list of passes that returns a record of what it decided."""

from __future__ import annotations

from fitlink import targets
from fitlink.diagnostics import error, show
from fitlink.model.handles import find_symbol
from fitlink.passes.inputs.free_pages import keep_small_inputs, release_tables
from fitlink.passes.layout.addresses import Layout
from fitlink.passes.layout.check_regions import check_layout
from fitlink.passes.layout.converge import settle_layout
from fitlink.passes.layout.far_data import FarData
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

    from fitlink.diagnostics import Diagnostic
    from fitlink.model.files import InputFile
    from fitlink.model.members import Members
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
    graph, options = inputs.graph, inputs.options
    target = make_target(inputs)
    keep_small_inputs(graph, inputs.size)
    graph.thread_pool.size = _thread_count(inputs)
    tables = SyntheticSections(graph, options, target)

    special = parse_objects(inputs.resolver, target, options, inputs.awaits_bytecode)
    outcome.add(_add_dependent_libraries(inputs, special.libraries))
    _allocate_commons(inputs, target, special.commons)
    outcome.add(link_warnings(graph, special.warnings))
    outcome.add(_check_definitions(inputs, target))
    outcome.add(_adjust_split_stacks(target))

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
        _export_ifuncs(target)
        outcome.finished("exports")

    eh_frame.split()
    roots = declarations.begin_collection() if is_final else declarations.roots
    roots = roots + named_roots(graph, options, target, script, outcome)
    keepers = selected.keepers = collect_garbage(graph, options, roots, dynamic)
    while options.gc_sections and (roots := more_roots()):
        collect_garbage(graph, options, roots, dynamic)
    outcome.listing += _why_live(inputs, target, keepers)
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
    shrinker = _make_shrinker(inputs, target, outcome)
    selected = select(resolved, join_scripts(script, options, target), outcome)

    # Give each live section its output section, and a first place in it.
    orphans = gather_members(graph, selected.rules)
    outcome.add(report_orphans(orphans, options))
    unique = _take_unique(inputs, selected.rules, orphans)
    _reserve_gdb_index(inputs, orphans)
    place_orphans(script, orphans, target.cpu, options, *unique)
    sort_members(script, options, target.word_size)
    _shuffle_sections(inputs)
    outputs = number_outputs(graph, script)
    bounds = _define_bounds(target, outputs, selected.version_nodes)
    _cluster_calls(target, outputs)
    _put_dwarf64_last(target, outputs)
    release_tables(graph)
    outcome.finished("arrange")

    # Share what is identical: strings and constants, then code, then unwind records.
    merge_sections(graph, outputs, options.optimize >= 2, options.gc_sections)
    _fold_identical(target, outputs, selected.declarations.roots, shrinker, outcome)
    outcome.add(_order_by_profile(inputs, outputs))
    if shrinker:  # It relies on the distances between sections, so none may move after this.
        shrinker.rewrite(outputs, selected.declarations)
        shrinker.report()
        outcome.finished("shrink")
    selected.eh_frame.rewrite(outputs)
    outcome.finished("merge")

    # Find what relocations need, and size the linker's own tables to match.
    needs = scan_relocations(target.relocator, options)
    outcome.add(_check_libraries(inputs, target, selected.versions))
    stop_on_problems(target, outcome)
    contents = TableContents(graph, options, target, resolved.tables, selected.eh_frame, outputs)
    contents.allocate(needs, inputs.libraries.needed, selected.versions)
    outcome.finished("scan")
    return Arranged(inputs, contents, selected, bounds)


def place(
    arranged: Arranged, outcome: Outcome, extra_steps: Iterable[tuple[str, Callable[[], bool]]] = ()
) -> Placed:
    """An extra step is what it changes, in words, and a function that says whether it did."""
    inputs, target = arranged.inputs, arranged.target
    options = inputs.options

    def new_layout() -> Layout:
        return Layout(inputs, target, arranged.declarations, arranged.bounds)

    if options.shrink_choices:
        extra_steps = [*extra_steps, *options.shrink_choices.layout_steps(inputs, target)]
    far_data = FarData(arranged.contents)
    layout = settle_layout(new_layout, far_data, extra_steps)
    outcome.add(check_layout(layout))
    outcome.add(_check_permissions(layout, inputs.objects))
    far_data.report(layout, outcome)
    outcome.finished("layout")
    return Placed(arranged, layout)


def emit(placed: Placed, sink: Sink, outcome: Outcome) -> None:
    inputs, target, contents = placed.inputs, placed.target, placed.contents
    graph, options = inputs.graph, inputs.options
    stop_on_problems(target, outcome)
    tabulate_addresses(target.relocator)
    restore_default_versions(graph, inputs.resolver.default_versions, True)
    _make_debug_indexes(placed, outcome)
    file = OutputFile(placed.layout, inputs.retained_symbols, None)
    file.finish(contents.fill(), entry_address(graph, options, inputs.script, outcome))
    outcome.finished("tables")

    side_files = target.finish()
    sink.write(file, contents.tables, lambda: stop_on_problems(target, outcome))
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


def stop_on_problems(target: Target, outcome: Outcome) -> None:
    """Report what the target and its relocator have noted, and end the link after any error."""
    outcome.add(target.diagnostics)
    target.diagnostics.clear()
    if problems := target.relocator.problems:
        outcome.add(_explainer(target).relocations(problems))
        problems.clear()
    outcome.stop_on_errors()


def _thread_count(inputs: Inputs) -> int:
    options, worthwhile = inputs.options, 1 + inputs.size // BYTES_FOR_A_THREAD
    return options.threads or (min(options.most_threads(), worthwhile) if worthwhile > 1 else 1)


def _define_bounds(
    target: Target, outputs: list[OutputSection], version_nodes: list[Version]
) -> StartStopSymbols:
    graph, options, dynamic = target.graph, target.options, target.relocator.dynamic
    bounds = StartStopSymbols(graph, outputs, dynamic, options.start_stop_visibility)
    if bounds.exportable:
        exports.export_bounds(graph, bounds.exportable, version_nodes, options)
    return bounds


# The passes that only some links need, in the order that they run. Each function says when its
# pass applies, and imports it only then, since imports are most of the time of a small link.


def _add_dependent_libraries(inputs: Inputs, sections: list[tuple[int, int]]) -> list[Diagnostic]:
    if not sections:
        return []
    from fitlink.passes.objects.dependent_libraries import add_dependent_libraries

    return add_dependent_libraries(inputs, sections)


def _allocate_commons(inputs: Inputs, target: Target, files: list[int]) -> None:
    if files:
        from fitlink.passes.objects.commons import allocate_commons

        allocate_commons(inputs.graph, files, inputs.script, target.cpu.large_flag, inputs.options)


def _check_definitions(inputs: Inputs, target: Target) -> Iterable[Diagnostic]:
    duplicates = inputs.resolver.duplicates
    clashes = inputs.resolver.common_clashes if inputs.options.warn_common else []
    return _explainer(target).definitions(duplicates, clashes) if duplicates or clashes else []


def _adjust_split_stacks(target: Target) -> list[Diagnostic]:
    """libgcc's index lists the name, so only a use of it shows that there are split stacks."""
    if not find_symbol(target.graph, b"__morestack"):
        return []
    from fitlink.passes.objects.split_stacks import adjust_split_stacks

    return adjust_split_stacks(target)


def _make_shrinker(inputs: Inputs, target: Target, outcome: Outcome) -> Shrinker | None:
    if not (inputs.options.shrink or inputs.options.shrink_choices):
        return None
    from fitlink.shrink import Shrinker

    return Shrinker(inputs, target, outcome)


def _export_ifuncs(target: Target) -> None:
    if not target.options.ifunc_plt:
        from fitlink.passes.symbols.ifunc_noplt import export_ifuncs

        export_ifuncs(target.graph, target, target.relocator.dynamic)


def _why_live(inputs: Inputs, target: Target, keepers: dict[int, int]) -> Iterable[str]:
    if not inputs.options.why_live:
        return []
    from fitlink.reports.listings.liveness import why_live

    return why_live(inputs, keepers, target.cpu.code_bit)


def _take_unique(inputs: Inputs, rules: list[Rule], orphans: dict[bytes, Members]) -> list[Members]:
    if not (inputs.options.unique_sections or inputs.options.unique_orphans):
        return []
    from fitlink.passes.sections.unique import take_unique

    return take_unique(inputs.graph, inputs.script, rules, orphans, inputs.options)


def _reserve_gdb_index(inputs: Inputs, orphans: dict[bytes, Members]) -> None:
    if inputs.options.gdb_index:
        from fitlink.passes.debug_info.indexes import reserve_gdb_index

        reserve_gdb_index(inputs.graph, orphans)


def _shuffle_sections(inputs: Inputs) -> None:
    if inputs.options.shuffles:
        from fitlink.passes.sections.shuffle import shuffle_sections

        shuffle_sections(inputs.script, inputs.options.shuffles)


def _cluster_calls(target: Target, outputs: list[OutputSection]) -> None:
    if target.options.cluster_calls and target.short_call_reach:
        from fitlink.passes.sections.call_order import cluster_calls

        cluster_calls(target, outputs)


def _put_dwarf64_last(target: Target, outputs: list[OutputSection]) -> None:
    if target.word_size == 8 and b".debug_info" in [section.name for section in outputs]:
        from fitlink.passes.debug_info.dwarf64_last import put_dwarf64_last

        put_dwarf64_last(target.graph, outputs)


def _fold_identical(
    target: Target,
    outputs: list[OutputSection],
    read_by_script: list[int],
    shrinker: Shrinker | None,
    outcome: Outcome,
) -> None:
    if shrinker:
        shrinker.fold(outputs, read_by_script)
    elif target.options.icf != "none":
        from fitlink.passes.sections.icf import fold_identical

        outcome.finished("merge")
        fold_identical(target, outputs, read_by_script, outcome, target.options.icf)
        outcome.finished("fold")


def _order_by_profile(inputs: Inputs, outputs: list[OutputSection]) -> list[Diagnostic]:
    if not inputs.options.orders_sections:
        return []
    from fitlink.passes.sections.ordering import order_sections

    return order_sections(inputs, outputs)


def _check_libraries(
    inputs: Inputs, target: Target, versions: list[Version]
) -> Iterable[Diagnostic]:
    problems = inputs.libraries.check(inputs.options, versions, inputs.finder.is_cross_link)
    return _explainer(target).libraries(*problems) if any(problems) else []


def _check_permissions(layout: Layout, objects: list[InputFile]) -> Iterable[Diagnostic]:
    lacks_note = layout.target.stack_needs_note and not all(file.has_stack_note for file in objects)
    if not (layout.options.checks_permissions or layout.segments.executable_stack or lacks_note):
        return []
    from fitlink.passes.layout.check_permissions import check_permissions

    return check_permissions(layout, objects)


def _make_debug_indexes(placed: Placed, outcome: Outcome) -> None:
    target = placed.target
    if target.options.gdb_index or target.options.debug_names:
        from fitlink.passes.debug_info.indexes import make_indexes

        outcome.add(make_indexes(target, placed.layout.outputs))
        stop_on_problems(target, outcome)
        outcome.finished("index")


def _explainer(target: Target) -> Explainer:
    from fitlink.passes.messages.wording import Explainer

    return Explainer(target.graph, target.options, target)
