"""A link from start to end: one call for each pass, in order."""

from __future__ import annotations

from fitlink.diagnostics import LinkError, error
from fitlink.driver.prepare import choose_target, inspect_objects, lacks_layout
from fitlink.model.files import BytecodeFound
from fitlink.model.graph import Graph
from fitlink.model.handles import find_symbol
from fitlink.passes import complain
from fitlink.passes.inputs.free_pages import release_tables
from fitlink.passes.inputs.load import Loader
from fitlink.passes.layout.addresses import Layout
from fitlink.passes.layout.check_regions import check_layout
from fitlink.passes.layout.converge import settle_layout
from fitlink.passes.layout.far_data import Reach
from fitlink.passes.objects.link_warnings import link_warnings
from fitlink.passes.objects.parse import parse_objects
from fitlink.passes.output.destinations import check_destinations, remove_results
from fitlink.passes.output.headers import OutputFile
from fitlink.passes.output.sink import write_output
from fitlink.passes.scan_relocations import scan_relocations
from fitlink.passes.sections.gc_sections import collect_garbage
from fitlink.passes.sections.join_scripts import compose
from fitlink.passes.sections.match import gather_members, match_sections
from fitlink.passes.sections.merge_strings import merge_sections
from fitlink.passes.sections.orphans import place_orphans, report_orphans
from fitlink.passes.sections.output_sections import number_outputs, sort_members
from fitlink.passes.symbols.entry import entry_address, named_roots
from fitlink.passes.symbols.exports import (
    assign_versions,
    decide_exports,
    define_version_symbols,
    export_bounds,
)
from fitlink.passes.symbols.linker_symbols import Bounds, Declarations, define_table_symbols
from fitlink.reports.requests import Findings, Reports
from fitlink.synthetic.contents import TableContents
from fitlink.synthetic.eh_frame import EhFrame
from fitlink.synthetic.sections import SyntheticSections
from fitlink.targets.symbol_addresses import tabulate_addresses

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.options import Options
    from fitlink.model.outcome import Outcome


def run_link(options: Options, outcome: Outcome) -> None:
    """Link into `options.output`, or into `outcome.image` if there is no output."""
    inputs = Loader(Graph(), options, outcome)
    outcome.outputs.is_input = inputs.is_input
    try:
        _link_and_record(inputs)
    except BaseException as failure:
        remove_results(outcome)
        if isinstance(failure, MemoryError):
            raise error("too-large", "there is not enough memory for this link") from None
        if isinstance(failure, LinkError):
            inputs.check_unchanged()  # That would be the real cause.
        raise
    finally:
        inputs.graph.thread_pool.close()


def _link_and_record(inputs: Loader) -> None:
    """Link, and say what was read. A link that fails is worth reproducing too."""
    options = inputs.options
    try:
        _load_and_link(inputs)
        inputs.check_unchanged()
    except Exception as failure:
        if options.reproduce:
            from fitlink.passes.output.reproduce import reproduce_failure

            reproduce_failure(inputs, options.reproduce, failure)
        raise
    if options.reproduce or options.dependency_file:
        from fitlink.passes.output.reproduce import write_manifests

        write_manifests(inputs)


def _load_and_link(inputs: Loader) -> None:
    """A fat object shows its bytecode only in the parse, so other links need not look for it."""
    try:
        inputs.load()
        _link_with_reports(inputs)
    except BytecodeFound:
        from fitlink.lto import optimise

        _link_with_reports(optimise(inputs))


def _link_with_reports(inputs: Loader) -> None:
    check_destinations(inputs.outcome)
    inputs.outcome.finished("load")
    with Reports(inputs.outcome):
        _link_by_kind(inputs)


