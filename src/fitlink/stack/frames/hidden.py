"""Code that no known path reaches, and that a computed jump or the unwinder may."""

from __future__ import annotations

from collections.abc import Iterator

from cython.cimports.fitlink.stack.frames.context import Context
from cython.cimports.fitlink.stack.frames.listing import Disassembly
from cython.cimports.fitlink.stack.frames.state import State, entry_state
from cython.cimports.fitlink.stack.frames.values import Frame

from fitlink.stack.frames.operations import PADDING, SP
from fitlink.stack.program import Extent


def hidden_state(context: Context, depth: int, blocks: list[State], jumps: list[State]) -> State:
    """Hidden code shares the frame, so it has whatever registers and slots describe that."""
    state: State = entry_state(context)
    state.registers = dict.fromkeys(state.registers) | context.program.fixed_registers
    state.registers[SP] = Frame(-depth)
    state.escaped = True
    known: State
    for known in blocks:
        state.modes |= known.modes
    for known in blocks + jumps:
        if known.depth() == depth:
            for at, slot in known.slots.items():
                if known.is_private(slot[1]):
                    state.slots[at] = slot
            for name in context.machine.preserved:
                if isinstance(known.registers[name], Frame):
                    state.registers[name] = known.registers[name]
    return state


def instructions_of(listing: Disassembly, function: Extent) -> Iterator[int]:
    """Their addresses, but for padding."""
    program = listing.program
    for part in program.parts_of(function):
        address = part.start
        while address < part.end and program.section_at(address):
            if program.mode_at(address) == b"d":
                address = program.run_end(address)
                continue
            instruction = listing.at(address)
            if instruction.paths != PADDING:
                yield address
            address = instruction.end
