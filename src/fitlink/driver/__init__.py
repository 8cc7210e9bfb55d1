"""A link from start to end: load the inputs, then make the kind of output that they call for.

`image` shows the stages of an ordinary link, and `stages` the passes of each.
"""

from __future__ import annotations

from fitlink.diagnostics import LinkError, error
from fitlink.model.files import BytecodeFound, LibrariesFound
from fitlink.model.handles import find_symbol
from fitlink.model.options.accepted import ELF, RELOCATABLE, VISA, Accepted
from fitlink.passes.inputs.load import load_inputs
from fitlink.passes.inputs.loaded import STACK_NEEDED
from fitlink.passes.output.destinations import check_destinations, remove_results

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.inputs.search_paths import Finder


def _needs_plan(inputs: Inputs) -> bool:
    return inputs.options.plan is not None or inputs.lacks_layout


def _measures_stack(inputs: Inputs) -> bool:
    return inputs.script.replaces_default or bool(find_symbol(inputs.graph, STACK_NEEDED))


# A link is of the first kind whose test it passes. A row has that test, the options that the kind
# accepts, and the module and function that do the rest. A link imports only its own.
LINK_KINDS: list[tuple[Callable[[Inputs], bool], Accepted, str, str]] = [
    (lambda inputs: bool(inputs.visa), VISA, "visa", "link_visa"),
    (lambda inputs: inputs.options.relocatable, RELOCATABLE, "relocatable", "link_relocatable"),
    (_needs_plan, ELF, "with_plan", "link_with_plan"),
    (_measures_stack, ELF, "trials", "link_and_measure"),
    (lambda inputs: True, ELF, "image", "link_image"),
]


def run_link(finder: Finder, outcome: Outcome) -> None:
    """Link into the output file, or into `outcome.image`. The finder owns the link's memory."""
    outcome.outputs.is_input = finder.is_input
    try:
        _link_and_record(finder, outcome)
    except BaseException as failure:
        remove_results(outcome)
        if isinstance(failure, MemoryError):
            raise error("too-large", "there is not enough memory for this link") from None
        if isinstance(failure, LinkError):
            finder.check_unchanged()  # That would be the real cause.
        raise
    finally:
        outcome.outputs.is_input = None  # The outcome outlives the link, and must not hold it.
        finder.graph.thread_pool.close()


def _link_and_record(finder: Finder, outcome: Outcome) -> None:
    """Link, and say what was read. A link that fails is worth reproducing too."""
    options = finder.options
    try:
        _link_with_dependent_libraries(finder, outcome)
        finder.check_unchanged()
    except Exception as failure:
        if options.reproduce:
            from fitlink.passes.output.reproduce import reproduce_failure

            reproduce_failure(finder, outcome, failure)
        raise
    if options.reproduce or options.dependency_file:
        from fitlink.passes.output.reproduce import write_manifests

        write_manifests(finder, outcome)


def _link_with_dependent_libraries(finder: Finder, outcome: Outcome) -> None:
    """Start again whenever objects name more libraries. Each round adds one, so this ends."""
    while True:
        try:
            return _load_and_link(finder, outcome)
        except LibrariesFound:
            outcome.diagnostics.clear()
            outcome.remarks.clear()


def _load_and_link(finder: Finder, outcome: Outcome) -> None:
    """Turn to LTO on meeting bytecode, which in a fat object is not until it is parsed."""
    if finder.options.ends_in_plugin:
        from fitlink.lto.plugin_output import write_plugin_output

        write_plugin_output(finder, outcome)
        return
    try:
        _link(load_inputs(finder, outcome), outcome)
    except BytecodeFound:
        from fitlink.lto import optimise

        _link(optimise(finder, outcome), outcome)


def _link(inputs: Inputs, outcome: Outcome) -> None:
    _, accepted, module, function = next(row for row in LINK_KINDS if row[0](inputs))
    accepted.check(inputs.finder.options)
    check_destinations(outcome)
    if inputs.gpu_pruner:
        outcome.add(inputs.gpu_pruner.finish())
    outcome.finished("load")
    if inputs.options.plan is not None:
        from fitlink.driver.with_plan import with_finishing

        inputs = with_finishing(inputs, outcome)
    if inputs.options.shrink:
        from fitlink.driver.shrinking import choose_and_reload

        inputs = choose_and_reload(inputs, outcome)
    getattr(__import__(f"{__name__}.{module}", fromlist=[function]), function)(inputs, outcome)
