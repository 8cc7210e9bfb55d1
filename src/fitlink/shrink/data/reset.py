"""Proving that every way into the reset handler can be made to pass the unpacking routine first.

The handler's loop then copies the section onto itself. Any other way into it would leave the
variables as they were, and only a relocation can be given a new symbol.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.diagnostics import show
from fitlink.elf import constants as elf
from fitlink.model.handles import find_symbol
from fitlink.shrink.data.formulas import Formulas
from fitlink.shrink.tracing.calls import Tracer, neighbours_that_may_enter, never_returns
from fitlink.shrink.tracing.program import Reference, TrialProgram, Unproved
from fitlink.stack.frames import operations as op

if TYPE_CHECKING:
    from fitlink.shrink.data.start_up import Run
    from fitlink.stack.program import Extent


def ways_in(program: TrialProgram, vector: Reference, run: Run) -> list[Reference]:
    """The relocations that lead to the handler, which `vector` is one of."""
    handler = program.function_at(vector.target)
    if handler is None or handler.start != vector.target:
        raise Unproved("the reset vector does not lead to the start of a function")
    _check_script(program, vector)
    _check_neighbours(program, handler)
    _check_restart(program, handler, run)
    if handler.start < program.image.entry & ~1 < handler.end:
        raise Unproved(f"the entry point is inside {handler.name}")
    found = []
    for each in program.references_to(handler.start, handler.end):
        home = each.symbol.section
        is_inside = each.target != handler.start
        if home.file.number and home.id != vector.symbol.section.id:
            continue  # It marks the end of the section before.
        if is_inside and program.function_at(each.site) == handler:
            continue
        if is_inside or not (each.symbol.type == elf.STT_FUNC or home.file.number):
            place, name = program.place(each.site), show(each.symbol.name or home.name)
            raise Unproved(f"{place} may enter {handler.name} by {name}")
        found.append(each)
    return found


def _check_script(program: TrialProgram, vector: Reference) -> None:
    """NXP's scripts sum the vectors for the boot ROM, and others put the handler in a header."""
    formulas = Formulas(program)
    for value in formulas.in_image():
        for leaf in formulas.leaves(value.expression):
            symbol = find_symbol(program.graph, leaf) if isinstance(leaf, bytes) else None
            is_handler = symbol and program.start_of(symbol) == vector.target
            if is_handler and not (value.symbol and value.symbol.type == elf.STT_FUNC):
                raise Unproved(f"{value.place} uses the address of the reset handler")


def _check_neighbours(program: TrialProgram, handler: Extent) -> None:
    for other in neighbours_that_may_enter(program, handler):
        tracer = Tracer(program, other)
        relocated = {site for each in tracer.direct for site in (each, each - 2)}
        enters = any(
            handler.start <= each.target < handler.end and each.address not in relocated
            for each in tracer.transfers.values()
        )
        if enters or {handler.start, handler.start | 1} & tracer.computed:
            raise Unproved(f"{other.name} may enter {handler.name} with no relocation")


def _check_restart(program: TrialProgram, handler: Extent, run: Run) -> None:
    """Once the program has been called, the handler must not go back to before its copy."""
    instructions, order = program.instructions(handler), [*run.visits]
    early = set(order[: max(map(order.index, run.used.values()), default=0) + 1])

    def calls(address: int) -> list[op.Call]:
        paths = instructions[address].paths
        return [each for path in paths for each in path if isinstance(each, op.Call)]

    def may_return(call: op.Call) -> bool:
        callee = program.function_at(call.target) if isinstance(call.target, int) else None
        return not (callee and never_returns(program, callee))

    pending = [each for each in instructions if each not in run.visits and calls(each)]
    seen: set[int] = set()
    while pending:
        if (address := pending.pop()) in seen or address not in instructions:
            continue
        if address in early:
            raise Unproved(f"{handler.name} may copy it again")
        seen.add(address)
        for path in instructions[address].paths:
            last = path[-1] if path else None
            if isinstance(last, op.Jump | op.Branch) and isinstance(last.target, int):
                pending.append(last.target)
            if not isinstance(last, op.Jump | op.Stop) and all(map(may_return, calls(address))):
                pending.append(instructions[address].end)
