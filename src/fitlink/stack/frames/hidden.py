"""Code that no known path reaches, and that a computed jump or the unwinder may."""

from __future__ import annotations

from collections.abc import Iterator

import cython
from cython.cimports.fitlink.stack.frames.blocks import Blocks, WalkedBlock
from cython.cimports.fitlink.stack.frames.listing import Disassembly
from cython.cimports.fitlink.stack.frames.rows import FRAME
from cython.cimports.fitlink.stack.frames.state import State, entry_state
from cython.cimports.fitlink.stack.frames.steps import STACK_POINTER

from fitlink.stack.frames.operations import PADDING
from fitlink.stack.program import Extent

PERSONALITIES = frozenset(["__gxx_personality_v0", "__gcc_personality_v0", "rust_eh_personality"])


def hidden_state(blocks: Blocks) -> State | None:
    """Hidden code shares the frame, so it has whatever registers and slots describe that.

    None if nothing can lead to such code.
    """
    context = blocks.context
    may_unwind = not context.program.addresses.keys().isdisjoint(PERSONALITIES)
    jumps: list[State] = []
    depths: list[int] = []
    block: WalkedBlock
    for block in blocks.walked:
        jumps += block.unresolved_jumps
        jumps += block.switches
        for at in range(block.found.sites.count if may_unwind else 0):
            if block.found.sites.data[at].depth >= 0:
                depths.append(block.found.sites.data[at].depth)
    known: State
    is_reached: cython.bint = len(depths) > 0
    for known in jumps:
        depths.append(known.depth())
        is_reached |= known.has_depth()
    if not is_reached:
        return None
    depth = max(depths)

    steps, rows = context.steps, context.rows
    state: State = entry_state(context)
    for register in range(steps.conventional):
        if steps.names[register] not in context.program.fixed_registers:
            state.put(register, rows.anything)
    state.put(STACK_POINTER, rows.at_offset(FRAME, -depth))
    state.escaped = True
    entries: list[State] = []
    for block in blocks.all:
        state.modes |= block.state.modes
        entries.append(block.state)
    for known in entries + jumps:
        if known.has_depth() and known.depth() == depth:
            for at in range(known.slots.count):
                slot = known.slots.data[at]
                if known.is_private(slot.value):
                    state.store_slot(slot.offset, slot.size, slot.value)
            for name in context.machine.preserved:
                register = steps.number_of(name)
                if known.get(register).kind == FRAME:
                    state.put(register, known.get(register))
    return state


def instructions_of(listing: Disassembly, function: Extent) -> Iterator[int]:
    """Their addresses, but for padding."""
    program = listing.program
    for part in program.parts_of(function):
        address = part.start
        while address < part.end and program.section_at(address):
            end = program.run_end(address)
            if program.mode_at(address) == b"d":
                address = end
            while address < min(end, part.end):
                instruction = listing.at(address)
                if instruction.paths != PADDING:
                    yield address
                address = instruction.end
