"""The one bounded loop: assign addresses, and repeat while what depends on them changes."""

from __future__ import annotations

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.model.handles import find_symbol
from fitlink.model.statements import OutputSection, Segment
from fitlink.passes.layout.link_order import follow_link_order
from fitlink.passes.layout.segments import measure
from fitlink.passes.sections.output_sections import update_all
from fitlink.passes.symbols.linker_symbols import THREAD_BASE
from fitlink.script.evaluator import MASK, align_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from fitlink.passes.layout.addresses import Layout
    from fitlink.passes.layout.far_data import FarData
    from fitlink.targets.base import Target

    Step = Callable[[], bool]  # It returns whether it changed anything.

MOST_ROUNDS = 100


def settle_layout(
    new_layout: Callable[[], Layout], far_data: FarData, extra_steps: Iterable[tuple[str, Step]]
) -> Layout:
    """Each step sees consistent addresses: after one changes anything, they are assigned again."""
    target, contents, outputs = far_data.target, far_data.contents, far_data.outputs
    steps: dict[str, Step] = {
        "the order of SHF_LINK_ORDER sections": lambda: follow_link_order(target.graph, outputs),
        "the code that the processor's ABI has the linker edit": lambda: target.adjust(outputs),
        "the set of thunks": _thunk_step(target, outputs),
        "the size of the GOT": far_data.keep_far_loads_in_got,
        "the size of .relr.dyn": contents.dynamic_relocations.pack,
        **dict(extra_steps),
    }
    layout = _assign(new_layout())
    if far_data.move_far_data(layout):
        layout = _assign(new_layout())
    if layout.options.spill:
        from fitlink.passes.layout.spill import spill

        steps["what spills into later regions"] = lambda: spill(layout)
    for _ in range(MOST_ROUNDS):
        changed = next((name for name, step in steps.items() if step()), None)
        if changed is None:
            return layout
        _assign(layout)
    raise error("unsettled", f"the layout does not settle: {changed} keeps changing")


def _thunk_step(target: Target, outputs: list[OutputSection]) -> Step:
    if not target.has_thunks:
        return lambda: False
    from fitlink.passes.layout.thunks import Thunks

    return Thunks(target.graph, target, outputs).add


def _assign(layout: Layout) -> Layout:
    update_all(layout.outputs, layout.target.cpu, layout.options)
    layout.assign()
    _place_thread_data(layout)
    return layout


def _place_thread_data(layout: Layout) -> None:
    """Tell the relocator where the thread pointer is, relative to the image of a thread's data."""
    target, relocator = layout.target, layout.target.relocator
    sections = [each for each in layout.outputs if each.present and each.flags & elf.SHF_TLS]
    if not sections:
        return
    block = Segment(elf.PT_TLS, sections)
    measure(block)
    relocator.module_start = block.address
    if target.thread_block is None:
        pointer = align_up(block.address + block.size, block.alignment)
    else:
        pointer = block.address - align_up(target.thread_block, block.alignment)
    relocator.thread_pointer = pointer & MASK

    base = find_symbol(layout.graph, THREAD_BASE)
    if base and not base.file.number:
        # Where an executable's offsets from it are relaxed, they count from the thread pointer.
        relaxed = target.thread_block is None and not layout.options.shared
        base.define(sections[0].anchor, relocator.thread_pointer - block.address if relaxed else 0)
