"""The stages of a link whose output is this process's memory. No code of the objects runs here."""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, LinkError, error, foreign_input, show
from fitlink.driver.stages import arrange, emit, place, resolve, stop_on_problems
from fitlink.jitlink.layout import PADDING, MemoryLayout
from fitlink.jitlink.pages import Pages
from fitlink.jitlink.survey import Survey, check_loadable, has_fragments, has_function_arrays
from fitlink.jitlink.symbols import (
    DSO_HANDLE,
    Definitions,
    bind_imports,
    list_functions,
    supply_atexit,
)
from fitlink.model.files import BytecodeFound
from fitlink.model.handles import find_symbol
from fitlink.model.outcome import Outcome
from fitlink.native.host import LINUX_MACHINE
from fitlink.passes.inputs.load import load_inputs
from fitlink.passes.inputs.search_paths import Finder
from fitlink.passes.output.sink import Sink
from fitlink.passes.output.write import Writer
from fitlink.targets import cpus
from fitlink.targets.symbol_addresses import tabulate_addresses

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fitlink.driver.stages import Placed
    from fitlink.model.options import Options
    from fitlink.passes.inputs.loaded import Inputs

TOO_FAR = "no free memory is within reach of all that this code refers to; compile it with -fPIC"


class MemoryImage:
    """Linked code, in pages that are still writable. It holds nothing of the link's tables."""

    def __init__(self, placed: Placed, layout: MemoryLayout, pages: Pages) -> None:
        self.pages = pages
        self.end_of_code = layout.end_of_code.result
        self.end_of_constants = layout.end_of_constants.result
        self.definitions = Definitions(placed.target.relocator)
        self.eh_frame = layout.eh_frame.address if placed.contents.eh_frame.count else 0
        arrays = [pages.read_pointers(each.address, each.size) for each in layout.arrays]
        self.constructors: list[int] = arrays[0] if arrays else []
        self.destructors: list[int] = arrays[1] if arrays else []
        if layout.init_and_fini:
            init, fini = layout.init_and_fini
            self.constructors.insert(0, init.address)
            self.destructors.insert(0, fini.address)
        # What its destructors are registered under, if it can have any.
        handle = find_symbol(placed.inputs.graph, DSO_HANDLE)
        self.dso_handle = handle.address if handle else pages.start * bool(self.destructors)
        self.elf_file = b""  # For gdb.
        self.functions: list[tuple[int, int, bytes]] = []  # For perf.
        self.warnings: list[Diagnostic] = []


def link_into_memory(
    options: Options, find: Callable[[bytes], int | None], *, debug: bool, perf: bool
) -> MemoryImage:
    """`find` gives the address of a name that the inputs do not define."""
    options.strip = "" if debug else "debug"
    options.plt_unwind = options.check_sections = options.dependent_libraries = False
    finder, outcome = Finder(options), Outcome(options)
    try:
        return _link(load_inputs(finder, outcome), outcome, find, debug, perf)
    except BytecodeFound:
        raise error("foreign-input", "fitlink.jit takes machine code, not LTO bytecode") from None
    except LinkError as failure:
        for diagnostic in failure.diagnostics:
            diagnostic.notes += [TOO_FAR] if diagnostic.code == "out-of-range" else []
        raise
    finally:
        finder.graph.thread_pool.close()


def _link(
    inputs: Inputs, outcome: Outcome, find: Callable[[bytes], int | None], debug: bool, perf: bool
) -> MemoryImage:
    graph, script = inputs.graph, inputs.script
    _check_inputs(inputs)
    resolved = resolve(inputs, outcome)
    _check_required(inputs)
    target = resolved.target
    target.reach = 0  # Far data is moved only in an image that starts near address 0.
    check_loadable(graph)
    supply_atexit(inputs.resolver, target.at_exit)
    bind_imports(graph, find)

    has_handle = find_symbol(graph, DSO_HANDLE) is not None
    frame = target.cpu.init_frame if has_fragments(graph) else None
    layout = MemoryLayout(has_function_arrays(graph), frame, has_handle, debug)
    script.statements, script.replaces_default, script.segments = layout.statements, True, []
    arranged = arrange(resolved, outcome)

    survey = Survey(target.relocator)
    room_for_thunks = survey.size // 4 if target.has_thunks else 0
    pages = Pages(survey.size + room_for_thunks + PADDING, survey.lowest, survey.highest)
    try:
        layout.start.value = pages.start
        placed = place(arranged, outcome)
        if debug:
            emit(placed, Sink(outcome), outcome)
        else:
            stop_on_problems(target, outcome)
            tabulate_addresses(target.relocator)
            placed.contents.fill()
        sections = layout.loaded_sections(placed.layout.outputs, pages.start + pages.size)
        writer = Writer(target, sections)
        writer.to_address(pages.start)
        writer.render(None)
        stop_on_problems(target, outcome)

        image = MemoryImage(placed, layout, pages)
        image.elf_file, image.warnings = bytes(outcome.image or b""), outcome.diagnostics
        image.functions = list_functions(graph) if perf else []
    except BaseException:
        pages.release()
        raise
    return image


def _check_required(inputs: Inputs) -> None:
    """The inputs themselves must define these, even if the process does."""
    for name in inputs.options.required:
        symbol = find_symbol(inputs.graph, name)
        if symbol is None or not symbol.defined:
            message, notes = f"undefined symbol: {show(name)}", ["it is named in `require`"]
            raise error("undefined-symbol", message, notes=notes, symbol=show(name))


def _check_inputs(inputs: Inputs) -> None:
    if inputs.libraries.needed:
        advice = "open it with ctypes.CDLL, and pass that in `modules`"
        raise foreign_input(inputs.libraries.needed[0], "is a shared library", advice)
    if inputs.script.statements or inputs.script.replaces_default:
        raise error("foreign-input", "fitlink.jit has its own layout, and takes no script")
    if inputs.machine is None:
        return
    cpu = cpus.CPUS[inputs.machine]
    if cpu.host != LINUX_MACHINE:
        machine = cpus.describe(*inputs.machine)
        message = f"built for {machine}, but this computer is {LINUX_MACHINE}"
        raise foreign_input(inputs.machine_chosen_by, message)
    if not cpu.loads_in_process:
        raise error("unsupported", f"fitlink.jit cannot load code for {cpu.name}")