def _link_by_kind(inputs: Loader) -> None:
    options, outcome = inputs.options, inputs.outcome
    if inputs.visa:
        from fitlink.driver.visa import link_visa

        link_visa(inputs, outcome)
    elif options.relocatable:
        if options.plan is not None:
            raise error("bad-option", "a plan gives final addresses, so it cannot go with -r")
        from fitlink.driver.relocatable import link_relocatable

        findings = Findings(inputs)
        findings.layout = link_relocatable(inputs)
    elif options.plan is not None or lacks_layout(inputs):
        from fitlink.driver.with_plan import link_with_plan

        link_with_plan(inputs, link)
    elif inputs.script.replaces_default or find_symbol(inputs.graph, b"__stack_needed"):
        from fitlink.driver.trials import link_and_measure

        link_and_measure(inputs, link)
    else:
        link(inputs, options, outcome)


def link(inputs: Loader, options: Options, outcome: Outcome) -> None:
    graph, script, finished = inputs.graph, inputs.script, outcome.finished
    objects = inputs.objects
    findings = Findings(inputs)
    target = choose_target(inputs)
    tables = SyntheticSections(graph, target)

    # Fill the tables of sections and symbols. From here on, every name has its definition.
    special = parse_objects(inputs.resolver, target, options)
    outcome.add(link_warnings(graph, special.warnings))
    complain.of_definitions(inputs.resolver, target, outcome)
    inspect_objects(objects, target, tables)
    finished("parse")

    # KEEP and /DISCARD/ decide what is collected, so rules are matched first.
    rules = match_sections(graph, script, compose(script, options, target))
    finished("match")

    # What is exported is a root of garbage collection, as is what scripts and options name.
    declarations = Declarations(target, script)
    define_table_symbols(target, tables)
    version_nodes = inputs.versions()
    versions = assign_versions(inputs.resolver, version_nodes, options)
    if target.relocator.dynamic:
        define_version_symbols(graph, versions)
    decide_exports(graph, options, inputs.listed_symbols(), target.relocator.dynamic)
    finished("exports")

    unwind = EhFrame(target, tables, special.sframes)
    unwind.split()
    roots = declarations.begin_collection() + named_roots(target, script, outcome)
    findings.explain_liveness(collect_garbage(target, roots), target.code_bit)
    declarations.end_collection()
    unwind.drop_unread(script)
    complain.of_garbage(graph, outcome)
    finished("collect")

    # From here on, the output sections and their order are fixed.
    orphans = gather_members(graph, rules)
    outcome.add(report_orphans(graph, orphans, options))
    place_orphans(script, orphans, options)
    sort_members(graph, script, options, target.word_size)
    outputs = number_outputs(graph, script)
    bounds = Bounds(graph, outputs, target.relocator.dynamic)
    if bounds.exportable:
        export_bounds(graph, bounds.exportable, version_nodes, options)
    if options.cluster_calls and target.short_call_reach:
        from fitlink.passes.sections.call_order import cluster_calls

        cluster_calls(target, outputs)
    release_tables(graph)
    finished("arrange")

    merge_sections(graph, outputs, target.bare_metal or options.optimize >= 2, options.gc_sections)
    if options.icf != "none":
        from fitlink.passes.sections.icf import fold_identical

        finished("merge")
        fold_identical(target, outputs, declarations.roots, outcome)
        finished("fold")
    unwind.rewrite(outputs)
    finished("merge")

    # Find what relocations need, and size the linker's own tables to match.
    needs = scan_relocations(target.relocator, options)
    complain.of_libraries(inputs, versions, target, outcome)
    complain.of_relocations(target, outcome)
    contents = TableContents(target, tables, unwind, outputs)
    contents.allocate(needs, inputs.libraries.needed, versions)
    finished("scan")

    # Whatever depends on addresses settles in one loop. From here on, they are final.
    reach = Reach(contents)
    layout = settle_layout(lambda: Layout(script, target, declarations, bounds, objects), reach)
    findings.layout = layout
    outcome.add(check_layout(layout, options))
    complain.of_permissions(layout.segments, inputs, target)
    reach.account(layout, outcome)
    complain.of_relocations(target, outcome)
    finished("layout")

    tabulate_addresses(target.relocator)
    file = OutputFile(target, outputs, layout.segments)
    file.finish(contents.fill(), entry_address(target, script, outcome))
    finished("tables")

    side_files = target.finish()
    write_output(file, tables, outcome)
    for path, data in side_files.items():
        outcome.outputs.write(path, data)
    finished("write")
