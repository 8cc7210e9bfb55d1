"""What follows from the inputs as a whole: the target, the threads and the output's own marks."""

from __future__ import annotations

from fitlink import targets
from fitlink.diagnostics import error, show
from fitlink.passes.inputs.free_pages import keep_small_inputs
from fitlink.synthetic.notes import merge_properties, properties_note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.files import InputFile
    from fitlink.passes.inputs.load import Loader
    from fitlink.synthetic.sections import SyntheticSections
    from fitlink.targets.base import Target

BYTES_FOR_A_THREAD = 2 << 20  # With less input than this each, threads cost more than they save.


def choose_target(inputs: Loader) -> Target:
    graph, options = inputs.graph, inputs.options
    if inputs.machine is None:
        raise error("no-input", "no input objects" if options.inputs else "no input files")
    if options.kernels:
        raise error("bad-option", "--kernel chooses among vISA kernels, and these inputs are ELF")
    if (options.auxiliaries or options.filters) and not options.shared:
        word = f"-f{show(options.auxiliaries[0])}" if options.auxiliaries else "-F"
        raise error("bad-option", f"{word} names a library to filter, which needs -shared")
    keep_small_inputs(graph, inputs.size)
    worthwhile = 1 + inputs.size // BYTES_FOR_A_THREAD
    graph.thread_pool.size = options.threads or min(options.most_threads(), worthwhile)

    target = targets.make_target(inputs.machine, graph, options)
    target.relocator.dynamic = options.position_independent or bool(inputs.libraries.needed)
    if target.relocator.dynamic and not target.load_types:
        raise error(
            "unsupported", f"fitlink links only statically for {targets.describe(*inputs.machine)}"
        )
    return target


def lacks_layout(inputs: Loader) -> bool:
    """Whether there is no script, for a processor that the default layout cannot serve."""
    machine = inputs.machine
    return bool(
        machine and not inputs.script.replaces_default and targets.target_class(*machine).needs_plan
    )


def inspect_objects(objects: list[InputFile], target: Target, tables: SyntheticSections) -> None:
    """Check that the objects can work together, and merge their properties and attributes."""
    properties = merge_properties(objects, target.machine, target.word_size)
    target.inspect(objects, properties)
    tables.properties.contents = properties_note(properties, target.machine, target.word_size)
    tables.attributes.contents = target.attributes
